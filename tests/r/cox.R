# Writes tests/data/cox.csv and cox_lasso.csv: Cox models from svycoxph, and paths from glmnet.
# Run from the project's root: Rscript tests/r/cox.R
source("tests/r/designs.R")
suppressMessages(library(glmnet))

followed <- function(design) {
  update(design, tied = api00 %/% 40, apart = api00 + snum / 1e4, died = snum %% 3 > 0, exposure = mobility / 50)
}
# On a subset of a calibrated design, svycoxph's dfbeta differ from coxph's for the same rows and
# weights. So there the covariance is that of the totals of coxph's.
covariance_in_domain <- function(design) {
  data <- cbind(design$variables, w = weights(design))
  inside <- data$meals > 20
  fit <- coxph(Surv(apart, died) ~ ell + meals, data[inside, ], weights = w, model = TRUE)
  changes <- matrix(0, nrow(data), 2)
  changes[inside, ] <- resid(fit, "dfbeta", weighted = TRUE)
  vcov(svytotal(changes / data$w, design))
}

rows <- list()
for (name in names(designs)) {
  use_rule_of(name)
  design <- followed(designs[[name]])
  # coxph gives no fit under negative weights.
  if (inherits(design, "svyrep.design") && min(weights(design, "analysis")) < 0) next
  fits <- list(ties = svycoxph(Surv(tied, died) ~ ell + meals + stype + offset(exposure), design))
  fits$domain <- svycoxph(Surv(apart, died) ~ ell + meals, subset(design, meals > 20))
  if (!is.null(design$postStrata)) fits$domain$var <- covariance_in_domain(design)
  for (model in names(fits)) {
    fit <- fits[[model]]
    tested <- tail(seq_along(coef(fit)), 2)
    rows[[length(rows) + 1]] <- data.frame(
      design = name, model, term = names(coef(fit)), estimate = coef(fit), se = sqrt(diag(vcov(fit))),
      wald = drop(coef(fit)[tested] %*% solve(vcov(fit)[tested, tested], coef(fit)[tested]))
    )
  }
}
write.csv(do.call(rbind, rows), "tests/data/cox.csv", row.names = FALSE, quote = FALSE)

data <- followed(designs$weighted)$variables
x <- as.matrix(data[c("ell", "meals", "mobility", "col.grad", "full", "emer")])
lambdas <- c(0.2, 0.1, 0.03, 0.005)
path <- glmnet(x, Surv(data$tied + 1, data$died),
  family = "cox", weights = data$pw, lambda = lambdas, cox.ties = "efron", control = list(thresh = 1e-11)
)
lasso <- data.frame(lambda = rep(lambdas, each = ncol(x)), term = colnames(x), estimate = as.vector(coef(path)))
write.csv(lasso, "tests/data/cox_lasso.csv", row.names = FALSE, quote = FALSE)

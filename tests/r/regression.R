# Writes tests/data/glm.csv, wald.csv and lasso.csv, from R's survey and glmnet.
# Run from the project's root: Rscript tests/r/regression.R
suppressMessages(library(glmnet))
# The designs are those of design.R, whose statements are run up to its estimates.
for (statement in parse("tests/r/design.R")) {
  if (identical(statement[[2]], quote(estimates))) break
  eval(statement)
}

models <- list(
  gaussian = list(api00 ~ ell + meals + stype, gaussian()),
  binomial = list(I(awards == "Yes") ~ ell + meals + api99, quasibinomial()),
  poisson = list(api.stu ~ ell + meals + stype + offset(log(enroll)), quasipoisson()),
  domain = list(api00 ~ ell + meals + acs.k3, gaussian())
)

coefficients <- tests <- list()
for (design in names(designs)) {
  rule <- if (startsWith(design, "lonely_")) sub("lonely_", "", design) else "fail"
  options(survey.lonely.psu = rule)
  for (model in names(models)) {
    # R's glm refuses negative weights.
    if (design == "sdr") next
    used <- if (model == "domain") subset(designs[[design]], meals > 20) else designs[[design]]
    fit <- suppressWarnings(svyglm(models[[model]][[1]], used,
      family = models[[model]][[2]], control = glm.control(1e-15, 30)
    ))
    coefficients[[length(coefficients) + 1]] <- data.frame(
      design, model, estimate = unname(coef(fit)), se = unname(SE(fit))
    )
    if (model != "domain") {
      df <- degf(fit$survey.design)
      test <- regTermTest(fit, if (model == "binomial") ~ ell + meals else ~stype, df = df)
      ends <- confint(fit, "meals", ddf = df)
      tests[[length(tests) + 1]] <- data.frame(
        design, model, f = c(test$Ftest), p_value = c(test$p), lower = ends[1], upper = ends[2]
      )
    }
  }
}

x <- as.matrix(schools[c("ell", "meals", "mobility", "col.grad", "full", "emer")])
outcomes <- list(gaussian = schools$api00, binomial = schools$awards == "Yes", poisson = schools$api.stu)
grids <- list(gaussian = c(30, 5, 1), binomial = c(0.04, 0.01, 0.002), poisson = c(8, 3, 0.5))
lasso <- lapply(names(outcomes), function(family) {
  fit <- glmnet(x, outcomes[[family]], family, schools$pw,
    offset = if (family == "poisson") log(schools$enroll),
    lambda = grids[[family]], control = list(thresh = 1e-20, maxit = 1e7)
  )
  data.frame(family, lambda = rep(grids[[family]], each = 7), estimate = as.vector(coef(fit)))
})

tables <- list(glm = coefficients, wald = tests, lasso = lasso)
for (name in names(tables)) {
  path <- sprintf("tests/data/%s.csv", name)
  write.csv(do.call(rbind, tables[[name]]), path, row.names = FALSE, quote = FALSE)
}

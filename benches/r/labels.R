# Times one model of several labels from data frame to result, for speed_labels.py.
suppressMessages(library(survey))
frame <- data.frame(y = factor(y), w, stratum, cluster, numbers, level = factor(level))
model <- reformulate(c(paste0("X", seq_len(ncol(numbers))), "level"), "y")

jobs <- list(
  svyolr = function() {
    design <- svydesign(~cluster, strata = ~stratum, weights = ~w, nest = TRUE, data = frame)
    fit <- svyolr(model, design)
    thresholds_first <- c(names(fit$zeta), names(fit$coefficients))
    list(estimate = c(fit$zeta, fit$coefficients), se = sqrt(diag(vcov(fit)))[thresholds_first])
  },
  multinom = function() {
    list(estimate = t(coef(nnet::multinom(model, frame, w / mean(w), trace = FALSE))))
  },
  glmnet = function() {
    fit <- glmnet::glmnet(numbers, frame$y, "multinomial", w,
      type.multinomial = "grouped", lambda = lambdas
    )
    list(estimate = fit$df)
  }
)
run <- timed(jobs[[settings$job]])
result <- c(list(seconds = run$seconds), lapply(run$value, as.vector))

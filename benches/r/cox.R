# Times a Cox model from data frame to standard errors, or a lasso path, for speed_cox.py.
suppressMessages(library(survey))
if (settings$job == "svycoxph") {
  frame <- data.frame(time, died, w, stratum, cluster, x = numbers)
  formula <- reformulate(names(frame)[-(1:5)], quote(Surv(time, died)))
  run <- timed(function() {
    svycoxph(formula, svydesign(~cluster, strata = ~stratum, weights = ~w, data = frame))
  })
  result <- list(estimate = unname(coef(run$value)), se = unname(sqrt(diag(vcov(run$value)))))
} else {
  suppressMessages(library(glmnet))
  run <- timed(function() {
    glmnet(numbers, Surv(time, died), family = "cox", weights = w, lambda = lambdas, cox.ties = "efron")
  })
  result <- list(estimate = run$value$df)
}
result$seconds <- run$seconds

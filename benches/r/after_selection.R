# Times a lasso chosen by BIC, and the design's fit after it, for speed_paths.py.
suppressMessages({
  library(glmnet)
  library(survey)
})
select <- function(x, y, family) {
  path <- glmnet(x, y, family, w / mean(w))
  misfit <- if (family == "gaussian") length(y) * log(deviance(path)) else deviance(path)
  small <- path$df <= length(y) / log(length(y))
  which(path$beta[, which.min((misfit + log(length(y)) * path$df)[small])] != 0)
}
fit <- function(columns) {
  frame <- data.frame(y, w, cluster, x = x[, columns, drop = FALSE])
  design <- svydesign(~cluster, weights = ~w, data = frame)
  family <- if (settings$family == "gaussian") gaussian() else quasibinomial()
  coef(svyglm(reformulate(names(frame)[-(1:3)], "y"), design, family = family))[-1]
}

selection <- timed(function() select(x, y, settings$family))
refit <- timed(function() fit(selection$value))
wider <- timed(function() {
  if (settings$doubled == 0) {
    return(fit(seq_len(ncol(x))))
  }
  # Double selection, one candidate at a time.
  sapply(seq_len(settings$doubled), function(j) {
    predictors <- seq_len(ncol(x))[-j][select(x[, -j], x[, j], "gaussian")]
    fit(unique(c(j, selection$value, predictors)))[1]
  })
})
result <- list(
  selection = selection$seconds, refit = refit$seconds, wider = wider$seconds,
  selected = I(unname(selection$value) - 1), estimate = unname(wider$value)
)

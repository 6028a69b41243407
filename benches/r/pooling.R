# Times estimates on five plausible values, pooled by mitools, for speed_imputation.py.
suppressMessages({
  library(survey)
  library(mitools)
})
copies <- lapply(seq_len(ncol(values)), function(copy) {
  data.frame(y = values[, copy], x0, x1, group, w, psu, stratum)
})

found <- timed(function() {
  designs <- svydesign(~psu, strata = ~stratum, weights = ~w, data = imputationList(copies))
  if (settings$job == "glm") {
    MIcombine(with(designs, svyglm(y ~ x0 + x1)))
  } else {
    MIcombine(with(designs, svyby(~y, ~group, svymean, covmat = TRUE)))
  }
})
figures <- cbind(coef(found$value), sqrt(diag(vcov(found$value))))
result <- list(seconds = found$seconds, figures = unname(figures))

# Times the survey package from data frame to result, for speed_margins.py.
suppressMessages(library(survey))
library(splines)
frame <- data.frame(event, w, stratum, cluster, x1, x2, level = factor(level))
design <- function() svydesign(~cluster, strata = ~stratum, weights = ~w, nest = TRUE, data = frame)
knots <- settings$knots
ends <- c(1, length(knots))

jobs <- list(
  terms = function() {
    model <- event ~ ns(x1, knots = knots[-ends], Boundary.knots = knots[ends]) + x2 + level + x2:level
    svyglm(model, design(), family = quasibinomial())
  },
  margins = function() svypredmeans(svyglm(event ~ x1 + x2, design(), family = quasibinomial()), ~level)
)
result <- lapply(jobs, function(job) {
  run <- timed(job)
  list(seconds = run$seconds, estimate = unname(coef(run$value)), se = unname(SE(run$value)))
})

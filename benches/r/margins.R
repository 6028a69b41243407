# Times the survey package from data frame to result, for speed_margins.py.
suppressMessages(library(survey))
library(splines)
frame <- data.frame(event, w, stratum, cluster, x1, x2, level = factor(level))
design <- function() svydesign(~cluster, strata = ~stratum, weights = ~w, nest = TRUE, data = frame)
knots <- settings$knots
ends <- c(1, length(knots))
curve <- function(x) ns(x, knots = knots[-ends], Boundary.knots = knots[ends])

jobs <- list(
  terms = function() svyglm(event ~ curve(x1) + x2 * level, design(), family = quasibinomial()),
  margins = function() svypredmeans(svyglm(event ~ x1 + x2, design(), family = quasibinomial()), ~level)
)
result <- lapply(jobs, function(job) {
  run <- timed(job)
  # svypredmeans lists the levels as they come in the data.
  rows <- if (inherits(run$value, "svyglm")) TRUE else order(names(coef(run$value)))
  list(seconds = run$seconds, estimate = unname(coef(run$value))[rows], se = unname(SE(run$value))[rows])
})

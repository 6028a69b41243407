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

fit <- jobs$terms()
test <- timed(function() regTermTest(fit, ~level, df = degf(fit$survey.design)))
result$test <- list(seconds = test$seconds, f = drop(test$value$Ftest))
means <- timed(function() predict(fit, frame, type = "response"))
first <- function(values) head(as.vector(values), 1000)
result$means <- list(seconds = means$seconds, estimate = first(coef(means$value)), se = first(SE(means$value)))

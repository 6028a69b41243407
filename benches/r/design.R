# Times the survey package from data frame to result, for speed_design.py.
suppressMessages(library(survey))
frame <- data.frame(y, event, group, w, numbers, level = factor(level))
model <- reformulate(c(paste0("X", seq_len(ncol(numbers))), "level"), "event")

design <- function() {
  if (settings$replicated) {
    svrepdesign(
      data = frame, weights = ~w, repweights = replicates, type = "successive-difference",
      mse = TRUE, degf = ncol(replicates) - 1
    )
  } else {
    svydesign(~cluster, strata = ~stratum, weights = ~w, nest = TRUE, data = cbind(frame, stratum, cluster))
  }
}

jobs <- list(
  means = function() svyby(~y, ~group, design(), svymean),
  quantiles = function() svyquantile(~y, design(), c(0.1, 0.5, 0.9)),
  glm = function() svyglm(model, design(), family = quasibinomial())
)
result <- lapply(jobs, function(job) {
  run <- timed(job)
  list(seconds = run$seconds, estimate = unname(coef(run$value)), se = unname(SE(run$value)))
})

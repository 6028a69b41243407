# Times a Gini coefficient on the survey package's bootstrap, for speed_estimates.py.
suppressMessages(library(survey))
frame <- data.frame(y, w, stratum, cluster)

run <- timed(function() {
  sorted <- frame[order(frame$y), ]
  design <- svydesign(~cluster, strata = ~stratum, weights = ~w, nest = TRUE, data = sorted)
  replicated <- as.svrepdesign(design, type = "subbootstrap", replicates = settings$replicates)
  withReplicates(replicated, function(w, data) {
    sum(w * data$y * (2 * cumsum(w) - w)) / (sum(w) * sum(w * data$y)) - 1
  })
})
result <- list(seconds = run$seconds, estimate = unname(coef(run$value)))

# Times the survey package's raking to even margins, for speed_design.py.
suppressMessages(library(survey))
frame <- data.frame(lapply(data.frame(codes), factor))
formulas <- lapply(names(frame), reformulate)
margins <- lapply(names(frame), function(name) {
  levels <- levels(frame[[name]])
  setNames(data.frame(levels, sum(w) / length(levels)), c(name, "Freq"))
})

run <- timed(function() {
  design <- if (settings$replicated) {
    svrepdesign(
      data = frame, weights = w, repweights = replicates, type = "successive-difference",
      mse = TRUE, degf = ncol(replicates) - 1
    )
  } else {
    svydesign(~1, weights = w, data = frame)
  }
  rake(design, formulas, margins)
})
last <- if (settings$replicated) weights(run$value, "analysis")[, ncol(replicates)] else weights(run$value)
result <- list(seconds = run$seconds, weights = unname(last))

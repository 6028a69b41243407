# Times a GREG mean from the sample and the population's rows, for speed_assisted.py.
suppressMessages(library(survey))
frame_of <- function(x) data.frame(x1 = x[, 1], x2 = x[, 2], region = factor(x[, 3]))
drawn <- cbind(frame_of(own), y, w, psu, stratum)
everyone <- frame_of(population)

found <- timed(function() {
  design <- svydesign(~psu, strata = ~stratum, weights = ~w, data = drawn)
  totals <- colSums(model.matrix(~ x1 + x2 + region, everyone))
  svymean(~y, calibrate(design, ~ x1 + x2 + region, totals))
})
result <- list(seconds = found$seconds, figures = unname(c(coef(found$value), SE(found$value))))

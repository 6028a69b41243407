# Writes tests/data/contrasts.csv: functions of totals, by svycontrast, for every kind of design.
# Run from the project's root: Rscript tests/r/contrasts.R
source("tests/r/designs.R")

functions <- list(
  difference = quote(y1 / n1 - y0 / n0),
  ratio = quote((y1 / n1) / (y0 / n0)),
  variance = quote(yy / n - (y / n)^2),
  correlation = quote((xy / n - x * y / n^2) / sqrt((xx / n - (x / n)^2) * (yy / n - (y / n)^2))),
  logarithm = quote(log((y + 600 * n) / x) + exp(n1 / n) * sqrt(x / n)),
  gap_to_all = quote(y1 / n1 - (y0 + y1) / n)
)

rows <- list()
for (name in names(designs)) {
  use_rule_of(name)
  design <- update(designs[[name]], n = 1, n1 = 1 * (awards == "Yes"), y = api00 - 600, x = meals)
  design <- update(design, n0 = 1 - n1, y1 = n1 * api00, y0 = (1 - n1) * api00)
  design <- update(design, xx = x^2, xy = x * y, yy = y^2)
  columns <- ~ n + n0 + n1 + y + y0 + y1 + x + xx + xy + yy
  totals <- if (inherits(design, "svyrep.design")) {
    svytotal(columns, design, return.replicates = TRUE)
  } else {
    svytotal(columns, design)
  }
  result <- svycontrast(totals, functions)
  covariance <- unname(as.matrix(vcov(result)))
  rows[[name]] <- data.frame(
    design = name, what = names(functions), estimate = as.vector(coef(result)),
    se = sqrt(diag(covariance)), with_difference = covariance[, 1]
  )
}
write.csv(do.call(rbind, rows), "tests/data/contrasts.csv", row.names = FALSE, quote = FALSE)

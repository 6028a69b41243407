# Prints the values in tests/design/test_published.py.
# Run from the project's root: Rscript tests/r/replicates.R
suppressMessages(library(survey))
data(api)
options(survey.replicates.mse = TRUE)

cell <- as.numeric(apistrat$stype) * 4 + apistrat$snum %% 4 - 3
sign <- 1 - 2 * (apistrat$snum %/% 4 %% 2)
parity <- function(bits) sapply(bits, function(b) sum(as.integer(intToBits(b))) %% 2)
paired <- sapply(1:12, function(r) 1 + (cell == r) * sign)
averaged <- sapply(0:15, function(r) 1 + 0.2 * (1 - 2 * parity(bitwAnd(cell, r))) * sign)

report <- function(factors, ...) {
  design <- svrepdesign(data = apistrat, weights = ~pw, repweights = apistrat$pw * factors, ...)
  results <- list(svymean(~api00, design), svytotal(~meals, design))
  cat(sprintf("%.12g", sapply(results, SE)), degf(design), "\n")
}
suppressWarnings(report(paired, type = "JK2"))
report(averaged, type = "bootstrap", bootstrap.average = 25)

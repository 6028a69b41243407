# The designs of tests/design/designs.py, in R.
suppressMessages(library(survey))
data(api)
options(survey.replicates.mse = TRUE)

schools <- transform(apistrat,
  fraction = 1 / pw, band = snum %% 4, psu = snum %/% 4 %% 2 + 1,
  census = ifelse(stype == "H", 50, fpc),
  lonely = ifelse(snum %% 40 == 0, snum + 10, as.numeric(stype))
)
cell <- as.numeric(schools$stype) * 4 + schools$band - 3
parity <- function(bits) sapply(bits, function(b) sum(as.integer(intToBits(b))) %% 2)
signs <- sapply(0:15, function(r) (1 - 2 * parity(bitwAnd(cell, r))) * (3 - 2 * schools$psu))
published <- function(factors, ...) {
  svrepdesign(data = schools, weights = ~pw, repweights = schools$pw * factors, ...)
}
dropping <- sapply(0:9, function(r) (schools$snum %% 10 != r) * 10 / 9)

stratified <- svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = schools)
clustered <- svydesign(~dnum, weights = ~pw, fpc = ~fpc, data = apiclus1)
nested <- svydesign(~psu, strata = ~ interaction(stype, band), weights = ~pw, nest = TRUE, data = schools)
lonely <- svydesign(~1, strata = ~lonely, weights = ~pw, data = schools)
paired <- as.svrepdesign(nested, "JKn")
rake <- function(design, calfun) {
  calibrate(design, ~ stype + sch.wide + api99, c(6194, 755, 1018, 5122, 3914069),
    calfun = calfun, epsilon = 1e-12, compress = FALSE
  )
}
types <- data.frame(stype = c("E", "H", "M"), Freq = c(4421, 755, 1018))

designs <- list(
  weighted = svydesign(~1, weights = ~pw, data = schools),
  probabilities = svydesign(~1, probs = ~fraction, strata = ~stype, data = schools),
  stratified = stratified,
  fractions = svydesign(~1, strata = ~stype, fpc = ~fraction, data = schools),
  certainty_stratum = svydesign(~1, strata = ~stype, fpc = ~census, data = schools),
  clustered = clustered,
  two_stage = svydesign(~ dnum + snum, fpc = ~ fpc1 + fpc2, data = apiclus2),
  two_stage_with_replacement = svydesign(~ dnum + snum, weights = ~pw, data = apiclus2),
  nested = nested,
  lonely_certainty = lonely, lonely_adjust = lonely, lonely_average = lonely,
  jackknife = as.svrepdesign(clustered, "JK1"),
  stratified_jackknife = as.svrepdesign(stratified, "JKn"),
  nested_jackknife = paired,
  brr = published(1 + signs, type = "BRR"),
  fay = published(1 + 0.7 * signs, type = "Fay", rho = 0.3),
  sdr = published(1 + 1.2 * signs, type = "successive-difference"),
  jk1 = published(dropping, type = "JK1", scale = 0.9),
  jkn = published(weights(paired, "replication"), type = "JKn", scale = 1, rscales = rep(0.5, 24)),
  bootstrap = published(1 + signs, type = "bootstrap", mse = FALSE),
  raked = rake(clustered, "raking"),
  linear = rake(stratified, "linear"),
  poststratified = postStratify(clustered, ~stype, types),
  raked_jackknife = rake(as.svrepdesign(stratified, "JKn"), "raking"),
  linear_fay = rake(published(1 + 0.7 * signs, type = "Fay", rho = 0.3), "linear")
)
# R takes the rank again after calibrating, where the adjustment hides the design's dependencies.
designs$linear_fay$degf <- degf(designs$fay)

# Sets R's rule for a lone cluster to that of the design with this name.
use_rule_of <- function(name) {
  options(survey.lonely.psu = if (startsWith(name, "lonely_")) sub("lonely_", "", name) else "fail")
}

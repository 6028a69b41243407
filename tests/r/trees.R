# Writes tests/data/tree_leaves.csv: R's domain means for the leaves of some pruned trees.
# Run from the project's root: Rscript tests/r/trees.R
suppressMessages(library(survey))
data(api)
options(survey.replicates.mse = TRUE)

stratified <- svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = apistrat)
clustered <- svydesign(~dnum, weights = ~pw, fpc = ~fpc, data = apiclus1)
types <- data.frame(stype = c("E", "H", "M"), Freq = c(4421, 755, 1018))
designs <- list(
  stratified = stratified,
  clustered = clustered,
  two_stage = svydesign(~ dnum + snum, fpc = ~ fpc1 + fpc2, data = apiclus2),
  jackknife = as.svrepdesign(clustered, "JK1"),
  poststratified = postStratify(clustered, ~stype, types)
)
by_meals <- function(a, b) function(d) 1 + (d$meals > a) + (d$meals > b)
by_type <- function(a) function(d) ifelse(d$stype != "E", 1, 2 + (d$meals > a))
cases <- list(
  list("stratified", "api00", by_meals(14, 46)),
  list("stratified", "awards", by_type(34)),
  list("clustered", "api00", by_meals(29, 54)),
  list("clustered", "awards", by_type(21)),
  list("two_stage", "api00", function(d) ifelse(d$meals > 56, 3, 1 + (d$stype != "H"))),
  list("jackknife", "api00", by_meals(29, 54)),
  list("poststratified", "api00", by_meals(29, 54))
)

rows <- list()
for (case in cases) {
  design <- designs[[case[[1]]]]
  leaves <- case[[3]](design$variables)
  for (leaf in 1:3) {
    domain <- design[leaves == leaf, ]
    # A subset of a replicate design keeps the whole design's degrees of freedom; ours count the
    # clusters that reach the domain, as R's do under linearization.
    df <- degf(if (case[[1]] == "jackknife") clustered[leaves == leaf, ] else domain)
    result <- if (case[[2]] == "awards") {
      svyciprop(~ I(awards == "Yes"), domain, method = "xlogit", df = df)
    } else {
      svymean(~api00, domain)
    }
    ends <- if (case[[2]] == "awards") confint(result) else confint(result, df = df)
    rows[[length(rows) + 1]] <- data.frame(
      design = case[[1]], y = case[[2]], n = sum(leaves == leaf),
      weight = sum(weights(domain, "sampling")),
      estimate = as.vector(coef(result)), se = as.vector(SE(result)), lower = ends[1], upper = ends[2]
    )
  }
}
write.csv(do.call(rbind, rows), "tests/data/tree_leaves.csv", row.names = FALSE, quote = FALSE)

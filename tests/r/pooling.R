# Writes tests/data/pooling.csv: estimates on five made-up implicates, pooled by mitools.
# Run from the project's root: Rscript tests/r/pooling.R
source("tests/r/designs.R")
library(mitools)

implicate <- function(design, k) {
  update(design,
    score = ifelse(snum %% 3 == 0, api99 + (snum * k) %% 151, api00),
    won = factor(ifelse(snum %% 4 == 1, ifelse((snum + k * k) %% 7 < 4, "Yes", "No"), as.character(awards)))
  )
}
by_group <- function(d) svyglm(score ~ 0 + won, d)
analyses <- list(
  mean = function(d) svymean(~score, d),
  shares = function(d) svymean(~won, d),
  total = function(d) svytotal(~score, d),
  ratio = function(d) svyratio(~score, ~api99, d),
  by = by_group,
  difference = function(d) svycontrast(by_group(d), c(-1, 1)),
  subset = function(d) svymean(~meals, subset(d, score > 600)),
  linear = function(d) svyglm(score ~ meals + won, d),
  logistic = function(d) svyglm(won ~ score + stype, d, family = quasibinomial(), epsilon = 1e-14)
)

rows <- list()
for (name in c("stratified", "clustered", "nested", "nested_jackknife", "fay", "raked")) {
  copies <- lapply(1:5, implicate, design = designs[[name]])
  for (what in names(analyses)) {
    fits <- lapply(copies, analyses[[what]])
    values <- lapply(fits, coef)
    variances <- lapply(fits, function(fit) matrix(vcov(fit), length(coef(fit))))
    large <- MIcombine(values, variances)
    small <- MIcombine(values, variances, df.complete = degf(designs[[name]]))
    rows[[paste(name, what)]] <- data.frame(
      design = name, what, estimate = as.vector(coef(large)), se = sqrt(diag(large$variance)),
      with_first = large$variance[, 1], df = as.vector(small$df), missing_info = as.vector(large$missinfo)
    )
  }
}
write.csv(do.call(rbind, rows), "tests/data/pooling.csv", row.names = FALSE, quote = FALSE)

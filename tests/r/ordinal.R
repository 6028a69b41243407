# Writes tests/data/ordinal.csv, from R's svyolr. The thresholds come first, as in our tables.
# Run from the project's root: Rscript tests/r/ordinal.R
source("tests/r/designs.R")

rows <- list()
# polr, which fits the replicates, takes no negative weights.
for (design in setdiff(names(designs), "sdr")) {
  use_rule_of(design)
  used <- update(designs[[design]],
    rank = cut(api00, c(0, 560, 660, 760, 1000)), poor = meals / 100, learners = ell / 100
  )
  exact <- list(reltol = 1e-15, maxit = 2000, ndeps = rep(1e-5, 6))
  fit <- suppressWarnings(svyolr(rank ~ poor + learners + awards, used, control = exact))
  rows[[design]] <- data.frame(
    design,
    estimate = c(fit$zeta, fit$coefficients), se = sqrt(diag(vcov(fit)))[c(4:6, 1:3)]
  )
}
write.csv(do.call(rbind, rows), "tests/data/ordinal.csv", row.names = FALSE, quote = FALSE)

# Writes tests/data/design.csv: R's estimates for the designs in tests/design/designs.py.
# Run from the project's root: Rscript tests/r/design.R
source("tests/r/designs.R")

estimates <- list(
  mean = function(d) svymean(~api00, d),
  mean_with_nulls = function(d) svymean(~acs.core, d, na.rm = TRUE),
  shares = function(d) svymean(~awards, d),
  total = function(d) svytotal(~enroll, d, na.rm = TRUE),
  counts = function(d) svytotal(~comp.imp, d),
  ratio = function(d) svyratio(~api.stu, ~enroll, d, na.rm = TRUE),
  mean_by = function(d) svyby(~api00, ~awards, d, svymean),
  total_by = function(d) svyby(~meals, ~awards, d, svytotal),
  domain = function(d) svymean(~api00, subset(d, meals > 60)),
  cdf = function(d) svymean(~ as.numeric(api00 <= 600), d),
  quantile = function(d) svyquantile(~api00, d, c(0.41, 0.53), qrule = "math"),
  share_interval = function(d) svyciprop(~ I(awards == "Yes"), d, method = "xlogit")
)

rows <- list()
for (design in names(designs)) {
  use_rule_of(design)
  for (what in names(estimates)) {
    result <- estimates[[what]](designs[[design]])
    ends <- if (what %in% c("quantile", "share_interval")) unname(confint(result)) else cbind(NA, NA)
    rows[[length(rows) + 1]] <- data.frame(
      design, what,
      estimate = as.vector(coef(result)), se = as.vector(SE(result)),
      lower = ends[, 1], upper = ends[, 2], df = degf(designs[[design]])
    )
  }
}
write.csv(do.call(rbind, rows), "tests/data/design.csv", row.names = FALSE, quote = FALSE, na = "")

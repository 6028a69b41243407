# Writes tests/data/association.csv: svychisq for two-way tables, and regTermTest for numbers.
# Run from the project's root: Rscript tests/r/association.R
source("tests/r/designs.R")

tables <- list(
  c("awards", "stype"), c("poverty", "stype"), c("rich", "awards"), c("sparse", "stype"),
  c("gappy", "partial")
)
numbers <- list(c("api00", "stype"), c("meals", "awards"), c("holed", "partial"))

rows <- list()
for (name in names(designs)) {
  use_rule_of(name)
  design <- update(designs[[name]],
    poverty = factor(meals %/% 34), rich = meals < 20,
    sparse = factor(ifelse(stype == "H", pmin(meals %/% 34, 1), meals %/% 34)),
    gappy = factor(ifelse(snum %% 7 == 0, NA, meals %/% 34)),
    holed = ifelse(snum %% 7 == 0, NA, api00), partial = factor(ifelse(snum %% 11 == 0, NA, snum %% 3))
  )
  add <- function(pair, f, numerator, denominator, p) {
    rows[[length(rows) + 1]] <<- data.frame(
      design = name, y = pair[1], by = pair[2], f = c(f), df_numerator = numerator,
      df_denominator = denominator, p_value = c(p)
    )
  }
  for (pair in tables) {
    test <- svychisq(reformulate(pair), design)
    add(pair, test$statistic, test$parameter[1], test$parameter[2], test$p.value)
  }
  for (pair in numbers) {
    test <- regTermTest(svyglm(reformulate(pair[2], pair[1]), design), pair[2])
    add(pair, test$Ftest, test$df, test$ddf, test$p)
  }
}
write.csv(do.call(rbind, rows), "tests/data/association.csv", row.names = FALSE, quote = FALSE)

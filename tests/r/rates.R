# Writes tests/data/rates.csv: beta intervals, design effects and standardized means.
# Run from the project's root: Rscript tests/r/rates.R
source("tests/r/designs.R")

rows <- list()
record <- function(design, what, estimate, se = NA, lower = NA, upper = NA, deff = NA) {
  figures <- lapply(list(estimate = estimate, se = se, lower = lower, upper = upper, deff = deff), as.vector)
  rows[[length(rows) + 1]] <<- data.frame(design, what, figures)
}
standard <- c(0.5, 0.3, 0.2)

for (name in names(designs)) {
  use_rule_of(name)
  design <- update(designs[[name]],
    won = 1 * (awards == "Yes"), poor = meals > 40, score = ifelse(snum %% 7 == 0, NA, api00),
    third = factor(ifelse(snum %% 11 == 0, NA, snum %% 3))
  )
  beta <- svyciprop(~won, design, method = "beta")
  record(name, "beta", coef(beta), SE(beta), confint(beta)[1], confint(beta)[2])

  for (statistic in c("svymean", "svytotal")) {
    for (y in c("score", "won")) {
      for (group in c(FALSE, TRUE)) {
        domain <- design[design$variables$poor == group & !is.na(design$variables[[y]]), ]
        found <- get(statistic)(reformulate(y), domain, deff = "replace", na.rm = TRUE)
        record(name, paste(statistic, y), coef(found), SE(found), deff = deff(found))
      }
    }
  }

  for (y in c("score", "won")) {
    known <- subset(design, snum %% 13 != 0)
    known <- known[complete.cases(known$variables[c(y, "third")]), ]
    if (!is.null(design$postStrata) || name == "lonely_average") {
      # svystandardize takes its own residuals after those of a calibration, where the chain rule
      # takes them before. And it averages over every stratum, where a domain mean takes its own.
      # So these designs get the same quantity as a contrast of the cells' totals.
      for (group in c(FALSE, TRUE)) {
        data <- design$variables
        used <- data$snum %% 13 != 0 & data$poor == group & complete.cases(data[c(y, "third")])
        cells <- sapply(0:2, function(level) 1 * (used & data$third %in% level))
        columns <- cbind(cells * ifelse(used, data[[y]], 0), cells)
        colnames(columns) <- c("y1", "y2", "y3", "n1", "n2", "n3")
        totals <- if (name == "lonely_average") svytotal(columns[used, ], design[used, ]) else svytotal(columns, design)
        found <- svycontrast(totals, quote(0.5 * y1 / n1 + 0.3 * y2 / n2 + 0.2 * y3 / n3))
        record(name, paste("standardized", y), coef(found), SE(found))
      }
    } else {
      adjusted <- svystandardize(known, ~third, over = ~poor, population = standard)
      found <- svyby(reformulate(y), ~poor, adjusted, svymean, deff = "replace")
      record(name, paste("standardized", y), coef(found), found$se, deff = found[[4]])
    }
  }
}
write.csv(do.call(rbind, rows), "tests/data/rates.csv", row.names = FALSE, quote = FALSE, na = "")

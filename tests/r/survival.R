# Writes tests/data/survival.csv: Kaplan-Meier estimates with ties, and their standard errors.
# Run from the project's root: Rscript tests/r/survival.R
source("tests/r/designs.R")

at <- c(3, 6, 9)
rows <- list()

# svykm(se = TRUE) is the Aalen estimator, exp(-cumulative hazard), and has no form for replicates.
# So the product limit's own error comes from svycontrast, on the totals that die and are at risk.
product_limit <- function(design, inside, last) {
  data <- design$variables
  times <- sort(unique(data$time[inside & data$died & data$time <= last]))
  columns <- inside * cbind(outer(data$time, times, "==") * data$died, outer(data$time, times, ">="))
  colnames(columns) <- c(paste0("d", times), paste0("y", times))
  formula <- str2lang(paste0("(1 - d", times, " / y", times, ")", collapse = " * "))
  if (inherits(design, "svyrep.design")) {
    return(withReplicates(design, function(w, data) {
      totals <- matrix(colSums(w * columns), ncol = 2)
      prod(ifelse(totals[, 2] == 0, 1, 1 - totals[, 1] / totals[, 2]))
    }))
  }
  # A subset of a calibrated design keeps all its rows.
  kept <- inside | !is.null(design$postStrata)
  svycontrast(svytotal(columns[kept, ], design[inside, ]), formula)
}

for (name in names(designs)) {
  use_rule_of(name)
  design <- update(designs[[name]], time = api00 %/% 7 %% 15, died = snum %% 3 > 0, poor = meals > 40)
  for (poor in c(FALSE, TRUE)) {
    inside <- design$variables$poor == poor
    curve <- svykm(Surv(time, died) ~ 1, design[inside, ])
    aalen <- if (!inherits(design, "svyrep.design")) svykm(Surv(time, died) ~ 1, design[inside, ], se = TRUE)
    for (last in at) {
      rows[[length(rows) + 1]] <- data.frame(
        design = name, poor, at = last,
        estimate = curve$surv[findInterval(last, curve$time)],
        se = as.vector(SE(product_limit(design, inside, last))),
        aalen_log_se = if (is.null(aalen)) NA else sqrt(aalen$varlog[findInterval(last, aalen$time)])
      )
    }
  }
}
write.csv(do.call(rbind, rows), "tests/data/survival.csv", row.names = FALSE, quote = FALSE, na = "")

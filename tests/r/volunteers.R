# Writes tests/data/volunteers.csv: the estimates of nonprobsvy 0.2.3 on the schools.
# Run from the project's root: Rscript tests/r/volunteers.R
suppressMessages(library(nonprobsvy))
data(api, package = "survey")

volunteers <- subset(apipop, (snum * 7919) %% 1000 / 1000 < 0.05 + 0.3 * (1 - meals / 100)^2)
volunteers <- with(volunteers, data.frame(meals, ell, stype, api00, on_target = 1 * (sch.wide == "Yes")))
schools <- apistrat[c("meals", "ell", "stype", "pw")]
reference <- svydesign(~1, strata = ~stype, weights = ~pw, data = schools)
x <- c("meals", "ell", "stype")

rows <- list()
record <- function(method, y, ...) {
  fit <- nonprob(volunteers, svydesign = reference, ...)
  rows[[length(rows) + 1]] <<- data.frame(
    method, y, estimate = fit$output$mean, se = fit$output$SE,
    se_reference = fit$SE$prob, se_sample = fit$SE$nonprob,
    size = if (is.null(fit$ipw_weights)) NA else sum(fit$ipw_weights)
  )
}

for (y in c("api00", "on_target")) {
  family <- if (y == "api00") "gaussian" else "binomial"
  outcome <- reformulate(x, y)
  selection <- reformulate(x)
  target <- reformulate(y)
  record("imputed", y, outcome = outcome, family_outcome = family)
  record("likelihood", y, selection = selection, target = target)
  record("calibrated", y,
    selection = selection, target = target, control_selection = control_sel(est_method = "gee")
  )
  record("robust", y, selection = selection, outcome = outcome, family_outcome = family)
}
write.csv(do.call(rbind, rows), "tests/data/volunteers.csv", row.names = FALSE, na = "")

# Times svykm from data frame to curve, for speed_survival.py.
suppressMessages(library(survey))
frame <- data.frame(time, died, w, stratum, cluster)
run <- timed(function() {
  design <- svydesign(~cluster, strata = ~stratum, weights = ~w, data = frame)
  svykm(Surv(time, died) ~ 1, design, se = settings$se)
})
last <- findInterval(settings$at, run$value$time)
result <- list(seconds = run$seconds, estimate = unname(run$value$surv[last]))
if (settings$se) result$se <- result$estimate * sqrt(run$value$varlog[last])

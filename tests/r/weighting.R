# Writes tests/data/weighting.csv: R's weights and errors for tests/weighting/test_against_r.py.
# Run from the project's root: Rscript tests/r/weighting.R
suppressMessages(library(survey))
data(api)
N <- 6194

schools <- transform(apiclus1, pw = pw * N / sum(pw), asked = ifelse(snum %% 5 == 0, NA, awards == "Yes"))
clustered <- svydesign(~dnum, weights = ~pw, data = schools, fpc = ~fpc)
margins <- ~ stype + sch.wide + api99
totals <- c(N, 755, 1018, 5122, 3914069)
fit <- function(design, formula, totals, calfun = "raking", bounds = c(-Inf, Inf)) {
  calibrate(design, formula, totals, calfun = calfun, bounds = bounds, epsilon = 1e-13, maxit = 5000, compress = FALSE)
}

# Cells of response by school type, adjusted afresh in each replicate of a jackknife.
respondents <- function() {
  frame <- transform(schools, responded = snum %% 3 > 0)
  replicated <- as.svrepdesign(svydesign(~dnum, weights = ~pw, data = frame), "JK1", mse = TRUE)
  adjust <- function(w) w * frame$responded * ave(w, frame$stype, FUN = sum) / ave(w * frame$responded, frame$stype, FUN = sum)
  kept <- frame$responded
  svrepdesign(
    data = frame[kept, ], weights = adjust(frame$pw)[kept], type = "JK1", scale = 14 / 15, mse = TRUE,
    repweights = apply(weights(replicated, "analysis"), 2, adjust)[kept, ]
  )
}

designs <- list(
  bounded_raking = fit(clustered, margins, totals, bounds = c(0.6, 1.7)),
  upper_bound = fit(clustered, margins, totals, bounds = c(0, 1.65)),
  bounded_linear = fit(clustered, margins, totals, "linear", c(0.6, 1.7)),
  crossed = fit(clustered, ~ stype * sch.wide + awards, c(N, 755, 1018, 5122, 4167, 421, 752)),
  partial = fit(clustered, ~ sch.wide + I(stype == "H"), c(N, 5122, 755)),
  nulls = fit(clustered, ~ stype + I(ifelse(is.na(asked), 0, asked - 0.6)), c(N, 755, 1018, 0)),
  within = fit(clustered, ~ I(meals > 50) * (stype + sch.wide), c(2, 1, 0.2, 0.4, 1.6, 0.1, 0.2, 0.8) * N),
  nonresponse = respondents(),
  nonresponse_raked = fit(respondents(), ~sch.wide, c(N, 5122))
)

rows <- lapply(names(designs), function(design) {
  d <- designs[[design]]
  found <- list(weight = weights(d, "sampling"), se = c(SE(svymean(~api00, d)), SE(svytotal(~enroll, d))))
  do.call(rbind, lapply(names(found), function(what) data.frame(design, what, value = signif(unname(found[[what]]), 13))))
})
write.csv(do.call(rbind, rows), "tests/data/weighting.csv", row.names = FALSE, quote = FALSE)

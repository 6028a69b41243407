# Writes tests/data/terms.csv, from R's survey and splines.
# Run from the project's root: Rscript tests/r/terms.R
library(splines)
source("tests/r/designs.R")

# The outer knots of sv.spline are the means of the three most extreme values.
outer <- function(x) c(mean(head(sort(x), 3)), mean(tail(sort(x), 3)))
inner <- function(x, df) quantile(x, seq_len(df - 1) / df)
default <- function(x, df) ns(x, knots = inner(x, df), Boundary.knots = outer(x))

# The last term of each model is tested.
models <- list(
  default = list(api00 ~ stype + default(meals, 4), gaussian()),
  knots = list(I(api00 > 650) ~ ell + ns(meals, knots = c(30, 55), Boundary.knots = c(10, 80)), quasibinomial()),
  numbers = list(api.stu ~ ell + meals + ell:meals, quasipoisson()),
  slopes = list(api00 ~ meals + stype + meals:stype, gaussian()),
  cells = list(api00 ~ stype + cut(meals, c(-1, 25, 50, 100)) + stype:cut(meals, c(-1, 25, 50, 100)), gaussian()),
  curves = list(api00 ~ stype + default(meals, 2) + stype:default(meals, 2), gaussian()),
  three = list(api00 ~ ell * meals * stype, gaussian())
)

rows <- list()
for (design in c("stratified", "nested", "fay", "linear")) {
  for (model in names(models)) {
    formula <- models[[model]][[1]]
    fit <- svyglm(formula, designs[[design]], family = models[[model]][[2]], control = glm.control(1e-15, 30))
    owners <- attr(model.matrix(fit), "assign")
    last <- owners == max(owners)
    f <- c(coef(fit)[last] %*% solve(vcov(fit)[last, last], coef(fit)[last])) / sum(last)
    rows[[length(rows) + 1]] <- data.frame(design, model, estimate = unname(coef(fit)), se = unname(SE(fit)), f)
  }
}
write.csv(do.call(rbind, rows), "tests/data/terms.csv", row.names = FALSE, quote = FALSE)

# Times glmnet's weighted lasso on the given grid, for speed_paths.py.
suppressMessages(library(glmnet))
if (exists("codes")) {
  # Categories go in as sparse indicators, which is glmnet's fastest form for them.
  factors <- as.data.frame(lapply(as.data.frame(codes), factor))
  indicators <- Matrix::sparse.model.matrix(~., factors)[, -1]
  x <- cbind(x, indicators)
}
fit <- function(weights, thresh) {
  glmnet(x, y, settings$family, weights, lambda = lambdas, control = list(thresh = thresh, maxit = 1e7))
}

if (exists("replicates")) {
  # Rows of weight zero are dropped first, outside the timing.
  whole <- list(x = x, y = y)
  seconds <- apply(replicates, 2, function(weights) {
    x <<- whole$x[weights > 0, ]
    y <<- whole$y[weights > 0]
    timed(function() fit(weights[weights > 0], 1e-7), budget = 1e-9)$seconds
  })
  result <- list(seconds = sum(seconds))
} else {
  run <- timed(function() fit(w, settings$thresh))
  beta <- Matrix::summary(coef(run$value))
  result <- list(seconds = run$seconds, rows = beta$i - 1, points = beta$j - 1, values = beta$x)
}

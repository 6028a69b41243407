# Times ranger's forest, its quantiles or its importances, or rpart's pruning, for speed_trees.py.
frame <- data.frame(x)
for (j in unlist(settings$categories)) frame[[j + 1]] <- factor(frame[[j + 1]])
grow <- function(outcome, rows = TRUE, columns = TRUE, ...) {
  ranger::ranger(
    x = frame[rows, columns], y = outcome[rows], case.weights = w[rows],
    num.trees = settings$trees, mtry = settings$mtry,
    min.bucket = settings$min_leaf, min.node.size = 2 * settings$min_leaf - 1,
    respect.unordered.factors = "order", num.threads = settings$threads, seed = 1, verbose = FALSE, ...
  )
}
if (settings$job == "forest") {
  run <- timed(function() grow(y))
  result <- list(error = weighted.mean((y - run$value$predictions)^2, w, na.rm = TRUE))
} else if (settings$job == "labels") {
  run <- timed(function() grow(factor(y), probability = TRUE))
  misses <- rowSums((outer(y, sort(unique(y)), "==") - run$value$predictions)^2)
  result <- list(error = weighted.mean(misses, w, na.rm = TRUE))
} else if (settings$job == "importance") {
  run <- timed(function() grow(y, importance = "permutation"))
  result <- list(importance = unname(run$value$variable.importance))
} else if (settings$job == "refits") {
  fold <- seq_along(y) %% 5
  held_out_error <- function(columns) {
    sum(sapply(0:4, function(k) {
      forest <- grow(y, fold != k, columns, oob.error = FALSE)
      predicted <- predict(forest, frame[fold == k, ], num.threads = settings$threads)$predictions
      sum(w[fold == k] * (y[fold == k] - predicted)^2)
    }))
  }
  run <- timed(function() sapply(-seq_along(frame), held_out_error) - held_out_error(TRUE))
  result <- list(importance = run$value)
} else if (settings$job == "intervals") {
  run <- timed(function() {
    forest <- grow(y, quantreg = TRUE)
    predict(forest, data.frame(new), type = "quantiles", quantiles = c(0.05, 0.95), num.threads = settings$threads)
  })
  result <- list(bounds = t(run$value$predictions))
} else {
  run <- timed(function() {
    rules <- rpart::rpart.control(
      minbucket = settings$min_leaf, cp = 0, xval = 10, maxcompete = 0, maxsurrogate = 0
    )
    tree <- rpart::rpart(y ~ ., frame, weights = w, control = rules)
    rpart::prune(tree, tree$cptable[which.min(tree$cptable[, "xerror"]), "CP"])
  })
  variance <- weighted.mean((y - weighted.mean(y, w))^2, w)
  result <- list(error = variance * min(run$value$cptable[, "xerror"]))
}
result$seconds <- run$seconds

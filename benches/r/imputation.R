# Times mice from data frame to completed copies, for speed_imputation.py.
suppressMessages(library(mice))
frame <- data.frame(numbers, amount, score, level = factor(level))
frame[is.na(frame)] <- NA

run <- timed(function() {
  mice(frame, m = settings$copies, maxit = settings$rounds, method = settings$method, seed = 1, printFlag = FALSE)
})
means <- sapply(complete(run$value, "all"), function(copy) weighted.mean(copy$amount, w))
result <- list(seconds = run$seconds, mean = mean(means))

# Times mice from data frame to completed copies, for speed_imputation.py.
suppressMessages(library(mice))
options(ranger.num.threads = 1)
frame <- data.frame(numbers, amount, score, level = factor(level, 0:2))
frame[is.na(frame)] <- NA

fill <- function(copies, rounds) {
  mice(frame, m = copies, maxit = rounds, method = settings$method, seed = 1, printFlag = FALSE)
}
# The first call loads the packages that the method needs.
invisible(fill(1, 1))
spent <- system.time(filled <- fill(settings$copies, settings$rounds))
means <- sapply(complete(filled, "all"), function(copy) weighted.mean(copy$amount, w))
result <- list(seconds = spent[["user.self"]] + spent[["sys.self"]], mean = mean(means))

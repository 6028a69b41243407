# Times mice from data frame to completed copies, for speed_imputation.py.
suppressMessages(library(mice))
options(ranger.num.threads = 1)
frame <- data.frame(numbers, amount, score, level = factor(level, 0:2))
frame[is.na(frame)] <- NA

fill <- function(copies, rounds, seed) {
  filled <- mice(frame, m = copies, maxit = rounds, method = settings$method, seed = seed, printFlag = FALSE)
  sapply(complete(filled, "all"), function(copy) weighted.mean(copy$amount, w))
}
# The first call loads the packages that the method needs.
invisible(fill(1, 1, 1))
shares <- lengths(parallel::splitIndices(settings$copies, min(settings$cores, settings$copies)))
found <- timed(function() {
  parallel::mcmapply(fill, shares, settings$rounds, seq_along(shares), mc.cores = length(shares))
})
result <- list(seconds = found$seconds, mean = mean(unlist(found$value)))

# Runs one peer script with the arrays and settings that harness.py wrote, and saves its `result`.
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[2]
input <- jsonlite::fromJSON(file.path(folder, "input.json"))
settings <- input$settings

for (name in names(input$shapes)) {
  shape <- input$shapes[[name]]
  values <- readBin(file.path(folder, name), "double", prod(shape))
  if (length(shape) > 1) dim(values) <- shape
  assign(name, values)
}

# The least time over as many calls as fit in the budget, as in harness.py.
timed <- function(call, budget = 1.5) {
  times <- c()
  while (sum(times) < budget && length(times) < 200) {
    start <- Sys.time()
    value <- call()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  list(seconds = min(times), value = value)
}

source(arguments[1])
jsonlite::write_json(result, file.path(folder, "result.json"), auto_unbox = TRUE, digits = NA)

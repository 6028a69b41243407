"""Runs a job at each documented limit, in a process of its own: time, peak memory and Ctrl-C."""

import argparse
import re
import resource
import signal
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import survey_rs as sv
from growth_jobs import Survey
from study_growth import stopping_time


def even(rows, **sizes):
    """A survey in which every level and group occurs."""
    survey = Survey(rows, **sizes)
    numbers = np.random.default_rng(0).permutation(rows)
    level = pl.Series(survey.labels, dtype=pl.Enum(survey.labels)).gather(numbers % survey.levels)
    group = np.arange(rows) % survey.groups
    vars(survey)["frame"] = survey.frame.with_columns(level=level, group=group)
    return survey


def wide(rows, columns):
    values = np.random.default_rng(0).normal(size=(columns + 1, rows))
    values[0] += values[1:4].sum(0)
    return pl.DataFrame({f"x{at}": column for at, column in enumerate(values)})


#: What makes each job's input, and the job.
LIMITS = {
    "65,000 levels: shares, 500,000 rows": (
        lambda: even(500_000, levels=65_000).design,
        lambda design: design.mean("level"),
    ),
    "65,000 levels: a tree, 500,000 rows": (
        lambda: even(500_000, levels=65_000).design,
        lambda design: sv.fit_tree(design, "y", ["level", "x0"]).leaves,
    ),
    "10 million estimates: 10,000 levels by 1,000 groups": (
        lambda: even(1_000_000, levels=10_000, groups=1_000).design,
        lambda design: design.mean("level", by="group"),
    ),
    "100,000 bootstrap replicates by 500 groups": (
        lambda: even(100_000, groups=500).design,
        lambda design: design.bootstrap(100_000).mean("y", by="group"),
    ),
    "100,000 jackknife replicates by 500 groups": (
        lambda: sv.Design(even(100_000, groups=500).frame, weights="w"),
        lambda design: design.jackknife().mean("y", by="group"),
    ),
    "5,000 published replicates, 20,000 rows": (
        lambda: even(20_000, clusters=6_000, replicates=5_000).published,
        lambda design: design.mean("y"),
    ),
    "5,000 calibration totals, 500,000 rows": (
        lambda: even(500_000, levels=4_998),
        lambda survey: survey.design.calibrate(survey.margins).mean("y", by="group"),
    ),
    "1,000 groups compared with one": (
        lambda: even(500_000, groups=1_000).design,
        lambda design: design.compare("y", by="group", against=0),
    ),
    "200 groups compared in 19,900 pairs": (
        lambda: even(500_000, groups=200).design,
        lambda design: design.compare("y", by="group"),
    ),
    "A table of 20 levels by 100 columns": (
        lambda: even(500_000, groups=100).design,
        lambda design: design.table("level", by="group"),
    ),
    "A standard of 1,000 levels": (
        lambda: even(500_000, levels=1_000),
        lambda survey: survey.design.mean("y", standardize={"level": survey.margins["level"]}),
    ),
    "4,000 coefficients, 200,000 rows": (
        lambda: even(200_000, levels=3_999).design,
        lambda design: sv.fit_glm(design, "y", ["level", "x0"]),
    ),
    "200,000 predictors: selection, 300 rows": (
        lambda: wide(300, 200_000),
        lambda frame: sv.fit_penalized(frame, "x0", frame.columns[1:]),
    ),
    "200,000 predictors: a tree, 300 rows": (
        lambda: wide(300, 200_000),
        lambda frame: sv.fit_tree(frame, "x0", frame.columns[1:]),
    ),
    "100,000 trees, 1,000 rows": (
        lambda: even(1_000).design,
        lambda design: sv.fit_forest(design, "y", ["x0", "x1", "x2"], trees=100_000),
    ),
    "20,000 groups of volunteers": (
        lambda: even(200_000, groups=20_000).robust,
        lambda robust: robust.mean("y", by="group"),
    ),
}


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name, presses):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    make, job = LIMITS[name]
    data, before = make(), peak()
    start = time.perf_counter()
    job(data)
    seconds, megabytes = time.perf_counter() - start, peak()
    delays = [
        stopping_time(lambda: job(data), seconds * (at + 0.5) / presses) for at in range(presses)
    ]
    delay = f"{max(delays):.2f}" if delays else ""
    return f"| {name} | {seconds:.2f} | {before:,.0f} | {megabytes:,.0f} | {delay} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the jobs' names")
    parser.add_argument("--presses", type=int, default=3, help="how often to try Ctrl-C")
    arguments = parser.parse_args()
    print("| Job | Time, s | Before, MB | Peak, MB | Ctrl-C, s |\n| --- | --: | --: | --: | --: |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in filter(re.compile(arguments.only).search, LIMITS):
            print(pool.submit(measure, name, arguments.presses).result(), flush=True)

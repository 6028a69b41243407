"""How a tree's time and memory grow with threads and rows. Memory is read from Linux's /proc."""

import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import polars as pl
import survey_rs as sv
from harness import timed
from tree_data import synthetic


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(height, dtype):
    frame = synthetic(height, 20, coded=dtype.is_integer())
    names = frame.columns[:-2]
    frame = frame.with_columns(pl.col(names).cast(dtype))

    def fit(threads, rows=frame):
        sv.fit_tree(rows, "y", names, weights="w", threads=threads)

    fit(2, frame.head(1000))
    # Resets the peak to the present size.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    fit(2)
    memory = (resident("VmHWM") - before) / frame.select(names).estimated_size()
    # Taking turns spreads any other load on the machine over both counts.
    turns = [[timed(partial(fit, threads), 0.7)[0] for threads in (1, 2)] for _ in range(3)]
    one, two = map(min, zip(*turns, strict=True))
    return (
        f"{height:>10,} x 20 {dtype!s:8}  1 thread {one:.3f} s, "
        f"2 threads {two:.3f} s ({one / two:.2f}x), peak memory {memory:.2f} times the predictors"
    )


if __name__ == "__main__":
    # A new process for each, so that none reuses memory that another has freed.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for dtype in (pl.Float64, pl.Int64, pl.Int8):
            for height in (1_000_000, 10_000_000):
                print(pool.submit(measure, height, dtype).result(), flush=True)

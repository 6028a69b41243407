"""How a path's time grows with threads and rows, and its peak memory, from Linux's /proc."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import survey_rs as sv
from harness import timed
from speed_paths import Sample, Shape
from study_tree_scaling import resident

#: Each shape, with the rows per cluster.
CASES = [
    (Shape("binomial", 100_000, 100), 1),
    (Shape("gaussian", 1_000_000, 50), 1),
    (Shape("gaussian", 2_000, 10_000), 1),
    (Shape("binomial", 1_000_000, 20), 1),
    (Shape("binomial", 10_000_000, 20), 1),
    (Shape("gaussian", 1_000_000, 30, 30), 1),
    (Shape("binomial", 1_000_000, 30, 30), 3),
]


def measure(shape, size):
    sample = Sample(shape)
    frame = sample.frame.with_columns(home=np.arange(shape.height) // size)
    design = sv.Design(frame, weights="w", clusters="home" if size > 1 else None)

    def fit(threads, data=design):
        sv.fit_penalized(data, "y", sample.names, penalty="lasso", threads=threads)

    sv.fit_penalized(frame.head(1000), "y", sample.names[:5])
    # Resets the peak to the present size.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    two = timed(lambda: fit(2), 1e-9)[0]
    memory = resident("VmHWM") - before
    two, one = min(two, timed(lambda: fit(2))[0]), timed(lambda: fit(1))[0]
    ratio = memory / frame.select(sample.names).estimated_size()
    return (
        f"{shape}{f', clusters of {size}' * (size > 1)}: 1 thread {one:.3g} s, 2 threads "
        f"{two:.3g} s ({one / two:.2f}x), peak {memory / 1e6:,.0f} MB ({ratio:.2f}x the predictors)"
    )


if __name__ == "__main__":
    # A new process for each, so that none reuses memory that another has freed.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in CASES:
            print(pool.submit(measure, *case).result(), flush=True)

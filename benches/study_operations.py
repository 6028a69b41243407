"""Import time, growth at ten times the size, the delay on Ctrl-C, and memory when streaming."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
import survey_rs as sv
from harness import timed

X = [f"x{j}" for j in range(10)]
IMPORT = (
    "import polars, time; t = time.perf_counter(); import survey_rs; print(time.perf_counter() - t)"
)
STREAM = """
import re, sys, polars as pl, survey_rs as sv
scan = pl.scan_parquet([sys.argv[1]] * int(sys.argv[3]))
scan.select(sv.load(sys.argv[2]).expr().mean()).collect(engine="streaming")
print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def design(height):
    random = np.random.default_rng(0)
    columns = dict(zip(X, random.normal(size=(len(X), height)), strict=True))
    columns |= {"y": columns["x0"] + random.logistic(size=height) > 0, "w": random.random(height)}
    rows = np.arange(height)
    frame = pl.DataFrame(columns | {"stratum": rows // 200, "cluster": rows // 20, "g": rows % 50})
    return sv.Design(frame, weights="w", strata="stratum", clusters="cluster")


REFERENCE = design(4000)
JOBS = {
    "mean by 50 groups": lambda d: d.mean("y", by="g"),
    "the same, 200 replicates": lambda d: d.bootstrap(200).mean("y", by="g"),
    "fit_tree": lambda d: sv.fit_tree(d, "y", X),
    "fit_forest, 20 trees": lambda d: sv.fit_forest(d, "y", X, trees=20),
    "fit_glm": lambda d: sv.fit_glm(d, "y", X),
    "fit_penalized": lambda d: sv.fit_penalized(d, "y", X),
    "mass_impute": lambda d: sv.mass_impute(d, REFERENCE, "y", X),
}


def stopping_time(job, data, delay):
    pressed = []
    timer = threading.Timer(
        delay, lambda: (pressed.append(time.perf_counter()), os.kill(os.getpid(), signal.SIGINT))
    )
    timer.start()
    try:
        while True:
            job(data)
    except KeyboardInterrupt:
        return time.perf_counter() - pressed[0]


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(f"import survey_rs adds {1000 * min(python(IMPORT) for _ in range(5)):.1f} ms to Polars")
    small, large = design(100_000), design(1_000_000)
    for name, job in JOBS.items():
        short, long = (timed(lambda d=d, job=job: job(d), 0.5)[0] for d in (small, large))
        slowest = max(stopping_time(job, large, long * share) for share in (0.1, 0.3, 0.6))
        print(f"| {name} | {short:.3f} | {long:.3f} | {long / short:.1f} | {slowest:.2f} |")
    with tempfile.TemporaryDirectory() as folder:
        rows, model = Path(folder, "rows.parquet"), Path(folder, "tree.json")
        large.data.select(X).write_parquet(rows)
        sv.fit_tree(small, "y", X).save(model)
        for millions in (5, 400):
            peak = python(STREAM, rows, model, millions)
            print(f"expr() on {millions}M rows ({millions * 0.08:.1f} GB): peak {peak:.0f} MB")

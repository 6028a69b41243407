"""Import time, and memory when a model scores a file that is larger than it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import survey_rs as sv
from growth_jobs import Survey

IMPORT = (
    "import polars, time; t = time.perf_counter(); import survey_rs; print(time.perf_counter() - t)"
)
STREAM = """
import re, sys, polars as pl, survey_rs as sv
scan = pl.scan_parquet([sys.argv[1]] * int(sys.argv[3]))
scan.select(sv.load(sys.argv[2]).expr().mean()).collect(engine="streaming")
print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


if __name__ == "__main__":
    print(f"import survey_rs adds {1000 * min(python(IMPORT) for _ in range(5)):.1f} ms to Polars")
    small, large = Survey(100_000, columns=10), Survey(1_000_000, columns=10)
    with tempfile.TemporaryDirectory() as folder:
        rows, model = Path(folder, "rows.parquet"), Path(folder, "tree.json")
        large.frame.select(large.x).write_parquet(rows)
        sv.fit_tree(small.design, "y", small.x).save(model)
        for millions in (5, 400):
            peak = python(STREAM, rows, model, millions)
            print(f"expr() on {millions}M rows ({millions * 0.08:.1f} GB): peak {peak:.0f} MB")

"""Peak memory of means by state on a scan shaped like the five-year American Community Survey.

    python benches/study_wide_file.py [--rows 16000000] [--dtype Int32]

The file has 290 columns, of which the call uses 83: a weight, its 80 replicates, the state and an
income. The peak is that of a whole new process, Python and its imports included.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv

COLUMNS, REPLICATES, BLOCK = 290, 80, 250_000
USED = cs.starts_with("PWGTP") | cs.by_name("ST", "PINCP")
GOAL = 1.3


def write(path, rows, dtype):
    """One block of people over and over, in other states."""
    random = np.random.default_rng(0)
    weights = random.lognormal(2.8, 0.6, BLOCK).round() + 1
    factors = [1 - 0.5**0.5, 1, 1, 1 + 0.5**0.5]
    sets = {
        f"PWGTP{r + 1}": (weights * random.choice(factors, BLOCK)).round()
        for r in range(REPLICATES)
    }
    incomes = pl.Series(random.lognormal(10, 1, BLOCK)).cast(pl.Int32)
    block = pl.DataFrame({"PWGTP": weights} | sets).cast(dtype)
    # Children have no income.
    block = block.with_columns(PINCP=pl.when(pl.int_range(BLOCK) % 6 > 0).then(incomes))
    others = {f"V{k}": pl.lit(k % 9, dtype) for k in range(COLUMNS - REPLICATES - 3)}
    people = pl.concat([block.lazy()] * -(-rows // BLOCK)).head(rows).with_row_index()
    state = (pl.col("index").cast(pl.Int64) * 51 // rows + 1).cast(dtype)
    people.with_columns(ST=state, **others).drop("index").sink_parquet(path, compression="lz4")


def measure(path):
    start = time.perf_counter()
    replicates = sv.Replicates(cs.matches(r"^PWGTP\d+$"), "sdr")
    design = sv.Design(pl.scan_parquet(path), weights="PWGTP", replicates=replicates)
    built = time.perf_counter()
    table = design.mean("PINCP", by="ST")
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return table, peak, built - start, time.perf_counter() - built


def first_state(path):
    """Its mean and standard error by the Census Bureau's formula."""
    weights, income = cs.starts_with("PWGTP").cast(pl.Float64), pl.col("PINCP")
    rows = pl.scan_parquet(path).filter(pl.col("ST") == 1, income.is_not_null())
    full, *means = rows.select((weights * income).sum() / weights.sum()).collect().row(0)
    return full, np.sqrt(4 / REPLICATES * np.square(np.subtract(means, full)).sum())


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--dtype", choices=["Int16", "Int32", "Int64", "Float32"], default="Int32")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "acs.parquet")
        in_new_process(write, path, options.rows, getattr(pl, options.dtype))
        table, peak, to_build, to_estimate = in_new_process(measure, path)
        np.testing.assert_allclose(table["estimate", "se"].row(0), first_state(path), rtol=1e-8)
        used = pl.scan_parquet(path).select(USED).head(BLOCK).collect()
    size = used.estimated_size() / used.height * options.rows
    print(f"{options.rows:,} rows of {options.dtype}; the columns used take {size / 1e9:.2f} GB")
    print(f"Peak {peak / 1e9:.2f} GB, {peak / size:.2f} times that (the goal is under {GOAL})")
    print(f"{to_build:.1f} s to build the design, {to_estimate:.1f} s for {table.height} means")

"""Rebuilds the bundled Parquet files from R's survey package. Needs Rscript on the PATH."""

import io
import subprocess
from pathlib import Path

import polars as pl
from survey_rs.datasets import NAMES

FOLDER = Path(__file__).parents[1] / "python" / "survey_rs" / "datasets"
YES_NO = ("sch.wide", "comp.imp", "both", "awards", "yr.rnd")
TYPES = {"cds": pl.String, "flag": pl.Int64, "stype": pl.Enum(["E", "H", "M"])}
TYPES |= dict.fromkeys(YES_NO, pl.Enum(["No", "Yes"]))

for name in NAMES:
    program = f'data(api, package = "survey"); write.csv({name}, row.names = FALSE, na = "")'
    text = subprocess.run(["Rscript", "-e", program], check=True, capture_output=True).stdout
    frame = pl.read_csv(io.BytesIO(text), infer_schema_length=None, schema_overrides=TYPES)
    frame.write_parquet(FOLDER / f"{name}.parquet", compression_level=19)

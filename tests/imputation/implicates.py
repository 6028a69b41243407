"""Five made-up implicates of the bundled schools. tests/r/pooling.R makes the same ones."""

from pathlib import Path

import polars as pl
import survey_rs as sv
from design.designs import DESIGNS, classic
from numpy.testing import assert_allclose

MITOOLS = pl.read_csv(Path(__file__).parents[1] / "data" / "pooling.csv")
NAMES = MITOOLS["design"].unique(maintain_order=True).to_list()


def implicates(design):
    number = pl.col("snum").cast(pl.Int64)

    def implicate(k):
        won = pl.when((number + k * k) % 7 < 4).then(pl.lit("Yes")).otherwise(pl.lit("No"))
        score = pl.col("api99") + number * k % 151
        return design.with_columns(
            score=pl.when(number % 3 == 0).then(score).otherwise("api00"),
            won=pl.when(number % 4 == 1).then(won).otherwise(pl.col("awards").cast(pl.String)),
        )

    return sv.Imputed([implicate(k) for k in range(1, 6)])


def classic_implicates(name):
    return implicates(classic(DESIGNS[name]))


def assert_matches(table, name, what, columns=("estimate", "se", "missing_info", "df")):
    expected = MITOOLS.filter(design=name, what=what)
    assert_allclose(table.select(columns), expected.select(columns), rtol=1e-6)

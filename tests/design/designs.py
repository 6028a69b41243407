"""One design of every kind, on the bundled data. tests/r/design.R builds the same ones."""

from copy import copy
from dataclasses import replace

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv

number, stype = pl.col("snum"), pl.col("stype").to_physical().cast(pl.Int64) + 1
SCHOOLS = sv.datasets.load("apistrat").with_columns(
    fraction=1 / pl.col("pw"),
    band=number % 4,
    psu=number // 4 % 2 + 1,
    census=pl.when(pl.col("stype") == "H").then(50).otherwise("fpc"),
    lonely=pl.when(number % 40 == 0).then(number + 10).otherwise(stype),
)
TYPES = {"E": 4421, "H": 755, "M": 1018}
MARGINS = {"stype": TYPES, "sch.wide": {"No": 1072, "Yes": 5122}, "api99": 3914069}

_cells = SCHOOLS.select(stype * 4 + pl.col("band") - 3).to_series()
_hadamard = np.array([[(-1) ** (cell & r).bit_count() for r in range(16)] for cell in _cells])
SIGNS = _hadamard * (3 - 2 * SCHOOLS["psu"].to_numpy())[:, None]


def published(factors, method, **options):
    weights = pl.DataFrame(factors * SCHOOLS["pw"].to_numpy()[:, None])
    replicates = sv.Replicates(cs.starts_with("column_"), method, **options)
    return sv.Design(SCHOOLS.hstack(weights), weights="pw", replicates=replicates)


def lonely(rule):
    return sv.Design(SCHOOLS, weights="pw", strata="lonely", single_cluster=rule)


STRATIFIED = sv.Design(SCHOOLS, weights="pw", strata="stype", fpc="fpc")
CLUSTERED = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum", fpc="fpc")
NESTED = sv.Design(SCHOOLS, weights="pw", strata=["stype", "band"], clusters="psu")
TWO_STAGE = sv.Design(sv.datasets.load("apiclus2"), clusters=["dnum", "snum"], fpc=["fpc1", "fpc2"])

_paired = NESTED.jackknife().replicate_weights().to_numpy() / SCHOOLS["pw"].to_numpy()[:, None]
_dropping = (SCHOOLS["snum"].to_numpy()[:, None] % 10 != np.arange(10)) * 10 / 9

DESIGNS = {
    "weighted": sv.Design(SCHOOLS, weights="pw"),
    "probabilities": sv.Design(SCHOOLS, probs="fraction", strata="stype"),
    "stratified": STRATIFIED,
    "fractions": sv.Design(SCHOOLS, strata="stype", fpc="fraction"),
    "certainty_stratum": sv.Design(SCHOOLS, strata="stype", fpc="census"),
    "clustered": CLUSTERED,
    "two_stage": TWO_STAGE,
    "two_stage_with_replacement": sv.Design(
        TWO_STAGE.data, weights="pw", clusters=["dnum", "snum"]
    ),
    "nested": NESTED,
    **{f"lonely_{rule}": lonely(rule) for rule in ("certainty", "adjust", "average")},
    "jackknife": CLUSTERED.jackknife(),
    "stratified_jackknife": STRATIFIED.jackknife(),
    "nested_jackknife": NESTED.jackknife(),
    "brr": published(1 + SIGNS, "brr"),
    "fay": published(1 + 0.7 * SIGNS, "fay", rho=0.3),
    # Half of these weights are negative.
    "sdr": published(1 + 1.2 * SIGNS, "sdr"),
    "jk1": published(_dropping, "jk1"),
    "jkn": published(_paired, "jkn", rscales=[0.5] * 24),
    "bootstrap": published(1 + SIGNS, "bootstrap", center="mean"),
    "raked": CLUSTERED.calibrate(MARGINS),
    "linear": STRATIFIED.calibrate(MARGINS, "linear"),
    "poststratified": CLUSTERED.calibrate({"stype": TYPES}),
    "raked_jackknife": STRATIFIED.calibrate(MARGINS).jackknife(),
    "linear_fay": published(1 + 0.7 * SIGNS, "fay", rho=0.3).calibrate(MARGINS, "linear"),
}


def classic(design, rule="classic"):
    """The same design with the intervals of other packages."""
    twin = copy(design)
    twin._scheme = replace(design.scheme, intervals=rule)
    return twin

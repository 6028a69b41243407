"""How often the 95% intervals of plain estimates cover the values in the schools census."""

from functools import partial

import polars as pl
import survey_rs as sv

RUNS = 2000
CENSUS = (
    sv.datasets.load("apipop")
    .select("api00", "api99", "stype", "dnum", "enroll", "api.stu", "meals", "awards")
    .drop_nulls()
)
# One district holds 9% of the schools. A few such giants decide a cluster sample's variance, so a
# survey would take them with certainty; the last design shows what happens when it does not.
ORDINARY = CENSUS.filter(pl.len().over("dnum") <= 40)
MARGINS = {"stype": dict(CENSUS["stype"].value_counts().rows()), "api99": CENSUS["api99"].sum()}


def estimates(design):
    tables = {
        "mean": design.mean("api00"),
        "total": design.total("meals"),
        "share": design.mean(pl.col("awards") == "Yes"),
        "ratio": design.ratio("api.stu", over="enroll"),
        "median": design.quantile("api00", 0.5),
        "domain mean": design.subset(pl.col("meals") > 50).mean("api00"),
    }
    return pl.concat(
        table.select(pl.lit(name).alias("what"), "estimate", "se", "lower", "upper")
        for name, table in tables.items()
    )


def stratified(seed):
    return sv.sampling.stratified(CENSUS, "stype", {"E": 250, "H": 125, "M": 125}, seed=seed)


DESIGNS = {
    "stratified, 500": (CENSUS, stratified),
    "the same, raked": (CENSUS, lambda seed: stratified(seed).calibrate(MARGINS)),
    "the same, bootstrap": (CENSUS, lambda seed: stratified(seed).bootstrap(200, seed)),
    "PPS, 400": (CENSUS, partial(sv.sampling.pps, CENSUS, "enroll", 400)),
    "PPS, 1,600": (CENSUS, partial(sv.sampling.pps, CENSUS, "enroll", 1600)),
    "150 districts, 5 each": (ORDINARY, partial(sv.sampling.two_stage, ORDINARY, "dnum", 150, 5)),
    "150 districts, jackknife": (
        ORDINARY,
        lambda seed: sv.sampling.two_stage(ORDINARY, "dnum", 150, None, seed=seed).jackknife(),
    ),
    "150 districts, giants left in": (
        CENSUS,
        partial(sv.sampling.two_stage, CENSUS, "dnum", 150, 5),
    ),
}

if __name__ == "__main__":
    for name, (population, draw) in DESIGNS.items():
        result = sv.simulate(draw, estimates, estimates(sv.Design(population)), runs=RUNS)
        cells = (f"{what} {rate:.1%}" for what, rate in result["what", "coverage"].rows())
        print(f"{name}: {', '.join(cells)}")

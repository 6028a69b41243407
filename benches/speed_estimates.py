"""Contrasts, tables and other statistics, beside svy or else R. Each builds its own design."""

import warnings
from functools import partial

import numpy as np
import polars as pl
import survey_rs as sv
import svy
from harness import Row, run_r, survey, timed

STANDARD = {0: 0.4, 1: 0.35, 2: 0.25}
REPLICATES = 100


def nhanes(frame):
    return frame.select(
        y="BMI",
        x="BPSysAve",
        event=(pl.col("Diabetes") == "Yes").cast(pl.Int64),
        group=pl.col("Race1").to_physical().cast(pl.Int64),
        level=pl.col("MaritalStatus").to_physical().cast(pl.String),
        band=(pl.col("Age") // 20 - 1).clip(0, 2).cast(pl.Int64),
        w="WTMEC2YR",
        stratum="SDMVSTRA",
        cluster="SDMVPSU",
    ).drop_nulls()


def clustered(height):
    random = np.random.default_rng(0)
    cluster, x = random.integers(0, 200, height), random.lognormal(size=height)
    columns = {
        "y": x + random.lognormal(size=height) + cluster % 3 / 10,
        "x": x,
        "event": random.binomial(1, 0.1, height),
        "group": random.integers(0, 10, height),
        "level": pl.Series(random.integers(0, 8, height)).cast(pl.String),
        "band": random.integers(0, 3, height),
        "w": random.lognormal(4, 0.5, height),
    }
    return pl.DataFrame(columns | {"stratum": cluster // 2, "cluster": cluster})


def ours(frame, **options):
    return sv.Design(frame, weights="w", strata="stratum", clusters="cluster", **options)


def theirs(frame):
    return svy.Sample(frame, svy.Design(wgt="w", stratum="stratum", psu="cluster"))


def svy_contrasts(frame):
    means = theirs(frame).estimation.mean("y", by="group")
    first, *others = means.keys()
    return means.contrast({str(key): {key: 1, first: -1} for key in others}).to_polars()


def svy_table(frame):
    """Its cells are shares of everyone, so those within each group take a call of their own."""
    sample = theirs(frame)
    sample.categorical.tabulate("level", "group")
    return sample.estimation.prop("level", by="group").to_polars()


def svy_replicated(sample):
    return sample.estimation.mean("y", method="replication").to_polars()


def svy_trimmed(frame):
    trimmed = theirs(frame).weighting.trim(upper=3 * frame["w"].mean(), tol=1e-9, max_iter=100)
    return {"est": trimmed.data[trimmed.design.wgt]}


#: Our call and svy's, and whether the standard errors should agree.
BESIDE_SVY = {
    "Each group against the first": (
        lambda f: ours(f).compare("y", by="group", against=0),
        svy_contrasts,
        True,
    ),
    "Shares by group": (
        lambda f: ours(f).mean("level", by="group"),
        lambda f: theirs(f).estimation.prop("level", by="group").to_polars(),
        True,
    ),
    "Two-way table with its test": (
        lambda f: ours(f).table("level", by="group").frame.drop_nulls("by"),
        svy_table,
        True,
    ),
    "Korn–Graubard intervals by group": (
        lambda f: ours(f, intervals="nchs").mean(pl.col("event").cast(pl.String), by="group"),
        lambda f: (
            theirs(f).estimation.prop("event", by="group", ci_method="korn-graubard").to_polars()
        ),
        True,
    ),
    "Standardized means by group": (
        lambda f: ours(f).mean("y", by="group", standardize={"band": STANDARD}),
        lambda f: (
            theirs(f)
            .weighting.standardize("band", shares=STANDARD, by="group")
            .estimation.mean("y", by="group")
            .to_polars()
        ),
        True,
    ),
    "Correlation": (
        lambda f: ours(f).estimate(r=sv.stats.correlation("y", "x")),
        lambda f: theirs(f).estimation.corr(("y", "x")).to_polars(),
        True,
    ),
    "Trimming": (lambda f: {"estimate": ours(f).trim(3).weights}, svy_trimmed, False),
    "Mean by the jackknife": (
        lambda f: ours(f).jackknife().mean("y"),
        lambda f: svy_replicated(theirs(f).weighting.create_jk_wgts()),
        True,
    ),
    f"Mean by {REPLICATES} bootstraps": (
        lambda f: ours(f).bootstrap(REPLICATES).mean("y"),
        lambda f: svy_replicated(theirs(f).weighting.create_bs_wgts(REPLICATES)),
        False,
    ),
}


def gap(values, expected):
    return np.abs(np.sort(values) / np.sort(expected) - 1).max()


def svy_rows(inputs, frame):
    for job, (own, peer, errors_agree) in BESIDE_SVY.items():
        seconds, table = timed(partial(own, frame))
        with warnings.catch_warnings(action="ignore"):
            peer_seconds, found = timed(partial(peer, frame))
        check = f"estimates within {gap(table['estimate'], found['est']):.0e}"
        if errors_agree:
            check += f"; SEs within {gap(table['se'], found['se']):.0e}"
        yield Row(job, inputs, "svy", seconds, peer_seconds, 2, check)


def gini_row(inputs, frame):
    gini = sv.stats.gini("y")
    seconds, table = timed(lambda: ours(frame).bootstrap(REPLICATES).estimate(gini=gini))
    arrays = {name: frame[name].to_numpy() for name in ("y", "w", "stratum", "cluster")}
    found = run_r("gini.R", arrays, replicates=REPLICATES)
    check = f"estimates within {gap(table['estimate'], [found['estimate']]):.0e}"
    job = f"Gini coefficient by {REPLICATES} bootstraps"
    return Row(job, inputs, "R survey", seconds, found["seconds"], 2, check)


def rows(data):
    frames = {"500,000 rows, 200 clusters": clustered(500_000)}
    if (frame := survey(data, "nhanes_2009_2012")) is not None:
        frames = {"NHANES": nhanes(frame)} | frames
    for inputs, frame in frames.items():
        yield from svy_rows(inputs, frame)
        yield gini_row(inputs, frame)

"""Means by group, quantiles, a GLM and raking, beside their peers. Each builds its own design."""

import warnings
from functools import partial
from itertools import product

import leafblower
import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv
import svy
from harness import Row, run_r, survey, timed

NUMBERS = ["x1", "x2", "x3"]
QUANTILES = [0.1, 0.5, 0.9]
JOBS = {"means": "Means by 50 groups", "quantiles": "Three quantiles", "glm": "Logistic GLM"}
LEVELS = {"sex": 2, "age": 6, "ethnicity": 5, "education": 4, "area": 9, "party": 3}
MARGINS = {name: {f"{name} {k}": 1 / count for k in range(count)} for name, count in LEVELS.items()}


def nhanes(frame):
    return frame.select(
        y="BMI",
        event=(pl.col("Diabetes") == "Yes").cast(float),
        group=pl.col("ID") % 50,
        level=pl.col("Race1").to_physical().cast(pl.String),
        x1="Age",
        x2="BPSysAve",
        x3="Pulse",
        w="WTMEC2YR",
        stratum="SDMVSTRA",
        cluster="SDMVPSU",
    ).drop_nulls()


def replicated(height):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(3, height)), random.lognormal(4, 0.5, height)
    columns = dict(zip(NUMBERS, x, strict=True))
    columns |= {
        "y": np.exp(10 + x[0] / 2 + random.normal(size=height)).round(),
        "event": 1.0 * (random.logistic(size=height) < x[0] - x[1] / 2),
        "group": random.integers(0, 50, height),
        "level": pl.Series(random.integers(0, 5, height)).cast(pl.String),
        "w": w,
    }
    factors = [1 - 0.5**0.5, 1, 1, 1 + 0.5**0.5]
    return pl.DataFrame(
        columns | {f"r{r + 1}": w * random.choice(factors, height) for r in range(80)}
    )


def ours(frame, job):
    if "r1" in frame.columns:
        options = {"replicates": sv.Replicates(cs.starts_with("r"), "sdr")}
    else:
        options = {"strata": "stratum", "clusters": "cluster"}
    design = sv.Design(frame, weights="w", **options)
    if job == "glm":
        return sv.fit_glm(design, "event", [*NUMBERS, "level"]).coefficients
    return design.mean("y", by="group") if job == "means" else design.quantile("y", QUANTILES)


def with_svy(frame, job):
    if "r1" in frame.columns:
        design = svy.Design(wgt="w", rep_wgts=svy.SdrWgts(prefix="r", n_reps=80))
        method = {"method": "replication"}
    else:
        design, method = svy.Design(wgt="w", stratum="stratum", psu="cluster"), {}
    sample = svy.Sample(frame, design)
    if job == "glm":
        x = [*NUMBERS, svy.Cat("level")]
        return sample.glm.fit("event", x=x, family="binomial", **method).to_polars()["estimate"]
    if job == "means":
        return sample.estimation.mean("y", by="group", **method).to_polars()["est"]
    return sample.estimation.quantile("y", p=QUANTILES, **method).to_polars()["est"]


def with_r(frame):
    single = frame.select(cs.exclude(NUMBERS) - cs.matches(r"^r\d")).cast(float)
    arrays = {series.name: series.to_numpy() for series in single}
    arrays["numbers"] = frame[NUMBERS].to_numpy()
    if "r1" in frame.columns:
        arrays["replicates"] = frame.select(cs.starts_with("r")).to_numpy()
    return run_r("design.R", arrays, replicated="r1" in frame.columns)


def gap(values, expected):
    return np.abs(np.asarray(values) / np.asarray(expected) - 1).max()


def panel(height, replicates):
    random, columns = np.random.default_rng(0), {}
    for name, shares in MARGINS.items():
        codes = random.choice(len(shares), height, p=random.dirichlet([30] * len(shares)))
        columns[name] = pl.Series(list(shares)).gather(codes)
    w, factors = random.lognormal(0, 0.3, height), [1 - 0.5**0.5, 1, 1, 1 + 0.5**0.5]
    sets = {f"r{r + 1}": w * random.choice(factors, height) for r in range(replicates)}
    return pl.DataFrame(columns | {"w": w} | sets)


def our_raking(frame, sets):
    """The last set of weights; every set is raked."""
    design = sv.Design(frame, weights="w", replicates=sv.Replicates(sets, "sdr") if sets else None)
    raked = design.calibrate(MARGINS)
    return raked.replicate_weights()[:, -1] if sets else raked.weights


def svy_raking(frame, sets):
    replicates = svy.SdrWgts(prefix="r", n_reps=len(sets)) if sets else None
    sample = svy.Sample(frame, svy.Design(wgt="w", rep_wgts=replicates))
    return sample.weighting.rake(shares=MARGINS).data[f"rk_wgt{len(sets) or ''}"]


def leafblower_raking(frame, sets):
    """It has no replicates, so it rakes one set after another."""
    margins = frame[list(MARGINS)]
    options = {"method": "raking", "max_weight": 1000, "attach_weights": False}
    starts = (frame[name].to_numpy() for name in ["w", *sets])
    # It warns of a plateau even where it has met the margins.
    with warnings.catch_warnings(action="ignore"):
        found = [leafblower.harvest(margins, MARGINS, start_weights=w, **options) for w in starts]
    return found[-1]["weights"]


def r_raking(frame, sets):
    codes = frame.select(pl.col(name).rank("dense") for name in MARGINS)
    arrays = {"codes": codes.to_numpy(), "w": frame["w"].to_numpy()}
    if sets:
        arrays["replicates"] = frame[sets].to_numpy()
    found = run_r("raking.R", arrays, replicated=bool(sets))
    return found["seconds"], found["weights"]


def raking_rows():
    for height, replicates in product((5000, 1_000_000), (0, 80)):
        frame, sets = panel(height, replicates), [f"r{r + 1}" for r in range(replicates)]
        inputs = f"{height:,} rows" + (f", {replicates} replicates" if replicates else "")
        seconds, weights = timed(partial(our_raking, frame, sets))
        in_pandas = frame.to_pandas().astype(dict.fromkeys(MARGINS, "category"))
        peers = {
            "svy": timed(partial(svy_raking, frame, sets)),
            "leafblower": timed(partial(leafblower_raking, in_pandas, sets)),
            "R survey": r_raking(frame, sets),
        }
        for peer, (peer_seconds, theirs) in peers.items():
            worst = gap(weights / weights.sum(), np.asarray(theirs) / np.sum(np.asarray(theirs)))
            check = f"weights within {worst:.0e}"
            yield Row("Raking to 6 margins", inputs, peer, seconds, peer_seconds, 2, check)


def rows(data):
    yield from estimation_rows(data)
    yield from raking_rows()


def estimation_rows(data):
    frames = {"1M rows, 80 replicates": replicated(1_000_000)}
    if (frame := survey(data, "nhanes_2009_2012")) is not None:
        frames = {"NHANES": nhanes(frame)} | frames
    for inputs, frame in frames.items():
        in_r = with_r(frame)
        for job, title in JOBS.items():
            seconds, table = timed(lambda frame=frame, job=job: ours(frame, job))
            worst = max(gap(table[name], in_r[job][name]) for name in ("estimate", "se"))
            check = f"estimates and SEs within {worst:.0e}"
            yield Row(title, inputs, "R survey", seconds, in_r[job]["seconds"], 20, check)
            peer_seconds, estimates = timed(lambda frame=frame, job=job: with_svy(frame, job))
            check = f"estimates within {gap(table['estimate'].sort(), estimates.sort()):.0e}"
            goal = 3 if job == "means" and "r1" in frame.columns else 2
            yield Row(title, inputs, "svy", seconds, peer_seconds, goal, check)

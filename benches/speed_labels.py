"""Ordinal and multinomial fits, beside R and adelie. svy has neither."""

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv
from harness import Row, run_r, survey, timed
from lasso_peers import beside_faster_peer, whole_grid, with_adelie

LABELS = 5


def nhanes(frame, outcome):
    return frame.select(
        y=pl.col(outcome).to_physical(),
        x1="Age",
        x2="BMI",
        x3="Pulse",
        level=pl.col("HomeOwn").to_physical().cast(pl.String),
        w="WTMEC2YR",
        stratum="SDMVSTRA",
        cluster="SDMVPSU",
    ).drop_nulls()


def generated(family, height, width, labels=LABELS):
    """The labels have equal shares, under which our penalty is glmnet's grouped one."""
    random = np.random.default_rng(0)
    x, w = random.normal(size=(width, height)), random.lognormal(4, 0.5, height)
    if family == "ordinal":
        y = np.digitize(x[0] - x[1] / 2 + random.logistic(size=height), [-1.5, -0.5, 0.5, 1.5])
    else:
        y = (x[np.arange(labels) % width] / 2 + random.gumbel(size=(labels, height))).argmax(0)
    cluster = random.integers(0, 1000, height)
    return pl.DataFrame(
        {f"x{j + 1}": column for j, column in enumerate(x)}
        | {"level": pl.Series(random.integers(0, 5, height)).cast(pl.String), "y": y}
        | {"w": w / np.bincount(y, w)[y] * height, "stratum": cluster // 10, "cluster": cluster}
    )


def design(frame):
    return sv.Design(frame, weights="w", strata="stratum", clusters="cluster")


def with_r(frame, job, **arrays):
    arrays |= {
        series.name: series.to_numpy() for series in frame.drop(cs.starts_with("x")).cast(float)
    }
    return run_r(
        "labels.R", arrays | {"numbers": frame.select(cs.starts_with("x")).to_numpy()}, job=job
    )


def fit(family, inputs, frame):
    x = [cs.starts_with("x"), "level"]
    seconds, table = timed(lambda: sv.fit_glm(design(frame), "y", x, family=family).coefficients)
    in_r = with_r(frame, "svyolr" if family == "ordinal" else "multinom")
    gap = ((table["estimate"] - pl.Series(in_r["estimate"])) / table["se"]).abs().max()
    check, peer = f"estimates within {gap:.0e} SE", "R nnet, no standard errors"
    if family == "ordinal":
        check += f"; SEs within {(table['se'] / pl.Series(in_r['se']) - 1).abs().max():.0e}"
        peer = "R survey"
    return Row(f"{family.capitalize()} GLM", inputs, peer, seconds, in_r["seconds"], 20, check)


def path(height, width, tol, labels=LABELS):
    frame = generated("multinomial", height, width, labels)

    def fit(**options):
        options |= {"family": "multinomial", "penalty": "lasso", "tol": tol}
        return sv.fit_penalized(design(frame), "y", cs.starts_with("x"), **options)

    lambdas = whole_grid(fit())
    # Ours is √(K − 1) times the root mean square over labels, and glmnet's the root sum of squares.
    grouped = lambdas * np.sqrt((labels - 1) / labels)
    in_r = with_r(frame, "glmnet", lambdas=grouped)
    x, w = frame.select(cs.starts_with("x")).to_numpy(), frame["w"].to_numpy()
    outcome = [np.eye(labels)[frame["y"].to_numpy()]]
    # adelie divides the loss by K, and multiplies the penalty by √K.
    adelie, _ = with_adelie(x, w, "multinomial", outcome, grouped / labels**1.5, in_r["seconds"])
    job, inputs = f"Multinomial lasso path, tol={tol:g}", f"{height:,} x {width:,}, {labels} labels"
    return beside_faster_peer(job, inputs, fit, lambdas, in_r, adelie)


def rows(data):
    for family, outcome in {"ordinal": "HealthGen", "multinomial": "Race1"}.items():
        if (frame := survey(data, "nhanes_2009_2012")) is not None:
            yield fit(family, "NHANES", nhanes(frame, outcome))
        yield fit(family, "200,000 x 11", generated(family, 200_000, 10))
    yield from path(20_000, 50, 1e-5)
    yield from path(1_000, 1_000, 5e-4)
    yield from path(5_000, 20, 1e-5, labels=64)

"""A GLM with terms, its tests, means and adjusted risks, beside R's survey and svy."""

import numpy as np
import polars as pl
import survey_rs as sv
import svy
from harness import Row, run_r, survey, timed
from speed_design import gap, nhanes

KNOTS = [10, 25, 40, 60, 80]
TERMS = [sv.spline("x1", knots=KNOTS), "x2", "level", sv.interaction("x2", "level")]
CURVE = list(range(10, 81, 5))


def simulated(height):
    random = np.random.default_rng(0)
    age, pressure = random.uniform(10, 80, height), random.normal(120, 15, height)
    cluster = random.integers(0, 200, height)
    columns = {
        "event": 1.0 * (random.logistic(size=height) < np.sin(age / 20) + pressure / 100 - 2),
        "level": pl.Series(random.integers(0, 5, height)).cast(pl.String),
        "x1": age,
        "x2": pressure,
        "w": random.lognormal(4, 0.5, height),
    }
    return pl.DataFrame(columns | {"stratum": cluster // 2, "cluster": cluster})


def ours(frame, x, intervals="adjusted"):
    design = sv.Design(
        frame, weights="w", strata="stratum", clusters="cluster", intervals=intervals
    )
    return sv.fit_glm(design, "event", x)


def curve_by_svy(frame):
    sample = svy.Sample(frame, svy.Design(wgt="w", stratum="stratum", psu="cluster"))
    fit = sample.glm.fit("event", x=["x1", "x2", svy.Cat("level")], family="binomial")
    return fit.margins(at={"x1": CURVE}).margin


def rows(data):
    frames = {"200,000 rows, 200 clusters": simulated(200_000)}
    if (frame := survey(data, "nhanes_2009_2012")) is not None:
        frames = {"NHANES": nhanes(frame), **frames}
    for inputs, frame in frames.items():
        yield from _rows(inputs, frame)


def _rows(inputs, frame):
    names = ["event", "w", "stratum", "cluster", "x1", "x2", "level"]
    in_r = run_r("margins.R", {s.name: s.to_numpy() for s in frame[names].cast(float)}, knots=KNOTS)
    plain = ["x1", "x2", "level"]
    for job, peer, call in [
        ("Logistic GLM, spline and interaction", "terms", lambda: ours(frame, TERMS).coefficients),
        ("Fit, and five adjusted risks", "margins", lambda: ours(frame, plain).margins("level")),
    ]:
        (seconds, table), other = timed(call), in_r[peer]
        gaps = (gap(table[name], other[name]) for name in ("estimate", "se"))
        check = "estimates differ by {:.0e}, errors by {:.0e}".format(*gaps)
        yield Row(job, inputs, "R survey", seconds, other["seconds"], 10, check)
    yield from _of_a_fit(inputs, frame, in_r)
    seconds, table = timed(lambda: ours(frame, plain).margins("x1", CURVE))
    peer_seconds, expected = timed(lambda: curve_by_svy(frame))
    check = f"estimates differ by {gap(table['estimate'], expected):.0e}"
    yield Row("Fit, and a curve of 15 points", inputs, "svy", seconds, peer_seconds, 2, check)


def _of_a_fit(inputs, frame, in_r):
    """These jobs start from a fitted model, on both sides."""
    model, other = ours(frame, TERMS), in_r["test"]
    seconds, _ = timed(lambda: model.test("level"))
    # R's is Wald's test, which is ours under the classic rule.
    wald = ours(frame, TERMS, "classic").test("level")["f"]
    check = f"with classic intervals, F differs by {gap(wald, other['f']):.0e}"
    yield Row("Test of a factor", inputs, "R regTermTest", seconds, other["seconds"], 2, check)
    (seconds, table), other = timed(lambda: model.predict_mean(frame)), in_r["means"]
    first = table.head(len(other["estimate"]))
    gaps = (gap(first[name], other[name]) for name in ("estimate", "se"))
    check = "estimates differ by {:.0e}, errors by {:.0e}; R gives no intervals".format(*gaps)
    yield Row("Each row's mean", inputs, "R predict", seconds, other["seconds"], 2, check)

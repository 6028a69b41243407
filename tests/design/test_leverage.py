"""Adjusted intervals, against the definition written out with matrices of rows by rows."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import classic
from scipy import optimize, stats

STRATUM = np.repeat([0, 1, 2, 3], [2, 3, 4, 5])
FRACTION = np.array([0.1, 0.5, 0.2, 0.3])


def sample(seed):
    random = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(14), 3 + random.geometric(0.08, 14))
    n, h = len(cluster), STRATUM[cluster]
    columns = {"cluster": cluster, "h": h, "f": FRACTION[h], "w": random.lognormal(0, 0.6, n)}
    columns |= {"x": random.normal(size=n), "trait": 1.0 * (cluster % 3 == 0)}
    y = random.normal(size=n) + random.normal(size=14)[cluster] / 2
    frame = pl.DataFrame(columns | {"y": y, "event": y > 0})
    return sv.Design(frame, weights="w", strata="h", clusters="cluster", fpc="f")


def effective_df(eigenvalues):
    first, second, third = (np.sum(eigenvalues**k) for k in (1, 2, 3))
    varying, df = second**2 / (first * third), second**3 / third**2

    def fall(s, df):
        return df / 2 * np.log1p(2 * s / df)

    s = optimize.brentq(lambda s: s * (1 - varying) + fall(s * varying, df) - 1, 1, 100)
    return optimize.brentq(lambda k: fall(s, k) - 1, 0.9, 1e4)


def margin_and_df(design, x, residuals, contrast, v=1.0, inside=True):
    w, cluster = design.data["w"].to_numpy() * inside, design.data["cluster"].to_numpy()
    members, information = np.eye(14)[cluster].T, x.T @ (x * (w * v)[:, None])
    deleted = [np.linalg.solve(x.T @ (x * (w * v * (1 - g))[:, None]), contrast) for g in members]
    changes = members * w * (np.array(deleted) @ x.T)
    to_residuals = np.eye(len(w)) - (x * np.reshape(v, (-1, 1))) @ np.linalg.solve(
        information, x.T * w
    )
    sigma = (changes @ to_residuals * v) @ (changes @ to_residuals).T
    size, correction = np.bincount(STRATUM)[STRATUM], 1 - FRACTION[STRATUM]
    q = correction * size / (size - 1) * (np.eye(14) - (STRATUM[:, None] == STRATUM) / size)
    true = correction @ members @ (v * (w * (x @ np.linalg.solve(information, contrast))) ** 2)
    eigenvalues, u = np.linalg.eigvals(q @ sigma).real, changes @ residuals
    df = effective_df(eigenvalues)
    return stats.t.ppf(0.975, df) * np.sqrt(u @ q @ u * true / eigenvalues.sum()), df


def check(row, expected):
    margin, df = expected
    # The adjusted variance is never taken below the plain one.
    margin = max(margin, stats.t.ppf(0.975, df) * row["se"])
    assert (row["upper"] - row["estimate"], row["df"]) == pytest.approx((margin, df), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_means_in_domains(seed):
    design = sample(seed)
    y, trait = design.data["y", "trait"].to_numpy().T
    for row in design.mean("y", by="trait").iter_rows(named=True):
        inside, ones = trait == row["trait"], np.ones((len(y), 1))
        check(row, margin_and_df(design, ones, y - row["estimate"], [1.0], inside=inside))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("outcome", ["y", "event"])
def test_coefficients(outcome, seed):
    design = sample(seed)
    model = sv.fit_glm(design, outcome, ["x", "trait"])
    fitted, y = model.predict(design).to_numpy(), design.data[outcome].to_numpy()
    x = design.data.select(pl.lit(1.0), "x", "trait").to_numpy()
    v = 1.0 if outcome == "y" else fitted * (1 - fitted)
    for row, contrast in zip(model.coefficients.iter_rows(named=True), np.eye(3), strict=True):
        check(row, margin_and_df(design, x, y - fitted, contrast, v))


@pytest.mark.parametrize("seed", range(4))
def test_a_calibrated_total_has_the_leverage_of_its_regression(seed):
    design = sample(seed).with_columns(one=1.0)
    x, y, w = (
        design.data["one", "x", "trait"].to_numpy(),
        design.data["y"],
        design.data["w"].to_numpy(),
    )
    totals = w @ x + [5.0, 3.0, 4.0]
    known = dict(zip(["one", "x", "trait"], totals, strict=True))
    row = design.calibrate(known, "linear").total("y").row(0, named=True)
    residuals = y.to_numpy() - x @ np.linalg.solve(x.T @ (x * w[:, None]), x.T @ (w * y.to_numpy()))
    margin, df = margin_and_df(design, x, residuals, totals)
    df = min(df, design.total("y")["df"].item())
    assert row["df"] == pytest.approx(df)
    scale = margin / stats.t.ppf(0.975, margin_and_df(design, x, residuals, totals)[1])
    assert row["upper"] - row["estimate"] == pytest.approx(
        stats.t.ppf(0.975, df) * max(scale, row["se"])
    )


def test_a_regression_on_groups_has_the_intervals_of_their_means():
    design = sample(0)
    figures = ["estimate", "se", "lower", "upper", "df"]
    intercept = sv.fit_glm(design, "y", "trait").coefficients[figures].row(0)
    assert intercept == pytest.approx(design.mean("y", by="trait")[figures].row(0))


@pytest.mark.parametrize(("strata", "size"), [(15, 2), (1, 30), (5, 8)])
def test_an_even_design_keeps_its_classic_interval(strata, size):
    cluster = np.repeat(np.arange(strata * size), 20)
    y = np.random.default_rng(0).normal(size=len(cluster))
    frame = pl.DataFrame({"h": cluster // size, "cluster": cluster, "y": y})
    design = sv.Design(frame, strata="h", clusters="cluster")
    for method in ("mean", "total"):
        found, expected = (
            getattr(d, method)("y")["lower", "df"].row(0) for d in (design, classic(design))
        )
        assert found == pytest.approx(expected)


def test_a_test_does_not_depend_on_the_reference_level():
    design = sample(1).with_columns(kind=pl.col("cluster") % 2 + 2 * (pl.col("x") > 0.8))
    orders = (pl.col("kind"), 3 - pl.col("kind"), (pl.col("kind") + 2) % 4)
    first, *others = (
        sv.fit_glm(design.with_columns(g=order), "y", ["g", "trait"], categorical="g")
        .test("g")
        .row(0)
        for order in orders
    )
    assert others == [pytest.approx(first)] * 2

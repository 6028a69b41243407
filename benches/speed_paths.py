"""Penalized paths and what follows them, beside glmnet, adelie, pycasso, skglm and svyglm.

A peer always solves the whole grid. A wide path is timed at the peer's own accuracy.
"""

import time
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl
import survey_rs as sv
from harness import Row, run_r, timed
from lasso_peers import both_ways, whole_grid, with_adelie
from scipy.special import expit

LEVELS = pl.Enum([str(level) for level in range(10)])


@dataclass(frozen=True)
class Shape:
    family: str
    height: int
    width: int
    categories: int = 0

    @property
    def is_wide(self):
        return self.width > self.height

    def __str__(self):
        kind = "logistic" if self.family == "binomial" else self.family
        coded = f", {self.categories} with 10 levels" if self.categories else ""
        return f"{kind} {self.height:,} x {self.width:,}{coded}"


PAPER = Shape("binomial", 6_142, 39)
TALL = [PAPER, Shape("binomial", 100_000, 100), Shape("gaussian", 1_000_000, 50)]
WIDE = [Shape("binomial", 2_000, 5_000), Shape("gaussian", 2_000, 10_000)]
CODED = [Shape("binomial", 100_000, 30, 25), Shape("gaussian", 1_000_000, 30, 25)]
#: The goals of our lasso and of our SCAD.
ADELIE_GOALS = {
    Shape("gaussian", 1_500, 8_000): (2, 2),
    Shape("binomial", 1_500, 4_000): (2, 2.6),
    Shape("binomial", 80_000, 120): (4, 4),
}


class Sample:
    """Eight true slopes among columns whose neighbours correlate at 0.5, and lognormal weights."""

    def __init__(self, shape):
        random = np.random.default_rng(1)
        x = random.standard_normal((shape.width, shape.height))
        for j in range(1, shape.width):
            x[j] = 0.5 * x[j - 1] + 0.75**0.5 * x[j]
        true = np.linspace(0, shape.width - 1, 8).astype(int)
        eta = (np.linspace(0.3, 0.8, 8) * (-1) ** np.arange(8)) @ x[true]
        noise = random.logistic(size=shape.height)
        self.y = 1.0 * (eta + noise > 0.5) if shape.family == "binomial" else eta + noise
        self.w = random.lognormal(0, 0.5, shape.height)
        self.codes = np.digitize(x[: shape.categories], np.linspace(-1.3, 1.3, 9))
        self.x, self.shape = x[shape.categories :], shape
        columns = [*(LEVELS.categories.cast(LEVELS).gather(c) for c in self.codes), *self.x]
        self.names = [f"x{j}" for j in range(shape.width)]
        self.true = {self.names[j] for j in true}
        named = dict(zip(self.names, columns, strict=True))
        self.frame = pl.DataFrame(named | {"y": self.y, "w": self.w})

    def fit(self, weights="w", **options):
        return sv.fit_penalized(self.frame, "y", self.names, weights=weights, **options)

    @cached_property
    def grid(self):
        return whole_grid(self.fit())

    def glmnet(self, lambdas, thresh=1e-7, **more):
        arrays = {"x": self.x.T, "y": self.y, "w": self.w, "lambdas": lambdas, **more}
        arrays |= {"codes": self.codes.T} if len(self.codes) else {}
        return run_r("paths.R", arrays, family=self.shape.family, thresh=thresh)

    def violation(self, path, lambdas, penalty, weighted=True):
        """The largest violation of stationarity on a path of numeric columns, over λ_max."""
        w = self.w / self.w.sum() if weighted else np.full(len(self.w), 1 / len(self.w))
        means = self.x @ w
        spreads = np.sqrt(np.einsum("ji,ji,i->j", self.x, self.x, w) - means**2)
        worst = 0
        for start in range(0, len(path), 20):
            part, level = path[start : start + 20], lambdas[start : len(path), None][:20]
            eta = part[:, :1] + part[:, 1:] @ self.x
            residual = w * (self.y - (expit(eta) if self.shape.family == "binomial" else eta))
            score = (residual @ self.x.T - np.outer(residual.sum(1), means)) / spreads
            theta = part[:, 1:] * spreads
            slope = (
                level if penalty == "lasso" else ((3.7 * level - abs(theta)) / 2.7).clip(0, level)
            )
            gaps = np.where(theta == 0, abs(score) - level, abs(score - slope * np.sign(theta)))
            worst = max(worst, gaps.max())
        return worst / lambdas[0]


def coefficients(model):
    return np.array([model._estimates_at(point) for point in range(model.path.height)])


def glmnet_violation(sample, result, lambdas):
    path = np.zeros((int(max(result["points"])) + 1, sample.shape.width + 1))
    path[np.array(result["points"], int), np.array(result["rows"], int)] = result["values"]
    return sample.violation(path, lambdas, "lasso")


class Peer(NamedTuple):
    """A lasso path on the whole grid. Its violation is None where there are categories."""

    name: str
    seconds: float
    violation: float | None


def glmnet_lasso(sample, thresh=1e-7):
    result = sample.glmnet(sample.grid, thresh)
    violation = None if len(sample.codes) else glmnet_violation(sample, result, sample.grid)
    return Peer("glmnet", result["seconds"], violation)


def adelie_lasso(sample):
    seconds, path = with_adelie(sample.x.T, sample.w, sample.shape.family, [sample.y], sample.grid)
    return Peer("adelie", seconds, sample.violation(path, sample.grid, "lasso"))


def beside_lasso(sample, peer, goals, tol=1e-5, label=""):
    """`goals` are those of our lasso and of our SCAD."""
    for penalty, goal in zip(("lasso", "scad"), goals, strict=True):
        fit = partial(sample.fit, penalty=penalty, tol=tol)
        for way, seconds, model in both_ways(fit, sample.grid):
            if peer.violation is None:
                found = len(sample.true & set(model.selected))
                check = f"{found} of 8 true variables among {len(model.selected)} selected"
            else:
                ours = sample.violation(coefficients(model), sample.grid, penalty)
                assert ours <= tol * 1.001
                check = f"stationary to {ours:.0e}; {peer.name} to {peer.violation:.0e}"
            if model.path.height < len(sample.grid):
                check += f"; ends at λ {model.path.height}"
            job, name = f"{model.options.title} path{way}{label}", f"{peer.name} lasso"
            yield Row(job, str(sample.shape), name, seconds, peer.seconds, goal, check)


def with_pycasso(x, y, family, lambdas):
    import pycasso

    solver = pycasso.Solver(x, y, lambdas.copy(), family, "scad", gamma=3.7)
    solver.train()
    return np.column_stack([solver.coef()["intercept"], solver.coef()["beta"]])


def with_skglm(x, y, family, lambdas, budget):
    """The seconds for the path on standardized columns, or infinity once past the budget."""
    from skglm import datafits, penalties, solvers

    logistic = family == "binomial"
    loss, y = (datafits.Logistic(), 2 * y - 1) if logistic else (datafits.Quadratic(), y)
    solver = solvers.AndersonCD()
    # The first call compiles.
    solver.solve(np.asfortranarray(x[:200, :5]), y[:200], loss, penalties.SCAD(0.01, 3.7))
    beta, eta, start = np.zeros(x.shape[1] + 1), np.zeros(len(y)), time.perf_counter()
    for level in lambdas:
        beta = solver.solve(x, y, loss, penalties.SCAD(level, 3.7), beta, eta)[0]
        if time.perf_counter() - start > budget:
            return np.inf
    return time.perf_counter() - start


def beside_scad_peers(sample):
    """Neither peer has a weighted logistic loss, so nobody gets weights."""
    x, family = sample.x.T, sample.shape.family
    fit = partial(sample.fit, weights=None)
    with warnings.catch_warnings(action="ignore"):
        lambdas = fit(lambdas=whole_grid(fit())).path["lambda"].to_numpy()
        peer_seconds, path = timed(lambda: with_pycasso(x, sample.y, family, lambdas))
        if len(path) < len(lambdas):
            lambdas = lambdas[: len(path)]
            peer_seconds, path = timed(lambda: with_pycasso(x, sample.y, family, lambdas))
        standard = np.asfortranarray((x - x.mean(0)) / x.std(0))
        times = {"pycasso": peer_seconds}
        times["skglm"] = with_skglm(standard, sample.y, family, lambdas, peer_seconds)
    theirs = sample.violation(path, lambdas, "scad", False)
    # On a logistic loss pycasso stops far from a solution, which is no accuracy to match.
    tol = theirs if sample.shape.is_wide and theirs < 1e-2 else 1e-5
    seconds, model = timed(lambda: fit(lambdas=lambdas, tol=tol))
    ours = sample.violation(coefficients(model), lambdas, "scad", False)
    check = f"{len(lambdas)} λ, stationary to {ours:.0e}; pycasso to {theirs:.0e}"
    peer = min(times, key=times.get)
    return Row("SCAD path, unweighted", str(sample.shape), peer, seconds, times[peer], 10, check)


def selection_rates(sample, timed_fits=100):
    model = sample.fit()
    seconds, stability = timed(model.stability)
    design = sv.Design(sample.frame, weights="w").bootstrap(timed_fits)
    peer = sample.glmnet(sample.grid, replicates=design.replicate_weights().to_numpy())
    rates = stability.rates.filter(pl.col("variable").is_in(sample.true))["rate"]
    check = f"true variables' rates at least {rates.min():.2f}; glmnet timed on {timed_fits} fits"
    peer_seconds = peer["seconds"] * 500 / timed_fits
    job = "500-replicate selection rates"
    return Row(job, str(sample.shape), "glmnet loop", seconds, peer_seconds, 5, check)


def after_selection(sample, doubled=0):
    """Both sides' times include the selection. R selects twice for `doubled` candidates, if any."""
    cluster = np.arange(sample.shape.height) % 200
    frame = sample.frame.with_columns(cluster=cluster)

    def select():
        design = sv.Design(frame, weights="w", clusters="cluster")
        return sv.fit_penalized(design, "y", sample.names)

    arrays = {"x": sample.x.T, "y": sample.y, "w": sample.w, "cluster": cluster}
    in_r = run_r("after_selection.R", arrays, family=sample.shape.family, doubled=doubled)
    seconds, refit = timed(lambda: select().refit().coefficients)
    chosen = [set(refit["term"][1:]), {sample.names[j] for j in in_r["selected"]}]
    ours, theirs = (f"{len(sample.true & names)} among {len(names)}" for names in chosen)
    check, peer = f"true variables: ours {ours}; theirs {theirs}", "glmnet, then svyglm"
    peer_seconds = in_r["selection"] + in_r["refit"]
    yield Row("Selection and refit()", str(sample.shape), peer, seconds, peer_seconds, 2, check)

    seconds, table = timed(lambda: select().inference())
    table = table.head(len(in_r["estimate"]))
    gap = ((table["estimate"] - pl.Series(in_r["estimate"])) / table["se"]).abs().max()
    check, peer = f"estimates within {gap:.0e} SE", "glmnet, then svyglm on all"
    if doubled:
        check, peer = f"{check}; R timed on {doubled} candidates", "double selection in glmnet"
    peer_seconds = in_r["selection"] + in_r["wider"] * sample.shape.width / table.height
    yield Row("Selection and inference()", str(sample.shape), peer, seconds, peer_seconds, 2, check)


def rows(data):
    for shape in TALL + WIDE + CODED:
        sample = Sample(shape)
        peer = glmnet_lasso(sample)
        yield from beside_lasso(sample, peer, (2, 2), peer.violation if shape in WIDE else 1e-5)
        if shape in WIDE:
            closer = glmnet_lasso(sample, thresh=1e-11)
            yield from beside_lasso(sample, closer, (5, 5), label=", tol=1e-5")
        if shape not in CODED:
            yield beside_scad_peers(sample)
    for shape, goals in ADELIE_GOALS.items():
        sample = Sample(shape)
        peer = adelie_lasso(sample)
        yield from beside_lasso(sample, peer, goals, peer.violation if shape.is_wide else 1e-5)
    yield selection_rates(Sample(PAPER))
    yield from after_selection(Sample(PAPER))
    yield from after_selection(Sample(Shape("binomial", 50_000, 60)))
    yield from after_selection(Sample(Shape("gaussian", 1_000, 500)), doubled=10)

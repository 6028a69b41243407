"""Penalized paths and selection rates, beside glmnet, pycasso and skglm."""

import time
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
import survey_rs as sv
from harness import Row, run_r, timed
from scipy.special import expit

LEVELS = pl.Enum([str(level) for level in range(10)])


@dataclass(frozen=True)
class Shape:
    family: str
    height: int
    width: int
    categories: int = 0

    def __str__(self):
        kind = "logistic" if self.family == "binomial" else self.family
        coded = f", {self.categories} with 10 levels" if self.categories else ""
        return f"{kind} {self.height:,} x {self.width:,}{coded}"


PAPER = Shape("binomial", 6_142, 39)
TALL = [PAPER, Shape("binomial", 100_000, 100), Shape("gaussian", 1_000_000, 50)]
WIDE = [Shape("binomial", 2_000, 5_000), Shape("gaussian", 2_000, 10_000)]
CODED = [Shape("binomial", 100_000, 30, 25), Shape("gaussian", 1_000_000, 30, 25)]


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


def grid(model):
    return model.path["lambda"].to_numpy()


def coefficients(model):
    return np.array([model._estimates_at(point) for point in range(model.path.height)])


def glmnet_violation(sample, result, lambdas):
    path = np.zeros((int(max(result["points"])) + 1, sample.shape.width + 1))
    path[np.array(result["points"], int), np.array(result["rows"], int)] = result["values"]
    return sample.violation(path, lambdas, "lasso")


def beside_glmnet(sample, goal, tol=1e-5, thresh=1e-7, label=""):
    fits = {p: timed(lambda p=p: sample.fit(penalty=p, tol=tol)) for p in ("lasso", "scad")}
    lambdas = grid(fits["lasso"][1])
    peer = sample.glmnet(lambdas, thresh)
    theirs = None if len(sample.codes) else glmnet_violation(sample, peer, lambdas)
    for penalty, (seconds, model) in fits.items():
        if theirs is None:
            found = len(sample.true & set(model.selected))
            check = f"{found} of 8 true variables among {len(model.selected)} selected"
        else:
            ours = sample.violation(coefficients(model), lambdas, penalty)
            assert ours <= tol * 1.001
            check = f"stationary to {ours:.0e}; glmnet to {theirs:.0e}"
        check += f"; ends at λ {model.path.height}" * (model.path.height < len(lambdas))
        job = f"{model.options.title} path{label}"
        yield Row(job, str(sample.shape), "glmnet lasso", seconds, peer["seconds"], goal, check)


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
    lambdas = grid(sample.fit(weights=None))
    with warnings.catch_warnings(action="ignore"):
        peer_seconds, path = timed(lambda: with_pycasso(x, sample.y, family, lambdas))
        if len(path) < len(lambdas):
            lambdas = lambdas[: len(path)]
            peer_seconds, path = timed(lambda: with_pycasso(x, sample.y, family, lambdas))
        standard = np.asfortranarray((x - x.mean(0)) / x.std(0))
        times = {"pycasso": peer_seconds}
        times["skglm"] = with_skglm(standard, sample.y, family, lambdas, peer_seconds)
    seconds, model = timed(lambda: sample.fit(weights=None, lambdas=lambdas))
    ours, theirs = (
        sample.violation(p, lambdas, "scad", False) for p in (coefficients(model), path)
    )
    check = f"{len(lambdas)} λ, stationary to {ours:.0e}; pycasso to {theirs:.0e}"
    peer = min(times, key=times.get)
    return Row("SCAD path, unweighted", str(sample.shape), peer, seconds, times[peer], 10, check)


def selection_rates(sample, timed_fits=100):
    model = sample.fit()
    seconds, stability = timed(model.stability)
    design = sv.Design(sample.frame, weights="w").bootstrap(timed_fits)
    peer = sample.glmnet(grid(model), replicates=design.replicate_weights().to_numpy())
    rates = stability.rates.filter(pl.col("variable").is_in(sample.true))["rate"]
    check = f"true variables' rates at least {rates.min():.2f}; glmnet timed on {timed_fits} fits"
    peer_seconds = peer["seconds"] * 500 / timed_fits
    job = "500-replicate selection rates"
    return Row(job, str(sample.shape), "glmnet loop", seconds, peer_seconds, 5, check)


def rows(data):
    for shape in TALL + WIDE + CODED:
        sample = Sample(shape)
        if shape in WIDE:
            yield from beside_glmnet(sample, 2, tol=5e-4, label=", tol=5e-4")
            yield from beside_glmnet(sample, 5, thresh=1e-11, label=", equal accuracy")
        else:
            yield from beside_glmnet(sample, 2)
        if shape not in CODED:
            yield beside_scad_peers(sample)
    yield selection_rates(Sample(PAPER))

"""Seeded data, and a check of stationarity that shares no code with the solver."""

import numpy as np
import polars as pl
import survey_rs as sv
from scipy.special import expit

MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}
VARIANCES = {"gaussian": np.ones_like, "binomial": lambda m: m * (1 - m), "poisson": lambda m: m}


def sample(family="gaussian", height=400, width=6, seed=0, correlation=0.4):
    """A frame, and its candidates. Those that matter are x0, x1 and kind."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(width, height)) * (1 - correlation) ** 0.5
    x += random.normal(size=height) * correlation**0.5
    kind, exposure = random.integers(0, 4, height), random.normal(0, 0.3, height)
    eta = 0.9 * x[0] - 0.8 * x[1] + np.array([-0.9, 0, 0.9, 0.4])[kind]
    y = {
        "gaussian": lambda: eta + random.normal(size=height),
        "binomial": lambda: random.binomial(1, expit(eta)),
        "poisson": lambda: random.poisson(np.exp(eta + exposure)),
    }[family]()
    columns = {f"x{j}": x[j] * (1 + j % 3) + j % 5 for j in range(width)}
    columns["kind"] = np.array(list("abcd"))[kind]
    columns["side"] = random.choice(["left", "right"], height)
    columns["region"] = random.choice(list("NSW"), height, p=[0.2, 0.3, 0.5])
    design = {"w": random.lognormal(0, 0.4, height), "cluster": np.arange(height) % 50}
    return pl.DataFrame(columns | design | {"y": y, "exposure": exposure}), list(columns)


def fit(frame, x, **options):
    return sv.fit_penalized(frame, "y", x, weights="w", **options)


def estimates(model):
    return model.coefficients["estimate"].to_numpy()


def dense(series, w):
    """A variable's columns as the coefficients table has them."""
    nulls = [series.is_null().to_numpy()] * series.has_nulls()
    if series.dtype == pl.String:
        levels = series.drop_nulls().unique().sort()[1:]
        return 1.0 * np.column_stack([series.eq_missing(v).to_numpy() for v in levels] + nulls)
    values = series.cast(float).to_numpy()
    known = ~np.isnan(values)
    return np.column_stack(
        [np.where(known, values, np.average(values[known], weights=w[known])), *nulls]
    )


def slope(penalty, shape, size, level):
    if penalty == "scad":
        return level if size <= level else max(shape * level - size, 0) / (shape - 1)
    if penalty == "mcp":
        return max(level - size / shape, 0)
    if penalty == "bridge":
        return level * shape * size ** (shape - 1) if size else np.inf * (shape < 1 or -1)
    return level


def standardized_path(model, frame):
    """Per point: λ, the intercept's score, and each variable's name, θ, score and Hessian."""
    w = frame["w"].to_numpy() / frame["w"].sum()
    blocks = [dense(frame[variable.name], w) for variable in model.variables]
    centred = [block - w @ block for block in blocks]
    roots = [np.linalg.cholesky((block.T * w) @ block).T for block in centred]
    whitened = [block @ np.linalg.inv(root) for block, root in zip(centred, roots, strict=True)]
    matrix, ends = np.hstack(blocks), np.cumsum([block.shape[1] for block in blocks])[:-1]
    offset = frame[model.offset].to_numpy() if model.offset else 0
    unit = w @ frame["y"].to_numpy() if model.family == "poisson" else 1
    for point, level in enumerate(model.path["lambda"]):
        beta = model._estimates_at(point)
        mean = MEANS[model.family](beta[0] + matrix @ beta[1:] + offset)
        residual = w * (frame["y"].to_numpy() - mean) / unit
        curvature = w * VARIANCES[model.family](mean) / unit
        parts = zip(model.variables, whitened, roots, np.split(beta[1:], ends), strict=True)
        groups = [
            (v.name, root @ b, residual @ z, (z.T * curvature) @ z) for v, z, root, b in parts
        ]
        yield level, residual.sum(), groups


def violation(model, frame, keep=()):
    """The largest distance from stationarity, over all points and variables."""
    worst, options = 0.0, model.options
    for level, intercept, groups in standardized_path(model, frame):
        worst = max(worst, abs(intercept))
        for name, theta, score, _ in groups:
            size = np.linalg.norm(theta)
            pull = (
                0
                if name in keep
                else slope(options.penalty, options.shape, size, level * len(theta) ** 0.5)
            )
            gap = (
                np.linalg.norm(score - pull * theta / size)
                if size
                else np.linalg.norm(score) - max(pull, 0)
            )
            worst = max(worst, gap)
    return worst

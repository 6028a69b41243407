"""Seeded outcomes of several labels, and their likelihoods on dense columns, in SciPy."""

import numpy as np
import polars as pl
from regression.samples import dense, sample, slope
from scipy import optimize
from scipy.special import expit, softmax

FAMILIES = ("multinomial", "ordinal")
LABELS = ("poor", "fair", "good", "fine")


def labelled(family, height=600, seed=0, **options):
    """A frame whose `y` follows x0, x1 and kind, and its candidates."""
    frame, x = sample(height=height, seed=seed, **options)
    random = np.random.default_rng([1, seed])
    x0, x1 = frame["x0"].to_numpy(), (frame["x1"].to_numpy() - 1) / 2
    kind = 1.0 * frame["kind"].is_in(["b", "c"]).to_numpy()
    if family == "ordinal":
        codes = np.digitize(x0 - x1 + 1.4 * kind + random.logistic(size=height), [-0.8, 0.6, 1.8])
    else:
        logs = np.array([0 * x0, 1.2 * x0, 1.5 * kind - 1.2 * x1 - 0.5, x1 - 1.2 * kind])
        codes = (logs + random.gumbel(size=logs.shape)).argmax(0)
    return frame.with_columns(y=pl.Series(LABELS, dtype=pl.Enum(LABELS)).gather(codes)), x


def columns(frame, x):
    """Without the intercept."""
    return np.hstack([dense(frame[name], frame["w"].to_numpy()) for name in x])


def shares(family, matrix, beta, count=4, offset=0):
    if family == "ordinal":
        eta = matrix @ beta[count - 1 :] + offset
        return np.diff(expit(beta[: count - 1] - eta[:, None]), prepend=0, append=1)
    equations = np.vstack([np.zeros(matrix.shape[1] + 1), beta.reshape(count - 1, -1)])
    return softmax(equations[:, 0] + matrix @ equations[:, 1:].T, axis=1)


def jacobian(function, at, step=1e-5):
    """By central differences, with the coefficients on the last axis."""
    slopes = [function(at + move) - function(at - move) for move in step * np.eye(len(at))]
    return np.moveaxis(np.array(slopes), 0, -1) / (2 * step)


class Likelihood:
    def __init__(self, family, frame, x, offset=0):
        self.family, self.matrix, self.offset = family, columns(frame, x), offset
        self.y, self.count = frame["y"].to_physical().to_numpy(), frame["y"].n_unique()
        self.weights = frame["w"].to_numpy()

    def logs(self, beta):
        found = shares(self.family, self.matrix, beta, self.count, self.offset)
        return np.log(found[np.arange(len(self.y)), self.y].clip(1e-300))

    def scores(self, beta):
        return jacobian(self.logs, beta)

    def information(self, beta, weights):
        return -jacobian(lambda at: weights @ self.scores(at), beta, 1e-4)

    def fit(self, weights=None, start=None):
        weights = self.weights if weights is None else weights
        weights, slopes = weights / weights.sum(), np.zeros(self.matrix.shape[1])
        if start is None and self.family == "ordinal":
            start = np.append(np.arange(self.count - 1), slopes)
        elif start is None:
            start = np.tile(np.append(0, slopes), self.count - 1)
        return optimize.minimize(
            lambda beta: -weights @ self.logs(beta),
            start,
            jac=lambda beta: -weights @ self.scores(beta),
            options={"gtol": 1e-9},
        ).x


def violation(model, frame, keep=()):
    """The largest distance from stationarity, over all points and variables of a path."""
    names, options = [variable.name for variable in model.variables], model.options
    likelihood, w = Likelihood(model.family, frame, names), frame["w"].to_numpy() / frame["w"].sum()
    of_labels = np.bincount(likelihood.y, w)[1:]
    between = np.diag(of_labels) - np.outer(of_labels, of_labels)
    owners, worst = model.coefficients["variable"].to_numpy(), 0.0
    for point, level in enumerate(model.path["lambda"]):
        beta = model._estimates_at(point)
        scores = w @ likelihood.scores(beta)
        intercepts = scores[owners == "(Intercept)"]
        worst = max(worst, np.abs(intercepts).max())
        for name in names:
            block = dense(frame[name], w)
            means = w @ block
            metric = ((block - means).T * w) @ (block - means)
            if model.family == "multinomial":
                metric, of_means = np.kron(between, metric), np.kron(intercepts, means)
            else:
                of_means = -intercepts.sum() * means
            root = np.linalg.cholesky(metric)
            theta = beta[owners == name] @ root
            score = np.linalg.solve(root, scores[owners == name] - of_means)
            size, own = np.linalg.norm(theta), level * len(theta) ** 0.5
            pull = 0 if name in keep else slope(options.penalty, options.shape, size, own)
            if size:
                worst = max(worst, np.linalg.norm(score - pull * theta / size))
            else:
                worst = max(worst, np.linalg.norm(score) - max(pull, 0))
    return worst

"""Predictions for each row from a fit that never saw its cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from survey_rs._frames import Floats, Indices, Predictors
from survey_rs._models import Training
from survey_rs._models.learner import Fitted, Learner, Refit, RunOptions

#: Each fit then sees 80% of the rows, so it errs much as the fit to all of them does.
DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Each row's out-of-fold prediction, and the fit that left out each fold."""

    predictions: Floats
    fits: tuple[Fitted, ...]
    #: The fit to all rows, if it was asked for.
    whole: Fitted | None


def cross_fit(
    learner: Learner,
    training: Training,
    folds: Indices,
    run: RunOptions,
    *,
    whole: bool = False,
    weights: Floats | None = None,
) -> CrossFit:
    """Fits once without each of `folds`, and with `whole` once more on all rows, side by side.

    A learner with open settings chooses them afresh within each fold. `weights` replace
    the rows' own, as in a replicate.
    """
    job = learner, training, training.weights if weights is None else weights
    return cross_fit_each([job], folds, run, whole=whole)[0]


def cross_fit_each(
    jobs: Sequence[tuple[Learner, Training, Floats]],
    folds: Indices,
    run: RunOptions,
    *,
    whole: bool = False,
) -> list[CrossFit]:
    """`cross_fit` of each learner, rows and weights. No thread waits for a job's last fold."""
    count = int(folds.max()) + 1
    shared = [
        _Folds(learner._refitter(training, run.seed), training.predictors, weights, folds)
        for learner, training, weights in jobs
    ]
    # No row is in fold `count`. That fit is the longest, so it starts first.
    left_out = range(count + 1 if whole else count)[::-1]
    items = list(product(range(len(jobs)), left_out))
    results = dict(zip(items, run.repeat(_fit_without, shared, items, "Folds"), strict=True))
    crossed = []
    for job, (_, training, _) in enumerate(jobs):
        predictions = np.empty(
            (len(folds), len(training.labels)) if training.labels else len(folds)
        )
        for fold in range(count):
            if len(values := results[job, fold][1]):
                predictions[folds == fold] = values
        fits = tuple(results[job, fold][0] for fold in range(count))
        crossed.append(CrossFit(predictions, fits, results[job, count][0] if whole else None))
    return crossed


def held_out_by_label(
    learner: Learner, training: Training, folds: Indices, run: RunOptions
) -> Floats:
    """The out-of-fold predictions, with a row for each outcome of `training.by_label`.

    A learner of one outcome at a time fits each label against the rest.
    """
    if learner._fits_labels or not training.labels:
        return np.atleast_2d(cross_fit(learner, training, folds, run).predictions.T)
    shares = np.array(
        [cross_fit(learner, one, folds, run).predictions for one in training.by_label()]
    )
    shares = shares.clip(np.finfo(float).tiny)
    return np.divide(shares, shares.sum(0))


def default_folds(training: Training, seed: int, count: int = DEFAULT_FOLDS) -> Indices:
    """So many design folds, or one per cluster where there are fewer clusters than that."""
    clusters = np.count_nonzero(np.bincount(training.scheme.clusters))
    return training.scheme.folds(max(2, min(count, int(clusters))), seed)


@dataclass(frozen=True, eq=False)
class _Folds:
    refit: Refit
    predictors: Predictors
    weights: Floats
    folds: Indices

    def fit_without(self, fold: int) -> tuple[Fitted, Floats]:
        held = self.folds == fold
        fit = self.refit(np.where(held, 0.0, self.weights))
        rows = np.flatnonzero(held).astype(np.uint32)
        return fit, fit.predict(self.predictors.take(rows)) if len(rows) else np.empty(0)


def _fit_without(jobs: Sequence[_Folds], item: tuple[int, int]) -> tuple[Fitted, Floats]:
    job, fold = item
    return jobs[job].fit_without(fold)

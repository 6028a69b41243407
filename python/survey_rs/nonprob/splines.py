"""The default propensity: splines, levels and the clearest two-way interactions, under a ridge."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from survey_rs._frames import Floats, Predictors, Variable
from survey_rs._jobs import check_cancelled
from survey_rs.nonprob import newton
from survey_rs.nonprob.logistic import SLIGHT_RIDGE, Logistic
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.weighting import effective_size
from survey_rs.regression import ModelMatrix

#: A number enters by its rank, through a broken line with at most this many pieces.
PIECES = 8
#: The columns that all the main effects share. A category's rarest levels are merged to fit.
COLUMNS = 1000
#: The precision of a level's effect on the log odds, of a piece's rise, and of an interaction.
RIDGE = 0.5
#: An interaction enters when its squared score statistic passes this, up to a limit on their count.
LEAST_SCORE, MAX_INTERACTIONS = 6.0, 30
#: Interactions are products of two contrasts, out of the ones that vary most.
MAX_CONTRASTS = 100


@dataclass(frozen=True, eq=False)
class _Term:
    """Columns for the model matrix, their ridge, and the contrasts that they offer to products."""

    columns: list[tuple[Variable, NDArray[Any]]]
    penalty: Floats
    contrasts: list[Floats]


def splines_of(samples: Samples) -> Logistic:
    if "splines" not in samples.memo:
        samples.memo["splines"] = _fit(samples)
    return samples.memo["splines"]


def _fit(samples: Samples) -> Logistic:
    """Classifies the stacked samples, each weighted to its effective size, and takes the odds."""
    own, other = samples.weights, samples.reference_weights
    scales = np.full(len(own), effective_size(own) / own.sum()), effective_size(other) / other.sum()
    patterns, distinct = samples.patterns, samples.patterns.predictors
    mass = (
        patterns.sample_sums(own / own.sum()) + patterns.reference_sums(other / other.sum())
    ) / 2
    room = max(2, COLUMNS // len(distinct.variables))
    terms = [
        term
        for variable, values in zip(distinct.variables, distinct.columns, strict=True)
        for term in _main_effect(variable, values, mass, room)
    ]

    def solve(terms: list[_Term], guess: Floats | None = None) -> Logistic:
        from scipy.linalg import block_diag

        matrix = _matrix([column for term in terms for column in term.columns], len(mass))
        penalty = block_diag(SLIGHT_RIDGE, *(term.penalty for term in terms))
        guess = None if guess is None else np.pad(guess, (0, matrix.width - len(guess)))
        return Logistic.solve(samples, "splines", newton.STACKED, matrix, penalty, scales, guess)

    additive = solve(terms)
    products = _interactions(additive, terms)
    return solve([*terms, _numbers(products, [])], additive.theta) if products else additive


def _main_effect(variable: Variable, values: NDArray[Any], mass: Floats, room: int) -> list[_Term]:
    check_cancelled()
    distinct, codes = np.unique(values, return_inverse=True)
    shares, pieces = np.bincount(codes, mass).astype(np.float64), min(PIECES, room)
    if variable.is_category or len(distinct) <= pieces:
        return [_levels(codes, shares, room)] if len(distinct) > 1 else []
    null = np.isnan(values)
    known = np.where(np.isnan(distinct), 0, shares)
    ranks = np.where(null, 0.5, ((np.cumsum(known) - known / 2) / (known.sum() or 1))[codes])
    # The knots crowd towards the tails, where the weights change fastest.
    knots = (1 - np.cos(np.linspace(0, np.pi, pieces + 1))) / 2
    ramps = [np.clip((ranks - a) / (b - a), 0, 1) for a, b in pairwise(knots)]
    line = _numbers(ramps, [2 * ranks, 2 * np.abs(2 * ranks - 1)])
    return [line, _numbers([null * 1.0], [null * 1.0])] if null.any() else [line]


def _levels(codes: NDArray[np.intp], shares: Floats, room: int) -> _Term:
    """Each level's effect is drawn towards their mean, so no level serves as the baseline."""
    places = np.argsort(np.argsort(-np.round(shares, 12), kind="stable"))
    count = min(len(shares), room + 1)
    merged = np.minimum(places, count - 1).astype(np.uint16)[codes]
    common = 1 if count == 2 else min(count, int(np.count_nonzero(shares >= 0.05)))
    return _Term(
        [(Variable("", "category", tuple(map(str, range(count)))), merged)],
        RIDGE * (np.eye(count - 1) - 1 / count),
        [(merged == level) * 1.0 for level in range(common)],
    )


def _numbers(columns: list[Floats], contrasts: list[Floats]) -> _Term:
    return _Term([(Variable(""), c) for c in columns], RIDGE * np.eye(len(columns)), contrasts)


def _matrix(columns: list[tuple[Variable, NDArray[Any]]], height: int) -> ModelMatrix:
    variables, values = tuple(v for v, _ in columns), tuple(c for _, c in columns)
    predictors = Predictors(variables, values, (False,) * len(columns), height)
    return ModelMatrix(ModelMatrix.learn(predictors).layout, predictors)


def _interactions(additive: Logistic, terms: list[_Term]) -> list[Floats]:
    """The products of contrasts along which the additive fit leaves the samples furthest apart."""
    _, slopes, curvatures = additive.problem.at(additive.theta)
    offered = [
        (owner, values - np.average(values, weights=curvatures))
        for owner, term in enumerate(terms)
        for values in term.contrasts
    ]
    offered.sort(key=lambda item: -round(np.average(item[1] ** 2, weights=curvatures), 9))
    owners = np.array([owner for owner, _ in offered[:MAX_CONTRASTS]])
    contrasts = [values for _, values in offered[:MAX_CONTRASTS]]

    def products(columns: list[Floats], weights: Floats) -> Floats:
        return _matrix(_numbers(columns, []).columns, len(weights)).gram(weights)[1:, 1:]

    information = products([values**2 for values in contrasts], curvatures) + RIDGE
    scores = np.where(owners[:, None] < owners, products(contrasts, slopes) ** 2 / information, 0)
    best = np.argsort(-scores.round(6), axis=None, kind="stable")[:MAX_INTERACTIONS]
    pairs = (divmod(int(place), len(owners)) for place in best)
    return [contrasts[a] * contrasts[b] for a, b in pairs if scores[a, b] > LEAST_SCORE]

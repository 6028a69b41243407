"""The default propensity's odds: splines, levels and the clearest two-way interactions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from survey_rs._frames import Floats, Variable
from survey_rs._jobs import check_cancelled, repeat
from survey_rs.nonprob.logistic import SLIGHT_RIDGE, Logistic
from survey_rs.nonprob.losses import PSEUDO_LIKELIHOOD, STACKED, converged
from survey_rs.nonprob.samples import Samples
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, Numbers

#: A number enters by its rank, through a broken line with this many pieces: enough for a U and
#: both tails, at a cost in columns that a few hundred rows can bear.
PIECES = 8
#: The main effects get a column per so many effective rows of the smaller sample, within limits.
ROWS_PER_COLUMN, LEAST_COLUMNS, MOST_COLUMNS = 10, 40, 1000
#: The precision of a level's effect on the log odds, of a piece's rise, and of an interaction:
#: a prior standard deviation of 1.4, which restrains only what few rows support.
RIDGE = 0.5
#: An interaction enters when its squared score statistic passes this, as 1.4% do by chance, up to
#: a limit on their count.
LEAST_SCORE, MAX_INTERACTIONS = 6.0, 30
#: Interactions are products of two contrasts, out of the ones that vary most.
MAX_CONTRASTS = 100
#: A main effect with a smaller standard deviation, in log odds, has no shape but rounding.
LEAST_SPREAD = 1e-4
#: Past this share of a census, the chance of volunteering is itself the logistic curve. Odds would
#: not level off at a chance of 1, and so small an error would show it.
LARGE_SOURCE_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Effect:
    """Columns over the distinct rows, their ridge, and the contrasts they offer to products."""

    blocks: list[Block]
    penalty: Floats
    contrasts: Sequence[Floats] = ()


def splines_of(samples: Samples) -> Logistic:
    if "splines" not in samples.memo:
        samples.memo["splines"] = _fit(samples)
    return samples.memo["splines"]


def spline_effects(samples: Samples) -> list[Effect]:
    """Effects over the distinct rows. If not all fit, those in which the samples differ most."""
    patterns, distinct = samples.patterns, samples.patterns.predictors
    sample, reference = samples.weights, samples.reference_weights
    sizes = samples.effective_sizes
    shares = (
        patterns.sample_sums(sample / sample.sum()),
        patterns.reference_sums(reference / reference.sum()),
    )
    budget = int(np.clip(min(sizes) / ROWS_PER_COLUMN, LEAST_COLUMNS, MOST_COLUMNS))
    room = max(PIECES, budget // min(len(distinct.variables), 4))
    pairs = list(zip(distinct.variables, distinct.columns, strict=True))
    widths = [min(len(np.unique(c)) - 1, room if v.is_category else PIECES) for v, c in pairs]
    chosen = np.arange(len(pairs))
    if sum(widths) > budget:
        gaps = np.array([_gap(*pair, shares, sizes) for pair in pairs])
        order = np.argsort(-gaps.round(6), kind="stable")
        chosen = np.sort(order[(np.cumsum(np.take(widths, order)) <= budget) & (gaps[order] > 1)])
    mass = (shares[0] + shares[1]) / 2
    wanted = [pairs[j] for j in chosen]
    found = repeat(_main_effect, (mass, room), wanted, label="Splines", progress=False)
    return [effect for effects in found for effect in effects]


def assemble(effects: list[Effect], height: int) -> tuple[ModelMatrix, Floats]:
    """The model matrix, whose first column is the intercept, and its ridge."""
    from scipy.linalg import block_diag

    matrix = ModelMatrix([block for effect in effects for block in effect.blocks], height)
    return matrix, block_diag(SLIGHT_RIDGE, *(effect.penalty for effect in effects))


def _fit(samples: Samples) -> Logistic:
    """Classifies the stacked samples, each weighted to its effective size, and takes the odds."""
    sample_size, reference_size = samples.effective_sizes
    scales = (
        np.full(samples.height, sample_size / samples.weights.sum()),
        reference_size / samples.reference_weights.sum(),
    )
    loss, population = STACKED, samples.population_size or np.inf
    if samples.reference_is_census and samples.height > LARGE_SOURCE_SHARE * population:
        loss, scales = PSEUDO_LIKELIHOOD, (np.ones(samples.height), 1.0)

    def solve(effects: list[Effect], guess: Floats | None = None) -> Logistic:
        matrix, penalty = assemble(effects, samples.patterns.predictors.height)
        guess = None if guess is None else np.pad(guess, (0, matrix.width - len(guess)))
        fit = Logistic(samples, "splines", loss, scales, matrix, penalty, guess)
        converged(fit.solution)
        return fit

    effects = spline_effects(samples)
    additive = solve(effects)
    products = _interactions(additive, effects)[: samples.height // (2 * ROWS_PER_COLUMN)]
    if not products:
        return additive
    return solve([*effects, numbers(products)], additive.solution.coefficients)


def _gap(
    variable: Variable,
    values: NDArray[Any],
    shares: tuple[Floats, Floats],
    sizes: tuple[float, float],
) -> float:
    """Pearson's statistic between the samples, by level or quartile, as a z score."""
    check_cancelled()
    codes = values
    if not variable.is_category:
        ranks = _ranks(
            values, np.unique(values, return_inverse=True)[1], (shares[0] + shares[1]) / 2
        )
        codes = np.where(np.isnan(values), 5, 4 * ranks.round(9)).astype(np.intp)
    sample, reference = (np.bincount(codes, side) for side in shares)
    pooled = (sizes[0] * sample + sizes[1] * reference) / sum(sizes)
    statistic = ((sample - reference)[pooled > 0] ** 2 / pooled[pooled > 0]).sum()
    df = max(1, int(np.count_nonzero(pooled)) - 1)
    return float((statistic / (1 / sizes[0] + 1 / sizes[1]) - df) / np.sqrt(2 * df))


def _ranks(values: Floats, codes: NDArray[np.intp], mass: Floats) -> Floats:
    """The share of the mass below each value, and half of that at it. A null is in the middle."""
    null = np.isnan(values)
    known = np.bincount(codes, mass * ~null)
    return np.where(null, 0.5, ((np.cumsum(known) - known / 2) / (known.sum() or 1))[codes])


def _main_effect(shared: tuple[Floats, int], column: tuple[Variable, NDArray[Any]]) -> list[Effect]:
    (mass, room), (variable, values) = shared, column
    distinct, codes = np.unique(values, return_inverse=True)
    if variable.is_category or len(distinct) <= PIECES:
        shares = np.bincount(codes, mass).astype(np.float64)
        return [_levels(codes, shares, room)] if len(distinct) > 1 else []
    ranks, null = _ranks(values, codes, mass), np.isnan(values) * 1.0
    # The knots crowd towards the tails, where the weights change fastest.
    knots = (1 - np.cos(np.linspace(0, np.pi, PIECES + 1))) / 2
    ramps = ranks - knots[:-1, None]
    ramps /= np.diff(knots)[:, None]
    line = numbers(list(ramps.clip(0, 1, out=ramps)), [2 * ranks, 2 * np.abs(2 * ranks - 1)])
    return [line, numbers([null], [null])] if null.any() else [line]


def _levels(codes: NDArray[np.intp], shares: Floats, room: int) -> Effect:
    """Each level's effect is drawn towards their mean, so no level serves as the baseline."""
    places = np.argsort(np.argsort(-np.round(shares, 12), kind="stable"))
    count = min(len(shares), room + 1)
    merged = np.minimum(places, count - 1).astype(np.uint16)[codes]
    common = 1 if count == 2 else min(count, int(np.count_nonzero(shares >= 0.05)))
    return Effect(
        [Indicators(merged, count, first=1)],
        RIDGE * (np.eye(count - 1) - 1 / count),
        [(merged == level) * 1.0 for level in range(common)],
    )


def numbers(columns: list[Floats], contrasts: Sequence[Floats] = ()) -> Effect:
    return Effect([Numbers(c) for c in columns], RIDGE * np.eye(len(columns)), contrasts)


def _contrasts(additive: Logistic, effects: list[Effect]) -> Iterator[list[Floats]]:
    """Each effect's own contrasts, and its fitted shape, scaled like an even indicator.

    An interaction that spans several levels or pieces is too faint in any one of them to be found.
    It tends to follow the main effects, as in Tukey's test of additivity.
    """
    start = 1
    for effect in effects:
        columns = ModelMatrix(effect.blocks, additive.matrix.height, intercept=False)
        shape = columns.times(additive.solution.coefficients[start : start + columns.width])
        start += columns.width
        centred = shape - np.average(shape, weights=additive.curvatures)
        spread = np.sqrt(np.average(centred**2, weights=additive.curvatures))
        has_shape = columns.width > 1 and spread > LEAST_SPREAD
        yield [*effect.contrasts, shape / (2 * spread)] if has_shape else [*effect.contrasts]


def _interactions(additive: Logistic, effects: list[Effect]) -> list[Floats]:
    """The products of contrasts along which the additive fit leaves the samples furthest apart."""
    volunteers, curvatures = additive.row_weights[0], additive.curvatures
    slopes = additive.equations.weights * additive.solution.means - volunteers
    offered = [
        (owner, values - np.average(values, weights=curvatures))
        for owner, contrasts in enumerate(_contrasts(additive, effects))
        for values in contrasts
    ]
    offered.sort(key=lambda item: -round(np.average(item[1] ** 2, weights=curvatures), 9))
    owners = np.array([owner for owner, _ in offered[:MAX_CONTRASTS]])
    contrasts = [values for _, values in offered[:MAX_CONTRASTS]]

    def products(columns: list[Floats], weights: Floats) -> Floats:
        return ModelMatrix(numbers(columns).blocks, len(weights), intercept=False).gram(weights)

    information = products([values**2 for values in contrasts], curvatures) + RIDGE
    scores = np.where(owners[:, None] < owners, products(contrasts, slopes) ** 2 / information, 0)
    best = np.argsort(-scores.round(6), axis=None, kind="stable")[:MAX_INTERACTIONS]
    pairs = (divmod(int(place), len(owners)) for place in best)
    # The more products are tried, the higher chance alone carries the best of them.
    least = max(LEAST_SCORE, 2 * np.log(1 + np.count_nonzero(scores)) - 3)
    passing = [(a, b, contrasts[a] * contrasts[b]) for a, b in pairs if scores[a, b] > least]
    return [
        product
        for a, b, product in passing
        if scores[a, b] > least * (1 + _added_by_clusters(additive, product) / information[a, b])
    ]


def _added_by_clusters(additive: Logistic, product: Floats) -> float:
    """How much more a product's score varies by chance, where volunteers come in clusters."""
    samples = additive.samples
    if not samples.scheme.is_clustered:
        return 0.0
    slopes = additive.loss.slopes(additive.solution.means)[0]
    values = additive.scales[0] * (slopes * product)[samples.patterns.sample]
    scores = samples.weights * (values - np.average(values, weights=samples.weights))
    by_cluster = np.bincount(samples.scheme.clusters, scores)
    return max(float(by_cluster @ by_cluster - scores @ scores), 0.0)

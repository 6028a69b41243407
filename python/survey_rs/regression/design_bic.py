"""The design BIC, which prices each variable by what the design lets noise gain."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._inference.joint import pooled_df
from survey_rs._jobs import thread_count
from survey_rs._linalg import congruence
from survey_rs._variance import Scheme
from survey_rs._variance.leverage import Adjustment
from survey_rs.regression.covariance import Sandwich
from survey_rs.regression.criteria import Criterion
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.paths import FittedPath
from survey_rs.terms.layout import Layout

#: Coefficients cannot use up the degrees of freedom when they are fewer than this share of them.
NEGLIGIBLE = 0.02
#: The correction for what the pilot fit used up grows without bound as it nears saturation, where
#: it would bar every variable.
MAX_EFFECT_INFLATION = 3
#: In multiples of the price of all the variables. Near a perfect fit a rebate grows without bound,
#: and beside it the scores of all other variables would count as tied.
MAX_REBATE = 1000
#: Added to the 2·log p that noise reaches, so that it passes in about one sample of twenty.
#: A binary outcome needs less, since its rarer class raises the bar too.
MARGIN, BINARY_MARGIN = 3, 2


class DesignBic(NamedTuple):
    criterion: Criterion
    #: Per variable.
    effects: Floats
    #: Per point of the path.
    scores: Floats


def design_bic(path: FittedPath, plain: Criterion) -> DesignBic:
    """The design effects are those at a pilot fit: the largest on the path within the cap."""
    inputs, count = path.inputs, path.count_within(plain.cap)
    pilot = count - 1 - int(path.widths[:count][::-1].argmax())
    effects, gains = _at_pilot(path, pilot)
    prices = _thresholds(inputs, path.layout.counts) * effects
    criterion = replace(plain, prices=prices, refits=path.options.levels_off)
    # An overfitted pilot's gains mean nothing, and it has them only if the cap has cut it short.
    earned = _rebates(prices, effects, gains) if count == len(path.lambdas) else 0
    rebates = np.minimum(earned, MAX_REBATE * (prices @ path.layout.counts))

    def scored(criterion: Criterion) -> DesignBic:
        return DesignBic(
            criterion, effects, path.scores(replace(criterion, prices=prices - rebates))
        )

    if inputs.is_bernoulli or inputs.is_linear:
        return scored(criterion)
    # The logarithm lets each model set its own dispersion. Pearson's statistic is the better
    # measure of that, and a pilot that fits the outliers understates it, so the choice checks it.
    scale = _pearson_scale(path, pilot)
    first = scored(replace(criterion, scale=scale, logarithmic=True))
    scale = min(scale, _pearson_scale(path, int(first.scores[:count].argmin())))
    return scored(replace(first.criterion, scale=scale))


def _at_pilot(path: FittedPath, point: int) -> tuple[Floats, Floats]:
    """Per variable: its design effect, and the misfit that each of its coefficients saves."""
    inputs, rows = path.inputs, path.inputs.training.height
    used, layout, estimates = path.model_at(point)
    scheme = inputs.training.scheme.superpopulation()
    fitted = inputs.select(used).at(layout, estimates)
    parts = Sandwich.of(fitted, scheme)
    dispersion = 1.0 if inputs.is_bernoulli or not parts.pearson > 0 else parts.pearson
    df = scheme.degrees_of_freedom
    residual_df = df - _cluster_leverage(fitted, scheme, sum(parts.sizes))
    inflation = df / max(residual_df, df / MAX_EFFECT_INFLATION) * _step_inflation(scheme)
    by_weights, by_design, squares = _compare_covariances(fitted, parts, layout, estimates)
    # No coefficient of the process behind the population is known better than from these rows,
    # were they independent. For an oversampled group that is better than from a simple sample.
    measured = rows * by_weights * np.maximum(by_design * inflation / dispersion, 1)
    known = measured > 0
    effects = np.full(len(inputs.columns), measured[known].mean() if known.any() else 1.0)
    effects[used] = np.where(known, measured, effects[used])
    gains = np.zeros(len(effects))
    gains[used] = rows * squares / dispersion
    return effects, gains


def _compare_covariances(
    fitted: GlmInputs, parts: Sandwich, layout: Layout, estimates: Floats
) -> Floats:
    """Per variable: β'N⁻¹β / β'V₀⁻¹β, tr(V₀⁻¹V) / m and β'N⁻¹β / m; zeros if it has no estimate.

    N is the naive covariance, V₀ that of independent rows with these weights, and V the design's.
    The third over the product of the others is the F statistic of `Glm.test`.
    """
    naive, independent, robust = (
        congruence(parts.to_coefficients, each)
        for each in (parts.bread, _if_independent(fitted, parts.bread), parts.robust)
    )
    known = (naive.diagonal() > 0) & (independent.diagonal() > 0)
    tops = np.array([independent.diagonal(), robust.diagonal(), estimates**2])
    bottoms = np.array([naive.diagonal(), independent.diagonal(), naive.diagonal()])
    figures: Floats = np.divide(tops, bottoms, out=np.zeros_like(tops), where=known)[
        :, layout.starts
    ]
    for position in np.flatnonzero(layout.counts > 1):
        columns = np.flatnonzero(known & (layout.owners == position))
        if not estimates[columns].any():
            figures[:, position] = 0
            continue
        # In standard errors, so that the columns' units cannot decide the rank.
        sds, block = np.sqrt(naive.diagonal()[columns]), np.ix_(columns, columns)
        beta, scales = estimates[columns] / sds, np.outer(sds, sds)
        of_naive, of_independent = (
            np.linalg.pinv(each[block] / scales, 1e-10, hermitian=True)
            for each in (naive, independent)
        )
        square, trace = beta @ of_naive @ beta, (of_independent * robust[block] / scales).sum()
        ratio = square / (beta @ of_independent @ beta)
        figures[:, position] = ratio, trace / len(columns), square / len(columns)
    return figures


def _if_independent(fitted: GlmInputs, bread: Floats) -> Floats:
    """The coordinates' covariance, were the rows independent and the model true."""
    if fitted.weights.min() == fitted.weights.max():
        return bread / len(fitted.weights)
    return congruence(bread, _core.glm_working_meat(fitted, thread_count()))


def _rebates(prices: Floats, effects: Floats, gains: Floats) -> Floats:
    """What counts a well-measured variable's margin over its price at the mean design effect.

    The path takes variables by their gain in deviance, so noisier ones can come ahead of it. It
    must pay for those, and a margin in its own small units would not.
    """
    return np.maximum(gains - prices, 0) * np.maximum(effects.mean() / effects - 1, 0)


def _pearson_scale(path: FittedPath, point: int) -> float:
    """The multiple of log D under which, at this point, D counts in units of the dispersion."""
    used, layout, estimates = path.model_at(point)
    fitted = path.inputs.select(used).at(layout, estimates)
    pearson, deviance = _core.glm_sandwich(fitted, None, thread_count())[-1], path.deviances[point]
    return len(fitted.y) * float(deviance / pearson if pearson > 0 and deviance > 0 else 1)


def rarer_class_size(inputs: GlmInputs) -> float:
    """The lesser of the two classes' Kish sizes; infinite unless the outcome is binary or labels.

    A score's variance comes mostly from the rarer class, so it is known no better than that. Labels
    in order take their most even split. Others pool the sizes of all but the commonest. A Cox
    model counts its events.
    """
    if not inputs.is_bernoulli:
        return np.inf
    sums = np.array([inputs.label_totals(inputs.weights), inputs.label_totals(inputs.weights**2)])
    if inputs.family == "cox":
        return float(_kish_sizes(*sums)[1])
    if inputs.family == "ordinal":
        below, above = sums.cumsum(1)[:, :-1], sums[:, ::-1].cumsum(1)[:, -2::-1]
        return float(np.minimum(_kish_sizes(*below), _kish_sizes(*above)).max())
    sizes = np.sort(_kish_sizes(*sums[:, sums[0] > 0]))
    return pooled_df(sizes[: max(len(sizes) - 1, 1)])


def _kish_sizes(totals: Floats, squares: Floats) -> Floats:
    return np.divide(totals**2, squares, out=np.zeros(len(totals)), where=squares > 0)


def _cluster_leverage(fitted: GlmInputs, scheme: Scheme, width: int) -> float:
    """The degrees of freedom that the pilot takes from the clusters' residuals.

    A column that is constant within clusters takes a whole one, and one whose cluster means are
    all alike takes none. The count is the trace of the hat matrix on the clusters' means.
    """
    clustered = scheme.is_clustered and scheme.replication is None
    if not clustered or width < NEGLIGIBLE * scheme.degrees_of_freedom:
        return 0.0
    shares = np.bincount(scheme.clusters, fitted.weights / fitted.weights.sum())
    roots: Floats = np.power(shares.take(scheme.clusters), -0.5)
    # These scores stand for the clusters' means, and no weight step acts on them.
    means = replace(fitted, family="gaussian", y=roots, offset=None)
    parts = Sandwich.of(means, replace(scheme, steps=()))
    return float(np.vdot(parts.bread, parts.meat))


def _step_inflation(scheme: Scheme) -> float:
    """What makes up for the residuals that a calibration fits. Replicates show that themselves."""
    if scheme.replication or not scheme.steps:
        return 1.0
    steps = Adjustment.of_steps(scheme, of_ratios=True)
    if steps.factors_before_steps is None:
        return 1.0
    factors = steps.factors_before_steps.take(scheme.row_numbers)
    if steps.factors is not None:
        factors *= steps.factors
    squares = np.square(scheme.weights / scheme.weights.max())
    return max(float(np.average(np.square(factors), weights=squares)), 1.0)


def _thresholds(inputs: GlmInputs, counts: np.ndarray) -> Floats:
    """Per variable, what its F statistic must exceed.

    BIC asks for log n, and the best of p noise columns reaches about 2·log p. The larger is a bar
    for one squared normal statistic, and is moved to the same tail of F(m, df) for m coefficients.
    """
    from scipy.special import chdtrc, fdtri

    scheme = inputs.training.scheme.superpopulation()
    df = scheme.degrees_of_freedom
    if scheme.steps and not scheme.replication:
        (df,) = Adjustment.of_steps(scheme, of_ratios=True).reduced(np.array([df]))
    df = min(df, rarer_class_size(inputs))
    margin = BINARY_MARGIN if inputs.is_bernoulli else MARGIN
    bar = max(np.log(inputs.training.height), 2 * np.log(max((counts > 0).sum(), 1)) + margin)
    distinct, places = np.unique(np.maximum(counts, 1), return_inverse=True)
    return np.asarray(1 / fdtri(df, distinct, chdtrc(1, bar)))[places]

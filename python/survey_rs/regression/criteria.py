"""The information criteria that choose λ."""

from dataclasses import dataclass, replace

import numpy as np

from survey_rs._frames import Floats
from survey_rs._variance import Scheme
from survey_rs.regression.covariance import Sandwich
from survey_rs.regression.inputs import GlmInputs
from survey_rs.terms.layout import Layout

#: A binary outcome supports a coefficient for this many rows of its rarer class. With fewer,
#: the outcome is nearly separated, and the deviance falls by chance.
EVENTS_PER_COEFFICIENT = 5
#: Coefficients cannot use up the degrees of freedom when they are fewer than this share of them.
NEGLIGIBLE = 0.02
#: The corrections for what the pilot fit used up grow without bound as it nears saturation, where
#: they would bar every variable. So that of the design effects, and of the dispersion, stop here.
MAX_EFFECT_INFLATION, MAX_DISPERSION_INFLATION = 3, 2


@dataclass(frozen=True, eq=False)
class Criterion:
    """`scale` times the mean deviance (or its logarithm), plus a price for each coefficient.

    The core reads these fields by name.
    """

    scale: float
    logarithmic: bool
    #: Per variable, the price of each of its coefficients.
    prices: Floats
    #: The path is scored until it has more penalized coefficients than this.
    cap: int

    def __post_init__(self) -> None:
        if not (self.scale > 0 and self.cap >= 0 and np.isfinite(self.prices).all()):
            raise ValueError("the criterion is not a valid one")


def plain_bic(inputs: GlmInputs) -> Criterion:
    """D + k·log n, which takes the rows as independent."""
    rows = inputs.training.height
    prices = np.full(len(inputs.columns), np.log(rows))
    return Criterion(float(rows), inputs.is_linear, prices, _size_cap(inputs))


def _size_cap(inputs: GlmInputs) -> int:
    """Near saturation the deviance falls faster than any price, so such fits must not compete."""
    shares = inputs.weights / inputs.weights.sum()
    effective, width = 1 / np.square(shares).sum(), int(inputs.counts.sum())
    cap = width if 2 * width <= effective else effective / max(np.log(effective), 1)
    if inputs.is_bernoulli:
        events = inputs.y.sum()
        cap = min(cap, min(events, len(shares) - events) / EVENTS_PER_COEFFICIENT)
    return max(int(cap), 1)


def design_bic(
    inputs: GlmInputs, plain: Criterion, layout: Layout, pilot: Floats
) -> tuple[Criterion, Floats]:
    """The criterion under the design, and each variable's design effect, from the `pilot` fit."""
    rows, used = inputs.training.height, layout.touched(pilot != 0)
    scheme = _process_scheme(inputs.training.scheme)
    fitted = inputs.select(used).at(layout.select(used), pilot[layout.columns_of(used)])
    parts = Sandwich.of(fitted, scheme)
    dispersion = 1.0 if inputs.is_bernoulli or not parts.pearson > 0 else parts.pearson
    # No coefficient of the process behind the population is known better than from n free rows.
    measured = np.maximum(_variance_ratios(parts) * rows / dispersion, 1)
    effects = np.full(len(layout.variables), measured.mean() if used else 1.0)
    effects[used] = measured
    df = scheme.degrees_of_freedom
    residual_df = df - _cluster_leverage(fitted, scheme, sum(parts.sizes))
    effects *= df / max(residual_df, df / MAX_EFFECT_INFLATION)
    candidates = int((inputs.counts > 0).sum())
    threshold = _threshold(rows / effects.mean(), candidates, min(df, rarer_class_size(inputs)))
    residual_share = (
        1 if inputs.is_bernoulli else max(1 - sum(parts.sizes) / rows, 1 / MAX_DISPERSION_INFLATION)
    )
    scale = rows if plain.logarithmic else rows * residual_share / dispersion
    return replace(plain, scale=float(scale), prices=threshold * effects), effects


def rarer_class_size(inputs: GlmInputs) -> float:
    """The lesser of the two classes' Kish sizes; infinite unless the outcome is binary.

    A score's variance comes mostly from the rarer class, so it is known no better than that.
    """
    if not inputs.is_bernoulli:
        return np.inf
    events = inputs.weights * inputs.y
    sums = [(w.sum(), np.einsum("i,i", w, w)) for w in (events, inputs.weights - events)]
    return float(min(total**2 / squares if squares else np.inf for total, squares in sums))


def _variance_ratios(parts: Sandwich) -> Floats:
    """Per variable, the mean eigenvalue of its robust covariance over its naive one."""
    ends = np.cumsum(parts.sizes)
    naive, robust = parts.bread.diagonal(), parts.robust.diagonal()
    ratios = np.divide(robust, naive, out=np.zeros_like(naive), where=naive > 0)[ends[1:] - 1]
    for position in np.flatnonzero(np.array(parts.sizes[1:]) > 1):
        block = slice(ends[position], ends[position + 1])
        inverse = np.linalg.pinv(parts.bread[block, block], hermitian=True)
        ratios[position] = (inverse * parts.robust[block, block]).sum() / len(inverse)
    return ratios


def _process_scheme(scheme: Scheme) -> Scheme:
    """The design without f_h. Calibration barely moves a slope, and is kept only in replicates."""
    scheme = scheme.superpopulation()
    return scheme if scheme.replication else replace(scheme, steps=())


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
    parts = Sandwich.of(replace(fitted, family="gaussian", y=roots, offset=None), scheme)
    return float(np.vdot(parts.bread, parts.meat))


def _threshold(effective_rows: float, candidates: int, df: float) -> float:
    """What a coefficient's squared t statistic must exceed.

    BIC asks for log n, and the best of p noise columns reaches about 2·log p. The larger is a bar
    for a normal statistic, and is moved to the same tail of Student's t.
    """
    from scipy.special import ndtr, stdtrit

    bar = max(np.log(effective_rows), 2 * np.log(max(candidates, 1)) + 2)
    return stdtrit(df, ndtr(-np.sqrt(bar))) ** 2

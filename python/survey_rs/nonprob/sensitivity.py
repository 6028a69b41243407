"""How a mean moves as volunteering depends on the outcome itself.

This is the proxy pattern-mixture model of Little, West, Boonstra and Hu (2020), and for a share
that of Andridge and others (2019).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from survey_rs._errors import warn
from survey_rs._frames import Floats
from survey_rs._inference import Estimate, Labelled
from survey_rs._inference.estimate import apply
from survey_rs.nonprob.errors import Figure
from survey_rs.nonprob.estimators import ImputingEstimator
from survey_rs.nonprob.linear import Linear, Mass, Side
from survey_rs.nonprob.matching import Predicted
from survey_rs.nonprob.observed import VolunteerColumns
from survey_rs.nonprob.proxies import proxies_of

#: The proxy must correlate with y by this many standard errors, since its gap is divided by that.
LEAST_Z = 3
#: A predicted share is held this far from 0 and 1, so that its probit is no outlier.
LEAST_CHANCE = 1e-3
#: For the derivatives in moments that are standardized.
STEP = 1e-6


def sensitivities(observed: VolunteerColumns, phis: Sequence[float]) -> Iterator[Labelled]:
    variable, is_share = observed.variable, observed.outcomes[0].response.is_share
    estimates = observed.estimates(total=False)
    levels = zip(variable.levels or [None], estimates, proxies_of(observed), strict=True)
    for level, estimate, proxy in levels:
        moments, sd = _moments(observed, proxy, is_share)
        correlation = moments[0].values.item()
        if is_weak := correlation * np.sqrt(observed.answered.sum()) < LEAST_Z:
            name = variable.name if level is None else f"{variable.name}={level}"
            warn(
                f"x does not predict {name!r} (a correlation of {correlation:.2f}), so it cannot "
                "show how far the volunteers differ in it. Any phi above 0 is null: the bias could "
                "be of any size. Add predictors that go with the outcome."
            )
        for phi in phis:
            moved = estimate
            if phi > 0:
                function = partial(_share if is_share else _mean, sd, phi)
                start = estimate * np.nan if is_weak else estimate
                moved = apply(function, partial(_derivatives, function), start, *moments)
                moved = replace(moved, variants=estimate.variants)
                moved = observed.as_share(moved) if is_share else moved
            yield Labelled(variable.name, moved, observed.counts, level, ("phi", phi))


def _moments(
    observed: VolunteerColumns, proxy: Predicted, is_share: bool
) -> tuple[list[Estimate], float]:
    """The volunteers' means of Xy, y, y², X and X², the population's of X and X², and y's scale.

    X is the proxy. It and a numeric y are standardized among the volunteers.
    """
    from scipy.special import ndtri

    run, answered = observed.runs[0](), observed.answered
    x, population, y = proxy.fitted, proxy.imputed, proxy.observed
    if is_share:
        x, population = (ndtri(p.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)) for p in (x, population))

    def location(values: Floats) -> tuple[float, float]:
        shares = run.shares("sample", answered)
        mean = float((shares * values).sum())
        return mean, float(np.sqrt((shares * (values - mean) ** 2).sum())) or 1.0

    (x_mean, x_sd), (y_mean, y_sd) = location(x), location(y)
    x, population = (x - x_mean) / x_sd, (population - x_mean) / x_sd
    y = (y - y_mean) / y_sd
    side: Side = "reference"
    mass: Mass = 1.0
    if isinstance(observed, ImputingEstimator):
        mass = observed.imputation.chances.imputed
    elif not answered.all():
        side, population, mass = "weighted", x, answered
    own = x * y, proxy.observed if is_share else y, y**2, x, x**2
    means = [run.mean("sample", values, answered) for values in own]
    means += [run.mean(side, values, mass) for values in (population, population**2)]

    def estimate(mean: Linear) -> Estimate:
        return observed.gather(lambda _: Figure(mean, False, observed.answered))

    return list(map(estimate, means)), y_sd


def _slope(phi: float, correlation: Floats) -> Floats:
    """How far y moves for each move of the proxy, both in standard deviations."""
    return (phi + (1 - phi) * correlation) / (phi * correlation + 1 - phi)


def _mean(sd: float, phi: float, estimate: Floats, *moments: Floats) -> Floats:
    xy, y, yy, x, xx, population, _ = moments
    x_sd, y_sd = np.sqrt(xx - x**2), np.sqrt(yy - y**2)
    correlation = (xy - x * y) / (x_sd * y_sd)
    beyond_x = _slope(phi, correlation) - correlation
    return estimate + beyond_x * sd * y_sd * (population - x) / x_sd


def _share(sd: float, phi: float, estimate: Floats, *moments: Floats) -> Floats:
    """The same for a latent normal variable, which is positive where y is 1."""
    from scipy.special import ndtr, ndtri

    xy, p, _, x, xx, population, population_square = moments
    x_sd, threshold = np.sqrt(xx - x**2), ndtri(p)
    density = np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
    biserial = np.minimum(sd * xy / (x_sd * density), 1)
    gap, widening = (population - x) / x_sd, (population_square - population**2) / x_sd**2 - 1

    def probit(slope: Floats) -> Floats:
        # A proxy that varies much less in the population can imply a negative variance.
        return (threshold + slope * gap) / np.sqrt(np.maximum(1 + slope**2 * widening, 0.1))

    return ndtr(ndtri(estimate) + probit(_slope(phi, biserial)) - probit(biserial))


def _derivatives(function: Callable[..., Floats], *points: Floats) -> list[Floats]:
    derivatives = []
    for at, point in enumerate(points):
        step = STEP * np.maximum(np.abs(point), 1 if at else 0)
        ends = (function(*points[:at], point + s, *points[at + 1 :]) for s in (step, -step))
        derivatives.append(np.subtract(*ends) / (2 * step))
    return derivatives

"""Estimates against plain dense formulas, and variances against their numerical derivatives."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import draw, mass, pseudo, robust
from scipy.optimize import root
from scipy.special import expit
from survey_rs.nonprob import logistic, trimming

SAMPLE, FRAME = draw(3, volunteers=150, reference=120)
SAMPLE = SAMPLE.with_columns(own=1 + (pl.col("age") % 3) / 2)
DESIGNS = sv.Design(SAMPLE, weights="own"), sv.Design(FRAME, weights="w")
Y, INSIDE, MEMBERS = SAMPLE["votes"].to_numpy(), FRAME["side"] == "left", SAMPLE["side"] == "left"
INSIDE, MEMBERS = INSIDE.to_numpy(), MEMBERS.to_numpy()


def dense(frame):
    group = frame["group"].to_numpy()
    columns = [frame["age"] / 50 - 1, frame["owner"], group == "b", group == "c"]
    return np.column_stack([np.ones(len(frame)), *columns]).astype(float)


A, B = dense(SAMPLE), dense(FRAME)


def solve(equations, intercept=0.0):
    found = root(equations, [intercept, 0, 0, 0, 0], tol=1e-13)
    assert np.abs(found.fun).max() < 1e-7
    return found.x


def model(s, y=Y):
    beta = solve(lambda b: (s * (y - expit(A @ b))) @ A)
    return expit(A @ beta), expit(B @ beta)


def likelihood(s, w):
    return s / expit(A @ solve(lambda t: s @ A - (w * expit(B @ t)) @ B, -5))


def calibrated(s, w):
    return s / expit(A @ solve(lambda t: ((s / expit(A @ t)) @ A - w @ B) / 100, -5))


def limit(s, w):
    return s * np.exp(-A @ solve(lambda t: s @ A - (w * np.exp(B @ t)) @ B, -5))


def mean(values, weights):
    return np.average(values, weights=weights)


def doubly(s, w):
    own, other = model(s)
    return mean(other, w * INSIDE) + mean(Y - own, likelihood(s, w) * MEMBERS)


def errors(statistic, weights=None, spent=0):
    """Each sample's standard error, from the statistic's derivative in every row's weight.

    Under the pseudo-`weights` 1/p, a volunteer's variance takes the factor 1 − p, and allows for
    its share of the coefficients that are `spent`.
    """
    base = [SAMPLE["own"].to_numpy(), FRAME["w"].to_numpy()]

    def at(side, row, step):
        s, w = (weights.copy() for weights in base)
        (s, w)[side][row] *= 1 + step
        return statistic(s / s.mean(), w)

    found = []
    for side, own in enumerate(base):
        scores = np.array([at(side, i, 1e-3) - at(side, i, -1e-3) for i in range(len(own))]) / 2e-3
        if side == 0 and weights is not None:
            d = weights.to_numpy()
            scores /= np.sqrt(1 - np.minimum(spent * d / d.sum(), 0.5))
            scores *= np.sqrt(1 - 1 / d) if d.mean() > 2 else 1
        found.append(np.sqrt(len(scores) * np.var(scores, ddof=1)))
    return at(0, 0, 0), *found


def centring(weights):
    """Estimates of a mean allow for the error that centring hides."""
    shares = weights * MEMBERS / (weights * MEMBERS).sum()
    return 1 / np.sqrt(1 - shares @ shares)


def check(table, statistic, weights, spent=5, inflation=1.0, rel=2e-3):
    row = table.row(0, named=True)
    estimate, sample, reference = errors(statistic, weights, spent)
    assert row["estimate"] == pytest.approx(estimate, rel=1e-5)
    assert row["se_sample"] == pytest.approx(sample * inflation, rel=rel)
    assert row["se_reference"] == pytest.approx(reference * inflation, rel=rel)
    assert row["se"] == pytest.approx(np.hypot(row["se_sample"], row["se_reference"]))


def test_a_glm_imputation_has_the_exact_linearization():
    result, weights = mass(*DESIGNS, "votes", learner="glm"), pseudo(*DESIGNS).weights
    inside = (FRAME["group"] == "a").to_numpy()
    means, totals = result.mean(by="group"), result.total(by="group")
    check(means, lambda s, w: mean(model(s)[1], w * inside), weights, 0, rel=1e-4)
    check(totals, lambda s, w: (w * inside) @ model(s)[1], weights, 0, rel=1e-4)


def test_a_routed_question_is_linearized_in_both_its_models():
    sample = sv.Design(
        SAMPLE.with_columns(pl.when(pl.col("side") == "left").then("votes")), weights="own"
    )

    def among_the_asked(s, w):
        return mean(model(s * MEMBERS)[1], w * model(s, MEMBERS)[1])

    table = mass(sample, DESIGNS[1], "votes", learner="glm").mean()
    check(table, among_the_asked, pseudo(*DESIGNS).weights, 0, rel=1e-4)


@pytest.mark.parametrize(("calibrate", "weights"), [(False, likelihood), (True, calibrated)])
def test_logistic_pseudo_weights_include_the_fit_of_the_propensity(calibrate, weights):
    result = pseudo(*DESIGNS, learner="glm", calibrate=calibrate)
    d, means, totals = result.weights, result.mean("votes", "side"), result.total("votes", "side")
    check(means, lambda s, w: mean(Y, weights(s, w) * MEMBERS), d, 5, centring(d.to_numpy()))
    # The allowance for centring, about 1% here, applies to a total's mean but not to its size.
    check(totals, lambda s, w: (weights(s, w) * MEMBERS) @ Y, d, rel=0.02)


@pytest.mark.parametrize("options", [{}, {"calibrate": False}, {"trim": 0.9}])
def test_raked_and_trimmed_weights_vary_as_their_refits_do(options, monkeypatch):
    for module in logistic, trimming:
        monkeypatch.setattr(module, "REPLICATE_RIDGE", 1e-6)
    result = pseudo(*DESIGNS, **options)
    d, fit = result.weights, result._weighting
    means = result.mean("votes", "side")
    arguments = d, fit.width, centring(d.to_numpy())
    check(means, lambda s, w: mean(Y, fit.refit(s, w) * MEMBERS), *arguments, rel=0.02)


def test_a_known_population_size_is_not_estimated():
    result = pseudo(*DESIGNS, learner="glm", population_size=9000)

    def total(s, w):
        return (likelihood(s, 9000 * w / w.sum()) * MEMBERS) @ Y

    check(result.total("votes", "side"), total, result.weights, rel=0.02)


def test_an_unknown_population_size_gives_the_limit():
    relative = sv.Design(FRAME.with_columns(pl.col("w") / pl.col("w").mean()), weights="w")
    with pytest.warns(sv.SurveyWarning, match="very large population"):
        result = pseudo(DESIGNS[0], relative, learner="glm")
    d, means = result.weights, result.mean("votes", "side")
    check(means, lambda s, w: mean(Y, limit(s, w) * MEMBERS), d, 5, centring(d.to_numpy()))
    assert d.mean() == pytest.approx(1)
    with pytest.raises(sv.SurveyError, match="population_size"):
        result.total("votes")


def test_doubly_robust_is_linearized_in_both_models():
    result = robust(*DESIGNS, "votes", learner="glm", propensity="glm")
    d = pseudo(*DESIGNS, learner="glm").weights
    # The allowance for centring, about 1% here, applies to the residuals' part alone.
    check(result.mean(by="side"), doubly, d, rel=0.02)
    check(result.total(by="side"), lambda s, w: (w @ INSIDE) * doubly(s, w), d, rel=0.02)

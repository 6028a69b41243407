"""Estimates against plain dense formulas, and variances against their numerical derivatives."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import draw, mass, pseudo, robust
from scipy.optimize import root
from scipy.special import expit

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
#: The allowance for the degrees of freedom that a propensity spends.
SPENT = np.sqrt(len(A) / (len(A) - 5))


def solve(equations, intercept=0.0):
    found = root(equations, [intercept, 0, 0, 0, 0], tol=1e-13)
    assert np.abs(found.fun).max() < 1e-7
    return found.x


def model(s):
    beta = solve(lambda b: (s * (Y - expit(A @ b))) @ A)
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


def errors(statistic):
    """Each sample's standard error, from the statistic's derivative in every row's weight."""
    base = [SAMPLE["own"].to_numpy(), FRAME["w"].to_numpy()]

    def at(side, row, step):
        s, w = (weights.copy() for weights in base)
        (s, w)[side][row] *= 1 + step
        return statistic(s / s.mean(), w)

    found = []
    for side, weights in enumerate(base):
        scores = [(at(side, i, 1e-3) - at(side, i, -1e-3)) / 2e-3 for i in range(len(weights))]
        found.append(np.sqrt(len(scores) * np.var(scores, ddof=1)))
    return at(0, 0, 0), *found


def centring(weights):
    """Estimates of a mean allow for the error that centring hides."""
    shares = weights * MEMBERS / (weights * MEMBERS).sum()
    return 1 / np.sqrt(1 - shares @ shares)


def check(table, statistic, inflation=1.0, propensity=1.0, rel=1e-4):
    row = table.filter(side="left").row(0, named=True)
    estimate, sample, reference = errors(statistic)
    assert row["estimate"] == pytest.approx(estimate, rel=1e-6)
    assert row["se_sample"] == pytest.approx(sample * inflation * propensity, rel=rel)
    assert row["se_reference"] == pytest.approx(reference * inflation, rel=rel)
    assert row["se"] == pytest.approx(np.hypot(row["se_sample"], row["se_reference"]))


def test_a_glm_imputation_has_the_exact_linearization():
    result = mass(*DESIGNS, "votes", learner="glm")
    check(result.mean(by="side"), lambda s, w: mean(model(s)[1], w * INSIDE))
    check(result.total(by="side"), lambda s, w: (w * INSIDE) @ model(s)[1])


@pytest.mark.parametrize(("calibrate", "weights"), [(False, likelihood), (True, calibrated)])
def test_logistic_pseudo_weights_include_the_fit_of_the_propensity(calibrate, weights):
    result = pseudo(*DESIGNS, calibrate=calibrate)
    inflation = centring(result.weights.to_numpy())
    check(
        result.mean("votes", "side"),
        lambda s, w: mean(Y, weights(s, w) * MEMBERS),
        inflation,
        SPENT,
    )
    check(result.total("votes", "side"), lambda s, w: (weights(s, w) * MEMBERS) @ Y, 1, SPENT)


def test_a_known_population_size_is_not_estimated():
    table = pseudo(*DESIGNS, population_size=9000).total("votes", "side")
    check(table, lambda s, w: (likelihood(s, 9000 * w / w.sum()) * MEMBERS) @ Y, 1, SPENT)


def test_an_unknown_population_size_gives_the_limit():
    relative = sv.Design(FRAME.with_columns(pl.col("w") / pl.col("w").mean()), weights="w")
    with pytest.warns(sv.SurveyWarning, match="very large population"):
        result = pseudo(DESIGNS[0], relative)
    inflation = centring(result.weights.to_numpy())
    check(
        result.mean("votes", "side"), lambda s, w: mean(Y, limit(s, w) * MEMBERS), inflation, SPENT
    )
    assert result.weights.mean() == pytest.approx(1)
    with pytest.raises(sv.SurveyError, match="population_size"):
        result.total("votes")


def test_doubly_robust_is_linearized_in_both_models():
    result = robust(*DESIGNS, "votes", learner="glm", propensity="glm")
    # The allowance for centring, about 1% here, applies to the residuals' part alone.
    check(result.mean(by="side"), doubly, 1, SPENT, rel=0.02)
    check(result.total(by="side"), lambda s, w: (w @ INSIDE) * doubly(s, w), 1, SPENT, rel=0.02)

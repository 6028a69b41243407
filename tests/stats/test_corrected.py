"""An estimate whose interval is that of a corrected one, or allows for extrapolation."""

from dataclasses import replace

import numpy as np
from scipy import stats
from survey_rs._inference import Estimate, Part
from survey_rs._inference.deviations import Explicit

T = stats.t.ppf(0.975, 30)


def independent(values, se):
    se = np.array(se, float)
    part = Part(se**2, np.full(len(se), 30.0), Explicit(np.diag(se)))
    return Estimate.of(np.array(values, float), {"sample": part})


def gap(estimate):
    return estimate.take(np.array([1])) - estimate.take(np.array([0]))


def test_the_interval_is_the_corrected_one_stretched_to_hold_the_estimate():
    better = independent([10.5, 30], [2, 2])
    estimate = replace(independent([10, 20], [1, 1]), corrected=better)
    expected = [[10.5 - 2 * T, 20], [10.5 + 2 * T, 30 + 2 * T]]
    np.testing.assert_allclose(estimate.interval(0.95), expected)
    np.testing.assert_allclose((-2 * estimate).interval(0.95), -2 * np.array(expected)[::-1])
    np.testing.assert_allclose(gap(estimate).se, np.sqrt(2))
    np.testing.assert_allclose(gap(estimate).p_values(), gap(better).p_values())


def test_extrapolations_add_up_in_the_worst_case():
    plain = independent([10, 20], [1, 1])
    estimate = replace(plain, extrapolation=np.array([[1.0, 2], [3, 4]]))
    np.testing.assert_allclose(estimate.interval(0.95), [[9 - T, 18 - T], [13 + T, 24 + T]])
    lower, upper = gap(plain).interval(0.95)
    np.testing.assert_allclose(gap(estimate).interval(0.95), [lower - 2 - 3, upper + 4 + 1])
    np.testing.assert_allclose(gap(estimate).p_values(), (gap(plain) - 5.0).p_values())

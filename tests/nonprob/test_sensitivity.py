"""Volunteering that depends on the outcome itself."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import METHODS, SAMPLE, assert_same, mass, pseudo

RANDOM = np.random.default_rng(0)
X, NOISE, LUCK = RANDOM.normal(size=(3, 60_000))
Y = 0.6 * X + 0.8 * NOISE
CENSUS = pl.DataFrame({"x": X, "y": Y, "high": Y > 0.5})
REFERENCE = sv.Design(CENSUS["x"].to_frame(), census=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("phi", [0.5, 1])
def test_the_true_phi_gives_the_true_mean_and_share(method, phi):
    sample = CENSUS.filter(0.5 * ((1 - phi) * X + phi * Y) + LUCK > 1.5)
    options = {} if method is pseudo else {"learner": "glm"}
    result = method(sample, REFERENCE, ["y", "high"], "x", **options)
    for y in "y", "high":
        table = result.sensitivity(y, [0, phi])
        assert_same(table[0], result.mean(y))
        missed, found = (table["estimate"] - CENSUS[y].mean()) / table["se"][1]
        # The model takes the volunteers to be normal, which selection leaves only nearly so.
        assert abs(found) < max(2.5, 0.15 * missed)
        assert missed > 7


def test_an_outcome_that_x_does_not_predict_has_no_answer():
    result = mass(SAMPLE.with_columns(spend=RANDOM.normal(size=SAMPLE.height)))
    with pytest.warns(sv.SurveyWarning) as caught:
        table = result.sensitivity()
    assert "x does not predict 'spend'" in str(caught[0].message)
    assert table["estimate"].is_null().to_list() == [False, True, True, True, True]


def test_the_table_is_drawn_as_a_curve():
    table = mass().sensitivity()
    assert table["phi"].to_list() == [0, 0.25, 0.5, 0.75, 1]
    assert table["estimate"].is_sorted(descending=True)
    figure = sv.plot(table)
    assert figure.axes[0].get_xlabel() == "phi"
    plt.close(figure)

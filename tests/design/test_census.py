"""A census, as its rows or as a table of its cells."""

import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal

SCHOOLS = sv.datasets.load("apipop")
CELLS = SCHOOLS.group_by("stype", "awards").len()


@pytest.mark.parametrize(
    "census",
    [
        sv.Design(SCHOOLS, census=True),
        sv.Design(SCHOOLS, strata="stype", clusters=["dnum", "snum"], census=True),
        sv.Design(CELLS, weights="len", census=True),
        sv.Design(CELLS, weights="len", census=True).bootstrap(5),
    ],
)
def test_a_census_has_exact_figures(census):
    found = census.total("awards", by="stype")
    expected = CELLS.sort("stype", "awards")["len"].cast(float)
    assert found["estimate"].to_list() == expected.to_list()
    assert (found["se"] == 0).all()
    shares = census.mean("awards", by="stype")
    assert_frame_equal(shares.select(value="lower"), shares.select(value="upper"))
    assert "a census of 6,194" in repr(census)


def test_a_census_has_no_sampling_to_describe():
    with pytest.raises(sv.SurveyError, match="takes no fpc="):
        sv.Design(sv.datasets.load("apistrat"), strata="stype", fpc="fpc", census=True)

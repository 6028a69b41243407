"""Files that releases wrote, which every later release must open whole."""

import json

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from production.saved_outputs import FORMAT_1, outputs

RECORDED = {
    name: given
    for path in sorted((FORMAT_1 / "outputs").iterdir())
    for name, given in json.loads(path.read_text()).items()
}

# No file holds this analysis. Release 0.1.0 ran it without the rule for the lone cluster.
del RECORDED["design_jackknife_lone_microdata.json"]["stability"]

# That release gave an interval of 0 to 0 to a variable that it seldom selected. It is now null.
for table in (given["stability"] for given in RECORDED.values() if "stability" in given):
    for row, ends in enumerate(zip(table["lower"], table["upper"], strict=True)):
        if ends == (0, 0):
            table["lower"][row] = table["upper"][row] = None


def assert_holds(found, expected, place):
    """A later release may add outputs and columns, but change none."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{place} {key}")
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair, place)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-11, nan_ok=True), place
    else:
        assert found == expected, place


def test_every_file_has_its_outputs():
    assert {path.name for path in FORMAT_1.glob("*.json")} == set(RECORDED)


@pytest.mark.parametrize("name", RECORDED)
def test_a_file_of_format_1_gives_what_its_release_gave(name):
    assert_holds(outputs(sv.load(FORMAT_1 / name)), RECORDED[name], name)


@pytest.mark.parametrize("name", RECORDED)
def test_a_file_of_format_1_stays_whole_when_saved_again(name, tmp_path):
    old, path = sv.load(FORMAT_1 / name), tmp_path / name
    old.save(path, microdata="microdata" in name, small_groups=True)
    assert_holds(outputs(sv.load(path)), RECORDED[name], name)
    assert repr(sv.load(path)) == repr(old)


@pytest.mark.parametrize("name", ["tree", "tree_microdata", "glm", "glm_microdata"])
def test_a_summary_says_which_intervals_a_file_of_format_1_holds(name):
    assert "classic intervals" in repr(sv.load(FORMAT_1 / f"{name}.json"))


@pytest.mark.parametrize("kind", ["tree", "forest", "glm", "penalized"])
def test_a_file_of_format_1_predicts_as_the_model_did_before_saving(kind):
    expected = pl.read_csv(FORMAT_1 / "predictions.csv")
    found = sv.load(FORMAT_1 / f"{kind}.json").predict(expected)
    np.testing.assert_allclose(found, expected[kind], rtol=1e-13)


@pytest.mark.parametrize(
    ("seed", "draws"),
    [
        (0, ["011002202", "002002110", "200100122"]),
        (2**64 - 1, ["002112002", "101010122", "011020112"]),
    ],
)
def test_the_bootstrap_draws_as_in_format_1(seed, draws):
    """A file keeps a bootstrap as its seed, so the random stream is part of the format."""
    design = sv.Design(
        pl.DataFrame({"stratum": [0, 0, 0, 1, 1, 1, 1, 1, 2]}),
        strata="stratum",
        single_cluster="adjust",
    )
    per_draw = np.array([3 / 2] * 3 + [5 / 4] * 5 + [1])
    counts = np.array([[int(digit) for digit in replicate] for replicate in draws])
    found = design.bootstrap(3, seed).replicate_weights().to_numpy().T
    np.testing.assert_array_equal(found, counts * per_draw)

"""Printed trees, and diagrams whose text neither overlaps nor leaves the page."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import STRATIFIED
from matplotlib import pyplot
from trees.samples import X, awkward

NAME = "Highest qualification of the household's reference person"
LEVELS = [f"${k},000 to ${k + 1},000 <b>a year</b>, before tax" for k in range(8)]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def wordy(**options):
    random = np.random.default_rng(0)
    level, age = random.integers(8, size=6000), random.integers(18, 90, 6000)
    y = level % 3 + np.sin(age / 9) + random.normal(size=6000)
    frame = pl.DataFrame({NAME: np.array(LEVELS)[level], "Age": age, "$ spent_a^b $": y})
    return sv.fit_tree(frame, "$ spent_a^b $", [NAME, "Age"], **options)


def test_a_tree_prints_as_rules():
    tree = sv.fit_tree(STRATIFIED, "awards", ["meals", "stype"]).prune(3)
    title, _, _, _, *lines = repr(tree).splitlines()
    assert title == "Survey tree: share with awards = Yes"
    assert lines[1].startswith("  stype in {H, M}")
    assert lines[3].startswith("    meals <= 34")
    leaf = tree.leaves.row(1, named=True)
    figures = [f"{leaf[name]:.3f}" for name in ("estimate", "se", "lower", "upper")]
    assert lines[3].split()[-5:] == [*figures, "1"]


def test_labels_are_escaped_in_a_notebook():
    html = wordy()._repr_html_()
    assert "&lt;b&gt;a year" in html
    assert "<b>" not in html


@pytest.mark.parametrize(
    "make",
    [
        lambda: wordy().prune(30),
        lambda: wordy(min_leaf=20),
        lambda: wordy(max_depth=0),
        lambda: sv.fit_tree(awkward(1, 5000), "y", X).prune(30)._without_rows(),
    ],
    ids=["long labels", "too many leaves", "one leaf", "without rows"],
)
def test_no_text_overlaps_or_leaves_the_figure(make):
    tree = make()
    figure = tree.plot()
    figure.canvas.draw()
    diagram, panel = figure.axes
    extents = [(text.get_bbox_patch() or text).get_window_extent() for text in diagram.texts]
    extents += [panel.title.get_window_extent(), panel.xaxis.label.get_window_extent()]
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    assert all(figure.bbox.contains(*corner) for box in extents for corner in box.corners())
    assert not any("…" in text.get_text() for text in diagram.texts)
    leaves, drawn = tree.leaves, panel.lines[-1].get_xdata()
    assert len(drawn) == min(leaves.height, 40)
    assert leaves.height > 40 or list(drawn) == leaves["estimate"].to_list()


def test_a_forest_shows_its_importances():
    forest = sv.fit_forest(awkward(0, 300), "y", X, trees=5)
    (axes,) = forest.plot().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(forest.importance[:, 0])
    assert [bar.get_width() for bar in axes.patches] == list(100 * forest.importance[:, 1])
    assert f"R² {forest.oob_r2:.3f}" in repr(forest)


def test_a_forest_draws_on_given_axes_with_labels():
    forest = sv.fit_forest(sv.datasets.load("apistrat"), "api00", "meals", trees=3)
    figure, (_, axes) = pyplot.subplots(1, 2)
    assert forest.plot(axes, labels={"meals": "Meals", "api00": "score"}) is figure
    assert axes.get_yticklabels()[0].get_text() == "Meals"
    assert axes.get_title("left") == "Importance for the mean score"
    with pytest.raises(sv.SurveyError, match="ax must be"):
        forest.plot(figure)

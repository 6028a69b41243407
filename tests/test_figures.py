"""Every model's figures take the user's axes and words, and show what a paper needs."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import STRATIFIED

X = ["stype", "meals", "mobility", "snum"]
LABELS = {"awards": "Award of $5 or $6", "meals": "Free meals", "stype": "Kind of school"}
GLM = sv.fit_glm(STRATIFIED, "awards", X[:2])
PATH = sv.fit_penalized(STRATIFIED, "api00", X)
TREE = sv.fit_tree(STRATIFIED, "api00", X[:2], min_leaf=30)
PLOTS = {
    "glm": GLM.plot,
    "path": PATH.plot,
    "stability": PATH.stability(20).plot,
    "tree": TREE.plot,
    "labels": sv.fit_tree(STRATIFIED, "stype", "meals", max_depth=1).plot,
    "pruning": sv.fit_tree(STRATIFIED, "meals", "ell").prune().plot_pruning,
    "forest": sv.fit_forest(STRATIFIED, "api00", X[:2], trees=5).plot,
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def words(figure):
    figure.canvas.draw()
    return " ".join(" ".join(text.get_text() for text in figure.findobj(plt.Text)).split())


@pytest.mark.parametrize("name", PLOTS)
def test_the_users_axes_and_words(name):
    figure, (used, other) = plt.subplots(1, 2)
    before = other.get_position().bounds
    assert PLOTS[name](ax=used, labels=LABELS) is figure
    assert plt.get_fignums() == [figure.number]
    assert used.has_data()
    assert not other.has_data()
    assert other.get_position().bounds == before
    assert "Free meals" in words(figure)
    assert " meals" not in words(figure).replace("Free meals", "")
    with pytest.raises(sv.SurveyError, match="matplotlib axes"):
        PLOTS[name](ax=figure)
    with pytest.raises(sv.SurveyError, match="labels must be a dict"):
        PLOTS[name](labels=["meals"])


def test_the_ratio_plot_has_reference_rows_and_numbers():
    (axes,) = GLM.plot(labels=LABELS | {"stype=H": "High"}).axes
    rows = dict(zip(axes.get_yticks(), axes.get_yticklabels(), strict=True))
    assert [row.get_text() for row in rows.values()] == [
        "Kind of school",
        "E",
        "High",
        "M",
        "Free meals",
    ]
    numbers = {rows[text.xy[1]].get_text(): text.get_text() for text in axes.texts}
    assert numbers["E"] == "Reference"
    middle = GLM.ratios().filter(level="M").row(0, named=True)
    assert numbers["M"] == "{ratio:.2f} ({lower:.2f} to {upper:.2f})".format(**middle)
    assert axes.get_xscale() == "log"
    assert r"Award of \$5 or \$6" in words(axes.figure)


def test_terms_take_the_labels_of_their_columns():
    x = [sv.spline("meals"), "stype", "ell", sv.interaction("stype", "ell")]
    (axes,) = sv.fit_glm(STRATIFIED, "api00", x).plot(labels=LABELS).axes
    rows = [label.get_text() for label in axes.get_yticklabels()]
    assert [rows[0], *rows[-3:]] == ["Free meals (spline)", "Kind of school × ell", "H", "M"]


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (
            ["stype", "ell", "meals", sv.interaction("stype", "ell")],
            ["Kind of school, where ell = 0", "ell, where Kind of school = E", "Free meals"],
        ),
        (
            ["yr.rnd", sv.interaction(sv.spline("meals", knots=[5, 50, 95]), "yr.rnd")],
            ["yr.rnd, where Free meals = 5"],
        ),
        (
            ["ell", sv.interaction("ell", "meals"), sv.interaction("ell", "stype")],
            ["ell, where Free meals = 0 and Kind of school = E"],
        ),
    ],
)
def test_a_side_of_an_interaction_says_where_it_holds(x, expected):
    (axes,) = sv.fit_glm(STRATIFIED, "api00", x).plot(labels=LABELS).axes
    rows = [" ".join(label.get_text().split()) for label in axes.get_yticklabels()]
    assert [row for row in rows if row in expected] == expected


@pytest.mark.parametrize(
    ("y", "options", "measure"),
    [
        ("awards", {}, "Odds ratio"),
        ("awards", {"family": "poisson"}, "Risk ratio"),
        ((pl.col("api00") > 600).cast(pl.Int8), {"family": "poisson"}, "Risk ratio"),
        ("awards", {"family": "poisson", "offset": "fraction"}, "Rate ratio"),
        ("api.stu", {"family": "poisson"}, "Rate ratio"),
    ],
)
def test_what_a_ratio_is_called(y, options, measure, tmp_path):
    model = sv.fit_glm(STRATIFIED, y, "meals", **options)
    model.save(tmp_path / "model.json")
    for figure in (model.plot(), sv.plot(model.ratios()), sv.load(tmp_path / "model.json").plot()):
        assert figure.axes[0].get_xlabel() == f"{measure}, 95% interval"


def test_the_path_plot_stops_where_nothing_more_happens():
    _, pair = plt.subplots(2)
    PATH.plot(ax=pair)
    lambdas = pair[0].lines[0].get_xdata()
    assert PATH.chosen < len(lambdas) < 0.8 * PATH.path.height
    assert pair[0].get_xlim() == pair[1].get_xlim()
    assert pair[0].get_xlim()[0] > lambdas[0] > lambdas[-1] > pair[0].get_xlim()[1]
    last_drawn, last = (PATH.at(value) for value in (lambdas[-1], PATH.path["lambda"][-1]))
    final = last.predict(STRATIFIED)
    assert np.std((last_drawn.predict(STRATIFIED) - final).to_numpy()) < 0.02 * final.std()


def test_stability_has_no_interval_of_0_to_0():
    table = PATH.stability(20, confidence=0.5).coefficients
    assert table.filter(variable="snum")["lower", "upper"].row(0) == (None, None)
    assert (table["lower"] < table["upper"]).all()
    assert table.filter(variable="meals")["upper"].item() < 0

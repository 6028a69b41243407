"""`sv.plot` puts each figure of a table where its labels say."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")

SCHOOLS, CENSUS = sv.datasets.load("apistrat"), sv.datasets.load("apipop")
DESIGN = sv.Design(SCHOOLS, weights="pw", strata="stype")
X = ["meals", "stype"]
MEANS = DESIGN.mean("api00", by="stype")
RATIOS = DESIGN.compare("api00", by="stype", against="E", scale="ratio")
GLM = sv.fit_glm(DESIGN, "sch.wide", X)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def rows(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def bars(axes):
    """Each interval's ends, from the top down."""
    segments = [segment for lines in axes.collections for segment in lines.get_segments()]
    return np.array([s[:, 0] for s in sorted(filter(len, segments), key=lambda s: s[0, 1])])


def marks(axes, marker, face=None):
    lines = [line for line in axes.lines if line.get_marker() == marker]
    values = np.concatenate([k.get_xdata() for k in lines if face in (None, k.get_mfc())])
    return values[~np.isnan(values)]


def references(axes):
    return [line.get_xdata()[0] for line in axes.lines if line.get_marker() == "None"]


TABLES = {
    "whole": lambda: DESIGN.mean(["api00", "stype"]),
    "crossed": lambda: DESIGN.total(["enroll", "awards"], by=["stype", "sch.wide"]),
    "ratio": lambda: DESIGN.ratio("api00", over="api99", by="stype"),
    "quantiles": lambda: DESIGN.quantile("api00", [0.4, 0.6], by="stype"),
    "estimate": lambda: DESIGN.estimate(g=sv.stats.gini("enroll"), m=sv.stats.mean("api00")),
    "pairs": lambda: DESIGN.compare("api00", by=["stype", "sch.wide"]),
    "assisted": lambda: sv.model_assisted(DESIGN, CENSUS, "api00", X, learner="glm").mean("stype"),
    "coefficients": lambda: GLM.coefficients,
    "odds": GLM.ratios,
    "leaves": lambda: sv.fit_tree(DESIGN, "api00", X).leaves,
    "metrics": lambda: sv.cross_validate(DESIGN, "api00", X, learner="glm"),
    "renamed": lambda: MEANS.rename({"stype": "^type$", "estimate": "Score", "n": "Schools"}),
    "by_term": lambda: MEANS.rename({"stype": "term"}),
    "stacked": lambda: pl.concat(MEANS.with_columns(year=y) for y in (1, 2)).sort("stype"),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_interval_is_drawn_in_the_order_of_the_table(name):
    table = TABLES[name]()
    drawn = np.concatenate([bars(axes) for axes in sv.plot(table).axes])
    assert_allclose(drawn, table.select("lower", "upper"))


def test_variables_have_panels_and_levels_have_colours():
    table = DESIGN.mean(["api00", "awards"], by="stype")
    score, awards = sv.plot(table, labels={"api00": "Score", "stype": "type"}).axes
    assert score.get_title("left") == "Score, by type"
    assert rows(score) == rows(awards) == ["E", "H", "M"]
    assert legend(awards) == ["No", "Yes"]
    assert_allclose(marks(awards, "s"), table.filter(level="Yes")["estimate"])
    (filtered,) = sv.plot(table.filter(level="Yes", stype="H")).axes
    assert filtered.get_title("left") == "awards = Yes (stype = H)"


def test_comparisons_get_their_reference_line():
    differences = DESIGN.compare("api00", by="stype", against="H")
    for table, line, scale in [
        (RATIOS, [1], "log"),
        (GLM.ratios(), [1], "log"),
        (differences, [0], "linear"),
        (differences.filter(pl.col("lower") > 0), [0], "linear"),
        (GLM.coefficients[1:], [0], "linear"),
        (MEANS, [], "linear"),
    ]:
        (axes,) = sv.plot(table).axes
        assert (references(axes), axes.get_xscale()) == (line, scale)
    rounded = RATIOS.with_columns(pl.col(pl.Float64).round(2))
    with pytest.raises(sv.SurveyError, match="scale="):
        sv.plot(rounded)
    assert rows(sv.plot(rounded, scale="ratio").axes[0]) == ["H vs E", "M vs E"]


def test_many_points_make_a_curve_with_a_band():
    table = DESIGN.cdf("api00", [700, 500, 550, 600, 650], by="stype")
    (axes,) = sv.plot(table).axes
    assert legend(axes) == ["E", "H", "M"]
    first = table.filter(stype="E").sort("at")
    assert_allclose(axes.lines[0].get_xydata(), first.select("at", "estimate"))
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {
        *first["lower"],
        *first["upper"],
    }


def test_volunteers_show_their_naive_estimate():
    table = sv.pseudo_weights(CENSUS[::20], DESIGN, X).mean("api00", by="stype")
    (axes,) = sv.plot(table).axes
    assert_allclose(marks(axes, "x"), table["naive"])
    assert legend(axes) == ["naive"]


def test_nulls_are_shown():
    columns = {
        "group": ["a", "b", "c", None],
        "estimate": [None, 2.0, 0.0, 4.0],
        "lower": [None, 1.0, None, 3.0],
        "upper": [None, None, None, 5.0],
    }
    (axes,) = sv.plot(columns, scale="ratio").axes
    assert rows(axes) == ["a", "b", "c", "(missing)"]
    assert [text.get_text() for text in axes.texts] == ["no estimate", "0, off this scale"]
    assert marks(axes, "o", "white").tolist() == [2]
    assert bars(axes).tolist() == [[1, 2], [3, 5]]


@pytest.mark.filterwarnings("error::UserWarning")
def test_text_stays_text_and_inside_the_figure():
    long = "_From $5 to $_10, in answer to a question that goes on and on " * 3
    table = DESIGN.mean("awards", by="stype").with_columns(
        (long + pl.col("stype", "level").cast(pl.String)).name.keep(), variable=pl.lit(long)
    )
    figure = sv.plot(table, labels={"estimate": long})
    figure.canvas.draw()
    (axes,) = figure.axes
    texts = [axes._left_title, axes.xaxis.label, axes.get_legend(), *axes.get_yticklabels()]
    boxes = [text.get_window_extent() for text in texts]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert len(set(rows(axes))) == 3
    assert len(set(legend(axes))) == 2


def test_it_draws_on_given_axes():
    figure, pair = plt.subplots(1, 2)
    table = DESIGN.mean(["api00", "meals"], by="stype")
    assert sv.plot(table, ax=pair) is figure
    assert_allclose(marks(pair[1], "o"), table.filter(variable="meals")["estimate"])
    with pytest.raises(sv.SurveyError, match="2 panels"):
        sv.plot(table, ax=pair[0])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            SCHOOLS.select(pl.col("snum").cast(pl.String), estimate="api00"),
            "200 rows cannot be read",
        ),
        (MEANS.clear(), "no rows"),
        (MEANS.drop("lower"), "needs the columns"),
        (MEANS.drop("stype", "n"), "tell the rows apart"),
    ],
)
def test_refusals(table, message):
    with pytest.raises(sv.SurveyError, match=message):
        sv.plot(table)

"""Labels as questionnaires have them: long, and with anything in them."""

import re
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from matplotlib import pyplot
from survey_rs._errors import warn

QUESTION = "Overall, how satisfied are you with the service that you received on your last visit?"
CONTROL_CODES = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
LEVELS = ["Not at all", "From $5 to $10,\r\nbefore tax", "\x1b[31mVery\x9b\u202e"]
X = [f"Q1\x07. {QUESTION}", f"Q2. {QUESTION * 5}", "Q3_" + "LONG_NAME_" * 9, "age"]
X += [f"Q{number}. {QUESTION}" for number in range(4, 12)]
Y, CHOICE = f"Q20\x1b[2J. {QUESTION * 2}", f"Q21. {QUESTION}"


def answers(seed):
    random = np.random.default_rng(seed)
    codes = random.integers(3, size=(len(X), 600))
    columns = {name: np.array(LEVELS)[column] for name, column in zip(X, codes, strict=True)}
    y = codes.sum(0) + 2 * codes[0] + codes[1] + random.normal(size=600)
    choice = np.array(LEVELS)[np.digitize(y, [13, 17])]
    return pl.DataFrame(columns | {"age": codes[3], Y: y, CHOICE: choice, "w": 50.0})


FRAME, OTHER = answers(0), sv.Design(answers(1).drop(Y, CHOICE), weights="w")
RESULTS = {
    "glm": lambda: sv.fit_glm(FRAME, Y, X),
    "penalized": lambda: sv.fit_penalized(FRAME, Y, X),
    "stability": lambda: result("penalized").stability(4),
    "tree": lambda: sv.fit_tree(FRAME, Y, X).prune(5),
    "forest": lambda: sv.fit_forest(FRAME, Y, X, trees=5),
    "matched": lambda: sv.mass_impute(FRAME, OTHER, [Y, CHOICE], X, learner="tree"),
    "weighted": lambda: sv.pseudo_weights(FRAME, OTHER, X),
    "assisted": lambda: sv.model_assisted(FRAME, OTHER.data, Y, X, learner="glm"),
    "diagnostics": lambda: result("tree").diagnostics(),
}


@cache
def result(name):
    return RESULTS[name]()


@pytest.mark.parametrize("name", RESULTS)
def test_no_control_code_is_printed(name):
    assert not CONTROL_CODES.search(repr(result(name)) + result(name)._repr_html_())


def test_no_control_code_is_raised_or_warned():
    with pytest.warns(sv.SurveyWarning, match=r"^a\\x1b\[2J\\r$"):
        warn("a\x1b[2J\r")
    assert str(sv.SurveyError("a\x1b[2J\r")) == r"a\x1b[2J\r"


@pytest.mark.parametrize("fit", [sv.fit_glm, sv.fit_tree])
def test_one_long_label_does_not_pad_the_other_rows(fit):
    lines = repr(fit(FRAME.rename({Y: "y"}), "y", [X[1], "age"])).splitlines()
    assert any(X[1] in line for line in lines)
    assert max(len(line) for line in lines if X[1] not in line) < 110


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", list(RESULTS)[:7])
def test_long_labels_stay_in_the_figure_and_apart(name):
    figure = result(name).plot()
    figure.canvas.draw()
    texts = list(figure.texts)
    for axes in figure.axes:
        texts += [*axes.texts, axes.title, axes._left_title, axes.xaxis.label]
        texts += [label for label in axes.get_yticklabels() if "Q" in label.get_text()]
        texts += axes.get_legend().get_texts() if axes.get_legend() else []
        assert axes.bbox.width > 1.8 * figure.dpi
    texts = [text for text in texts if text.get_text()]
    extents = [text.get_window_extent() for text in texts]
    pyplot.close(figure)
    assert all(figure.bbox.contains(*corner) for box in extents for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    assert not any(CONTROL_CODES.search(text.get_text()) for text in texts)


def test_the_levels_of_a_long_question_stay_distinct():
    figure = result("glm").plot()
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    pyplot.close(figure)
    variables = result("glm").variables
    headings = np.cumsum([0, *(1 + len(variable.levels) for variable in variables)])
    assert len(labels) == headings[-1]
    assert len({labels[at] for at in headings[:-1]}) == len(variables)
    assert all(len(set(labels[a:b])) == b - a for a, b in pairwise(headings))

"""Rules read well and pick out their node's rows; new rows go where the definition says."""

import datetime as dt
import re

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from survey_rs.trees import TreeOptions
from trees.samples import X, awkward


def condition(text, frame):
    """Reads one clause back, knowing nothing of the tree."""
    text = text.strip("()")
    name = next(word for word in text.split() if word in frame.columns)
    column, is_text = pl.col(name), isinstance(frame[name].dtype, pl.Enum)
    if text.endswith(" or missing"):
        return condition(text.removesuffix(" or missing"), frame) | column.is_null()
    before, after = (part.strip() for part in text.split(name))
    if after.startswith("is "):
        known = {"missing": column.is_null(), "not missing": column.is_not_null()}
        return (known | {"true": column, "false": ~column})[after[3:]]
    if listed := re.fullmatch(r"(not )?in \{(.*)\}", after):
        return column.is_in(listed[2].split(", ")) != bool(listed[1])
    read = str if is_text else float
    methods = {"<=": "le", "<": "lt", ">": "gt", ">=": "ge", "=": "eq", "!=": "ne"}
    operator, value = after.split()
    result = getattr(column, methods[operator])(pl.lit(read(value)))
    if before:
        value, operator = before.split()
        result &= getattr(pl.lit(read(value)), methods[operator])(column)
    return result


@pytest.mark.parametrize("seed", range(6))
def test_each_rule_selects_its_rows(seed):
    frame = awkward(seed, 1200).fill_nan(None)
    tree = sv.fit_tree(frame, "y", X, weights="w", min_leaf=12, ordinal=["grade"] * (seed % 2))
    for rule, n, weight in tree.nodes["rule", "n", "weight"].rows()[1:]:
        chosen = frame.filter(condition(clause, frame) for clause in rule.split(" and "))
        assert (chosen.height, chosen["w"].sum()) == (n, pytest.approx(weight)), rule


def rules(x, y, **options):
    frame = pl.DataFrame({"x": x, "y": y})
    tree = sv.fit_tree(pl.concat([frame] * 3), "y", "x", min_leaf=1, **options)
    return tree.leaves["rule"].to_list()


GRADES = pl.Series(["low", "mid", "high", "top"], dtype=pl.Enum(["low", "mid", "high", "top"]))
DAYS = [dt.date(2020, 3, 1), dt.date(2020, 3, 2)]


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([30, 31, 45, 46], [0, 1, 1, 3], ["x <= 30", "30 < x <= 45", "x > 45"]),
        ([0.123456789, 0.2], [0, 1], ["x <= 0.1617", "x > 0.1617"]),
        ([-1, 0], [0, 1], ["x <= -1", "x > -1"]),
        ([1, 2, None], [0, 1, 1], ["x <= 1", "x > 1 or missing"]),
        ([1, 2, None], [0, 0, 1], ["x is not missing", "x is missing"]),
        (["a", "b", None], [0, 0, 1], ["x is not missing", "x is missing"]),
        ([True, False], [0, 1], ["x is false", "x is true"]),
        (DAYS, [0, 1], ["x <= 2020-03-01", "x > 2020-03-01"]),
        (list("abcdef"), [0, 0, 1, 0, 0, 0], ["x != c", "x = c"]),
        (list("abcdef"), [1, 0, 1, 0, 0, 0], ["x not in {a, c}", "x in {a, c}"]),
        (["a, b", "c", "d"], [0, 0, 1], ['x in {"a, b", c}', "x = d"]),
        ([1, 2], [5, 5], ["all"]),
    ],
)
def test_wording(x, y, expected):
    assert rules(x, y) == expected


def test_ordinal_levels_are_cut_in_their_order():
    assert rules(GRADES, [0, 1, 1, 0]) == ["x in {low, top}", "x in {mid, high}"]
    assert rules(GRADES, [0, 1, 1, 0], ordinal="x") == ["x = low", "mid <= x <= high", "x = top"]
    assert rules(GRADES, [0, 0, 1, 1], ordinal=pl.all()) == ["x <= mid", "x >= high"]
    with pytest.warns(sv.SurveyWarning, match="alphabetical order: 'high', 'low'"):
        rules(GRADES.cast(pl.String), [0, 0, 1, 1], ordinal="x")


@pytest.mark.parametrize("levels", [2, 100])
@pytest.mark.parametrize("heavier", [0, 1])
def test_what_a_node_never_saw_follows_its_heavier_child(heavier, levels):
    # The heavier side has the fewer rows.
    y = np.repeat([heavier, 1 - heavier], [100, 300])
    codes = (np.arange(400) % (levels // 2) * 2 + y).astype(str)
    frame = pl.DataFrame({"x": y * 1.0, "c": codes, "y": y, "w": np.where(y == heavier, 10, 1)})
    numeric = sv.fit_tree(frame, "y", "x", weights="w")
    assert numeric.predict(pl.DataFrame({"x": [None, np.nan]})).to_list() == [heavier] * 2
    tree = sv.fit_tree(frame, "y", "c", weights="w", categorical="c")
    new = pl.DataFrame({"c": [None, "new", "0", "1"]})
    assert tree.predict(new, unseen="average").to_list() == [heavier, heavier, 0, 1]
    for method in (tree.predict, tree.apply, lambda rows: tree.predict_cdf(rows, 0)):
        with pytest.raises(sv.SurveyError, match=r"'c'.*'new'"):
            method(new)


def test_an_ordinal_level_that_a_node_lacks_keeps_its_place():
    frame = pl.DataFrame({"x": GRADES, "y": [0, 0, 1, 1], "w": [1, 1, 9, 1]})
    training = sv.fit_tree(frame, "y", "x", weights="w").training.take(np.uint32([1, 2]))
    tree = TreeOptions(min_leaf=1, ordinal=["x"])._grow(training)
    assert tree.predict(frame).to_list() == [0, 0, 1, 1]

"""An outcome's kind and its event, through every function that models one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import survey_rs as sv
from survey_rs._models import prepare
from survey_rs._models.learner import RunOptions
from survey_rs.learners.crossfit import cross_fit

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=300)
SICK = RANDOM.random(300) < 1 / (1 + np.exp(1 - 2 * X))
# A count that passes 1 in the last row alone, which is outside the part.
DATA = pl.DataFrame(
    {"x": X, "sick": SICK, "visits": [*SICK[:-1] * 1, 2], "part": np.arange(300) < 200}
)
PART = sv.Design(DATA).subset("part")


def labelled(yes, no, dtype=pl.String):
    return DATA.with_columns(y=pl.Series([yes if sick else no for sick in SICK], dtype=dtype))


def test_a_count_is_linear_in_the_fold_where_it_happens_to_be_0_or_1():
    rows = prepare(DATA, "visits", "x")
    fits = cross_fit(sv.learners.Glm(), rows, rows.scheme.folds(5, 0), RunOptions()).fits
    assert [fit.model.family for fit in fits] == ["gaussian"] * 5


@pytest.mark.parametrize("y", ["visits", pl.col("visits").abs()], ids=str)
@pytest.mark.parametrize(
    "design", [PART, PART.subset(pl.col("x") < 9).with_columns(z=1).bootstrap(20)]
)
def test_a_count_is_a_number_in_a_subset_where_it_happens_to_be_0_or_1(design, y):
    assert sv.fit_glm(design, y, "x").family == "gaussian"
    assert sv.fit_penalized(design, y, "x").family == "gaussian"
    assert "auc" not in sv.cross_validate(design, y, "x", learner="glm")["metric"]
    means = [
        design.mean(y),
        sv.fit_tree(design, y, "x", max_depth=0).leaves,
        sv.pseudo_weights(design, DATA, "x", learner="glm", population_size=9e3)
        .mean(y)
        .with_columns(pl.col("estimate") + pl.col("residual")),
    ]
    for mean in means:
        assert mean["lower"][0] + mean["upper"][0] == pytest.approx(2 * mean["estimate"][0])


def test_a_saved_model_keeps_the_kind_that_its_rows_do_not_show(tmp_path):
    tree = sv.fit_tree(PART, "visits", "x")
    tree.save(tmp_path / "tree.json", microdata=True)
    assert sv.load(tmp_path / "tree.json").leaves.equals(tree.leaves)


@pytest.mark.parametrize(
    ("design", "y"),
    [
        (sv.Design(DATA).subset(pl.col("visits") < 2), "visits"),
        (sv.Design(DATA).subset(pl.col("visits") < 2).subset("part"), "visits"),
        (PART.with_columns(pl.col("visits").clip(0, 1)), "visits"),
        (PART, pl.col("visits").replace_strict({0: 0, 1: 1})),
        (sv.Design(DATA.with_columns(w=pl.col("visits") < 2), weights="w"), "visits"),
    ],
)
def test_a_code_that_the_user_removed_does_not_count(design, y):
    assert sv.fit_glm(design, y, "x").family == "binomial"


def test_a_binomial_family_makes_0_and_1_binary():
    found, expected = (
        sv.fit_penalized(PART, y, "x", family="binomial") for y in ("visits", "sick")
    )
    assert found.path.equals(expected.path)


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (0.0, 1.0), (False, True), ("No", "Yes")])
def test_a_subset_with_no_case_gets_the_exact_binomial_bound(no, yes):
    frame = pl.DataFrame({"x": np.arange(200), "y": [no] * 190 + [yes] * 10})
    design = sv.Design(frame).subset(pl.col("x") < 50)
    tables = [sv.fit_tree(design, "y", "x", max_depth=0).leaves]
    if no != "No":
        tables.append(design.mean("y"))
    for table in tables:
        assert table["estimate"][0] == 0
        assert table["upper"][0] == pytest.approx(1 - 0.025 ** (1 / 50))


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("Yes", "No"),
        ("YES", "no"),
        ("Y", "n"),
        ("True", "false"),
        ("T", "F"),
        ("1 Yes", "2 No"),
        ("(1) Yes, once", "(2) Never"),
    ],
)
def test_yes_is_the_event_in_any_order(yes, no):
    expected = sv.fit_glm(DATA, "sick", "x").ratios()
    frames = [labelled(yes, no, d) for d in (pl.String, pl.Enum([yes, no]), pl.Enum([no, yes]))]
    frames.append(pd.DataFrame({"x": X, "y": pd.Categorical(list(frames[0]["y"]), [yes, no])}))
    for frame in frames:
        assert sv.fit_glm(frame, "y", "x").ratios().equals(expected.with_columns(event=pl.lit(yes)))


@pytest.mark.parametrize("labels", [("Y", "Z"), ("Yes, once", "Yes, twice"), ("Yesterday", "Now")])
def test_otherwise_the_last_label_is(labels):
    model = sv.fit_glm(labelled(*labels, pl.Enum(labels)), "y", "x")
    assert model.coefficients["event"][0] == labels[1]


TABLES = {
    "leaves": lambda *a, **k: sv.fit_tree(*a, **k).prune(leaves=2).leaves,
    "nodes": lambda *a, **k: sv.fit_tree(*a, **k).nodes,
    "forest": lambda *a, **k: sv.partial_dependence(sv.fit_forest(*a, trees=3, **k), DATA, "x"),
    "glm": lambda *a, **k: sv.fit_glm(*a, **k).coefficients,
    "penalized": lambda *a, **k: sv.fit_penalized(*a, **k).coefficients,
    "refit": lambda *a, **k: sv.fit_penalized(*a, **k).refit().ratios(),
    "stability": lambda *a, **k: sv.fit_penalized(*a, **k).stability(5).coefficients,
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (labelled("No", "Yes"), {"event": "No"}),
        (labelled(1, 2, pl.Int64), {"event": 1, "categorical": "y"}),
        (labelled(1.0, 2.0, pl.Float64), {"event": 1}),
    ],
)
def test_event_overrides_and_the_table_names_it(name, frame, options):
    expected = TABLES[name](DATA, "sick", "x").with_columns(event=pl.lit(str(options["event"])))
    assert TABLES[name](frame, "y", "x", **options).equals(expected)


def test_event_reaches_the_functions_that_take_learners():
    frame = labelled("No", "Yes")
    mean = sv.model_assisted(frame, DATA, "y", "x", event="No").mean()
    assert mean["level"][0] == "No"
    assert mean["estimate"].equals(sv.model_assisted(DATA, DATA, "sick", "x").mean()["estimate"])
    with pytest.raises(sv.SurveyError, match="label of 'y': 'No', 'Yes'; got 'no'"):
        sv.cross_validate(frame, "y", "x", learner="glm", event="no")

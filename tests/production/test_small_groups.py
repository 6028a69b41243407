"""No default file shows one or two respondents, whatever route its model took."""

import pickle
from itertools import combinations

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from production.saved_outputs import FORMAT_1
from survey_rs._models import prepare
from survey_rs.regression.disclosure import isolating
from survey_rs.terms.layout import Layout
from survey_rs.terms.term import learn_terms, with_nulls

pytestmark = pytest.mark.filterwarnings("ignore:No standard error")

RANDOM, ROW = np.random.default_rng(0), np.arange(300)
FRAME = pl.DataFrame(
    {
        "faith": np.where(ROW == 150, "Jain", "Other"),
        "x": (x := RANDOM.normal(size=300)),
        "nudged": x + (ROW == 150),
        "a": ROW < 150,
        "b": ROW < 151,
        "c": ROW < 152,
        "d": ROW < 153,
        "income": np.where(ROW == 150, 987654.0, RANDOM.normal(50_000, 1000, 300)),
        "plain": 5 * x
        + 4 * (ROW < 150)
        + 2 * (ROW == 150)
        + RANDOM.normal(size=300) * (ROW != 150),
    }
)


def estimator(name, x, **options):
    return getattr(sv.sklearn, name)(**options).fit(FRAME[x], FRAME["income"]).model_


def learned(learner, x):
    return learner._fit(prepare(FRAME, "income", x), 0).model


ROUTES = {
    "level": lambda: sv.fit_glm(FRAME, "income", ["faith", "x"]),
    "flags one row apart": lambda: sv.fit_glm(FRAME, "income", ["a", "b"]),
    "flags two rows apart": lambda: sv.fit_glm(FRAME, "income", ["x", "a", "c"]),
    "numbers one row apart": lambda: sv.fit_glm(FRAME, "income", ["x", "nudged"]),
    "penalized": lambda: sv.fit_penalized(FRAME, "income", ["faith", "x"]),
    "refit": lambda: sv.fit_penalized(FRAME, "income", ["faith", "x"]).refit(),
    "at": lambda: sv.fit_penalized(FRAME, "plain", ["x", "a", "b"]).at(0),
    "tree": lambda: sv.fit_tree(FRAME, "income", "x", min_leaf=2),
    "pruned": lambda: sv.fit_tree(FRAME, "income", "faith", min_leaf=1).prune(leaves=2),
    "forest": lambda: sv.fit_forest(FRAME, "income", "x", trees=3, min_leaf=1),
    "tree of two rows": lambda: sv.fit_tree(FRAME.head(2), "income", "x"),
    "sklearn penalized": lambda: estimator("PenalizedRegressor", ["faith", "x"]),
    "sklearn tree": lambda: estimator("TreeRegressor", ["x"], min_leaf=1),
    "sklearn forest": lambda: estimator("ForestRegressor", ["x"], min_leaf=1, trees=3),
    "glm learner": lambda: learned(sv.learners.Glm(), ["a", "b"]),
    "penalized learner": lambda: learned(sv.learners.Penalized(), ["faith", "x"]),
}


def assert_refused(model, path):
    with pytest.raises(sv.SurveyError, match=r"Merge.*small_groups=True"):
        model.save(path)
    assert not path.exists()


@pytest.mark.parametrize("route", ROUTES)
def test_a_default_save_is_refused(route, tmp_path):
    model, allowed = ROUTES[route](), tmp_path / "allowed.json"
    assert_refused(model, tmp_path / "model.json")
    assert_refused(pickle.loads(pickle.dumps(model)), tmp_path / "model.json")
    for option in ("small_groups", "microdata"):
        if option == "microdata" and model.training is None:
            with pytest.raises(sv.SurveyError, match="small_groups=True"):
                model.save(allowed, microdata=True)
            continue
        model.save(allowed, **{option: True})
        assert sv.load(allowed).predict(FRAME).equals(model.predict(FRAME))
        assert_refused(sv.load(allowed), tmp_path / "model.json")


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*_small_l*.json")), ids=lambda p: p.name)
def test_a_small_group_from_format_1_is_refused(path, tmp_path):
    assert_refused(sv.load(path), tmp_path / "model.json")


def test_a_regression_of_format_1_passes_only_if_its_rows_clear_it(tmp_path):
    for name in ("glm", "penalized", "glm_small_contrast", "glm_small_contrast_microdata"):
        assert_refused(sv.load(FORMAT_1 / f"{name}.json"), tmp_path / "refused.json")
    for name in ("glm_microdata", "penalized_microdata", "tree", "forest"):
        sv.load(FORMAT_1 / f"{name}.json").save(tmp_path / "model.json")


def test_three_respondents_are_enough(tmp_path):
    sv.fit_glm(FRAME, "income", ["a", "d"]).save(tmp_path / "model.json")
    sv.fit_tree(FRAME, "income", "x", min_leaf=3).save(tmp_path / "model.json")
    sv.fit_tree(FRAME, "plain", "x", min_leaf=1).prune(leaves=2).save(tmp_path / "model.json")


def test_a_path_is_withheld_from_where_it_isolates_a_row(tmp_path):
    model = sv.fit_penalized(FRAME, "plain", ["x", "a", "b"], lambdas=[3, 0.5, 0]).at(3)
    model.save(path := tmp_path / "model.json")
    loaded = sv.load(path)
    assert loaded.at(0.5).coefficients.equals(model.at(0.5).coefficients)
    assert np.count_nonzero(loaded.layout.means[2:]) == 1
    assert np.isnan(loaded.solutions.values[2]).all()
    with pytest.raises(sv.SurveyError, match="one or two respondents"):
        loaded.at(0)
    loaded.at(0.5).save(path)
    model.save(path, small_groups=True)
    assert sv.load(path).at(0).coefficients.equals(model.at(0).coefficients)
    assert_refused(sv.load(path), tmp_path / "refused.json")


def test_an_estimator_saves_only_the_part_of_its_path_that_was_searched(tmp_path):
    regressor = sv.sklearn.PenalizedRegressor(lambdas=(9, 0.1, 0), keep=("x", "a"))
    model = regressor.fit(FRAME["x", "a", "b"], FRAME["plain"].scatter(150, x[150] * 5)).model_
    assert (model.selected, model.at(0).selected) == (["x", "a"], ["x", "a", "b"])
    assert_refused(model.at(0), tmp_path / "refused.json")
    model.save(path := tmp_path / "model.json")
    assert sv.load(path).predict(FRAME).equals(model.predict(FRAME))
    assert sv.load(path).layout.means[3] == 0
    with pytest.raises(sv.SurveyError, match="microdata=True"):
        sv.load(path).at(0)
    model.save(path, small_groups=True)
    assert sv.load(path).at(0).coefficients.equals(model.at(0).coefficients)
    assert_refused(sv.load(path), tmp_path / "refused.json")


def test_an_estimator_holds_no_mean_of_a_rare_candidate():
    regressor = sv.sklearn.PenalizedRegressor(lambdas=(9, 0), keep=("x",))
    model = regressor.fit(FRAME["x", "faith"], FRAME["plain"]).model_
    assert model.selected == ["x"]
    assert model.layout.means[2] == 0
    assert np.isnan(model.solutions.values[1]).all()


def test_the_search_agrees_with_leaving_out_every_pair_of_rows():
    verdicts = []
    for seed in range(120):
        random = np.random.default_rng(seed)
        height = int(random.integers(6, 22))
        columns = {
            "flag": random.random(height) < 0.5,
            "other": random.random(height) < 0.5,
            "count": random.integers(0, 3, height),
            "kind": random.choice(["a", "b", "c"], height),
            "gaps": np.where(random.random(height) < 0.3, np.nan, random.normal(size=height)),
        }
        columns["copy"] = columns["count"] + (random.random(height) < 0.15)
        frame = pl.DataFrame(columns | {"y": random.normal(size=height)})
        names = random.choice(list(columns), random.integers(1, 5), replace=False).tolist()
        predictors = prepare(frame, "y", names).predictors
        layout = layout_of(predictors, random.lognormal(size=height))
        matrix = layout.matrix(predictors, standardized=True)
        dense = np.array([matrix.times(unit) for unit in np.eye(matrix.width)]).T
        rests = np.array([np.delete(dense, pair, 0) for pair in combinations(range(height), 2)])
        exposed = np.linalg.matrix_rank(rests, 1e-9).min() < np.linalg.matrix_rank(dense, 1e-9)
        assert bool(isolating(layout, predictors)) == exposed, seed
        verdicts.append(exposed)
    assert 30 < sum(verdicts) < 90


@pytest.mark.parametrize("apart", [0, 1, 2, 3])
def test_a_contrast_of_three_columns_is_found_among_many_rows(apart):
    random, height = np.random.default_rng(apart), 100_000
    first, second, noise = random.normal(size=(3, height))
    total = first + second
    total[random.choice(height, apart, replace=False)] += random.uniform(1, 2, apart)
    columns = {"first": first, "noise": noise, "second": second, "total": total}
    predictors = prepare(pl.DataFrame(columns | {"y": noise}), "y", list(columns)).predictors
    found = isolating(layout_of(predictors, np.ones(height)), predictors)
    assert found == (("first", "second", "total") if apart in (1, 2) else ())


def layout_of(predictors, weights):
    terms = learn_terms(predictors, weights)
    moments = [pair for term in terms for pair in zip(term.means, term.sds, strict=True)]
    return Layout.of(predictors.variables, with_nulls(predictors), [(1, 0), *moments])

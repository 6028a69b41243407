"""Margins and predicted means, against refits by hand, a jackknife and the design's own means."""

import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, classic
from numpy.testing import assert_allclose
from scipy.special import expit
from survey_rs._variance import Grouping
from survey_rs.regression.influence import Influence

FIGURES = ["estimate", "se", "lower", "upper", "df"]


def people(height=900, clusters=30):
    random = np.random.default_rng(0)
    age, male = random.uniform(20, 80, height), random.random(height) < 0.5
    area = random.integers(0, 3, height)
    eta = (age - 50) / 25 + male * (age - 45) / 30 + area / 3
    latent = eta + random.logistic(size=height)
    return pl.DataFrame(
        {
            "age": age,
            "male": male,
            "area": np.array(["east", "north", "west"])[area],
            "old": age + random.normal(0, 10, height) > 60,
            "gaussian": latent + 5,
            "binomial": latent > 0.5,
            "poisson": random.poisson(np.exp(eta / 2)),
            "multinomial": np.array(["a", "b", "c"])[np.digitize(latent, [-0.5, 1.5])],
            "ordinal": np.digitize(latent, [-0.5, 1, 2]),
            "years": random.normal(0, 0.2, height),
            "w": random.uniform(1, 3, height),
            "psu": np.arange(height) % clusters,
        }
    )


PEOPLE = people()
DESIGN = sv.Design(PEOPLE, weights="w", clusters="psu")
X = [sv.spline("age", knots=[25, 50, 75]), "male", "area", sv.interaction("age", "male")]
FAMILIES = ["gaussian", "binomial", "poisson", "multinomial", "ordinal"]
EXPOSED = ("poisson", "ordinal")


def fit(design, family, x=X, **options):
    offset = "years" if family in EXPOSED else None
    return sv.fit_glm(design, family, x, family=family, offset=offset, **options)


def by_hand(frame, family, scale):
    """The margins of sex in each group of `old`, from predictions on edited frames."""
    model = fit(sv.Design(frame, weights="w", intervals="classic"), family)
    predict = model.predict_shares if family in FAMILIES[3:] else model.predict
    margins = np.array(
        [
            [
                np.average(predict(group.with_columns(male=value)), 0, group["w"].to_numpy())
                for value in (False, True)
            ]
            for group in (frame.filter(old=False), frame.filter(old=True))
        ]
    )
    first, second = margins.swapaxes(0, 1)
    return {None: margins, "difference": second - first, "ratio": second / first}[scale].ravel()


@pytest.mark.parametrize(
    ("family", "scale"),
    list(zip(FAMILIES, [None, "ratio", "difference", "ratio", None], strict=True)),
)
def test_a_jackknife_is_that_of_refits_by_hand(family, scale):
    frame = people(400, clusters=8)
    design = sv.Design(frame, weights="w", clusters="psu").jackknife()
    table = fit(design, family).margins("male", by="old", scale=scale)
    whole = by_hand(frame, family, scale)
    without = [by_hand(frame.filter(pl.col("psu") != psu), family, scale) for psu in range(8)]
    assert_allclose(table["estimate"], whole, rtol=1e-6)
    assert_allclose(table["se"], np.sqrt(7 / 8 * np.square(without - whole).sum(0)), rtol=1e-4)


@pytest.mark.parametrize("scale", [None, "difference", "ratio"])
@pytest.mark.parametrize("family", FAMILIES)
def test_linearization_is_the_limit_of_a_jackknife(family, scale):
    """Replicates that move one cluster's weight by a hair give the derivative itself."""
    step = 1e-3
    moves = (PEOPLE["psu"].to_numpy()[:, None] == np.arange(30)) - 1 / 30
    weights = pl.DataFrame(PEOPLE["w"].to_numpy()[:, None] * (1 + step * moves))
    replicates = sv.Replicates(weights.columns, "jk1", scale=30 / 29 / step**2)
    nudged = sv.Design(PEOPLE.hstack(weights), weights="w", replicates=replicates)
    for variable, at in [("male", None), ("age", [60, 45, 70])]:
        linear, replicated = (
            fit(design, family).margins(variable, at, "old", scale) for design in (DESIGN, nudged)
        )
        assert_allclose(linear["estimate", "se"], replicated["estimate", "se"], rtol=3e-3)


@pytest.mark.parametrize("name", DESIGNS)
def test_a_linear_difference_is_its_coefficient_on_every_design(name):
    for design in (DESIGNS[name], classic(DESIGNS[name])):
        model = sv.fit_glm(design, "api00", ["stype", "meals"])
        table = model.margins("stype", scale="difference")
        columns = [*FIGURES, "p_value"]
        assert_allclose(table[columns], model.coefficients[1:3][columns], rtol=1e-6)


@pytest.mark.parametrize("name", sorted(set(DESIGNS) - {"lonely_average"}))
def test_with_no_covariate_they_are_the_groups_own_shares(name):
    design, high = DESIGNS[name], pl.col("api00") > 650
    even = (pl.col("api99") % 2 == 0).alias("even")
    model = sv.fit_glm(design, high, even)
    pairs = [
        (model.margins(even), design.mean(high, by=even)),
        (model.margins(even, scale="ratio"), design.compare(high, by=even, scale="ratio")),
    ]
    for found, expected in pairs:
        assert found.columns == expected.columns
        assert found["even"].equals(expected["even"])
        assert_allclose(found["estimate", "se"], expected["estimate", "se"], rtol=1e-5)


def test_calibration_takes_away_the_error_of_the_covariates():
    design = DESIGN.calibrate({"male": {False: 900, True: 900}, "age": 90_000}, "linear")
    model = sv.fit_glm(design, "gaussian", ["male", "age"])
    at_mean = model.predict_mean(pl.DataFrame({"male": [False, True], "age": 50}))
    assert_allclose(model.margins("male")["estimate", "se"], at_mean["estimate", "se"])


def test_expressions_move_with_their_column():
    x = ["age", "male", (pl.col("age") * pl.col("male")).alias("both"), pl.col("age").log()]
    model = fit(DESIGN.subset(pl.col("area") != "north"), "binomial", x)
    rows = DESIGN.subset(pl.col("area") != "north")
    for name in ("age", "male"):
        table = model.margins(name)
        expected = sv.partial_dependence(model, rows, name, at=table[name])
        assert_allclose(table["estimate"], expected["estimate"])
    with pytest.raises(sv.SurveyError, match=r"At age = -1, .* is null"):
        model.margins("age", at=-1)


def test_the_table_and_its_curve():
    model = fit(DESIGN.with_columns(pl.col("age").cast(pl.Int64)), "binomial")
    table = model.margins("area", ["west", "east"], ["old", "area"], "difference")
    assert table.columns[:4] == ["old", "by_area", "area", "against"]
    assert table["n"].sum() == PEOPLE.height
    assert model.margins("age", at=50)["age"].to_list() == [50]
    for scale in (None, "difference", "ratio"):
        curve = model.margins("age", by="male", scale=scale)
        (axes,) = sv.plot(curve, labels={"age": "Age in years"}).axes
        assert axes.get_xlabel() == "Age in years"
        assert axes.get_ylabel() == f"Adjusted {scale or 'share'}, 95% interval"
        assert len(axes.collections) == 2
        drawn = [line for line in axes.lines if len(line.get_ydata()) > 20]
        assert_allclose(drawn[0].get_ydata(), curve.filter(male=False)["estimate"])
    plt.close("all")


@pytest.mark.filterwarnings("ignore:The fit leaves out")
def test_nulls():
    number = pl.int_range(pl.len())
    gappy = PEOPLE.with_columns(pl.when(number % 9 > 0).then(pl.col("age", "area")))
    design, complete = (sv.Design(f, weights="w") for f in (gappy, gappy.drop_nulls()))
    dropped = fit(design, "binomial").margins("area", by="old")
    assert_allclose(
        dropped["estimate"], fit(complete, "binomial").margins("area", by="old")["estimate"]
    )
    model = fit(design, "binomial", missing="indicator")
    assert model.margins("male")["n"].to_list() == [900, 900]
    # Age and area are null together, so the model cannot say what knowing one of them would do.
    assert model.margins("area")["n"].to_list() == [800] * 3
    assert fit(design, "binomial").predict_mean(gappy[:2])["estimate"].is_null().to_list() == [
        True,
        False,
    ]


def test_a_level_in_one_cluster_has_no_error_and_spoils_no_other():
    lonely = pl.when(pl.col("psu") == 0).then(pl.lit("isle")).otherwise("area")
    for design in (DESIGN, DESIGN.jackknife()):
        with pytest.warns(sv.SurveyWarning, match="one cluster"):
            model = fit(design.with_columns(area=lonely), "binomial")
        with pytest.warns(sv.SurveyWarning, match="no interval for area=isle"):
            table = model.margins("area")
        assert table.filter(pl.col("se").is_null())["area"].to_list() == ["isle"]
        assert_allclose(
            model.margins("male")["se"], fit(design, "binomial").margins("male")["se"], 0.1
        )
        new = PEOPLE[:2].with_columns(area=pl.Series(["isle", "west"]))
        assert model.predict_mean(new)["se"].is_null().to_list() == [True, False]


def test_a_saved_model(tmp_path):
    model, path = fit(DESIGN, "binomial"), tmp_path / "model.json"
    model.save(path)
    assert sv.load(path).predict_mean(PEOPLE).equals(model.predict_mean(PEOPLE))
    with pytest.raises(sv.SurveyError, match="microdata=True"):
        sv.load(path).margins("male")
    model.save(path, microdata=True)
    assert b"multinomial" not in pickle.dumps(model)
    for copy in (sv.load(path), pickle.loads(pickle.dumps(model))):
        found, expected = (each.margins("age", by=["male", "area"]) for each in (copy, model))
        assert_allclose(found[FIGURES], expected[FIGURES])
        with pytest.raises(sv.SurveyError, match="needs the column 'old'"):
            copy.margins("male", by="old")


def test_predict_mean_is_the_intercept_of_a_model_centred_on_the_row():
    design = classic(DESIGN)
    centred = fit(design, "binomial", [pl.col("age") - 70, "area"]).coefficients[0]
    model = fit(design, "binomial", ["age", "area"])
    found = model.predict_mean(pl.DataFrame({"age": [70], "area": ["east"]}))
    ends = ["estimate", "lower", "upper"]
    assert_allclose(found[ends], expit(centred[ends].to_numpy()), rtol=1e-6)
    assert model.predict_mean(PEOPLE.clear()).is_empty()


def test_predict_mean_depends_on_no_origin():
    tables = [
        fit(DESIGN.with_columns(age), "poisson", ["age", "male"]).predict_mean(
            PEOPLE.with_columns(age)
        )
        for age in (pl.col("age") - 50, pl.col("age") * 2 - 80)
    ]
    assert_allclose(tables[0]["estimate", "se"], tables[1]["estimate", "se"], rtol=1e-6)
    assert_allclose(tables[0]["lower", "upper"], tables[1]["lower", "upper"], rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_predict_mean_is_the_margin_of_a_model_with_one_variable(family):
    model = sv.fit_glm(DESIGN, family, sv.spline("age"), family=family)
    found, margins = model.predict_mean({"age": [30, 70]}), model.margins("age", [30, 70])
    assert_allclose(found["estimate", "se"], margins["estimate", "se"], rtol=1e-6)
    if family in FAMILIES[3:]:
        assert found["level"].equals(margins["level"])
        assert_allclose(found.group_by("row").agg(pl.sum("estimate"))["estimate"], 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("w",), "no predictor 'w'"),
        (("area", ["south"]), "at has 'south', but the levels of 'area' are 'east'"),
        (("age", [1, None]), "known and different"),
        (("age", [1, 1]), "known and different"),
        (("age", []), "number of values in at"),
        (("age", ["old"]), "must hold numbers"),
        (("age", 50, None, "ratio"), "needs two values"),
        (("age", None, None, "odds"), "scale must be"),
        (("age", None, "olld"), "Did you mean 'old'"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(sv.SurveyError, match=message):
        fit(DESIGN, "binomial").margins(*arguments)


def test_imputed_copies_share_their_knots_and_are_pooled():
    shifts = np.random.default_rng(1).normal(0, 3, (3, PEOPLE.height))
    copies = [classic(DESIGN.with_columns(pl.col("age") + shift)) for shift in shifts]
    pooled = fit(sv.Imputed(copies), "gaussian", [sv.spline("age"), "male"])
    x = [variable.name for variable in fit(copies[0], "gaussian", sv.spline("age")).variables]
    fits = [fit(copy, "gaussian", [*x, "male"]) for copy in copies]
    rows = {"age": [25, 60], "male": [True, False]}
    for call in (lambda m: m.margins("age", [25, 60]), lambda m: m.predict_mean(rows)):
        estimates, se = np.array([call(each)["estimate", "se"] for each in fits]).transpose(2, 0, 1)
        assert_allclose(call(pooled)["estimate"], estimates.mean(0))
        rubin = np.square(se).mean(0) + 4 / 3 * estimates.var(0, ddof=1)
        assert_allclose(call(pooled)["se"], np.sqrt(rubin))


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
@pytest.mark.parametrize("rule", ["adjust", "average"])
def test_totals_by_cluster_give_the_errors_of_the_rows(family, rule, monkeypatch):
    frame = people().with_columns(
        stratum=pl.col("psu") // 4 + (pl.col("psu") == 29), home=pl.col("age") // 10, N=40, M=12
    )
    design = sv.Design(
        frame,
        weights="w",
        strata="stratum",
        clusters=["psu", "home"],
        fpc=["N", "M"],
        single_cluster=rule,
    ).subset(pl.col("psu") > 4)
    model = sv.fit_glm(design, family, ["age", "male", "area"], family=family)
    found = model.margins("age", [30, 50, 70], by="old", scale="ratio")

    def rows_as_units(influence):
        scheme = influence.fitted.training.scheme
        return Grouping(np.arange(model.n, dtype=np.uint32), model.n), scheme

    monkeypatch.setattr(Influence, "_units", property(rows_as_units))
    monkeypatch.setattr(Influence, "_scores", None)
    monkeypatch.setattr(Influence, "batch_size", 1)
    expected = model.margins("age", [30, 50, 70], by="old", scale="ratio")
    assert_allclose(found[FIGURES], expected[FIGURES], rtol=1e-9)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
def test_a_margins_interval_does_not_depend_on_how_many_are_asked_for(family):
    """One takes a pass over the rows for its leverage, and many take the clusters' sums."""
    design = sv.Design(people(9000, 150), weights="w", clusters="psu")
    model = sv.fit_glm(design, family, "age", family=family)
    one, many = model.margins("age", 20), model.margins("age", np.linspace(20, 80, 40))
    assert_allclose(one[FIGURES], many.head(one.height)[FIGURES], rtol=1e-9)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_the_errors_of_predicted_shares_are_those_of_the_delta_method(family):
    frame = people()
    design = sv.Design(frame, weights="w", clusters="psu")
    model, rows = sv.fit_glm(design, family, ["age", "area"], family=family), frame.head(7)

    def shares(step):
        return replace(model, estimates=model.estimates + step).predict_shares(rows).to_numpy()

    steps = 1e-6 * np.eye(len(model.estimates))
    gradients = np.array([(shares(step) - shares(-step)).ravel() / 2e-6 for step in steps])
    variances = np.einsum("ie,ij,je->e", gradients, model.covariance, gradients)
    assert_allclose(model.predict_mean(rows)["se"], np.sqrt(variances), rtol=1e-6)


def test_a_rare_outcome_has_the_degrees_of_freedom_of_its_cases():
    row = pl.int_range(pl.len())
    frame = people().with_columns(rare=(pl.col("psu") < 4) & (row // 30 % 7 == 0))
    design = sv.Design(frame, weights="w", clusters="psu")
    cases, others = (design.subset(c).mean("age")["df"].item() for c in ("rare", ~pl.col("rare")))
    most = 1 / (1 / cases - 1 / others)
    assert most < 5
    for y in ("rare", ~pl.col("rare")):
        assert sv.fit_glm(design, y, "male").coefficients["df"].to_list() == pytest.approx(
            [most] * 2
        )
    difference = sv.fit_glm(design, "rare", "male").margins("male", scale="difference")
    assert difference["df"].item() == pytest.approx(most)
    # An ordinary outcome keeps those of the same numbers when they are not known to be classes.
    doubled = 2 * pl.col("binomial")
    fits = (sv.fit_glm(design, y, "age", family="gaussian") for y in ("binomial", doubled))
    assert_allclose(*(fit.coefficients["df"] for fit in fits))


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
def test_a_calibrations_leverage_is_the_same_a_few_scores_at_a_time(family, monkeypatch):
    design = sv.Design(people(clusters=12), weights="w", clusters="psu")
    design = design.calibrate({"old": {False: 1000, True: 800}})

    def figures():
        model = sv.fit_glm(design, family, ["age", "area"], family=family)
        return pl.concat([model.coefficients[FIGURES], model.margins("area")[FIGURES]])

    expected = figures()
    monkeypatch.setattr("survey_rs._variance.totals.BATCH_CELLS", 2 * design.data.height)
    assert_allclose(figures(), expected, rtol=1e-9)

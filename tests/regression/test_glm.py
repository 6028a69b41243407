from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from design.designs import CLUSTERED, DESIGNS, SCHOOLS, STRATIFIED, classic
from numpy.testing import assert_allclose, assert_array_equal
from regression.samples import MEANS, VARIANCES, dense, estimates, sample
from survey_rs._models import prepare
from survey_rs.regression.glm import solve_glm

FAMILIES = list(MEANS)


def glm(frame, x, **options):
    return sv.fit_glm(frame, "y", x, weights="w", **options)


def newton(matrix, y, w, family):
    beta = np.zeros(matrix.shape[1])
    for _ in range(30):
        mean = MEANS[family](matrix @ beta)
        information = (matrix.T * w * VARIANCES[family](mean)) @ matrix
        beta += np.linalg.solve(information, (w * (y - mean)) @ matrix)
    return beta


@pytest.mark.parametrize(("family", "y"), [("gaussian", "api00"), ("binomial", "awards")])
def test_negative_replicate_weights_are_refitted_as_they_are(family, y):
    design = DESIGNS["sdr"]
    matrix = np.column_stack([np.ones(200), SCHOOLS["ell", "meals"]])
    values = (SCHOOLS[y] == "Yes" if y == "awards" else SCHOOLS[y]).to_numpy()
    weights = design.replicate_weights().to_numpy().T
    assert weights.min() < 0
    main, *others = (
        newton(matrix, values, w, family) for w in [SCHOOLS["pw"].to_numpy(), *weights]
    )
    changes = np.array(others) - main
    model = sv.fit_glm(design, y, ["ell", "meals"])
    assert_allclose(model.covariance, changes.T @ changes * 4 / 16, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scale", [5000, 1e-60])
def test_the_size_of_the_weights_changes_nothing(family, scale):
    frame, x = sample(family)
    heavy = frame.with_columns(pl.col("w") * scale)
    tables = [glm(f, x, family=family).coefficients["estimate", "se"] for f in (frame, heavy)]
    assert_allclose(*tables, rtol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_units_and_origins_change_only_the_scale(family):
    frame, x = sample(family)
    moved = frame.with_columns(pl.col("x0") * 1e68, pl.col("x1") * 1e-68, pl.col("x2") + 1e8)
    plain, found = (
        glm(f, x[:3], family=family).coefficients["estimate", "se"][1:] for f in (frame, moved)
    )
    assert_allclose(found.to_numpy() * [[1e68], [1e-68], [1]], plain, rtol=1e-5)


def test_a_reference_level_of_tiny_weight_is_still_estimated():
    frame, _ = sample("binomial")
    frame = frame.with_columns(w=pl.when(kind="a").then(1e-6).otherwise(1e6))
    shares = frame.group_by("kind").agg(pl.col("y").mean()).sort("kind")["y"].to_numpy()
    logits = np.log(shares / (1 - shares))
    assert_allclose(estimates(glm(frame, "kind")), [logits[0], *logits[1:] - logits[0]], rtol=1e-6)


def test_more_coefficients_than_degrees_of_freedom():
    design = CLUSTERED.with_columns(group=(pl.int_range(pl.len()) % 11).cast(pl.String) + "th")
    x = ["group", "ell", "meals", "api99", "stype", "full"]
    model = sv.fit_glm(design, "api00", x)
    assert model.coefficients.height > model.degrees_of_freedom == 14
    assert model.coefficients.drop("level").null_count().sum_horizontal()[0] == 0
    with pytest.warns(sv.SurveyWarning, match="singular, with 14 degrees"):
        assert sv.fit_glm(classic(design), "api00", x).test(cs.all())["p_value"][0] is None
    assert model.test(cs.all())["p_value"][0] < 1e-6
    assert_allclose(model.test("ell")["p_value"], model.coefficients.filter(term="ell")["p_value"])


def test_a_domain_inside_one_cluster_has_estimates_alone():
    with pytest.warns(sv.SurveyWarning, match="no degrees of freedom"):
        model = sv.fit_glm(CLUSTERED.subset(pl.col("dnum") == 716), "api00", "meals")
    assert model.coefficients.null_count()["estimate", "se", "p_value"].row(0) == (0, 2, 2)
    with pytest.raises(sv.SurveyError, match="one cluster"):
        _ = model.covariance


def test_ratios_are_the_odds_ratio_of_the_weighted_table():
    cells = SCHOOLS.group_by("yr.rnd", "awards").agg(pl.col("pw").sum()).sort("yr.rnd", "awards")
    a, b, c, d = cells["pw"]
    model = sv.fit_glm(STRATIFIED, "awards", "yr.rnd")
    assert_allclose(model.ratios()["ratio"], [a * d / (b * c)])
    assert_allclose(model.ratios()["lower"], model.coefficients["lower"][1:].exp())
    assert "awards = Yes" in repr(model)
    with pytest.raises(sv.SurveyError, match="not ratios"):
        sv.fit_glm(STRATIFIED, "api00", "ell").ratios()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pl.col("x0") * 2 - pl.col("x2") + 7, "'extra' is determined by 'x0', 'x2'"),
        (pl.col("kind") == "c", "'extra' is determined by 'kind=c'"),
        (pl.col("region").str.to_lowercase(), "'extra=s' is determined by 'region=S'"),
        (pl.lit(0.1), "'extra' cannot be told from the intercept"),
        (pl.lit("only"), "'extra' cannot be told from the intercept"),
    ],
)
def test_collinear_columns_are_named(column, message):
    frame, x = sample("binomial")
    with pytest.raises(sv.SurveyError, match=message):
        glm(frame.with_columns(extra=column), [*x, "extra"])


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("binomial", pl.col("x0") > 0, ": 'x0' can predict 'y' perfectly"),
        ("binomial", pl.col("x0") + pl.col("x1") > 1, ": 'x0', 'x1' can predict"),
        (
            "binomial",
            pl.when(kind="a").then(1).otherwise("y"),
            r"varies where kind=a \(\d+ rows\),",
        ),
        ("binomial", pl.when(region="W").then(0).otherwise("y"), "varies where region=W"),
        ("poisson", pl.when(side="left").then(0).otherwise("y"), "varies where side=left"),
    ],
)
def test_separation_is_named(family, y, message):
    frame, x = sample(family)
    with pytest.raises(sv.SurveyError, match=message):
        glm(frame.with_columns(y=y), x, family=family)


def test_a_strong_effect_or_a_far_outlier_is_not_separation():
    frame, _ = sample("binomial", height=2000)
    noise = np.random.default_rng(1).logistic(size=2000)
    frame = frame.with_columns(y=30 * pl.col("x0") + noise > 0)
    frame = pl.concat([frame, frame.filter("y").head(1).with_columns(x0=999.0)])
    matrix = np.column_stack([np.ones(2001), frame["x0"]])
    expected = newton(
        matrix[:-1], frame["y"].to_numpy()[:-1], frame["w"].to_numpy()[:-1], "binomial"
    )
    assert_allclose(estimates(glm(frame, "x0")), expected, rtol=1e-6)


def test_a_replicate_that_lacks_a_level_is_reported_and_spares_the_other_terms():
    design = CLUSTERED.with_columns(
        place=pl.when(dnum=716).then(pl.lit("z")).otherwise(pl.lit("a"))
    )
    with pytest.warns(sv.SurveyWarning, match="No standard error for 'place=z':"):
        model = sv.fit_glm(design.jackknife(), "api00", ["meals", "place"])
    data, slopes = design.data, []
    for left_out in [None, *data["dnum"].unique()]:
        rows = data.filter(pl.col("dnum").ne_missing(left_out))
        matrix = np.column_stack([np.ones(rows.height), rows["meals"], rows["place"] == "z"])
        slopes.append(np.linalg.lstsq(matrix, rows["api00"].to_numpy(), rcond=None)[0][1])
    variance = (1 - 15 / 757) * 14 / 15 * np.square(np.array(slopes[1:]) - slopes[0]).sum()
    assert_allclose(model.covariance[1, 1], variance, rtol=1e-8)

    data = data.with_columns(place=pl.col("dnum").is_in([637, 716]))
    design = sv.Design(data, weights="pw", clusters="dnum")
    with pytest.warns(sv.SurveyWarning, match="replicates of 100 cannot estimate 'place':"):
        model = sv.fit_glm(design.bootstrap(100), "api00", ["meals", "place"])
    assert model.coefficients["se"].null_count() == 0


def gappy(family="gaussian"):
    frame, _ = sample(family)
    row = pl.int_range(pl.len())
    return frame.with_columns(
        pl.when(row % 5 > 0).then("x0").name.keep(),
        pl.when(row % 5 > 0).then("x1").name.keep(),
        pl.when(row % 7 > 0).then("kind").name.keep(),
    )


def test_incomplete_rows_are_dropped_blamed_and_predicted_null():
    frame = gappy()
    with pytest.warns(sv.SurveyWarning, match=r"126 incomplete rows.*'x0' \(\d+%\), 'kind'"):
        model = glm(frame, ["x0", "kind", "x2"])
    assert_allclose(estimates(model), estimates(glm(frame.drop_nulls(), ["x0", "kind", "x2"])))
    assert model.predict(frame).null_count() == model.dropped == 126


@pytest.mark.parametrize("family", FAMILIES)
def test_indicators_keep_every_row_and_may_coincide(family):
    frame = gappy(family)
    model, w = (
        glm(frame, ["x0", "x1", "kind"], family=family, missing="indicator"),
        frame["w"].to_numpy(),
    )
    columns = [
        np.ones(400),
        dense(frame["x0"], w),
        dense(frame["x1"], w)[:, 0],
        dense(frame["kind"], w),
    ]
    matrix = np.column_stack(columns)
    expected = newton(matrix, frame["y"].to_numpy(), w, family)
    assert model.coefficients.filter(pl.col("estimate").is_null())["term"].to_list() == [
        "x1=(missing)"
    ]
    assert_allclose(model.coefficients["estimate"].drop_nulls(), expected, rtol=1e-7)
    assert_allclose(model.predict(frame), MEANS[family](matrix @ expected), rtol=1e-7)
    assert model.test("x1")["df_numerator"][0] == 1


def test_a_level_that_leaves_with_its_rows_is_unseen():
    frame, _ = sample()
    frame = frame.with_columns(kind=frame["kind"].scatter(0, "_"), x0=frame["x0"].scatter(0, None))
    model = glm(frame, ["x0", "kind"])
    assert model.variables[1].levels == tuple("abcd")
    with pytest.raises(sv.SurveyError, match="has not seen"):
        model.predict(frame)


def test_an_unseen_level_is_predicted_as_the_average_one():
    frame, _ = sample()
    stranger = glm(frame, "kind").predict(pl.DataFrame({"kind": ["z"]}), unseen="average")
    assert_allclose(stranger, np.average(frame["y"], weights=frame["w"]))


def test_prediction_adds_the_offset_and_does_not_depend_on_the_batch():
    frame = gappy("poisson")
    model = glm(
        frame, ["x2", "x0", "kind", "x3"], family="poisson", offset="exposure", missing="indicator"
    )
    whole = model.predict(frame)
    assert_allclose(whole @ frame["w"], frame["y"] @ frame["w"])
    assert_allclose(model.predict(frame.with_columns(pl.col("exposure") + np.log(2))), 2 * whole)
    assert_array_equal(pl.concat(map(model.predict, frame.iter_slices(3))), whole)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": pl.col("y") - 1}, {"family": "poisson"}, "must be at least 0"),
        ({}, {"family": "binomial"}, "between 0 and 1"),
        ({"y": 0}, {}, "nothing to explain"),
        ({"exposure": pl.col("w") * 900}, {"family": "poisson", "offset": "exposure"}, "logarithm"),
        ({"x0": None}, {}, "No row is complete.*'x0'"),
        ({"w": pl.int_range(pl.len()) < 3}, {}, "3 rows cannot support"),
        ({}, {"family": "gamma"}, "family must be one of"),
    ],
)
def test_unsuitable_input_is_refused(change, options, message):
    frame, x = sample("poisson")
    with pytest.raises(sv.SurveyError, match=message):
        glm(frame.with_columns(**change), x, **options)


def test_too_many_levels_are_refused_before_any_fit():
    frame = sample(height=9000)[0].with_columns(id=pl.int_range(pl.len()) // 2)
    for fit in (sv.fit_glm, sv.fit_penalized):
        with pytest.raises(sv.SurveyError, match="4,499 of them for 'id'; the limit is 4,000"):
            fit(frame, "y", ["x0", "id"], categorical="id")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fold_may_lack_levels_and_alias_columns(family):
    frame = sample(family)[0].with_columns(twin=pl.col("x0") * 3, flag=pl.col("kind") == "a")
    training = prepare(frame, "y", ["x0", "twin", "kind", "flag"], weights="w")
    rows = (frame["kind"] != "a").arg_true()
    model = solve_glm(training.take(rows.to_numpy()), family=family, strict=False)
    predicted = model._predict(training.predictors)
    expected = glm(frame[rows], ["x0", "kind"], family=family).predict(frame, unseen="average")
    assert_allclose(predicted, expected, rtol=1e-7)


def test_the_same_bits_on_any_threads_or_executor():
    frame, x = sample("binomial", height=30_000)
    design = sv.Design(frame, weights="w", clusters="cluster")
    with ThreadPoolExecutor(2) as pool:
        for data in (design, design.bootstrap(9)):
            first, *others = (
                sv.fit_glm(data, "y", x, **options).coefficients
                for options in ({"threads": 1}, {"threads": 3}, {"executor": pool})
            )
            assert all(first.equals(other) for other in others)


def test_many_small_clusters_give_the_covariance_of_their_totals():
    random = np.random.default_rng(0)
    codes = random.integers(0, 60, 150_000)
    frame = pl.DataFrame(
        {"code": codes, "y": random.normal(size=len(codes)), "x": random.random(len(codes))}
    )
    frame = frame.with_columns(home=random.permutation(len(codes)) // 2)
    model = sv.fit_glm(sv.Design(frame, clusters="home"), "y", ["code", "x"], categorical="code")
    within = pl.col("x") - pl.col("x").mean().over("code")
    influence = within * (pl.col("y") - model.expr()) / (within**2).sum()
    totals = frame.with_columns(z=influence).group_by("home").agg(pl.col("z").sum())["z"]
    assert_allclose(model.covariance[-1, -1], totals.var() * len(totals), rtol=1e-8)

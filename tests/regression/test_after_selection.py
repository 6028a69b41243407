"""Intervals and tests that allow for the selection."""

import pickle

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from regression.samples import MEANS, sample
from scipy import stats

ENDS = ["lower", "upper"]


def confounded(height=1500, width=20, seed=0, slope=0.03, clusters=100):
    """The exposure's slope is 0.2. It follows z0, z1 and z2, whose own `slope` is easily missed."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(width, height))
    exposure = 0.6 * z[:3].sum(0) + 0.7 * random.normal(size=height)
    y = 0.2 * exposure + slope * z[:3].sum(0) + 0.6 * z[3] + random.normal(size=height)
    columns = {"exposure": exposure} | {f"z{j}": z[j] for j in range(width)}
    design = {"w": random.lognormal(0, 0.3, height), "cluster": np.arange(height) % clusters}
    return pl.DataFrame(columns | design | {"y": y}), list(columns)


def designed(frame):
    return sv.Design(frame, weights="w", clusters="cluster")


@pytest.mark.parametrize("family", MEANS)
def test_among_few_candidates_it_is_the_fit_of_all_at_benjamini_and_yekutielis_level(family):
    frame, x = sample(family, height=1500)
    design = designed(frame)
    model = sv.fit_penalized(design, "y", x, family=family, keep="side")
    assert model.selected == ["x0", "x1", "kind", "side"]
    found, picked = model.inference(confidence=0.9), pl.col("variable").is_in(["x0", "x1", "kind"])
    for rows, factor in [(picked, 8 / 3), (~picked, 1)]:
        full = sv.fit_glm(design, "y", x, family=family, confidence=1 - 0.1 / factor)
        expected = full.coefficients[1:].filter(rows).with_columns(pl.col("p_value") * factor)
        figures = ["estimate", "se", *ENDS, "p_value", "df"]
        assert found.filter(rows)["term"].equals(expected["term"])
        assert_allclose(found.filter(rows)[figures], expected[figures], rtol=1e-5)
    assert (
        found.filter("selected")["variable"].unique(maintain_order=True).to_list() == model.selected
    )


@pytest.mark.parametrize(("height", "width"), [(1500, 20), (150, 200)])
def test_a_refit_has_its_own_estimates_and_the_inferences_intervals(height, width):
    frame, x = confounded(height, width, clusters=50)
    model = sv.fit_penalized(designed(frame), "y", x, keep="exposure", n_lambdas=30)
    refit = model.refit()
    table, names = refit.coefficients, [variable.name for variable in refit.variables]
    plain = sv.fit_glm(designed(frame), "y", names)
    assert_allclose(table["estimate", "se"], plain.coefficients["estimate", "se"])
    assert_allclose(refit.predict(frame), plain.predict(frame))
    valid = model.inference().filter(pl.col("term").is_in(names))
    assert_allclose(table["lower"][1:], np.minimum(valid["lower"], table["estimate"][1:]))
    assert_allclose(table["upper"][1:], np.maximum(valid["upper"], table["estimate"][1:]))
    assert_allclose(table["p_value"][1:], valid["p_value"])
    assert_allclose(refit.test()["p_value"], valid["p_value"])


def test_a_refit_takes_in_what_predicts_a_kept_variable():
    frame, x = confounded()
    model = sv.fit_penalized(designed(frame), "y", x, keep="exposure")
    assert model.selected == ["exposure", "z3"]
    refit = model.refit()
    assert refit.coefficients["term"][1:].to_list() == ["exposure", "z0", "z1", "z2", "z3"]
    assert "predict a kept variable: z0, z1, z2." in repr(refit)
    assert "adjust for 16 more candidates" in repr(refit)


def test_a_factor_whose_levels_each_predict_little_is_a_control():
    frame, x = confounded(4000, 5)
    random = np.random.default_rng(1)
    state = random.integers(40, size=4000)
    frame = frame.with_columns(
        pl.col("exposure") + 0.2 * random.choice([-1, 1], 40)[state], state=state.astype(str)
    )
    refit = sv.fit_penalized(designed(frame), "y", [*x, "state"], keep="exposure").refit()
    assert "state" in refit.coefficients["variable"]


def test_more_candidates_than_rows_all_get_intervals_that_cover():
    z, held = [], []
    for seed in range(4):
        frame, x = confounded(150, 200, seed, slope=0.2, clusters=75)
        model = sv.fit_penalized(designed(frame), "y", x, keep="exposure", lambdas=[0.5, 0.4, 0.3])
        table, truth = model.inference(), np.append([0.2] * 4 + [0.6], np.zeros(196))
        assert table["term"].to_list() == x
        held += list((table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy()))
        z += list((table["estimate"] / table["se"])[5:])
    assert 0.93 < np.mean(held) < 0.985
    assert stats.iqr(z) == pytest.approx(1.35, rel=0.15)


def test_more_traits_of_clusters_than_degrees_of_freedom():
    frame, x = confounded(2000, 5, clusters=20)
    traits = np.random.default_rng(0).normal(size=(30, 20))[:, frame["cluster"]]
    names = [f"t{j}" for j in range(30)]
    frame = frame.with_columns(**dict(zip(names, traits, strict=True)))
    table = sv.fit_penalized(designed(frame), "y", x + names, keep="t0").inference()
    noise = table.filter(pl.col("term").is_in(names))
    assert (noise["p_value"] > 0.05).sum() >= 26
    assert (noise["upper"] - noise["lower"]).median() < 0.3


def test_a_finer_category_does_not_change_what_a_coarser_one_means():
    frame, x = sample(height=2000)
    finer = pl.col("kind") + pl.col("region")
    design = designed(frame.with_columns(finer=finer))
    model, without = (
        sv.fit_penalized(design, "y", each, keep="kind") for each in ([*x, "finer"], x)
    )
    kept = [fit.refit().coefficients.filter(variable="kind")[ENDS] for fit in (model, without)]
    assert_allclose(*kept)
    assert "collinear or separating the outcome: finer." in repr(model.refit())
    with pytest.warns(sv.SurveyWarning, match="'finer' have no interval"):
        table = model.inference()
    assert table.filter(pl.col("estimate").is_null())["variable"].unique().to_list() == ["finer"]


def test_a_kept_variable_is_not_adjusted_for_its_own_square():
    frame, x = confounded()
    design = designed(frame.with_columns(pl.col("exposure") + 50))
    square = (pl.col("exposure") ** 2).alias("square")
    model, without = (
        sv.fit_penalized(design, "y", each, keep="exposure") for each in ([*x, square], x)
    )
    assert_allclose(*(fit.refit().coefficients[ENDS][1] for fit in (model, without)))
    full = sv.fit_glm(design, "y", [*x, square]).coefficients
    assert_allclose(model.inference()[ENDS][-1], full[ENDS][-1], rtol=1e-6)


@pytest.mark.parametrize("replicated", [False, True])
def test_a_rare_level_of_a_candidate_that_was_not_selected_stops_nothing(replicated):
    frame, x = sample("binomial", height=1500)
    rare = pl.when(pl.col("y") == 0, pl.int_range(1500) < 8).then(pl.lit("rare")).otherwise("side")
    alone = pl.when(pl.col("cluster") == 0).then(pl.lit("alone")).otherwise("region")
    design = designed(frame.with_columns(side=rare, region=alone))
    design = design.bootstrap(30) if replicated else design
    refit = sv.fit_penalized(design, "y", x).refit()
    assert refit.coefficients["lower"].is_not_null().all()
    assert "separating the outcome: side." in repr(refit)


@pytest.mark.parametrize("microdata", [False, True])
def test_a_saved_refit_keeps_its_intervals(microdata, tmp_path):
    frame, x = sample("binomial", height=1500)
    refit = sv.fit_penalized(designed(frame), "y", x, keep="side").refit()
    refit.save(tmp_path / "refit.json", microdata=microdata)
    loaded = sv.load(tmp_path / "refit.json")
    assert repr(loaded) == repr(refit)
    assert loaded.ratios().equals(refit.ratios())
    assert loaded.test().equals(refit.test())
    assert ("region" in (tmp_path / "refit.json").read_text()) == microdata


@pytest.mark.parametrize("scale", [None, "ratio"])
@pytest.mark.parametrize(("variable", "factor"), [("side", 1), ("kind", 8 / 3)])
def test_margins_take_the_intervals_of_the_fit_of_all(variable, factor, scale):
    frame, x = sample("binomial", height=1500)
    design = designed(frame)
    model = sv.fit_penalized(design, "y", x, keep="side")
    assert len(model.selected) == 4
    options = {"by": "region", "scale": scale}
    found = model.refit().margins(variable, **options)
    plain = sv.fit_glm(design, "y", ["x0", "x1", "kind", "side"]).margins(variable, **options)
    full = sv.fit_glm(design, "y", x).margins(variable, confidence=1 - 0.05 / factor, **options)
    assert_allclose(found["estimate", "se"], plain["estimate", "se"])
    assert_allclose(found[ENDS], full[ENDS], rtol=1e-5)
    if scale:
        assert_allclose(found["p_value"], (factor * full["p_value"]).clip(0, 1), rtol=1e-4)
    assert "95% interval" in sv.plot(found).axes[0].get_xlabel()


def test_predicted_means_are_at_the_level_of_the_picked_variables():
    frame, x = sample(height=1500)
    model = sv.fit_penalized(designed(frame), "y", x)
    plain = sv.fit_glm(designed(frame), "y", model.selected, confidence=1 - 0.05 / 3)
    assert_allclose(model.refit().predict_mean(frame[:5]), plain.predict_mean(frame[:5]))


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_several_labels_have_a_row_for_each_coefficient(family):
    frame, x = sample(height=2500)
    design = designed(frame.with_columns(y=(pl.col("y") > 0).cast(int) + (pl.col("y") > 1)))
    model = sv.fit_penalized(design, "y", x, family=family, keep="side", n_lambdas=30)
    full = sv.fit_glm(design, "y", x, family=family).coefficients
    full = full.filter(pl.col("variable").is_in(x))
    assert_allclose(model.inference()["estimate", "se"], full["estimate", "se"], rtol=1e-5)
    kept = [table.filter(variable="side")[ENDS] for table in (model.refit().coefficients, full)]
    assert_allclose(*kept, rtol=1e-5)


def crossed(seed):
    random = np.random.default_rng(seed)
    z, error, noise = random.normal(size=(3, 1000))
    return pl.DataFrame({"z": z, "male": random.random(1000) < 0.5, "u": error, "noise": noise})


Z, MALE, EXPOSURE = pl.col("z"), pl.col("male"), pl.col("exposure")


@pytest.mark.parametrize("product", [sv.interaction("male", "z"), (MALE * Z).alias("male:z")])
def test_an_interaction_that_is_picked_alone_is_adjusted_for_its_sides(product):
    frame = crossed(0).with_columns(y=0.05 * Z + 0.8 * MALE * Z + pl.col("noise"))
    x = ["z", "male", product]
    model = sv.fit_penalized(frame, "y", x)
    assert model.selected == ["male:z"]
    expected, refit = sv.fit_glm(frame, "y", x).coefficients["estimate"], model.refit()
    assert_allclose(model.inference()["estimate"], expected[1:])
    assert_allclose(refit.coefficients["estimate"], expected)
    assert "Added as sides of an interaction: z, male." in str(refit)


def test_a_kept_exposure_is_adjusted_for_the_square_of_a_selected_variable():
    frame = crossed(1).with_columns(exposure=0.6 * Z**2 + 0.45 * pl.col("u"))
    frame = frame.with_columns(y=0.2 * EXPOSURE + Z + 0.05 * Z**2 + pl.col("noise"))
    x = ["exposure", "z", (Z**2).alias("square")]
    model = sv.fit_penalized(frame, "y", [*x, sv.interaction("exposure", "male")], keep="exposure")
    assert model.selected == ["exposure", "z"]
    figures = ["estimate", "se", *ENDS]
    expected = sv.fit_glm(frame, "y", x).coefficients[figures]
    assert_allclose(model.refit().coefficients[figures][1], expected[1])
    curved = sv.fit_penalized(frame, "y", ["exposure", "z", sv.spline("z")], keep="exposure")
    assert "being collinear or separating the outcome: spline(z)." in str(curved.refit())


def test_a_refits_margin_and_its_interval_are_of_the_same_rows():
    frame = crossed(2).with_columns(
        a=pl.when(~MALE).then("u"), b=pl.when(~MALE).then(Z.reverse()), z=Z + 3 * MALE
    )
    frame = frame.with_columns(y=pl.col("a").fill_null(0) + Z + pl.col("noise"))
    model = sv.fit_penalized(frame, "y", ["a", "b", "z"], missing="indicator")
    assert model.selected == ["a", "z"]
    refit, known = model.refit(), frame.drop_nulls()
    found = refit.margins("a", at=1).row(0, named=True)
    assert found["n"] == known.height
    assert found["estimate"] == pytest.approx(refit.predict(known.with_columns(a=1.0)).mean())
    assert found["upper"] - found["lower"] < 5 * found["se"]


@pytest.mark.parametrize("name", ["z", "growth"])
def test_selected_fits_an_expression_again_whatever_column_has_its_name(name):
    frame = crossed(5).with_columns(y=Z.exp() + pl.col("noise"))
    growth = Z.exp().alias(name)
    selected = sv.fit_penalized(frame, "y", [growth, "u"]).selected
    assert selected == [name]
    expected = sv.fit_glm(frame, "y", growth).coefficients
    for data, x in [(frame, selected), (frame.lazy(), pickle.loads(pickle.dumps(selected)))]:
        assert sv.fit_glm(data, "y", x).coefficients.equals(expected)
    curves = [sv.fit_glm(frame, "y", sv.spline(item)) for item in (selected[0], growth)]
    assert_allclose(curves[0].predict(frame), curves[1].predict(frame))


@pytest.mark.parametrize("dtype", [pl.Date, pl.Duration("ms"), pl.Decimal(10, 1), pl.Int64])
def test_margins_of_a_column_that_is_named_like_a_pattern(dtype):
    frame = crossed(4).with_columns(a=(Z > 0).cast(pl.Int64).cast(dtype), y=Z + pl.col("noise"))
    found = []
    for name in ("a", "^a$"):
        refit = sv.fit_penalized(frame.rename({"a": name}), "y", [name, "u"], keep="u").refit()
        tables = refit.margins(name, scale="difference"), refit.margins("u", at=0, by=name)
        found.append([table.rows() for table in tables])
    assert found[0] == found[1]

"""Results that would mislead if they came in silence."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv

ROW = pl.int_range(pl.len())


def noise(height=600, width=3, seed=0):
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(random.normal(size=(height, width + 1)), orient="row")
    frame.columns = [*(f"x{j}" for j in range(width)), "y"]
    return frame.with_columns(kind=random.choice(list("bcd"), height), cluster=ROW // 10)


def clustered(frame):
    return sv.Design(frame, clusters="cluster")


def without_se(model):
    table = model.coefficients.drop_nulls("estimate")
    nulls = table.select(pl.col("se", "lower", "upper", "p_value").is_null())
    assert all(column.equals(nulls["se"]) for column in nulls)
    return table.filter(nulls["se"])["term"].to_list()


@pytest.mark.parametrize("rows", [1, 10])
@pytest.mark.parametrize("replicates", [False, True])
@pytest.mark.parametrize(
    ("inside", "outside", "terms"),
    [
        (pl.lit("z"), pl.col("kind"), ["v=z"]),
        (pl.lit("a"), pl.col("kind"), ["(Intercept)", "v=b", "v=c", "v=d"]),
        (None, pl.col("kind"), ["v=(missing)"]),
        (True, False, ["v"]),
        (False, True, ["(Intercept)", "v"]),
        (pl.col("x1"), 0.0, ["v"]),
        (None, pl.col("x1"), ["v=(missing)"]),
    ],
)
def test_a_term_in_one_cluster_has_no_standard_error(inside, outside, terms, rows, replicates):
    design = clustered(noise().with_columns(v=pl.when(rows > ROW).then(inside).otherwise(outside)))
    design = design.jackknife() if replicates else design
    with pytest.warns(sv.SurveyWarning, match="rests on the rows of one cluster"):
        model = sv.fit_glm(design, "y", ["x0", "v"], missing="indicator")
    assert without_se(model) == terms
    assert np.isnan(model.covariance.diagonal()).sum() == len(terms)
    assert "No standard error for" in str(model)


@pytest.mark.parametrize("rows", [[1], [1, 7001]])
def test_rare_rows_are_found_in_a_long_frame(rows, recwarn):
    frame = noise(9000).with_columns(v=ROW.is_in(rows), u=ROW.is_in([2 + r for r in rows]))
    model = sv.fit_glm(frame, "y", ["u", "v"], categorical="u")
    assert len(without_se(model)) == (2 if len(rows) == 1 else 0)


@pytest.mark.parametrize("label", ["a", "z", None])
@pytest.mark.parametrize(("rule", "tolerance"), [("classic", 1e-6), ("adjusted", 0.01)])
def test_a_test_is_that_of_the_other_levels(label, rule, tolerance, tmp_path):
    frame = noise().with_columns(v=pl.when(ROW < 10).then(pl.lit(label)).otherwise("kind"))
    design = sv.Design(frame, clusters="cluster", intervals=rule)
    with pytest.warns(sv.SurveyWarning, match="one cluster"):
        model = sv.fit_glm(design, "y", ["v"], missing="indicator")
    rest = sv.fit_glm(design.subset(pl.col("cluster") > 0), "y", ["v"]).test()
    model.save(tmp_path / "model.json")
    for found in (model.test(), sv.load(tmp_path / "model.json").test()):
        for name in ("f", "df_numerator"):
            assert found[name].item() == pytest.approx(rest[name].item(), rel=tolerance)


def test_a_certain_cluster_has_the_variance_of_its_second_stage():
    certain = pl.col("cluster") == 0
    frame = noise().with_columns(city=certain, row=ROW, f1=pl.when(certain).then(1).otherwise(0.1))
    options = {"strata": "city", "clusters": ["cluster", "row"], "fpc": ["f1", "f2"]}
    design = sv.Design(frame.with_columns(f2=0.1, w=1), weights="w", **options)
    assert without_se(sv.fit_glm(design, "y", ["city"])) == []


def test_shared_nulls_do_not_make_a_test_depend_on_the_order_of_x():
    frame = noise().with_columns(
        pl.when(ROW % 7 > 0).then(pl.col("x0", "kind")), y=pl.col("y") + 3 * (ROW % 7 == 0)
    )
    first, second = (
        sv.fit_glm(frame, "y", x, missing="indicator") for x in (["x0", "kind"], ["kind", "x0"])
    )
    assert first.test()["f"].to_list() == pytest.approx(second.test()["f"].to_list()[::-1])
    assert first.test("x0")["p_value"].item() == pytest.approx(first.coefficients["p_value"][1])
    wald = sv.fit_glm(
        sv.Design(frame, intervals="classic"), "y", ["x0", "kind"], missing="indicator"
    )
    assert wald.test()["df_numerator"].to_list() == [1, 2]
    assert wald.test(["x0", "kind"])["df_numerator"].item() == 4


def test_nulls_that_differ_in_one_row_have_no_standard_error():
    known = ROW % 7 > 0
    frame = noise().with_columns(pl.when(known).then("x0"), pl.when(known & (ROW != 1)).then("x1"))
    with pytest.warns(sv.SurveyWarning, match="one cluster"):
        model = sv.fit_glm(frame, "y", ["x0", "x1"], missing="indicator")
    assert without_se(model) == ["x0=(missing)", "x1=(missing)"]


def test_a_number_known_in_two_rows_has_no_standard_error():
    frame = noise().with_columns(v=pl.when(ROW % 400 == 0).then("x1"))
    with pytest.warns(sv.SurveyWarning, match="one cluster"):
        model = sv.fit_glm(frame, "y", ["x0", "v"], missing="indicator")
    assert without_se(model) == ["(Intercept)", "v", "v=(missing)"]


def test_a_test_names_a_census():
    model = sv.fit_glm(sv.Design(noise().with_columns(N=600), fpc="N"), "y", ["x0"])
    with pytest.warns(sv.SurveyWarning, match="is a census"):
        assert model.test()["p_value"].item() is None


@pytest.mark.parametrize(
    ("y", "label"),
    [
        (pl.col("y"), "y"),
        ((pl.col("y") > 0).alias("high"), "high"),
        (pl.col("kind") == "b", 'kind == "b"'),
        (pl.col("kind") > "b[(", 'kind > "b[("'),
        (pl.col("kind").is_in(["b", "c"]), 'kind.is_in("b", "c")'),
        ((pl.col("y") + 9).log(), "(y + 9).log()"),
        (pl.col("y") * (pl.col("x1") - 0.5), "y * (x1 - 0.5)"),
    ],
)
def test_a_title_shows_the_outcome_expression(y, label):
    for fit in (sv.fit_glm, sv.fit_penalized, sv.fit_tree):
        assert str(fit(noise(), y, ["x0"])).splitlines()[0].endswith(f" {label}")


@pytest.mark.parametrize(("rows", "rest"), [(1, None), (2, None), (1, 0.0)])
def test_a_file_leaves_out_a_rare_value_that_it_does_not_need(rows, rest, tmp_path):
    rare = pl.when(rows > ROW).then(98765.0 + ROW).otherwise(rest)
    frame = noise().with_columns(y=pl.col("y") + pl.col("x0"), rare=rare)
    model = sv.fit_penalized(frame, "y", ["x0", "rare"], missing="indicator")
    model.save(path := tmp_path / "model.json")
    loaded = sv.load(path)
    assert model.selected == ["x0"]
    assert "98765" not in path.read_text()
    assert not np.any([loaded.layout.means[2:], loaded.layout.sds[2:]])
    assert loaded.solutions.columns.tolist() == [0, 1]
    assert np.isnan(loaded.solutions.values[-1]).all()
    loaded.plot().canvas.draw()
    assert loaded.predict(frame).equals(model.predict(frame))
    assert loaded.path.equals(model.path)
    with pytest.raises(sv.SurveyError, match="one or two respondents"):
        loaded.at(model.path["lambda"][-1])


@pytest.mark.filterwarnings("ignore:No standard error")
@pytest.mark.parametrize("rare", [pl.when(ROW % 400 == 0).then("x1"), ROW % 400 == 0])
def test_saving_refuses_a_rare_value_that_the_model_needs(rare, tmp_path):
    frame = noise().with_columns(v=rare)
    for fit, options in [(sv.fit_glm, {}), (sv.fit_penalized, {"keep": "v"})]:
        model = fit(frame, "y", ["x0", "v"], missing="indicator", **options)
        with pytest.raises(sv.SurveyError, match="'v' rests on fewer than 3"):
            model.save(tmp_path / "model.json")
        model.save(tmp_path / "model.json", microdata=True)


def test_a_loaded_model_takes_its_printed_lambda(tmp_path):
    model = sv.fit_penalized(noise(), pl.col("y") + pl.col("x0"), ["x0", "x1"])
    model.save(tmp_path / "model.json")
    again = sv.load(tmp_path / "model.json").at(float(f"{model.lambda_:.4g}"))
    assert again.coefficients.equals(model.coefficients)


@pytest.mark.parametrize("clusters", [2, 3])
def test_few_degrees_of_freedom_are_flagged(clusters):
    frame = noise().with_columns(y=pl.col("y") + pl.col("x0"), cluster=ROW % clusters)
    with pytest.warns(sv.SurveyWarning, match=f"has {clusters - 1} degrees? of freedom"):
        sv.fit_penalized(clustered(frame), "y", ["x0", "x1"])
    assert sv.fit_penalized(clustered(frame), "y", ["x0", "x1"], tune="bic").selected == ["x0"]


def test_a_rare_outcome_is_priced_on_the_size_of_its_rarer_class():
    from scipy import stats

    frame = noise(2000).with_columns(y=ROW < 20, w=1 + 2 * (ROW % 2))
    tuning = sv.fit_penalized(frame, "y", ["x0", "x1"], weights="w").tuning
    tail = stats.norm.sf(np.log(2000) ** 0.5)
    bar = stats.t.isf(tail, 40**2 / 100) ** 2
    assert tuning.criterion.prices == pytest.approx(bar * tuning.design_effects)


@pytest.mark.parametrize("options", [{}, {"tune": "cv"}, {"penalty": "lasso"}])
@pytest.mark.parametrize("slope", [2e4, 1e6])
def test_a_grid_that_ends_too_soon_is_flagged(options, slope):
    frame, x = noise(2000), ["x0", "x1", "x2"]
    strong = pl.col("y") + slope * pl.col("x0")
    with pytest.warns(sv.SurveyWarning, match="ends before 'x1' can enter"):
        sv.fit_penalized(frame, strong + pl.col("x1"), x, **options)
    assert "x1" in sv.fit_penalized(frame, strong + pl.col("x1"), x, keep="x0", **options).selected
    for y in (strong, slope * pl.col("x0") + 0 * pl.col("y")):
        assert sv.fit_penalized(frame, y, x, **options).selected == ["x0"]


def test_misplaced_arguments_are_named():
    frame = noise()
    for offset in (pl.col("x1").log(), ["x1"]):
        with pytest.raises(sv.SurveyError, match="offset must name a column"):
            sv.fit_glm(frame, "y", ["x0"], offset=offset)
    for name in (["x1"], pl.col("x1")):
        with pytest.raises(sv.SurveyError, match="x lacks 'x1'"):
            sv.fit_penalized(frame, "y", ["x0"], keep=name)
        with pytest.raises(sv.SurveyError, match="x lacks 'x1'"):
            sv.fit_glm(frame, "y", ["x0"]).test(name)
    assert sv.fit_penalized(frame, "y", ["x0"], lambdas=np.array(0.1)).lambda_ == 0.1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_ratio_that_no_number_can_hold_is_null(sign):
    frame = noise().with_columns(y=pl.col("y") + pl.col("x0") > 0, tiny=sign * pl.col("x0") / 1e4)
    with pytest.warns(sv.SurveyWarning, match="'tiny'.*Rescale"):
        ratios = sv.fit_glm(frame, "y", ["tiny", "x1"]).ratios().select("ratio", "lower", "upper")
    sound = sv.fit_glm(frame, "y", ["x0", "x1"]).ratios().select(ratios.columns)
    assert ratios.row(0) == (None, None, None)
    assert ratios.row(1) == pytest.approx(sound.row(1))

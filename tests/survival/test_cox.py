"""The values in tests/data come from tests/r/cox.R."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, SCHOOLS, classic
from numpy.testing import assert_allclose
from survey_rs.regression import covariance

COX, LASSO = (
    pl.read_csv(Path(__file__).parents[1] / "data" / f"{name}.csv") for name in ("cox", "cox_lasso")
)
FOLLOWED = {
    "tied": pl.col("api00") // 40,
    "apart": pl.col("api00") + pl.col("snum") / 1e4,
    "died": pl.col("snum") % 3 > 0,
    "exposure": pl.col("mobility") / 50,
}
X = ["a", "b", "kind"]
NOISE = [f"noise{j}" for j in range(6)]


def sample(height=600, seed=0):
    random = np.random.default_rng(seed)
    a, b, *noise = random.normal(size=(8, height))
    kind = random.integers(0, 3, height)
    lifetime = random.exponential(np.exp(-0.7 * a - 0.9 * (kind == 2)))
    leaving, psu = random.exponential(1.5, height), random.integers(0, 40, height)
    columns = {"a": a, "b": b, "kind": np.array(["p", "q", "r"])[kind]}
    return pl.DataFrame(
        columns
        | dict(zip(NOISE, noise, strict=True))
        | {"time": np.minimum(lifetime, leaving).round(1), "died": lifetime <= leaving}
        | {"w": random.lognormal(3, 0.5, height), "stratum": psu // 2, "psu": psu}
    )


def design_of(frame, **options):
    return sv.Design(frame, weights="w", strata="stratum", clusters="psu", **options)


PEOPLE = sample()


def fit(frame=PEOPLE, x=X, **options):
    data = design_of(frame) if isinstance(frame, pl.DataFrame) else frame
    return sv.fit_cox(data, "time", x, **{"status": "died"} | options)


def select(x=(*X, *NOISE), **options):
    return sv.fit_penalized(design_of(PEOPLE), "time", list(x), status="died", **options)


def deviance(frame, eta, weights):
    """Efron's, risk set by risk set, less that of a perfect fit."""
    time, died, total = frame["time"].to_numpy(), frame["died"].to_numpy(), 0.0
    risks = weights * np.exp(eta)
    for at in np.unique(time[died]):
        own = died & (time == at)
        gone, weight = np.arange(own.sum()) / own.sum(), weights[own].sum()
        if weight:
            faced = risks[time >= at].sum() - gone * risks[own].sum()
            total += weight * np.log(faced / (1 - gone) / weight).mean() - weights[own] @ eta[own]
    return 2 * total


@pytest.mark.parametrize(
    ("design", "model"), COX["design", "model"].unique(maintain_order=True).rows()
)
def test_it_matches_svycoxph(design, model):
    def fitted(design):
        design = design.with_columns(**FOLLOWED)
        if model == "ties":
            x = ["ell", "meals", "stype"]
            return sv.fit_cox(design, "tied", x, status="died", offset="exposure")
        domain = design.subset(pl.col("meals") > 20)
        return sv.fit_cox(domain, "apart", ["ell", "meals"], status="died")

    found, expected = fitted(classic(DESIGNS[design])), COX.filter(design=design, model=model)
    table = found.coefficients["estimate", "se"]
    assert_allclose(table, expected["estimate", "se"], rtol=2e-6)
    assert_allclose(np.sqrt(found.covariance.diagonal()), table["se"])
    test = found.test("stype" if model == "ties" else ["ell", "meals"])
    assert_allclose(2 * test["f"].item(), expected["wald"][0], rtol=1e-5)
    assert fitted(DESIGNS[design]).coefficients["estimate", "se"].equals(table)


def test_the_lasso_matches_glmnet():
    lambdas, x = (LASSO[name].unique(maintain_order=True).to_list() for name in ("lambda", "term"))
    frame, options = SCHOOLS.with_columns(**FOLLOWED), {"penalty": "lasso", "lambdas": lambdas}
    model = sv.fit_penalized(frame, "tied", x, weights="pw", family="cox", status="died", **options)
    columns, shares = frame[x].to_numpy(), (frame["pw"] / frame["pw"].sum()).to_numpy()
    sds = np.sqrt(shares @ (columns - shares @ columns) ** 2)

    def objective(beta, value):
        misfit = deviance(frame.with_columns(time="tied"), columns @ beta, shares)
        return misfit / 2 + value * sds @ np.abs(beta)

    for value in lambdas:
        found = model.at(value).coefficients["estimate"].to_numpy()
        expected = LASSO.filter(pl.col("lambda") == value)["estimate"].to_numpy()
        # glmnet stops short where λ is small, and fails at any tighter threshold.
        assert_allclose(found, expected, atol=5e-6 if value >= 0.1 else 1e-3)
        assert objective(found, value) < objective(expected, value) + 1e-13
        for step in 1e-6 * np.vstack([np.eye(len(x)), -np.eye(len(x))]):
            assert objective(found, value) < objective(found + step, value)


def test_only_the_order_of_the_times_matters():
    table = fit().coefficients
    # A difference of dates in years leaves tied times apart in their last digits.
    start = 2000 + pl.col("psu") / 7
    for time in (pl.col("time").exp(), (start + 1 + pl.col("time")) - start):
        changed = fit(PEOPLE.with_columns(time=time).reverse()).coefficients
        assert_allclose(changed["estimate", "se", "df"], table["estimate", "se", "df"], rtol=1e-7)


def test_predictions_are_hazard_ratios_against_the_average_row():
    model = fit()
    logs = model.predict(PEOPLE).log().to_numpy()
    assert abs(np.average(logs, weights=PEOPLE["w"])) < 1e-12
    rows = pl.DataFrame({"a": [0.0, 1.0], "b": 0.0, "kind": "q"})
    assert_allclose(np.divide(*model.predict(rows)[::-1]), model.ratios()["ratio"][0])
    columns = PEOPLE.select("a", "b", q=pl.col("kind") == "q", r=pl.col("kind") == "r")
    departure = [1, 0, 1, 0] - np.average(columns.to_numpy(), 0, PEOPLE["w"])
    means = model.predict_mean(rows).row(1, named=True)
    assert_allclose(
        means["estimate"], np.exp(departure @ model.coefficients["estimate"].to_numpy())
    )
    assert_allclose(
        means["se"] / means["estimate"], (departure @ model.covariance @ departure) ** 0.5
    )
    with pytest.raises(sv.SurveyError, match="A Cox model has no margins"):
        model.margins("kind")
    with pytest.raises(sv.SurveyError, match="no shares"):
        model.predict_shares(rows)


def test_terms_equal_their_columns():
    model = fit(x=["a", "b", sv.interaction("a", "b"), sv.spline("noise0", df=3)])
    frame = PEOPLE.with_columns(ab=pl.col("a") * pl.col("b"))
    plain = fit(frame, ["a", "b", "ab", sv.spline("noise0", df=3)])
    assert_allclose(
        model.coefficients["estimate", "se"], plain.coefficients["estimate", "se"], 1e-7
    )
    assert model.test().height == 4


def test_the_working_covariance_is_that_of_independent_rows():
    """Each row counts by its squared weight, and by its distance from every risk set's mean."""
    frame = PEOPLE.with_columns(time=pl.col("time") + pl.int_range(600) / 1e5)
    frame = frame.with_columns(w=pl.col("w") * (pl.col("a") / 2).exp())
    model, (time, died, w) = fit(frame, ["a", "b"]), map(np.array, frame["time", "died", "w"])
    x, risks = frame["a", "b"].to_numpy(), w * model.predict(frame).to_numpy()
    information, variance = np.zeros((2, 2, 2))
    for row in np.flatnonzero(died):
        shares = risks * (time >= time[row]) / risks[time >= time[row]].sum()
        centred = x - shares @ x
        information += w[row] * centred.T * shares @ centred
        variance += w[row] * centred.T * (shares * w) @ centred
    bread = np.linalg.inv(information)
    assert_allclose(model.inference.adjustments.working[1:, 1:], bread @ variance @ bread, 1e-6)


def test_scores_that_are_not_stored_give_the_same_covariance(monkeypatch):
    calibrated = design_of(PEOPLE).calibrate({"kind": {"p": 5000, "q": 4000, "r": 4500}})
    stored = fit(calibrated).covariance
    monkeypatch.setattr(covariance, "MAX_STORED_SCORES", 0)
    assert_allclose(fit(calibrated).covariance, stored, rtol=1e-8)
    # Clusters of one row are the rows, and this many have no totals stored.
    frame = sample(70_000).with_columns(
        row=pl.int_range(pl.len()), kind=pl.int_range(pl.len()) % 60
    )
    rows, clusters = (
        fit(sv.Design(frame, weights="w", intervals="classic", **options), categorical="kind")
        for options in ({}, {"clusters": "row"})
    )
    assert_allclose(clusters.coefficients["se"], rows.coefficients["se"], rtol=1e-8)


def test_a_trait_of_few_clusters_has_few_degrees_of_freedom():
    frame = PEOPLE.with_columns(trait=pl.col("psu").is_in([0, 2, 4]))
    own, trait = fit(frame, ["a", "trait"]).coefficients["df"]
    assert trait < 4 < 10 < own
    with pytest.warns(sv.SurveyWarning, match="No standard error for 'trait"):
        assert (
            fit(frame.with_columns(trait=pl.col("psu") > 0), ["a", "trait"]).coefficients["se"][1]
            is None
        )


def test_events_in_one_cluster_give_no_standard_error():
    with pytest.warns(sv.SurveyWarning, match="No standard error for 'a'"):
        model = fit(PEOPLE.with_columns(died=pl.col("died") & (pl.col("psu") == 3)), "a")
    assert model.coefficients["se"].item() is None


def test_a_status_of_labels_and_nulls():
    vital = pl.when(pl.col("psu") > 1).then(pl.col("died").replace_strict({True: 2, False: 1}))
    with pytest.warns(sv.SurveyWarning, match="'vital' is null in 29 rows"):
        model = fit(design_of(PEOPLE.with_columns(vital=vital)), status="vital", event=2)
    expected = fit(design_of(PEOPLE).subset(pl.col("psu") > 1))
    assert model.coefficients.equals(expected.coefficients)
    assert "Cox regression of time until vital = 2" in str(model)
    assert f"{PEOPLE.filter(pl.col('psu') > 1)['died'].sum()} events" in str(model)
    assert "Intercept" not in str(model)


LATE = pl.col("time") + 1
REFUSED = {
    "'time' is negative": {"time": pl.col("time") - 0.05},
    "'died' has no events": {"died": False},
    "no events in the complete rows": {"b": pl.when(~pl.col("died")).then("b")},
    r"Monotone likelihood: there are no events where kind=p": {
        "died": pl.col("died") & (pl.col("kind") != "p")
    },
    "Monotone likelihood: 'b' can predict": {"b": pl.col("time") < 0.5},
    "Monotone likelihood: 'a' can predict": {"time": pl.col("a").exp()},
    "'b' is constant among the rows at risk": {
        "time": pl.when(pl.col("psu") > 3).then(LATE).otherwise(0),
        "died": pl.col("died") & (pl.col("psu") > 3),
        "b": (pl.col("psu") > 3) * 1.0,
    },
    "'b' is determined by 'a'": {"b": 2 * pl.col("a")},
}


@pytest.mark.filterwarnings("ignore:The fit leaves out")
@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(sv.SurveyError, match=message):
        fit(PEOPLE.with_columns(**REFUSED[message]))


def test_a_status_and_its_family_go_together():
    with pytest.raises(sv.SurveyError, match="needs status="):
        sv.fit_glm(PEOPLE, "time", X, family="cox")
    with pytest.raises(sv.SurveyError, match='status= is for family="cox"'):
        select(family="poisson")
    with pytest.raises(sv.SurveyError, match="x includes the outcome's column 'died'"):
        fit(x=["a", "died"])


def test_negative_replicate_weights():
    design = DESIGNS["sdr"].with_columns(**FOLLOWED)
    errors = [
        sv.fit_cox(each, "tied", "meals", status="died").coefficients["se"].item()
        for each in (design, DESIGNS["nested"].with_columns(**FOLLOWED))
    ]
    # These are balanced half-samples, scaled by 1.2, with a factor of 4 on the variance.
    assert_allclose(errors[0], 2 * 1.2 * errors[1])


@pytest.mark.parametrize("microdata", [False, True])
def test_saving(microdata, tmp_path):
    for model in (fit(), select(), select().refit()):
        model.save(tmp_path / "model.json", microdata=microdata)
        loaded = sv.load(tmp_path / "model.json")
        assert loaded.coefficients.equals(model.coefficients)
        assert str(loaded) == str(model)
        assert loaded.predict(PEOPLE).equals(model.predict(PEOPLE))
    if microdata:
        select().save(tmp_path / "model.json", microdata=True)
        assert sv.load(tmp_path / "model.json").inference().equals(select().inference())


def test_two_events_are_not_saved(tmp_path):
    frame = PEOPLE.with_columns(died=pl.int_range(600).is_in([5, 9]))
    with pytest.raises(sv.SurveyError, match="'died' rests on fewer than 3"):
        fit(frame, "b").save(tmp_path / "model.json")


def test_pooling_is_rubins():
    designs = [design_of(PEOPLE.with_columns(b=pl.col("b") + pl.col(name))) for name in NOISE[:3]]
    each = [fit(design).coefficients for design in designs]
    estimates, errors = (np.array([t[name] for t in each]) for name in ("estimate", "se"))
    pooled = fit(sv.Imputed(designs))
    assert_allclose(pooled.coefficients["estimate"], estimates.mean(0))
    variances = (errors**2).mean(0) + 4 / 3 * estimates.var(0, ddof=1)
    assert_allclose(pooled.coefficients["se"] ** 2, variances)
    assert pooled.ratios()["missing_info"].arg_max() == 1
    assert pooled.test().height == 3


@pytest.mark.parametrize("options", [{}, {"tune": "bic"}, {"penalty": "mcp"}, {"keep": "a"}])
def test_selection(options):
    model = select(**options)
    assert model.selected == ["a", "kind"]
    assert "(Intercept)" not in model.coefficients["term"]
    plain = fit(x=model.selected).coefficients["estimate", "se"]
    assert_allclose(model.refit().coefficients["estimate", "se"], plain, rtol=1e-7)
    weights = PEOPLE["w"].to_numpy() / PEOPLE["w"].mean()
    found = model.path.filter(pl.col("lambda") == model.lambda_)["deviance"].item()
    assert_allclose(found, deviance(PEOPLE, model.predict(PEOPLE).log().to_numpy(), weights))


def test_a_selection_warns_of_a_monotone_likelihood_and_its_refit_refuses():
    design = design_of(PEOPLE.with_columns(b=pl.col("time") < 0.5))
    with pytest.warns(sv.SurveyWarning, match="Monotone likelihood: 'b'"):
        model = sv.fit_penalized(design, "time", [*X, *NOISE], status="died")
    with pytest.raises(sv.SurveyError, match="Monotone likelihood: 'b'"):
        model.refit()


@pytest.mark.parametrize("name", ["linear", "fay", "raked_jackknife"])
def test_selection_on_calibrated_and_replicate_designs(name):
    design, x = DESIGNS[name].with_columns(**FOLLOWED), ["meals", "snum", sv.spline("mobility", 2)]
    model = sv.fit_penalized(design, "tied", x, status="died")
    assert model.selected == ["meals"]
    whole = sv.fit_cox(design, "tied", x, status="died").coefficients["estimate", "se"]
    assert_allclose(model.inference()["estimate", "se"], whole, rtol=1e-6)
    assert model.stability(10).rates.row(0) == ("meals", 1)


def test_after_selection():
    model = select()
    whole = fit(x=[*X, *NOISE]).coefficients["estimate", "se"]
    assert_allclose(model.inference()["estimate", "se"], whole, rtol=1e-7)
    stability = model.stability(30)
    rates = dict(stability.rates.rows())
    assert rates["a"] == 1
    assert rates["kind"] > 0.8
    assert rates["b"] < 0.5
    assert stability.coefficients["term"].equals(model.coefficients["term"])


def test_a_fold_is_scored_by_what_it_adds_to_the_deviance():
    frame = PEOPLE.with_columns(time=pl.col("time") + pl.int_range(600) / 1e5)
    design, options = design_of(frame), {"status": "died", "penalty": "lasso", "lambdas": 0.02}
    model = sv.fit_penalized(design, "time", X, tune="cv", folds=3, **options)
    folds, weights, total = design.scheme.folds(3, 0), frame["w"].to_numpy(), 0.0
    for fold in range(3):
        others = sv.fit_penalized(
            frame.filter(folds != fold), "time", X, weights="w", tune="bic", **options
        )
        eta = others.predict(frame).log().to_numpy()
        total += deviance(frame, eta, weights) - deviance(frame, eta, weights * (folds != fold))
    assert_allclose(model.path["cv"].item(), total / weights.sum(), rtol=1e-6)


def test_any_number_of_threads_gives_the_same_bits():
    frame = sample(30_000)
    assert fit(frame, threads=1).coefficients.equals(fit(frame, threads=3).coefficients)


def test_the_plot_shows_hazard_ratios():
    (axes,) = fit().plot().axes
    assert axes.get_xlabel().startswith("Hazard ratio")
    assert axes.get_xscale() == "log"

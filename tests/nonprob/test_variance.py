"""Both samples' designs reach the interval, overall and in domains."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from nonprob.pairs import (
    CENSUS,
    FRAME,
    METHODS,
    QUICK,
    REFERENCE,
    SAMPLE,
    X,
    draw,
    mass,
    pseudo,
    robust,
)


def published(method):
    """The reference with 60 groups, and replicates of them given as columns."""
    grouped = sv.Design(
        FRAME.with_columns(psu=pl.int_range(pl.len()) % 60), weights="w", clusters="psu"
    )
    source = grouped.jackknife() if method == "jk1" else grouped.bootstrap(80)
    frame = FRAME.hstack(source.replicate_weights())
    return sv.Design(frame, weights="w", replicates=sv.Replicates(cs.starts_with("rep"), method))


@pytest.mark.parametrize(
    "reference",
    [
        sv.Design(FRAME, weights="w", strata="owner", clusters="age"),
        REFERENCE.subset(pl.col("age") > 30),
        REFERENCE.calibrate({"side": {"left": 18_000, "right": 22_000}}),
        published("jk1"),
    ],
    ids=["clustered", "subset", "calibrated", "published"],
)
def test_the_references_part_is_its_design_variance(reference):
    result = mass(reference=reference)
    imputed = reference.with_columns(result.imputed["spend"])
    for name in "mean", "total":
        found, plain = (getattr(r, name)("spend", by="group") for r in (result, imputed))
        assert np.allclose(found["estimate"], plain["estimate"])
        assert np.allclose(found["se_reference"], plain["se"])
        parts = found.select("se_reference", "se_sample").to_numpy()
        assert np.allclose(found["se"], np.linalg.norm(parts, axis=1))


def test_doubly_robust_adds_the_residual_that_matching_reports():
    matched, corrected = (method(y="party").mean(by="group") for method in (mass, robust))
    assert np.allclose(corrected["estimate"], matched["estimate"] + matched["residual"])
    assert (corrected["residual"] == 0).all()
    for table in matched, corrected:
        assert np.allclose(table.group_by("group").agg(pl.sum("estimate"))["estimate"], 1)


@pytest.mark.parametrize("method", METHODS)
def test_copies_within_a_cluster_add_no_information(method):
    options = {} if method is pseudo else {"learner": "glm"}
    copies = pl.concat([SAMPLE.with_row_index("home")] * 4)
    once = method(**options).mean("spend")["se_sample"][0]
    clustered = method(sv.Design(copies, clusters="home"), **options).mean("spend")["se_sample"][0]
    assert clustered == pytest.approx(once, rel=0.06)
    assert method(copies, **options).mean("spend")["se_sample"][0] < 0.6 * once


def test_a_cluster_drawn_twice_counts_twice():
    sample = sv.Design(SAMPLE.with_columns(home=pl.int_range(pl.len()) % 25), clusters="home")
    replicated = sample.bootstrap(30, seed=0)
    factors = replicated.replicate_weights().to_numpy().T
    assert factors.max() > 2
    y, owner = SAMPLE["spend"].to_numpy(), SAMPLE["owner"].to_numpy()
    share = np.average(FRAME["owner"], weights=FRAME["w"])
    estimates = [
        share * np.average(y, weights=f * owner) + (1 - share) * np.average(y, weights=f * ~owner)
        for f in factors
    ]
    saturated = sv.learners.XGBoost(gamma=0, reg_lambda=0, max_depth=1, rounds=3, learning_rate=1)
    # In a population of unknown size, the volunteers are drawn with replacement.
    relative = sv.Design(FRAME.with_columns(pl.col("w") / 100), weights="w")
    options = {"x": ["owner"], "variance": "bootstrap", "replicates": 30}
    for learner in "glm", saturated:
        table = mass(sample, relative, learner=learner, **options).mean()
        spread = np.sqrt(np.mean(np.square(np.array(estimates) - table["estimate"][0])))
        assert table["se_sample"][0] == pytest.approx(spread, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"learner": "glm"}, {"donors": 5}])
def test_the_bootstrap_agrees_with_the_linearization(options):
    refitted = mass(variance="bootstrap", **options).mean()
    assert refitted["se_sample"][0] == pytest.approx(
        mass(**options).mean()["se_sample"][0], rel=0.25
    )
    assert refitted["estimate"].equals(mass(**options).mean()["estimate"])


@pytest.mark.parametrize(
    ("reference", "options"),
    [
        (REFERENCE, {}),
        (REFERENCE, {"learner": "glm"}),
        (REFERENCE, {"learner": "splines", "calibrate": True, "population_size": 40_000}),
        (REFERENCE, {"trim": 0.9}),
        (published("jk1"), {"learner": "glm", "calibrate": True}),
        (published("bootstrap"), {}),
    ],
)
def test_replicate_pseudo_weights_carry_both_samples(reference, options):
    result = pseudo(reference=reference, **options)
    design = result.design(300)
    assert design.replicate_weights().shape == (SAMPLE.height, 300)
    for name in "mean", "total":
        found, linear = (getattr(r, name)(["spend", "owner"]) for r in (design, result))
        assert np.allclose(found["estimate"], linear["estimate"])
        assert np.allclose(
            found["se"], np.hypot(linear["se_sample"], linear["se_reference"]), rtol=0.2
        )


def test_every_fit_takes_the_replicate_design():
    design = pseudo().design(20)
    assert sv.fit_glm(design, "votes", X).coefficients["se"].min() > 0
    assert sv.fit_tree(design, "spend", X).leaves["se"].min() > 0
    assert sv.fit_penalized(design, "spend", X).stability(20).rates["rate"].max() == 1


@pytest.mark.parametrize("learner", [QUICK, "glm"])
def test_a_domains_interval_includes_the_models_error(learner):
    # Within a group the predictions are constant, so the reference alone would show no error.
    table = mass(x=["group"], learner=learner).mean(by="group")
    plain = sv.Design(SAMPLE).mean("spend", by="group")
    assert np.allclose(table["se_reference"], 0, atol=1e-9)
    assert np.allclose(table["se_sample"], plain["se"], rtol=0.05)
    assert table["n_sample"].equals(plain["n"])


def test_a_model_that_is_wrong_has_the_corrected_interval():
    matched, corrected = (
        m(x=["age"], learner="glm").mean(by=pl.col("age") // 20) for m in (mass, robust)
    )
    assert (matched["residual"].abs() > 2 * matched["se"]).any()
    ends = (
        pl.min_horizontal("lower", matched["estimate"]),
        pl.max_horizontal("upper", matched["estimate"]),
    )
    np.testing.assert_allclose(matched["lower", "upper"], corrected.select(ends))


@pytest.mark.parametrize("method", [mass, robust])
def test_a_domain_with_no_volunteers_is_flagged(method):
    result = method(SAMPLE.filter(side="right"))
    for estimate in result.mean, lambda by: result.quantile(0.5, by=by):
        with pytest.warns(sv.SurveyWarning, match="no volunteers for side=left") as caught:
            table = estimate(by="side")
        assert len(caught) == 1
        assert table["n_sample"][0] == 0
        assert table["lower"].is_null().to_list() == [True, False]
        assert table["estimate"].null_count() == 0
    with pytest.warns(sv.SurveyWarning, match="no volunteers for side=left"):
        assert pseudo(SAMPLE.filter(side="right")).mean("spend", "side").height == 1


def test_a_domain_known_only_in_the_reference_still_has_both_parts():
    reference = REFERENCE.with_columns(letter=pl.col("group"))
    result = mass(reference=reference)
    with pytest.warns(sv.SurveyWarning, match="no column 'letter'"):
        table = result.mean(by="letter")
    assert np.allclose(table["se_sample"], result.mean(by="group")["se_sample"], rtol=0.05)
    assert table["n_sample"].null_count() == 3


def test_intervals_cover_under_nonlinear_selection():
    def estimate(pair):
        sample, reference = pair[0], sv.Design(pair[1], weights="w")
        tables = {m.__name__: m(sample, reference).mean() for m in (mass, robust)}
        return pl.concat(
            t.select(pl.lit(name).alias("method"), pl.all()) for name, t in tables.items()
        )

    result = sv.simulate(draw, estimate, CENSUS["spend"].mean(), runs=80)
    naive = SAMPLE["spend"].mean() - CENSUS["spend"].mean()
    assert result["coverage"].min() >= 0.89
    assert (result["bias"].abs().to_numpy() < np.array([0.25, 0.08]) * naive).all()
    assert result["se"][1] == pytest.approx(result["sd"][1], rel=0.25)

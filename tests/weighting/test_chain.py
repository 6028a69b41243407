"""Every variance carries every step."""

import gc
import pickle
import weakref

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal
from survey_rs._variance import Grouping, scheme, totals
from survey_rs.regression import covariance
from survey_rs.weighting import Calibration
from weighting.samples import SEXES, SHARES, by_age, clustered, people

FRAME = people()
SCHOOLING = {"school": {"low": 60, "high": 40}, "sex": SEXES}
# The linearization of a linear calibration is its exact derivative.
CHAINS = {
    "nonresponse": by_age,
    "trim": lambda d: d.trim(2, 0.5),
    "all": lambda d: by_age(d).calibrate(SHARES, "linear").trim(2),
    "trim first": lambda d: by_age(d.trim(2.5)).trim(2, 0.4).calibrate(SHARES, "linear"),
    "calibrate first": lambda d: by_age(d.calibrate({"sex": SEXES, "x": 3}, "linear")).trim(3),
    "two phases": lambda d: sv.adjust_nonresponse(
        by_age(d), pl.col("x") < 1, "sex", learner="cells"
    ),
    "nulls": lambda d: d.calibrate(SCHOOLING, "linear", missing="keep").trim(3),
    "waves": lambda d: by_age(d).calibrate(SCHOOLING, "linear", missing="keep", within="wave"),
    "trimmed waves": lambda d: by_age(d).trim(1.8, 0.5, within="wave"),
    "subsets": lambda d: by_age(d.subset(pl.col("x") > -1)).trim(2).subset(pl.col("wave") > 1),
}
chains = pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)


def infinitesimal(design, step=5e-5):
    """The jackknife's moves, made so small that they differentiate the estimate."""
    jackknife, w = design.jackknife(), design.weights
    moved = jackknife.replicate_weights().select((pl.all() - w) * step + w)
    columns = sv.Replicates(
        moved.columns, "jkn", scale=step**-2, rscales=jackknife.replicate_scales()
    )
    return sv.Design(design.data.hstack(moved), weights="w", replicates=columns)


@chains
def test_linearization_is_the_derivative_of_the_whole_chain(chain):
    linearized, differentiated = chain(clustered(FRAME)), chain(infinitesimal(clustered(FRAME)))
    for errors in (
        lambda d: d.total("y"),
        lambda d: d.mean("y", by="sex"),
        lambda d: d.total("y", by="group"),
        lambda d: d.compare("y", by="group", against=0),
        lambda d: sv.fit_glm(d, "y", ["x", "age"]).coefficients,
        lambda d: sv.fit_tree(d, "y", "age").leaves,
    ):
        np.testing.assert_allclose(errors(linearized)["se"], errors(differentiated)["se"], 1e-4)


@chains
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strata": "stratum", "clusters": "psu"},
        {"clusters": ["psu", "row"], "fpc": ["towns", "people"]},
    ],
)
def test_many_groups_at_once_equal_each_alone(chain, options, monkeypatch):
    frame = FRAME.with_row_index("row").with_columns(towns=50, people=100)
    design = chain(sv.Design(frame, weights="w", **options))

    def tables():
        return design.mean("y", by="group"), design.compare("y", by="group", against=0)

    monkeypatch.setattr(scheme, "BATCH_CELLS", 200)
    together = tables()
    monkeypatch.setattr(scheme, "FEW_GROUPS", 100)
    for found, expected in zip(together, tables(), strict=True):
        assert_frame_equal(found, expected, rel_tol=1e-8)


@chains
def test_a_large_regression_needs_no_stored_scores(chain, monkeypatch):
    design = chain(clustered(FRAME)).subset(pl.col("group") > 0)

    def fit():
        return sv.fit_glm(design, pl.col("y") > 6, ["x", "group"], categorical="group")

    stored = fit()
    monkeypatch.setattr(covariance, "MAX_STORED_SCORES", 0)
    monkeypatch.setattr(totals, "BATCH_CELLS", 100)
    np.testing.assert_allclose(fit().covariance, stored.covariance, rtol=1e-7, atol=1e-12)
    assert_frame_equal(fit().coefficients, stored.coefficients)


def test_many_calibrated_totals_have_no_variance():
    raked = clustered(FRAME).calibrate({"group": dict.fromkeys(range(12), 1e6), "sex": SEXES})
    assert raked.total(pl.lit(1), by="group")["se"].max() < 1e-6


def test_a_replicate_is_adjusted_as_the_sample_that_it_draws():
    # With two clusters in a stratum, a bootstrap takes one of them twice.
    frame = FRAME.with_columns(stratum=pl.col("psu") // 2)

    def chain(design):
        return by_age(design).calibrate(SHARES, bounds=(0.5, 2)).trim(2, 0.4)

    replicated = clustered(frame).bootstrap(3)
    for drawn, found in zip(
        replicated.replicate_weights(), chain(replicated).replicate_weights(), strict=True
    ):
        once = frame.filter(drawn > 0)
        expected = chain(sv.Design(pl.concat([once, once]), weights="w")).weights
        np.testing.assert_allclose(
            found.filter(found > 0), 2 * expected[: len(expected) // 2], 1e-9
        )


@pytest.mark.parametrize("second", ["sex", "nearly_age"])
def test_raked_replicates_are_those_of_each_set_alone(second):
    # Margins that nearly coincide are too slow for sweeps, and go to Newton's method.
    frame = FRAME.with_columns(nearly_age=(pl.col("age") == "old") ^ (pl.col("x") > 1.6))
    margins = SHARES if second == "sex" else {"age": SHARES["age"], second: {True: 28, False: 72}}
    replicated = clustered(frame).bootstrap(11)
    raked = replicated.calibrate(margins).replicate_weights()
    for drawn, found in zip(replicated.replicate_weights(), raked, strict=True):
        alone = sv.Design(frame.with_columns(w=drawn), weights="w").calibrate(margins)
        np.testing.assert_allclose(found, alone.weights, rtol=1e-9)


def test_the_order_of_replication_and_steps_does_not_matter():
    design = clustered(FRAME.with_columns(towns=8), fpc="towns")
    for resample in (sv.Design.jackknife, lambda d: d.bootstrap(10)):
        first, last = CHAINS["all"](resample(design)), resample(CHAINS["all"](design))
        assert_frame_equal(first.replicate_weights(), last.replicate_weights())


def test_response_varies_even_in_a_census():
    frame = people(height=3000).drop_nulls("responded")
    adjusted = by_age(sv.Design(frame, census=True))
    cells = frame.group_by("age").agg(
        rate=pl.mean("responded"),
        squares=(pl.col("y").filter("responded").var(ddof=0) * pl.sum("responded")),
    )
    expected = ((1 - cells["rate"]) * cells["squares"] / cells["rate"] ** 2).sum() ** 0.5
    assert adjusted.total("y")["se"].item() == pytest.approx(expected)
    assert adjusted.bootstrap(400).total("y")["se"].item() == pytest.approx(expected, rel=0.1)
    assert adjusted.jackknife().total("y")["se"].item() == pytest.approx(expected, rel=0.2)
    assert adjusted.total("age")["se"].max() < 1e-9
    slope = sv.fit_glm(adjusted, "y", "x").coefficients[1]
    assert slope["lower"].item() < slope["estimate"].item() < slope["upper"].item()


def test_a_large_sampling_fraction_leaves_the_variance_of_responding():
    frame = people(height=2000).drop_nulls("responded").with_columns(size=0.6)
    adjusted = by_age(sv.Design(frame, fpc="size"))
    y, rate = pl.col("y"), pl.mean("responded").over("age")
    mean = y.filter("responded").mean().over("age")
    residual = pl.col("responded") * (y - mean) / rate
    sampling = 0.4 * pl.len() * (mean + residual).var()
    expected = frame.select((sampling + 0.6 * ((1 - rate) * residual**2).sum()).sqrt() / 0.6).item()
    assert adjusted.total("y")["se"].item() == pytest.approx(expected)
    assert adjusted.bootstrap(2000).total("y")["se"].item() == pytest.approx(expected, rel=0.04)


def test_replicates_are_adjusted_once_and_are_not_pickled(monkeypatch):
    design, calls = clustered(FRAME).calibrate(SHARES).bootstrap(50), []
    size, repeat = len(pickle.dumps(design)), Calibration.repeat
    monkeypatch.setattr(Calibration, "repeat", lambda *a: calls.append(1) or repeat(*a))
    first = design.mean("y")
    design.subset(pl.col("x") > 0).quantile("y", 0.5)
    sv.fit_glm(design, "y", "x")
    assert len(calls) == 1
    assert len(pickle.dumps(design)) < 1.5 * size
    assert_frame_equal(pickle.loads(pickle.dumps(design)).mean("y"), first)


def test_what_a_design_keeps_goes_with_it():
    design = CHAINS["all"](clustered(FRAME))
    design.mean("y", by="group")
    design.bootstrap(5).mean("y")
    steps = [weakref.ref(step) for step in design.scheme.steps]
    del design
    gc.collect()
    assert not any(step() for step in steps)


@chains
@pytest.mark.parametrize("resample", [lambda d: d, lambda d: d.bootstrap(8), sv.Design.jackknife])
def test_a_saved_model_keeps_every_step(chain, resample, tmp_path):
    design = resample(chain(clustered(FRAME.with_columns(towns=8), fpc="towns")))
    tree = sv.fit_tree(design, "y", ["age", "x"], max_depth=2)
    tree.save(tmp_path / "tree.json", microdata=True)
    loaded = sv.load(tmp_path / "tree.json")
    assert_frame_equal(loaded.prune(2).leaves, tree.prune(2).leaves, rel_tol=1e-9)
    assert [*map(type, loaded.training.scheme.steps)] == [*map(type, design.scheme.steps)]


def test_selection_repeats_every_step():
    design = CHAINS["all"](clustered(FRAME))
    rates = sv.fit_penalized(design, "y", ["age", "x"]).stability(20).rates
    assert rates.filter(variable="age")["rate"].item() == 1


@pytest.mark.parametrize("rule", ["adjusted", "classic"])
@pytest.mark.parametrize("resample", [sv.Design.jackknife, lambda d: d.bootstrap(100)])
def test_a_public_file_gives_the_producers_errors_and_degrees_of_freedom(resample, rule):
    frame = people(height=3000, clusters=32).with_columns(region=pl.col("stratum") // 3)
    producer = by_age(clustered(frame, intervals="classic")).calibrate(SHARES).trim(4)
    producer = resample(producer)
    release = producer.data.select("y", "region", producer.weights)
    scales, df = producer.replicate_scales(), producer.degrees_of_freedom
    reader = sv.Design(
        release.hstack(producer.replicate_weights()),
        weights="weight",
        replicates=sv.Replicates(cs.starts_with("replicate_"), "jkn", rscales=scales, df=df),
        intervals=rule,
    )
    for by in (None, "region"):
        found, expected = (d.mean("y", by=by).select("se", "df") for d in (reader, producer))
        assert_frame_equal(found, expected)


def test_groups_in_batches_are_numbered_from_zero():
    batches = Grouping(np.array([4, 0, 2, 3], np.uint32), 5).batches(3)
    assert [batch.sizes().tolist() for _, batch in batches] == [[1, 0, 1], [1, 1]]

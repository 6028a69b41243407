"""What must not change a result: coding, units, row order, other outcomes and threads."""

import pickle

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import (
    FRAME,
    METHODS,
    QUICK,
    REFERENCE,
    SAMPLE,
    X,
    assert_same,
    mass,
    pseudo,
    robust,
)


def design(frame):
    return sv.Design(frame, weights="w")


def coded(dtype):
    return pl.col("group").replace_strict({"a": 1, "b": 2, "c": 10}).cast(dtype)


@pytest.mark.parametrize("method", METHODS)
def test_the_type_and_order_of_levels_change_nothing(method):
    expected = method().mean("spend")
    backwards = pl.col("group").cast(pl.Enum(["unused", "c", "a", "b"]))
    assert method(SAMPLE.with_columns(backwards)).mean("spend").equals(expected)
    assert method(reference=design(FRAME.with_columns(backwards))).mean("spend").equals(expected)

    def with_codes(own, other, **options):
        reference = design(FRAME.with_columns(coded(other)))
        return method(SAMPLE.with_columns(coded(own)), reference, **options).mean("spend", "group")

    expected = with_codes(pl.Int8, pl.Float64, categorical="group").sort("estimate")
    for pair in (pl.String, pl.Float32), (pl.Int64, pl.String):
        assert_same(with_codes(*pair).sort("estimate"), expected, rtol=0)


def test_the_order_of_an_outcomes_levels_orders_only_the_table():
    levels = ["red", "blue", "green"]
    table = mass(SAMPLE.with_columns(pl.col("party").cast(pl.Enum(levels))), y="party").mean()
    assert table["level"].to_list() == levels
    assert_same(table.sort("level"), mass(y="party").mean(), rtol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_different_labels_are_refused_with_both_sets(method):
    other = design(FRAME.with_columns(pl.col("group").replace({"b": "bee"})))
    with pytest.raises(
        sv.SurveyError, match="has 'a', 'b', 'c'; the reference has 'a', 'bee', 'c'"
    ):
        method(reference=other)
    # One row is far below the tolerated share, but no level differs from another by case alone.
    rare = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("C")).otherwise(pl.lit("a"))
    with pytest.raises(sv.SurveyError, match="'C'"):
        method(reference=design(FRAME.with_columns(group=rare)))


def test_the_scale_of_the_reference_weights_changes_no_mean():
    relative = design(FRAME.with_columns(pl.col("w") / pl.col("w").mean()))
    size = FRAME["w"].sum()
    for method, learner in (mass, QUICK), (mass, "glm"), (robust, QUICK):
        found, expected = (
            method(reference=r, learner=learner).mean() for r in (relative, REFERENCE)
        )
        assert found["estimate"][0] == pytest.approx(expected["estimate"][0], rel=1e-9)
        # Only the population's size tells what part of it the volunteers are.
        assert 1 < found["se_sample"][0] / expected["se_sample"][0] < 1.01
        given = method(reference=relative, learner=learner, population_size=size)
        assert_same(given.mean(), expected, rtol=1e-4)
    for options in (
        {},
        {"learner": "glm"},
        {"learner": "glm", "calibrate": True},
        {"learner": QUICK},
    ):
        given = pseudo(reference=relative, population_size=size, **options)
        assert np.allclose(given.weights, pseudo(**options).weights, rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_the_volunteers_own_weights_are_relative_and_zero_deletes(method):
    frame = SAMPLE.with_columns(own=(pl.col("age") % 4).cast(float))
    expected = method(sv.Design(frame, weights="own")).mean("spend")
    scaled = frame.with_columns(pl.col("own") * 1e9)
    assert_same(method(sv.Design(scaled, weights="own")).mean("spend"), expected)
    deleted = method(sv.Design(frame.filter(pl.col("own") > 0), weights="own")).mean("spend")
    assert deleted["estimate"][0] == pytest.approx(expected["estimate"][0], rel=1e-9)
    assert abs(expected["estimate"][0] - method().mean("spend")["estimate"][0]) > 0.01


@pytest.mark.parametrize("options", [{"learner": "xgboost"}, {"learner": "scad"}, {"donors": 3}])
def test_cents_give_a_hundred_times_dollars(options):
    dollars, cents = (mass(y=pl.col("spend") * unit, **options) for unit in (1, 100))
    assert_same(cents.mean(by="group"), dollars.mean(by="group"), 100, rtol=1e-6)
    assert_same(cents.quantile(0.3), dollars.quantile(0.3), 100, rtol=1e-6)


@pytest.mark.parametrize("method", [mass, robust])
def test_another_outcome_changes_nothing_for_the_first(method):
    gaps = SAMPLE.with_columns(pl.when(pl.col("age") % 7 > 0).then("votes"))
    alone, together = method(gaps), method(gaps, y=["votes", "spend", "party"])
    assert together.mean("spend", "group").equals(alone.mean(by="group"))
    assert together.quantile("spend", 0.5).equals(alone.quantile(0.5))
    assert together.mean("votes").equals(method(gaps, y="votes").mean())


@pytest.mark.parametrize("learner", ["xgboost", "glm", "tree"])
def test_tied_donors_do_not_depend_on_row_order(learner):
    def tables(sample, frame):
        result = mass(sample, design(frame), x=["group", "owner"], learner=learner, donors=1)
        return pl.concat([result.mean(), result.quantile([0.2, 0.7]).drop("q")])

    shuffled = (frame.sample(fraction=1, shuffle=True, seed=1) for frame in (SAMPLE, FRAME))
    assert_same(tables(*shuffled), tables(SAMPLE, FRAME))


def test_boosted_weights_follow_their_rows():
    forwards = pseudo(x=X, learner=QUICK).weights.sort()
    assert np.allclose(pseudo(SAMPLE.reverse(), learner=QUICK).weights.sort(), forwards)


def test_any_thread_count_gives_the_same_bits():
    def run(threads):
        matched = mass(learner="xgboost", variance="bootstrap", replicates=6, threads=threads)
        weighted = pseudo(learner=QUICK, threads=threads).design(3)
        return matched.mean(by="group"), matched.imputed, weighted.replicate_weights()

    assert all(one.equals(two) for one, two in zip(run(1), run(2), strict=True))
    assert not mass(seed=1).mean().equals(mass().mean())


@pytest.mark.parametrize("method", METHODS)
def test_results_pickle_and_any_frame_will_do(method):
    result = method()
    expected = result.quantile("spend", 0.5, "group")
    assert pickle.loads(pickle.dumps(result)).quantile("spend", 0.5, "group").equals(expected)
    chunked = pl.concat([SAMPLE[:7], SAMPLE[7:]], rechunk=False)
    for sample in chunked, SAMPLE.lazy(), SAMPLE.to_pandas():
        assert method(sample, REFERENCE).quantile("spend", 0.5, "group").equals(expected)


def test_a_small_reference_that_was_raked_to_percentages_is_no_population_of_a_hundred():
    schools = sv.datasets.load("apipop")
    reference = sv.Design(schools[::125]).calibrate({"awards": {"No": 33, "Yes": 67}})
    weighted = sv.pseudo_weights(schools[3::80], reference, "awards")
    with pytest.raises(sv.SurveyError, match="population_size"):
        weighted.total("enroll")

"""A forest's intervals for a new outcome."""

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from production.saved_outputs import FORMAT_1, NEW
from survey_rs.trees import prediction_intervals


def people(seed, clusters, size, informative=False):
    """The spread grows with `x`. An informative sample takes high outcomes five times as often."""
    random = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(clusters), size)
    x = random.random(len(cluster))
    error = 0.3 * random.normal(size=clusters)[cluster] + random.normal(size=len(x))
    chance = np.where(error > 0.5, 1, 0.2) if informative else np.ones(len(x))
    frame = pl.DataFrame(
        {
            "cluster": cluster,
            "x": x,
            # It tells a tree the cluster, which flatters any score that is not out of bag by it.
            "place": random.random(clusters)[cluster],
            "y": 2 * x + (0.3 + 2 * x) * error,
            "w": 1 / chance,
        }
    )
    return frame.filter(random.random(len(x)) < chance)


def grow(frame, y="y", trees=60, **options):
    design = sv.Design(frame, weights="w", clusters="cluster")
    return sv.fit_forest(design, y, ["x", "place"], trees=trees, **options)


POPULATION = people(100, 3000, 1)


@pytest.mark.parametrize(("confidence", "most_scores"), [(0.8, 10_000), (0.95, 1000)])
def test_intervals_cover_the_population_under_informative_weights(
    confidence, most_scores, monkeypatch
):
    monkeypatch.setattr(prediction_intervals, "MAX_SCORES", most_scores)
    covered = []
    for seed in range(5):
        forest = grow(people(seed, 100, 40, informative=True))
        lower, upper = forest.predict_interval(POPULATION, confidence)
        covered.append(POPULATION["y"].is_between(lower, upper).mean())
        widths, is_low = upper - lower, POPULATION["x"] < 0.3
        assert widths.filter(is_low).mean() < 0.7 * widths.filter(~is_low).mean()
    assert np.mean(covered) == pytest.approx(confidence, abs=0.02)


@pytest.mark.parametrize("min_leaf", [5, 105])
def test_out_of_bag_quantiles_come_from_other_clusters(min_leaf):
    """With a `min_leaf` of 105, some bags are drawn again. A stump's value tells its bag."""
    frame = people(1, 4, 50, informative=False).with_columns(w=1 + pl.col("x"))
    frame = frame.with_columns(y=pl.col("y") + 100 * pl.col("cluster") ** 2)
    forest = grow(frame, trees=1, max_depth=0, min_leaf=min_leaf, seed=5)
    y, w, cluster = (frame[name].to_numpy() for name in ("y", "w", "cluster"))
    bags = [np.array(counts) for counts in np.ndindex(4, 4, 4, 4) if sum(counts) == 3]
    value = forest.predict(frame)[0]
    (bag,) = [b for b in bags if abs(np.average(y, weights=w * b[cluster]) - value) < 1e-9]
    plan = (cluster.astype(np.uint32), np.zeros(4, np.uint32), 1, 2, 5, min_leaf)
    data, rows = forest.settings.for_core(forest.training), np.arange(0, 200, 50, np.uint32)
    leaf_rows = sv._core.LeafRows(forest.structure, data, 1)
    found = leaf_rows.out_of_bag_quantiles(plan, (rows, [0.3]), 1, None)
    for own, quantile in enumerate(found):
        others = sv.Design(frame.filter(cluster != own), weights="w")
        expected = np.nan if bag[own] else others.quantile("y", 0.3)["estimate"].item()
        np.testing.assert_equal(quantile, expected)


def test_a_count_gets_whole_bounds_that_are_not_negative():
    count = pl.col("y").clip(0).floor()
    lower, upper = grow(people(2, 40, 20), count).predict_interval(POPULATION)
    assert lower.min() == 0
    assert (upper == upper.round()).all()
    assert POPULATION.select(count.is_between(lower, upper).mean()).item() > 0.93


def test_ties_in_a_rounded_outcome_do_not_make_it_cover_too_much():
    rounded = (2 * pl.col("y")).round()
    lower, upper = grow(people(5, 200, 20), rounded).predict_interval(POPULATION, 0.8)
    covered = POPULATION.select(rounded.is_between(lower, upper).mean()).item()
    assert covered == pytest.approx(0.8, abs=0.02)


def test_saving_keeps_intervals_only_with_the_rows(tmp_path):
    forest, path, new = grow(people(3, 20, 10), seed=2**64 - 1), tmp_path / "f.json", POPULATION[:9]
    forest.save(path, microdata=True)
    assert sv.load(path).predict_interval(new).equals(forest.predict_interval(new))
    assert forest.predict_interval(new[:0]).shape == (0, 2)
    forest.save(path)
    with pytest.raises(sv.SurveyError, match="microdata=True"):
        sv.load(path).predict_interval(new)
    with pytest.raises(sv.SurveyError, match="Fit the forest again"):
        sv.load(FORMAT_1 / "forest_microdata.json").predict_interval(NEW)


def test_what_has_no_interval_is_refused():
    frame = people(4, 10, 5)
    with pytest.raises(sv.SurveyError, match="needs a numeric outcome"):
        grow(frame, pl.col("y") > 1).predict_interval(frame)
    with pytest.raises(sv.SurveyError, match=r"effective sample of 99 rows .* has 50"):
        grow(frame).predict_interval(frame, 0.99)
    with pytest.raises(sv.SurveyError, match="confidence"):
        grow(frame).predict_interval(frame, 95)

"""Many groups at once have the figures that each has alone."""

from functools import partial

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from nonprob.pairs import X, draw, mass, pseudo, robust
from scipy.stats import t
from survey_rs import stats
from survey_rs.nonprob import donors, observed, scores
from survey_rs.nonprob.scores import Scores

ROW = pl.int_range(pl.len())
PLACES = {"area": (ROW % 13).clip(0, 10), "psu": ROW // 10, "stratum": ROW // 200}
SAMPLE, FRAME = (frame.with_columns(**PLACES) for frame in draw(1, 900, 800))
SAMPLE = SAMPLE.with_columns(
    asked=pl.when(pl.col("owner") < ROW % 7).then("spend"), wealth=pl.col("spend") + ROW % 50
)
CLUSTERED = sv.Design(FRAME, weights="w", clusters="psu", strata="stratum")
REFERENCES = {
    "plain": sv.Design(FRAME, weights="w"),
    "clustered": CLUSTERED,
    "two stages": sv.Design(
        FRAME.with_columns(person=ROW, psus=50, people=40),
        weights="w",
        strata="stratum",
        clusters=["psu", "person"],
        fpc=["psus", "people"],
    ),
    "calibrated subset": CLUSTERED.calibrate({"side": {"left": 18e3, "right": 22e3}}).subset(
        pl.col("age") > 24
    ),
    "replicated": CLUSTERED.bootstrap(30),
}
LONELY = FRAME.with_columns(stratum=pl.when(ROW < 30).then(ROW // 10 + 9).otherwise("stratum"))
for rule in ("adjust", "average"):
    lonely = sv.Design(LONELY, weights="w", clusters="psu", strata="stratum", single_cluster=rule)
    REFERENCES[rule] = lonely.subset(pl.col("age") > 24)
    REFERENCES[f"{rule}, in part"] = lonely.subset(pl.col("stratum") != 9)
    REFERENCES[f"{rule}, calibrated"] = lonely.calibrate({"side": {"left": 18e3, "right": 22e3}})
    REFERENCES[f"{rule}, jackknife"] = lonely.jackknife()
REFERENCES["pps"] = sv.sampling.pps(FRAME.drop("w"), "age", 400).calibrate(
    {"side": {"left": 18e3, "right": 22e3}}
)
REFERENCES["nonresponse with an fpc"] = sv.adjust_nonresponse(
    REFERENCES["two stages"], ROW % 5 > 0, "side"
)
TIED = ["group", "owner"]
FIGURES = ["estimate", "se", "se_sample", "se_reference", "naive", "residual"]


@pytest.mark.parametrize(
    ("method", "reference"),
    [
        (partial(pseudo, trim=0.99), "clustered"),
        (partial(mass, learner="glm"), "plain"),
        *((robust, name) for name in list(REFERENCES)[2:]),
    ],
)
def test_a_pass_for_each_column_gives_what_one_for_each_group_does(method, reference, monkeypatch):
    result = method(sv.Design(SAMPLE, clusters="psu"), REFERENCES[reference], ["spend", "party"])
    mean, owners = stats.mean("spend"), stats.total("spend", where="owner")

    def figures():
        tables = (
            result.estimate(mean=mean, ratio=owners / mean, gap=mean - mean.overall(), by="area"),
            result.total("spend", "area"),
            result.compare("spend", "area", against=0),
            result.test(["spend", "party"], "area"),
        )
        return np.concatenate(
            [each.select(pl.col(pl.Float64)).to_numpy().ravel() for each in tables]
        )

    monkeypatch.setattr(Scores, "takes_passes", lambda *_: True)
    expected = figures()
    monkeypatch.setattr(Scores, "takes_passes", lambda *_: False)
    monkeypatch.setattr(scores, "MAX_STORED_CELLS", 20 * SAMPLE.height)
    np.testing.assert_allclose(figures(), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("method", "y", "x"),
    [
        (mass, "spend", TIED),
        (robust, "asked", X),
        (partial(mass, learner="glm", variance="bootstrap", replicates=5), "votes", X),
        (partial(robust, learner="glm"), "votes", X),
    ],
)
def test_functions_that_differ_by_group_are_those_of_each_group_alone(method, y, x, monkeypatch):
    monkeypatch.setattr(donors, "_BATCH_PAIRS", 2000)
    result = method(SAMPLE, CLUSTERED, [y, "wealth"], x)

    def named(where=None):
        return {
            "cdf": stats.cdf(y, 0.5, where=where),
            "quantile": stats.quantile(y, 0.3, where=where),
            "variance": stats.variance(y, where=where),
            "gini": stats.gini(y, where=where),
            "lorenz": stats.lorenz(y, 0.8, where=where),
            "correlation": stats.correlation(y, "wealth", where=where),
        }

    for by, level in ("area", 3), ("group", "b"):
        together = result.estimate(by=by, **named()).filter(pl.col(by) == level)
        alone = result.estimate(**named(pl.col(by) == level))
        np.testing.assert_allclose(together[FIGURES], alone[FIGURES], rtol=1e-7, atol=1e-10)


def assert_same_rows(together, alone):
    columns = [*FIGURES, "df", "lower", "upper", *({"deff", "cases"} & {*alone.columns})]
    np.testing.assert_allclose(together[columns], alone[columns], rtol=1e-9, atol=1e-10)


@pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")
@pytest.mark.parametrize(
    ("method", "reference", "y"),
    [
        (partial(pseudo, trim=0.99), "two stages", "asked"),
        (partial(mass, learner="glm", variance="bootstrap", replicates=5), "replicated", "votes"),
        (partial(robust, learner="glm", missing="impute"), "calibrated subset", "asked"),
        (mass, "adjust, in part", "asked"),
    ],
)
def test_groups_that_only_the_reference_shows_are_those_of_each_alone(
    method, reference, y, monkeypatch
):
    zone = (pl.col("age") + ROW % 9) // 8
    # With no volunteer over 69, the intervals allow for the unmatched too.
    sample = sv.Design(SAMPLE.filter(pl.col("age") < 70), clusters="psu")
    other = "wealth" if y == "votes" else y
    result = method(sample, REFERENCES[reference].with_columns(zone=zone), sorted({y, other}))

    def named(where=None):
        mean, total = stats.mean(y, where=where), stats.total(y, where=where)
        below, r = stats.cdf(y, mean, where=where), stats.correlation(y, other, where=where)
        return {"mean": mean, "total": total, "below": below, "correlation": r}

    cells = [(4, "left"), (7, "right"), (9, "left")]
    conditions = [(pl.col("zone") == z) & (pl.col("side") == side) for z, side in cells]
    alone = [result.estimate(by="side", **named(pl.col("zone") == z)) for z, _ in cells]

    monkeypatch.setattr(Scores, "takes_passes", lambda *_: False)
    monkeypatch.setattr(scores, "FEW_GROUPS", 0)
    monkeypatch.setattr(scores, "MAX_STORED_CELLS", 10 * SAMPLE.height)
    monkeypatch.setattr(observed, "BATCH_CELLS", 7 * SAMPLE.height)
    monkeypatch.setattr(observed, "MAX_STORED_CELLS", 11 * SAMPLE.height)
    together = result.estimate(by=["zone", "side"], **named())
    for (_, side), condition, table in zip(cells, conditions, alone, strict=True):
        assert_same_rows(together.filter(condition), table.filter(side=side))


@pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")
def test_a_volunteer_counts_by_the_share_of_its_cell_that_is_in_the_group():
    frame = FRAME.with_columns(
        zone=(pl.col("age") + 9 * pl.col("owner").cast(pl.Int64) + ROW % 5) // 2
    )
    result = pseudo(SAMPLE, sv.Design(frame, weights="w"), x="owner")
    cells = frame.group_by("zone", "owner").agg(pl.sum("w"))
    cells = cells.with_columns(chance=pl.col("w") / pl.sum("w").over("owner"))
    pairs = SAMPLE.with_columns(d=result.weights).join(cells, "owner")
    weights = pl.col("d") * pl.col("chance")
    means = pairs.group_by("zone").agg(mean=weights.dot("spend") / weights.sum()).sort("zone")
    assert means.height > scores.FEW_GROUPS
    # The chances are fitted with a slight ridge.
    np.testing.assert_allclose(
        result.mean("spend", by="zone")["estimate"], means["mean"], rtol=2e-3
    )


@pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")
@pytest.mark.parametrize(
    ("options", "reference"),
    [({"trim": 0.99}, "clustered"), ({"missing": "impute"}, "replicated"), ({}, "pps")],
)
def test_many_levels_or_points_are_those_of_each_alone(options, reference, monkeypatch):
    levels = ["e", "never", "a", "c", "b", "d"]
    job = pl.when(ROW % 9 > 0).then(pl.lit("abcde").str.slice(pl.col("spend").abs() % 5 // 1, 1))
    frame = SAMPLE.filter(pl.col("age") < 70).with_columns(job=job.cast(pl.Enum(levels)))
    sample = sv.Design(frame, clusters="psu").calibrate({"side": {"left": 400, "right": 500}})
    result = pseudo(sample, REFERENCES[reference], **options)
    grouped, points = {"by": "area", "details": True}, [60, -1e9, 20, 1e9, 20.5, 100]

    for statistic in result.mean, result.total:
        together = statistic("job", **grouped)
        for level in "a", "e":
            alone = statistic(pl.col("job") == level, **grouped)
            assert_same_rows(together.filter(level=level), alone)
    monkeypatch.setattr("survey_rs._variance.totals.BATCH_CELLS", 5000)
    together = result.cdf("asked", points, **grouped)
    for point in points:
        assert_same_rows(together.filter(at=point), result.cdf("asked", point, **grouped))


def test_many_groups_in_a_subset_name_the_stratum_of_a_lone_cluster(monkeypatch):
    monkeypatch.setattr(Scores, "takes_passes", lambda *_: False)
    lonely = sv.Design(LONELY, weights="w", clusters="psu", strata="stratum")
    with pytest.raises(sv.SurveyError, match=r"Stratum .*11 has one cluster"):
        pseudo(SAMPLE, lonely.subset(~pl.col("stratum").is_in([9, 10]))).mean("spend", by="area")


def test_matches_are_the_same_in_batches(monkeypatch):
    result = mass(SAMPLE, CLUSTERED, "party", ["group", "owner"])
    whole = result.matches()
    monkeypatch.setattr(donors, "_BATCH_PAIRS", 2000)
    assert result.matches().equals(whole)
    assert whole["share"].sum() == pytest.approx(FRAME.height)


@pytest.mark.parametrize("method", [pseudo, partial(mass, learner="glm"), robust])
def test_a_share_of_everyone_allows_for_unseen_cases_as_a_share_of_nobody_does(method):
    result = method(SAMPLE, CLUSTERED, "spend")
    nobody, everyone = (result.cdf("spend", at, by="area") for at in (-1e9, 1e9))
    assert (everyone["estimate"] == 1).all()
    assert (everyone["se"] == 0).all()
    assert everyone["lower"].to_numpy() == pytest.approx(1 - nobody["upper"].to_numpy())
    assert (everyone["lower"] < 0.025 ** (1 / everyone["n"]) + 1e-9).all()


@pytest.mark.parametrize("method", [pseudo, robust])
def test_a_share_of_nobody_reaches_as_far_as_the_effective_size_allows(method):
    result = method(SAMPLE, CLUSTERED, "spend")
    squares = SAMPLE.select("area", d=pseudo(SAMPLE, CLUSTERED).weights).group_by("area")
    sizes = squares.agg(kish=pl.sum("d") ** 2 / (pl.col("d") ** 2).sum()).sort("area")["kish"]
    nobody = result.cdf("spend", -1e9, by="area")
    discount = (t.ppf(0.975, nobody["n"] - 1) / t.ppf(0.975, nobody["df"])) ** 2
    assert (sizes < 0.95 * nobody["n"]).all()
    np.testing.assert_allclose(nobody["upper"], 1 - 0.025 ** (1 / (sizes.to_numpy() * discount)))


def test_a_glm_that_singles_out_the_only_case_is_cross_fitted():
    sample = SAMPLE.with_columns(case=pl.col("wealth") == pl.col("wealth").max(), z="wealth")
    frame = FRAME.with_columns(z=SAMPLE["wealth"].head(FRAME.height))
    result = robust(sample, sv.Design(frame, weights="w"), "case", ["z", "age"], learner="glm")
    weights = pseudo(sample, sv.Design(frame, weights="w"), x=["z", "age"]).weights
    # The fit to the other folds has no case, so this one's residual is about 1.
    share = weights.filter(sample["case"]).item() / weights.sum()
    assert result.mean()["se_sample"].item() > 0.9 * share


def test_an_infinite_point_is_refused_without_naming_infinite_limits():
    with pytest.raises(sv.SurveyError, match="at must be a finite number; got inf"):
        CLUSTERED.cdf("area", [1, np.inf])


@pytest.mark.parametrize("method", [sv.doubly_robust, sv.mass_impute])
@pytest.mark.parametrize("y", ["case", ~pl.col("case")])
def test_a_corrected_share_near_its_edge_has_a_short_interval(method, y):
    """Among some 250 volunteers a group has a case or none, and the model adds next to nothing."""
    random = np.random.default_rng(3)

    def people(height, shift):
        x, group = random.normal(shift, 1, height), np.arange(height) % 40
        case = random.logistic(size=height) < x - np.where(group < 20, 7, 1.5)
        return pl.DataFrame({"x": x, "group": group, "case": case, "w": 1000.0})

    volunteers = people(10_000, 0.3).select("x", "group", y)
    reference = sv.Design(people(4_000, 0).drop("case"), weights="w")
    rare = method(volunteers, reference, "case", "x", learner="glm").mean(by="group").head(20)
    assert (rare["upper"] - rare["lower"]).is_between(0.01, 0.15).all()

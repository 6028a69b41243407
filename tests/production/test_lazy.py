"""A design on a lazy frame gives what it gives on an eager one, and reads no unused column."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import survey_rs as sv
from polars.testing import assert_frame_equal
from production.entry_points import sample
from survey_rs._frames import scans

pytestmark = pytest.mark.filterwarnings("ignore::survey_rs.SurveyWarning")

X = ["number", "kind", (pl.col("count") ** 2).alias("square")]
MARGINS = {"kind": {"low": 9000, "mid": 8000, "top": 7000}, "number": 500}
Y, KIND = pl.col("y"), pl.col("kind")
#: Whatever reads this column fails.
UNREADABLE = pl.col("note").cast(pl.Int8).cast(pl.Date)


def survey(height=300, seed=0):
    frame, random = sample(height, seed), np.random.default_rng(seed + 10)
    weights = frame["w"].round().cast(pl.Int32)
    return frame.with_columns(
        w=weights,
        cluster=random.integers(0, 40, height),
        flag=random.random(height) < 0.6,
        gappy=pl.when(pl.Series(random.random(height) < 0.8)).then(Y + 1),
        time=Y.abs(),
        note=pl.lit("text"),
        **{f"r{r}": weights * pl.Series(random.integers(0, 2, height) * 2) for r in range(12)},
    )


def declared(data, published=False):
    if published:
        replicates = sv.Replicates(cs.matches(r"^r\d+$"), "brr")
        return sv.Design(data, weights="w", replicates=replicates)
    return sv.Design(data, weights="w", clusters="cluster")


def scanned(frame, path):
    frame.write_parquet(path, row_group_size=64)
    return pl.scan_parquet(path)


def saved(model, folder):
    model.save(folder / "model.json", microdata=True, small_groups=True)
    return sv.load(folder / "model.json")


def copied(value):
    return pickle.loads(pickle.dumps(value))


def matched(function, **options):
    def call(design, other, _):
        result = function(design, other.subset(pl.col("count") < 5), "y", X, **options)
        by_flag = result.estimate(by="flag", m=sv.stats.mean("y", where=KIND != "low"))
        return [by_flag, result.mean(by="kind"), result.quantile("y", 0.5), repr(result)]

    return call


def weighted(design, other, _):
    result = sv.pseudo_weights(design, other, X)
    return [result.mean("gappy", by="flag"), result.design(10).mean("time", by="kind")]


def imputed(design, *_):
    result = sv.impute(design, "gappy", X, copies=2, rounds=1, where={"gappy": pl.col("count") > 0})
    fitted = sv.fit_glm(result, "gappy", X)
    means = result.subset("flag").mean("gappy", by="kind")
    return [means, result.missingness, fitted.coefficients, repr(result)]


def implicates(design, *_):
    pooled = sv.Imputed([design.with_columns(score=Y + k * pl.col("number")) for k in (0, 1)])
    return [pooled.mean("score", by="kind"), pooled.missingness]


def effect(design, *_):
    result = sv.effect(design, "y", pl.col("gappy").is_null() | pl.col("flag"), X, learner="glm")
    tree = result.tree(["count", "time"])
    return [result.mean(by=pl.col("time") > 12), result.balance, repr(tree), repr(result)]


def regression(design, other, folder):
    model = sv.fit_glm(design, "gappy", [sv.spline("number"), "kind"], offset="count")
    margins = model.margins("kind", by=[pl.col("time") > 12, cs.boolean()])
    loaded = saved(model, folder)
    return [margins, model.predict(other), model.predict_mean(other), loaded.margins("kind")]


def assisted(design, *_):
    result = sv.model_assisted(design, survey(3000, 2), "y", X, learner="glm")
    return [result.estimate(by="flag", m=sv.stats.mean("y", where=pl.col("time") > 9))]


def on_threads(design, other, _):
    with ThreadPoolExecutor(2) as executor:
        return [sv.cross_validate(design, "y", X, learner="glm", executor=executor)]


def of_design(function):
    return lambda design, *_: [function(design)]


ESTIMATES = {
    "mean": lambda d: d.mean(["y", "kind", Y > 12], by=["flag", pl.col("count") // 3]),
    "selectors": lambda d: d.total(cs.float() - cs.by_name("time"), by=cs.boolean()),
    "inner selector": lambda d: d.mean(pl.sum_horizontal(cs.float() - cs.by_name("time"))),
    "position": lambda d: d.mean(pl.nth(3) * 2, by=pl.nth(1) > 2),
    "window": lambda d: d.mean(Y - Y.mean().over("kind"), by="flag"),
    "no column": lambda d: d.total([pl.lit(1), pl.int_range(pl.len())]),
    "ratio": lambda d: d.ratio("y", over="time", by="kind"),
    "quantile": lambda d: d.quantile("gappy", [0.2, 0.5], by="kind"),
    "cdf": lambda d: d.cdf("y", 12),
    "compare": lambda d: d.compare("y", by="kind"),
    "test": lambda d: d.test(["y", "flag"], by="kind"),
    "table": lambda d: d.table(["y", "kind"], by="flag").frame,
    "standardize": lambda d: d.mean("y", standardize={"flag": {True: 1, False: 2}}),
    "estimate": lambda d: d.estimate(n=sv.stats.count(where="flag"), g=sv.stats.gini("time")),
    "covariance": lambda d: d.covariance(a=sv.stats.mean("y"), b=sv.stats.mean("number")),
    "survival": lambda d: d.survival("time", status="flag", at=12, by="kind"),
    "subsets": lambda d: d.subset("flag").subset(Y > 9).mean([pl.col("count") // 5, "y"]),
    "with_columns": lambda d: (
        d.with_columns(cs.float() * 2, z=Y + 1).subset(Y > 20).with_columns(w="w").mean(["y", "z"])
    ),
    "calibrate": lambda d: d.calibrate(MARGINS, within="flag").trim(3, within="kind").mean("y"),
    "calibrate to a table": lambda d: d.calibrate(d.total("y", by="kind")).weight_summary(),
    "nonresponse": lambda d: sv.adjust_nonresponse(d, "flag", X).mean("y"),
    "cells": lambda d: sv.adjust_nonresponse(d, "flag", "kind", learner="cells").mean("y"),
    "print": repr,
    "folds": lambda d: d.folds(3),
    "pickle": lambda d: copied(d.subset("flag").with_columns(z=Y)).mean(["z", "time"]),
    "deepcopy": lambda d: copy.deepcopy(d).mean("time"),
    "fit_tree": lambda d: sv.fit_tree(d, "gappy", X, ordinal="kind").prune().leaves,
    "fit_forest": lambda d: sv.fit_forest(d, "y", cs.float() | cs.boolean(), trees=5).predict(d),
    "fit_penalized": lambda d: sv.fit_penalized(d, "y", X).refit().coefficients,
    "fit_cox": lambda d: sv.fit_cox(d, "time", X, status="flag").coefficients,
    "importance": lambda d: sv.importance(d, "y", X, learner="tree", folds=2),
    "partial_dependence": lambda d: sv.partial_dependence(sv.fit_glm(d, "y", X), d, "count"),
}
CALLS = {name: of_design(function) for name, function in ESTIMATES.items()} | {
    "mass_impute": matched(sv.mass_impute, learner="glm"),
    "doubly_robust": matched(sv.doubly_robust, learner="glm"),
    "pseudo_weights": weighted,
    "impute": imputed,
    "Imputed": implicates,
    "effect": effect,
    "fit_glm": regression,
    "model_assisted": assisted,
    "cross_validate": on_threads,
}


def assert_same(found, expected):
    if isinstance(expected, pl.DataFrame):
        assert_frame_equal(found, expected, rel_tol=1e-10)
    elif isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_lazy_gives_what_eager_gives_and_reads_no_unused_column(
    name, published, tmp_path, monkeypatch
):
    # Nothing is kept between reads, and the replicates come in several.
    monkeypatch.setattr(scans, "KEPT_BYTES", 0)
    monkeypatch.setattr(scans, "READ_CELLS", 1500)
    frames = survey(), survey(250, 1)
    lazy = [scanned(f, tmp_path / f"{len(f)}.parquet").with_columns(UNREADABLE) for f in frames]
    eager = [frame.with_columns(note=pl.lit(None, pl.Date)) for frame in frames]
    found, expected = (
        CALLS[name](*(declared(data, published) for data in both), tmp_path)
        for both in (lazy, eager)
    )
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def test_the_unreadable_column_fails_when_it_is_read(tmp_path):
    design = declared(scanned(survey(), tmp_path / "a.parquet").with_columns(UNREADABLE))
    with pytest.raises(pl.exceptions.InvalidOperationError):
        design.mean("note")
    assert_same(design.mean("y"), declared(survey()).mean("y"))


@pytest.mark.parametrize(
    "call",
    [
        lambda d, other: sv.effect(d, "y", "flag", X, learner="glm").mean(),
        lambda d, other: sv.impute(d, "gappy", X, copies=2, rounds=1).mean("gappy"),
        lambda d, other: sv.doubly_robust(d, other, "y", X, learner="glm").mean(),
        lambda d, other: sv.model_assisted(d, other, "y", X, learner="glm").mean(),
    ],
)
def test_a_lazy_frame_in_place_of_a_design_is_not_read_whole(call):
    frames = survey(), survey(280, 1)
    lazy = (frame.lazy().with_columns(UNREADABLE) for frame in frames)
    assert_same(call(*lazy), call(*frames))


def test_data_and_custom_statistics_have_every_column(tmp_path):
    def changed(data):
        return declared(data).with_columns(y=Y * 2, z=Y).subset("flag").subset(Y > 20).jackknife()

    lazy, eager = changed(scanned(survey(), tmp_path / "a.parquet")), changed(survey())
    lazy.data.drop_in_place("y")
    assert_frame_equal(lazy.data, eager.data)
    custom = sv.stats.custom(lambda frame, weights: frame["time"].dot(weights))
    assert_same(lazy.estimate(t=custom), eager.estimate(t=custom))


@pytest.mark.parametrize(
    "call",
    [
        lambda d: d.mean("Time"),
        lambda d: d.mean(pl.col("Time") + 1),
        lambda d: d.mean("y", by="Kind"),
        lambda d: d.subset(3),
        lambda d: d.with_columns(w=pl.col("w") * 2),
        lambda d: d.with_columns(z=pl.col("absent")),
        lambda d: d.calibrate({"Kind": {"low": 1}}),
    ],
)
def test_mistakes_get_the_same_errors(call):
    messages = []
    for data in survey(), survey().lazy():
        with pytest.raises(sv.SurveyError) as error:
            call(declared(data))
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_any_name_works():
    frame = pl.DataFrame({"^a$": [1.0, 2, 4], "*": [1, 2, 3], "": [5, 5, 6], 'b" (c)': [1, 0, 1]})
    lazy, eager = (sv.Design(data, weights="*") for data in (frame.lazy(), frame))
    for name in frame.columns:
        assert_same(lazy.subset(pl.nth(0) > 1).total(name), eager.subset(pl.nth(0) > 1).total(name))


# Sources

FORMATS = {
    "parquet": (pl.DataFrame.write_parquet, pl.scan_parquet),
    "csv": (pl.DataFrame.write_csv, pl.scan_csv),
    "ipc": (pl.DataFrame.write_ipc, pl.scan_ipc),
    "ndjson": (pl.DataFrame.write_ndjson, pl.scan_ndjson),
}
CHANGES = {
    "reordered": lambda frame: frame.reverse(),
    "replaced": lambda _: survey(seed=5),
    "added": lambda frame: pl.concat([frame, frame.head(1)]),
    "a column that was read": lambda frame: frame.with_columns(Y.reverse()),
    "a column that was not": lambda frame: frame.with_columns(pl.col("time").reverse()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_that_changes_is_refused(kind, change, tmp_path):
    (write, scan), path = FORMATS[kind], tmp_path / "survey"
    write(survey(), path)
    # With no design column, nothing in the rows themselves could show a new order.
    design = sv.Design(scan(path))
    assert_same(design.mean("y"), sv.Design(survey()).mean("y"))
    sent = pickle.dumps(design)
    write(CHANGES[change](survey()), tmp_path / "new")
    os.replace(tmp_path / "new", path)
    for each in design, pickle.loads(sent):
        for name in "y", "time":
            with pytest.raises(sv.SurveyError, match="has changed since the design was built"):
                each.mean(name)


def test_each_of_many_files_is_watched(tmp_path):
    parts = list(survey().iter_slices(75))
    for number, part in enumerate(parts):
        part.write_parquet(tmp_path / f"{number}.parquet")
    design = declared(pl.scan_parquet(tmp_path / "*.parquet").with_columns(UNREADABLE))
    assert_same(design.mean("y"), declared(survey()).mean("y"))
    parts[0].write_parquet(tmp_path / "added.parquet")
    assert_same(design.mean("time"), declared(survey()).mean("time"))
    parts[2].with_columns(Y.reverse()).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(sv.SurveyError, match=r"2\.parquet' has been written to"):
        design.mean("y")


def test_a_partitioned_folder_is_read_column_by_column(tmp_path):
    survey().write_parquet(tmp_path, partition_by="kind")
    query = pl.scan_parquet(tmp_path).filter(KIND != "mid")
    # The oldest Polars will not list a partitioned folder's files, so there it is read whole.
    unused = [] if pl.__version__.startswith("1.") else [UNREADABLE]
    found = declared(query.with_columns(unused)).mean("y", by="kind")
    assert_same(found, declared(query.collect()).mean("y", by="kind"))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_scan_of_the_first_rows_has_only_those(kind, tmp_path):
    write, scan = FORMATS[kind]
    write(survey(), path := tmp_path / "survey")
    found = sv.Design(scan(path, n_rows=100)).total([pl.lit(1), "y"])
    assert_same(found, sv.Design(survey().head(100)).total([pl.lit(1), "y"]))


def test_threads_that_share_a_design_see_one_draw():
    query = survey(5000).lazy().with_columns(Y.shuffle()).with_columns(twin=Y)
    design = sv.Design(query, weights="w")
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(design.mean, ["y", "twin"])
    assert first["estimate"].item() == second["estimate"].item()


@pytest.mark.parametrize("change", ["reordered", "replaced", "added"])
def test_the_rows_show_a_change_that_the_file_system_hides(change, tmp_path, monkeypatch):
    monkeypatch.setattr(scans.Stamp, "of", lambda _: scans.Stamp(1, 1))
    survey().write_csv(path := tmp_path / "a.csv")
    design = declared(pl.scan_csv(path))
    CHANGES[change](survey()).write_csv(path)
    with pytest.raises(sv.SurveyError, match=r"has changed.*(now has 301|'w' has other values)"):
        design.mean("y")


def test_columns_in_memory_outlive_their_file(tmp_path):
    design = declared(scanned(survey(), path := tmp_path / "a.parquet"))
    before, sent = design.mean("y"), pickle.dumps(design)
    path.unlink()
    assert_same(pickle.loads(sent).mean("y"), before)
    with pytest.raises(sv.SurveyError, match="is gone"):
        design.mean("time")


@pytest.mark.parametrize("has_namesake", [False, True])
def test_a_change_of_directory_is_named_as_the_cause(has_namesake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    design, eager = declared(scanned(survey(), "a.parquet")), declared(survey())
    design.mean("y")
    os.mkdir("other")
    os.chdir("other")
    if has_namesake:
        survey(seed=5).write_parquet("a.parquet")
    assert_same(design.mean("y"), eager.mean("y"))
    with pytest.raises(sv.SurveyError, match="the working directory has changed"):
        design.mean("time")
    os.chdir(tmp_path)
    assert_same(design.mean("time"), eager.mean("time"))


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_csv_line_with_a_stray_comma_is_refused(weights, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("w,income,children\n" + "1,900,1\n" * 200 + "1,1,500,2\n")
    with pytest.raises(pl.exceptions.ComputeError, match="more fields"):
        sv.Design(pl.scan_csv(path), weights=weights).mean("children")
    with pytest.raises(pl.exceptions.ComputeError, match="more fields"):
        sv.fit_tree(pl.scan_csv(path), "children", "w", weights=weights)
    model = sv.fit_glm(pl.DataFrame({"y": [1, 2, 4, 3], "income": [1, 2, 3, 4]}), "y", "income")
    with pytest.raises(pl.exceptions.ComputeError, match="more fields"):
        model.predict(pl.scan_csv(path))
    sample = pl.DataFrame({"y": [1, 2, 4, 3], "income": [1, 2, 3, 4], "w": [50] * 4})
    with pytest.raises(pl.exceptions.ComputeError, match="more fields"):
        sv.model_assisted(sample, pl.scan_csv(path), "y", "income", weights="w", learner="glm")


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_function_sees_its_variables_as_they_were_when_the_design_was_built(weights):
    query, rate = pl.LazyFrame({"y": [1.0, 2, 3], "w": 1}), 1
    converted = query.with_columns(Y.map_batches(lambda y: y * rate, pl.Float64))
    design = sv.Design(converted, weights=weights)
    rate = 10
    assert design.mean("y")["estimate"].item() == 2


REPEATABLE = {
    "filter": lambda q: q.filter(KIND.is_in(["low", "mid"]) & Y.is_between(5, 15)).drop_nulls("y"),
    "recodes": lambda q: q.with_columns(
        pl.when(Y > 9).then(Y.log()).otherwise(-Y.fill_nan(0)).round(2).alias("y"),
        KIND.str.to_uppercase().replace({"LOW": "MID"}).cast(pl.Enum(["MID", "TOP"])),
    ),
    "rename": lambda q: q.drop("y").rename({"time": "y", "number": "size (cm)"}),
    "constant": lambda q: q.select("w", "cluster", "note", "y", kind=pl.len()),
    "slice": lambda q: q.with_row_index().slice(10, 200),
    "concat": lambda q: pl.concat([q, q.with_columns(Y + 1)]),
}


@pytest.mark.parametrize("name", REPEATABLE)
def test_ordinary_steps_keep_a_scan_lazy(name, tmp_path):
    query = REPEATABLE[name](scanned(survey(), tmp_path / "a.parquet"))
    found = declared(query.with_columns(UNREADABLE)).mean("y", by="kind")
    assert_same(found, declared(query.collect()).mean("y", by="kind"))


def noise(values):
    return pl.Series(np.random.default_rng().random(len(values)))


ID = pl.col("id")
UNREPEATABLE = {
    "join": lambda q: q.join(q.select("id", other=ID), on="id"),
    "group_by": lambda q: q.group_by("id").agg(pl.all().first()),
    "unique": lambda q: q.unique("kind"),
    "sort with ties": lambda q: q.sort("kind"),
    "sample": lambda q: q.filter(pl.int_range(pl.len()).shuffle() < 500),
    "share": lambda q: q.filter(ID.map_batches(noise, pl.Float64, is_elementwise=True) < 0.5),
    "shuffled rows": lambda q: q.select(pl.struct(pl.all()).shuffle().alias("s")).unnest("s"),
    "shuffled frame": lambda q: q.map_batches(lambda f: f.sample(fraction=1, shuffle=True)),
    "shuffled column": lambda q: q.with_columns(ID.shuffle()).with_columns(twin=ID),
    "function": lambda q: q.with_columns(ID.map_batches(noise, pl.Float64)).with_columns(twin=ID),
}


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("name", UNREPEATABLE)
def test_columns_of_a_query_that_varies_still_line_up(name, weights, tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "KEPT_BYTES", 0)
    ids = np.arange(5000)
    frame = pl.DataFrame({"id": ids, "twin": ids, "kind": ids % 50, "w": 1})
    design = sv.Design(UNREPEATABLE[name](scanned(frame, tmp_path / "a.parquet")), weights=weights)
    early = copied(design) if weights else design
    first = design.with_columns(first=ID)
    design.mean("kind")
    assert first.mean(pl.col("first") == pl.col("twin"))["estimate"].item() == 1
    assert_frame_equal(early.data, design.data)


def test_a_column_that_varies_does_not_bring_in_the_others():
    query = survey().lazy().with_columns(UNREADABLE, drawn=Y.shuffle())
    found = sv.Design(query).mean("drawn")["estimate"].item()
    assert found == pytest.approx(survey()["y"].mean())

"""A model inside a Polars query."""

import subprocess
import sys

import polars as pl
import pytest
import survey_rs as sv
from production.entry_points import MODELS, X, sample

NEW = sample(30, seed=2).with_columns(pl.col("kind").replace("mid", "other"))
KNOWN = pl.col("kind") != "other"
KINDS = pl.LazyFrame({"kind": ["low", "top"]})
REMOVALS = {
    "filter": lambda rows: rows.filter(KNOWN),
    "join": lambda rows: rows.join(KINDS, on="kind"),
    "semi join": lambda rows: rows.join(KINDS, on="kind", how="semi"),
    "group_by": lambda rows: rows.filter(KNOWN).group_by(X).len(),
    "concat": lambda rows: pl.concat([rows.filter(KNOWN)] * 2),
    "drop_nulls": lambda rows: rows.with_columns(known=pl.when(KNOWN).then(1)).drop_nulls(),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    fit, fixed = MODELS[request.param]
    return fit(sample(), "y", X, **fixed)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_only_rows_that_reach_the_model_can_raise(model, engine, tmp_path):
    NEW.write_parquet(tmp_path / "new.parquet")
    for rows in (NEW.lazy(), pl.scan_parquet(tmp_path / "new.parquet")):
        for name, remove in REMOVALS.items():
            kept = remove(rows).collect()
            expected = kept.filter(model.predict(kept) > 12)
            found = remove(rows).filter(model.expr() > 12).collect(engine=engine)
            assert found.sort("number").equals(expected.sort("number")), name
        with pytest.raises(sv.SurveyError, match="'other'"):
            rows.filter(model.expr() > 12).collect(engine=engine)


def test_predictions_can_be_grouped(model):
    rows = NEW.filter(KNOWN)
    expected = rows.with_columns(model.predict(rows))
    found = rows.group_by("kind").agg(model.expr().max()).sort("kind")
    assert found.equals(expected.group_by("kind").agg(pl.max("prediction")).sort("kind"))
    assert rows.clear().select(model.expr()).is_empty()


def test_the_streaming_engine_gives_the_model_a_batch_at_a_time(monkeypatch):
    tree, heights, predict = sv.fit_tree(sample(), "y", "number"), [], sv.Tree.predict

    def counting(self, frame, unseen):
        heights.append(frame.height)
        return predict(self, frame, unseen)

    monkeypatch.setattr(sv.Tree, "predict", counting)
    rows = pl.select(number=pl.int_range(1_000_000) / 1e6).lazy()
    rows.filter(tree.expr() > 12).select(pl.len()).collect(engine="streaming")
    assert sum(heights) == 1_000_000
    assert max(heights) <= 500_000


INTERRUPTED = """
import itertools, os, signal, sys, numpy as np, polars as pl, survey_rs as sv

signal.signal(signal.SIGINT, signal.default_int_handler)
rows = pl.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 2)), ["y", "x"])
forest, predict = sv.fit_forest(rows.head(3000), "y", "x"), sv.Forest._predict
calls = itertools.count()

def interrupted(self, predictors):
    if next(calls) == 0:
        os.kill(os.getpid(), signal.SIGINT)
    predictions = predict(self, predictors)
    print("ran to the end")
    return predictions

sv.Forest._predict = interrupted
try:
    rows.lazy().select(forest.expr()).collect(engine=sys.argv[1])
except KeyboardInterrupt:
    print("stopped")
sv.Forest._predict = predict
print(rows.head(3).lazy().select(forest.expr()).collect().height)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_ctrl_c_stops_a_prediction_inside_a_query(engine):
    command = [sys.executable, "-c", INTERRUPTED, engine]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "stopped\n3\n"

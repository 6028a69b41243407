"""Odd data, bad options, very deep trees, saved files and interruption."""

import _thread
import json
import pickle
import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from survey_rs._storage import arrays, file
from trees.samples import X, awkward

FRAME = awkward(0, 400)
FITS = {"tree": sv.fit_tree, "forest": partial(sv.fit_forest, trees=8)}
each_fit = pytest.mark.parametrize("fit", FITS.values(), ids=list(FITS))


def reloaded(model, folder, **options):
    model.save(folder / "model.json", **options)
    return sv.load(folder / "model.json")


ODD = {
    "one row": FRAME.head(1),
    "two rows": FRAME.head(2),
    "constant outcome": FRAME.with_columns(y=0.1),
    "constant columns": FRAME.with_columns(pl.col(X).first()),
    "null columns": FRAME.with_columns(pl.when(False).then(pl.col(X))),
    "an identifier": FRAME.with_columns(
        many=pl.int_range(400).cast(pl.String).cast(pl.Categorical)
    ),
    "uneven weights": FRAME.with_columns(w=np.geomspace(1e-6, 1e6, 400)),
    "huge": FRAME.with_columns(pl.col("y", "w", "smooth") * 1e68),
    "tiny": FRAME.with_columns(pl.col("y", "w", "smooth") * 1e-69),
    "chunks": pl.concat([FRAME[200:], FRAME[3:200]], rechunk=False),
}


@each_fit
@pytest.mark.parametrize("case", ODD)
def test_odd_data_gives_finite_answers(fit, case):
    frame = ODD[case]
    model = fit(frame, "y", X, weights="w")
    slack = 1e-12 * frame["y"].abs().max()
    assert model.predict(frame).is_between(frame["y"].min() - slack, frame["y"].max() + slack).all()
    assert model.predict_quantile(frame, 0.5)["0.5"].is_in(frame["y"].to_list()).all()
    assert model.importance["importance"].is_finite().all()
    assert not {"nan", "inf"} & set(repr(model._without_rows()).split())
    assert len(model.predict(frame.clear())) == model.predict_cdf(frame.clear(), 0).height == 0
    if model.kind == "tree" and frame.height > 10:
        assert model.prune().leaves["se"].is_finite().all()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("tree", {"min_leaf": value}) for value in (0, 2.5, True)),
        *(("tree", {"min_gain": value}) for value in (-0.1, 5, float("nan"))),
        *(("tree", {"clip": value}) for value in (0, -1, "ln")),
        ("tree", {"fallback": "mean"}),
        ("tree", {"max_depth": -1}),
        ("tree", {"ordinal": "w"}),
        *(("forest", {"max_features": value}) for value in (0, 9, 1.5, "sqrt", True)),
        *(("forest", {"trees": value}) for value in (0, 10**6)),
        ("forest", {"seed": -1}),
    ],
)
def test_a_bad_option_is_named(kind, options):
    with pytest.raises(sv.SurveyError, match=next(iter(options))):
        FITS[kind](FRAME, "y", X, **options)


def test_a_forest_too_large_to_hold_is_refused():
    with pytest.raises(sv.SurveyError, match="nodes; the limit"):
        sv.fit_forest(awkward(0, 20_000), "y", X, trees=100_000, min_leaf=1)


def test_a_tree_thousands_of_levels_deep(tmp_path):
    frame = pl.DataFrame({"x": range(9000)}).with_columns(y=pl.col("x") // 3 % 2)
    tree = sv.fit_tree(frame, "y", "x", min_leaf=3, min_gain=0)
    assert tree.nodes["depth"].max() == 2999
    for model in (tree, pickle.loads(pickle.dumps(tree)), reloaded(tree, tmp_path)):
        assert (model.predict(frame) == frame["y"]).all()
        assert model.leaves["rule"][1500] == "4499 < x <= 4502"
    assert len(repr(tree).splitlines()) < 70
    assert tree.prune(2500).nodes["depth"].max() == 2499
    assert tree.prune(folds=2).pruning["leaves"].max() == 3000


@each_fit
def test_a_saved_model_keeps_its_tables_and_no_rows(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_LISTED", 10**9)
    model = fit(FRAME, "y", X, weights="w", ordinal="grade")
    model = model.prune() if model.kind == "tree" else model
    loaded = reloaded(model, tmp_path)
    text = (tmp_path / "model.json").read_text()
    assert not any(repr(value) in text for name in ("y", "w", "smooth") for value in FRAME[name])
    assert loaded.predict(FRAME).equals(model.predict(FRAME))
    assert FRAME.select(loaded.expr()).to_series().equals(model.predict(FRAME))
    assert repr(loaded) == repr(model)
    if model.kind == "tree":
        for table in ("leaves", "nodes", "pruning"):
            assert getattr(loaded, table).equals(getattr(model, table))
        assert repr(loaded.diagnostics()) == repr(model.diagnostics())
    with pytest.raises(sv.SurveyError, match="microdata=True"):
        loaded.predict_quantile(FRAME, 0.5)
    whole = reloaded(model, tmp_path, microdata=True)
    assert whole.predict_quantile(FRAME, 0.5).equals(model.predict_quantile(FRAME, 0.5))


@each_fit
@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("columns", lambda data: [99, *data[1:]]),
        ("columns", lambda data: [-1, *data[1:]]),
        ("columns", lambda data: [*data[:-1], 0]),
        ("thresholds", lambda data: data[:1]),
        ("predictions", lambda data: ["nan", *data[1:]]),
        ("flags", lambda data: data[1:]),
        ("level_counts", lambda data: [9, *data[1:]]),
        ("levels", lambda data: [500] * len(data)),
    ],
)
def test_a_tampered_structure_is_refused(fit, field, damage, tmp_path):
    model, path = fit(FRAME, "y", X), tmp_path / "model.json"
    model.save(path)
    document = json.loads(path.read_text())
    nodes = document["model"]["nodes"]
    data = damage(arrays.unpack(nodes[field]).tolist())
    nodes[field] = {"dtype": nodes[field]["dtype"], "shape": [len(data)], "data": data}
    path.write_text(json.dumps(document | {"sha256": file.checksum(document["model"])}))
    with pytest.raises(sv.SurveyError, match="damaged"):
        sv.load(path)


def test_tables_that_do_not_match_the_tree_are_refused():
    tree = sv.fit_tree(FRAME, "y", X)._without_rows()
    other = sv.fit_tree(FRAME, "y", X, max_depth=1)._without_rows()
    for field in ("figures", "kept_errors", "kept_diagnostics"):
        with pytest.raises(ValueError, match="match the tree"):
            replace(tree, **{field: getattr(other, field)})


@pytest.mark.parametrize(
    "fit",
    [partial(sv.fit_tree, min_leaf=1, min_gain=0), partial(sv.fit_forest, trees=4000)],
    ids=list(FITS),
)
def test_ctrl_c_stops_a_fit(fit):
    # Each node of this tree peels off one row, so it would take minutes.
    frame = pl.DataFrame({"x": range(400_000)}).with_columns(y=pl.col("x") % 2)
    threading.Timer(0.2, _thread.interrupt_main).start()
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        fit(frame, "y", "x")
    assert time.perf_counter() - start < 5
    assert_allclose(sv.fit_tree(frame, "y", "x", max_depth=0).predict(frame.head(1)), 0.5)

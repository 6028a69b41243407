import contextlib
import copy
import json
import pickle
import warnings

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from production.entry_points import MODELS, X, sample
from survey_rs._models import storage

DATA = sample().with_columns(cluster=pl.int_range(pl.len()) % 40)
DESIGN = sv.Design(DATA, weights="w", clusters="cluster")
NEW = sample(50, seed=9).with_columns(pl.when(pl.col("count") > 0).then("number"))
TABLES = ("leaves", "nodes", "importance", "coefficients", "path")


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    fit, fixed = MODELS[request.param]
    return fit(DESIGN, "y", X, **fixed)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def assert_same(copied, model):
    assert copied.predict(NEW).equals(model.predict(NEW))
    assert repr(copied) == repr(model)
    for name in (name for name in TABLES if hasattr(model, name)):
        assert getattr(copied, name).equals(getattr(model, name)), name


def test_a_loaded_model_is_whole(model, saved):
    loaded = sv.load(saved)
    assert_same(loaded, model)
    loaded.plot().canvas.draw()
    loaded.save(saved.with_name("again.json"))
    assert saved.with_name("again.json").read_bytes() == saved.read_bytes()


def test_a_pickle_is_a_full_copy(model):
    copied = pickle.loads(pickle.dumps(model))
    assert_same(copied, model)
    np.testing.assert_array_equal(copied.training.y, DATA["y"])


def test_no_respondents_value_is_saved_or_shown(model, saved):
    text = saved.read_text() + repr(model) + model._repr_html_()
    assert not [v for name in ("y", "w", "number") for v in DATA[name] if repr(v) in text]


@pytest.mark.parametrize(
    ("fit", "use"),
    [
        (sv.fit_tree, lambda tree: tree.prune().leaves),
        (sv.fit_tree, lambda tree: tree.predict_quantile(NEW, [0.5])),
        (lambda *given: sv.fit_forest(*given, trees=5), lambda forest: forest.predict_cdf(NEW, 12)),
        (sv.fit_penalized, lambda scad: scad.stability(replicates=10).rates),
        (sv.fit_penalized, lambda scad: scad.refit().coefficients),
    ],
)
def test_methods_that_need_rows_say_so_and_work_with_microdata(fit, use, tmp_path):
    raked = DESIGN.calibrate({"kind": {"low": 1e4, "mid": 1e4, "top": 1e4}}).bootstrap(20)
    model, path = fit(raked.subset(pl.col("count") > 0), "y", X), tmp_path / "model.json"
    model.save(path)
    with pytest.raises(sv.SurveyError, match="microdata=True"):
        use(sv.load(path))
    model.save(path, microdata=True)
    assert use(sv.load(path)).equals(use(model))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(model, saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(storage.os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"model\.json"):
        model.save(saved, microdata=True)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"[" * 100_000, "cut short"),
        (lambda data: pickle.dumps(print), "not a saved model"),
        (lambda data: b'{"a": 1}', "not a model saved by survey_rs"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "newer release"),
        (lambda data: data.replace(b'"number"', b'"Number"', 1), "damaged or was edited"),
    ],
)
def test_a_damaged_file_is_explained(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(sv.SurveyError, match=message):
        sv.load(saved)


def mutate(body, random):
    """Changes one value, found by a random walk down from the top."""
    while True:
        key = random.choice(list(body)) if isinstance(body, dict) else random.integers(len(body))
        if isinstance(body[key], dict | list) and body[key] and random.random() < 0.9:
            body = body[key]
            continue
        options = [None, -1, 0, 1, 2, 7, 2**31, 2**70, 0.5, -1e308, "nan", "inf", "x", [], {}, True]
        if random.random() < 0.15:
            del body[key]
        else:
            body[key] = options[random.integers(len(options))]
        return


@pytest.mark.parametrize("microdata", [False, True])
def test_a_tampered_file_with_a_valid_checksum_is_refused_or_harmless(model, tmp_path, microdata):
    path, refused = tmp_path / "model.json", 0
    model.save(path, microdata=microdata)
    original = json.loads(path.read_text())
    for seed in range(150):
        document = copy.deepcopy(original)
        mutate(document["model"], np.random.default_rng(seed))
        path.write_text(json.dumps(document | {"sha256": storage.checksum(document["model"])}))
        try:
            loaded = sv.load(path)
        except sv.SurveyError:
            refused += 1
            continue
        with warnings.catch_warnings(), contextlib.suppress(sv.SurveyError):
            warnings.simplefilter("ignore")
            assert not loaded.predict(NEW).is_nan().any(), seed
            repr(loaded)
            [getattr(loaded, name, None) for name in TABLES]
    assert refused > 75

import base64
import contextlib
import copy
import json
import pickle
import tracemalloc
import warnings
import zlib

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from production.entry_points import MODELS, X, sample
from production.saved_outputs import FORMAT_1
from survey_rs._storage import arrays, file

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


def test_no_respondents_value_is_saved_or_shown(model, tmp_path, monkeypatch):
    def values_in(**options):
        model.save(tmp_path / "model.json", **options)
        text = (tmp_path / "model.json").read_text() + repr(model) + model._repr_html_()
        return [v for name in ("y", "w", "number") for v in DATA[name] if repr(v) in text]

    monkeypatch.setattr(arrays, "MAX_LISTED", 10**9)
    assert not values_in()
    assert len(values_in(microdata=True)) == 3 * DATA.height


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
    monkeypatch.setattr(file.os, "fsync", full_disk)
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
        (lambda data: data.replace(b'"version":2', b'"version":3'), "newer release"),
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
    path, refused, predicted = tmp_path / "model.json", 0, 0
    complete = NEW.drop_nulls()
    model.save(path, microdata=microdata)
    original = json.loads(path.read_text())
    for seed in range(150):
        document = copy.deepcopy(original)
        mutate(document["model"], np.random.default_rng(seed))
        path.write_text(json.dumps(document | {"sha256": file.checksum(document["model"])}))
        try:
            loaded = sv.load(path)
        except sv.SurveyError:
            refused += 1
            continue
        with warnings.catch_warnings(), contextlib.suppress(sv.SurveyError):
            warnings.simplefilter("ignore")
            # A prediction that is NaN inside comes out as null, which NumPy shows as NaN again.
            assert np.isfinite(loaded.predict(complete).to_numpy()).all(), seed
            predicted += 1
            repr(loaded)
            [getattr(loaded, name, None) for name in TABLES]
    assert refused > 75
    assert predicted > 0


def float_arrays(value):
    if isinstance(value, dict) and value.get("dtype") == "float64":
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from float_arrays(item)


@pytest.mark.parametrize("extreme", ["nan", "inf", -1e308])
def test_an_array_of_extremes_gives_no_prediction_that_is_not_finite(saved, extreme):
    original = json.loads(saved.read_text())
    for position in range(len(list(float_arrays(original)))):
        document = copy.deepcopy(original)
        array = list(float_arrays(document))[position]
        array["data"] = [extreme] * int(np.prod(array["shape"]))
        saved.write_text(json.dumps(document | {"sha256": file.checksum(document["model"])}))
        with contextlib.suppress(sv.SurveyError):
            assert np.isfinite(sv.load(saved).predict(NEW.drop_nulls()).to_numpy()).all(), position


@pytest.mark.parametrize(
    "name", ["bootstrap_chained_subset", "published_raked", "pps", "two_stage"]
)
def test_a_tampered_design_is_refused_or_harmless(name, tmp_path):
    path = tmp_path / "model.json"
    sv.load(FORMAT_1 / f"design_{name}_microdata.json").save(path, microdata=True)
    original, refitted = json.loads(path.read_text()), 0
    for seed in range(150):
        document = copy.deepcopy(original)
        mutate(document["model"]["microdata"], np.random.default_rng(seed))
        path.write_text(json.dumps(document | {"sha256": file.checksum(document["model"])}))
        with warnings.catch_warnings(), contextlib.suppress(sv.SurveyError):
            warnings.simplefilter("ignore")
            assert np.isfinite(sv.load(path).refit().coefficients["estimate"].to_numpy()).all()
            refitted += 1
    assert 0 < refitted < 75


def test_a_tampered_file_of_format_1_is_refused_or_opens(tmp_path):
    path, refused = tmp_path / "model.json", 0
    for seed, source in enumerate(sorted(FORMAT_1.glob("*.json")) * 4):
        document = json.loads(source.read_text())
        mutate(document["model"], np.random.default_rng(seed))
        path.write_text(json.dumps(document | {"sha256": file.checksum(document["model"])}))
        try:
            sv.load(path)
        except sv.SurveyError:
            refused += 1
    assert refused > 150


@pytest.mark.parametrize("distinct", [1, 200, 300, 5000])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int32", "int64", "float64"])
def test_a_packed_array_keeps_its_bits(dtype, distinct, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK", 2000)
    random = np.random.default_rng(distinct)
    pool = random.normal(0, 1e4, distinct)
    if dtype == "float64":
        pool = np.append(pool, [np.nan, np.inf, -0.0, 0.0])
    pool = pool > 0 if dtype == "bool" else pool if dtype == "float64" else pool.astype(int)
    array = random.choice(pool, (3, 1667)).astype(dtype).T
    packed = json.loads(json.dumps(arrays.pack(array)))
    found = arrays.unpack(packed)
    assert len(packed["blocks"]) == 3
    assert (found.dtype, found.shape, found.tobytes()) == (dtype, array.shape, array.tobytes())


def test_a_full_block_of_zeros_is_within_the_limit_on_inflation():
    assert not arrays.unpack(arrays.pack(np.zeros(arrays.BLOCK, np.uint8))).any()


def test_a_small_file_cannot_fill_the_memory(tmp_path):
    sv.fit_glm(DESIGN, "y", X).save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    block = {"values": base64.b64encode(zlib.compress(bytes(8 * arrays.BLOCK))).decode()}
    bomb = {"dtype": "float64", "shape": [20 * arrays.BLOCK], "blocks": [block] * 20}
    document["model"]["estimates"] = bomb
    path.write_text(json.dumps(document | {"sha256": file.checksum(document["model"])}))
    tracemalloc.start()
    try:
        with pytest.raises(sv.SurveyError, match="too large"):
            sv.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * path.stat().st_size
    finally:
        tracemalloc.stop()

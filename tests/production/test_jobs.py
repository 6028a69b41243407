"""Repeated tasks: on threads, on processes, and on a Dask cluster."""

import inspect
import multiprocessing
import os
import pickle
import time
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from threading import Timer
from unittest import mock

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from dask import config
from distributed import Client, LocalCluster
from production.entry_points import QUICK_BOOSTING, X, sample
from survey_rs._errors import warn
from survey_rs._jobs import repeat, thread_count

CENSUS = sv.datasets.load("apipop").select("api00", "stype", "meals", "ell")


class Cargo:
    """Leaves a line in a file each time that another process receives it."""

    def __init__(self, log):
        self.log, self.sender = log, os.getpid()

    def __deepcopy__(self, _memo):
        return self

    def __setstate__(self, state):
        self.__dict__.update(state)
        if os.getpid() != self.sender:
            with open(self.log, "a") as file:
                print(os.getpid(), file=file)


def slow_square(_cargo, item):
    time.sleep(0.05)
    return item * item


def draw_or_die(marker, seed):
    if marker and seed % 7 == 0 and not Path(marker).exists():
        Path(marker).touch()
        os._exit(1)
    return sv.sampling.stratified(CENSUS, "stype", 100, seed=seed)


def simulation(marker=None, **options):
    estimate = partial(sv.Design.mean, y="api00")
    return sv.simulate(partial(draw_or_die, marker), estimate, 664.7, runs=40, **options)


def local_cluster(**options):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    return LocalCluster(threads_per_worker=1, **local, **options)


@pytest.fixture(scope="module")
def dask():
    # The last bits of NumPy's products depend on the size of its pool, which Dask would set to 1.
    inherited = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"])
    settings = config.set({"distributed.nanny.pre-spawn-environ": inherited})
    with settings, local_cluster(n_workers=2) as cluster, Client(cluster) as c:
        yield c.get_executor()


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("kind", ["dask", "processes"])
def test_the_data_travels_per_worker_and_not_per_task(kind, request, tmp_path):
    executor, log = request.getfixturevalue(kind), tmp_path / "arrivals"
    squares = repeat(slow_square, Cargo(log), range(40), label="", executor=executor)
    assert squares == [item * item for item in range(40)]
    # An executor may hand a delivery to a worker other than the one that asked for it.
    assert 1 <= len(log.read_text().split()) <= 4


@pytest.mark.parametrize("kind", ["dask", "processes"])
def test_an_executor_gives_the_bits_of_one_process(kind, request):
    assert simulation(executor=request.getfixturevalue(kind)).equals(simulation(threads=1))


SMALL = sample()
LARGE, OTHER = sv.Design(sample(50_000), weights="w"), sv.Design(sample(50_000, 1), weights="w")
SMALL_BOOSTING = sv.learners.XGBoost(max_depth=2, rounds=[3, 6], gamma=0, reg_lambda=1)
SCAD = cache(lambda: sv.fit_penalized(LARGE.bootstrap(4), "y", X))
PAIR = {"sample": LARGE, "reference": OTHER, "x": X}
REPLICATED = {"y": "y", "variance": "bootstrap", "replicates": 3, **PAIR}
ODD = pl.col("count") % 2 == 1
JOBS = {
    "fit_glm": lambda **on: sv.fit_glm(LARGE.bootstrap(4), "y", X, **on).coefficients,
    "fit_cox": lambda **on: (
        sv.fit_cox(LARGE.bootstrap(4), "w", X, status=ODD | (pl.col("y") > 12), **on).coefficients
    ),
    "fit_penalized": lambda **on: sv.fit_penalized(LARGE, "y", X, tune="cv", folds=3, **on).path,
    "Glm.margins": lambda **on: sv.fit_glm(LARGE.bootstrap(4), "y", X).margins("kind", **on),
    "Penalized.inference": lambda **on: SCAD().inference(**on),
    "Penalized.refit": lambda **on: SCAD().refit(**on).coefficients,
    "Penalized.stability": lambda **on: SCAD().stability(**on).rates,
    "Tree.prune": lambda **on: sv.fit_tree(LARGE, "y", X).prune(folds=3, **on).pruning,
    "adjust_nonresponse": lambda **on: sv.adjust_nonresponse(LARGE, pl.col("y") > 9, X, **on).mean(
        "y"
    ),
    "cross_validate": lambda **on: sv.cross_validate(LARGE, "y", X, learner="scad", **on),
    "importance": lambda **on: sv.importance(LARGE, "y", X[:1], learner="tree", folds=2, **on),
    "impute": lambda **on: sv.impute(
        LARGE.with_columns(pl.when(pl.col("w") > 45).then("y")), "y", X, copies=2, **on
    ).mean("y"),
    "model_assisted": lambda **on: sv.model_assisted(
        LARGE, OTHER.data, "y", X, learner=sv.learners.Forest(trees=2), **on
    ).mean(),
    "effect": lambda **on: sv.effect(LARGE, "y", ODD, X[0], learner=QUICK_BOOSTING, **on).mean(),
    "Effect.tree": lambda **on: sv.effect(LARGE, "y", ODD, X[0], learner="glm").tree(**on).pruning,
    "mass_impute": lambda **on: sv.mass_impute(learner=SMALL_BOOSTING, **REPLICATED, **on).mean(),
    "doubly_robust": lambda **on: sv.doubly_robust(y="y", learner="glm", **PAIR, **on).mean(),
    "pseudo_weights": lambda **on: sv.pseudo_weights(learner=QUICK_BOOSTING, **PAIR, **on).mean(
        "y"
    ),
    "PseudoWeights.design": lambda **on: (
        sv.pseudo_weights(**PAIR).design(3, **on).replicate_weights()
    ),
    "simulate": lambda **on: sv.simulate(
        partial(LARGE.bootstrap, 3), partial(sv.Design.mean, y="y"), 12, runs=3, **on
    ),
}


def test_every_job_that_takes_an_executor_is_listed():
    public = {name: getattr(sv, name) for name in sv.__all__}
    for name, kind in list(public.items()):
        if inspect.isclass(kind):
            public |= {f"{name}.{m}": f for m, f in inspect.getmembers(kind) if m[0] != "_"}
    functions = {name: f for name, f in public.items() if inspect.isfunction(f)}
    assert set(JOBS) == {
        name for name, f in functions.items() if "executor" in inspect.signature(f).parameters
    }


@pytest.mark.filterwarnings("ignore:The population has .* rows:survey_rs.SurveyWarning")
@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("job", JOBS)
def test_a_large_job_on_dask_gives_the_bits_of_one_process(job, dask):
    with mock.patch.object(dask, "submit", wraps=dask.submit) as submit:
        assert JOBS[job](executor=dask).equals(JOBS[job]())
    assert submit.called


def misaligned(value):
    """The value as it arrives from a library that unpickles arrays in place, at odd addresses."""
    buffers = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(b" " + bytes(buffer.raw())))[1:] for buffer in buffers]
    return pickle.loads(pickled, buffers=shifted)


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda d: d, lambda d: d.mean("y", by="kind")),
        (lambda d: d, lambda d: d.quantile("y", 0.5)),
        (lambda d: d.calibrate({"number": 0.0}), lambda d: d.total("y")),
        (
            lambda d: sv.adjust_nonresponse(d, pl.col("y") > 9, X).trim(2).bootstrap(4),
            lambda d: d.total("y"),
        ),
        (lambda d: d.bootstrap(4), lambda d: sv.fit_glm(d, "y", X).coefficients),
        (lambda d: sv.fit_glm(d, "y", X), lambda model: model.predict(SMALL)),
        (lambda d: sv.fit_penalized(d, "y", X), lambda model: model.stability(3).rates),
        (lambda d: sv.fit_tree(d, "y", X), lambda model: model.prune().leaves),
        (lambda d: sv.fit_forest(d, "y", X, trees=3), lambda m: m.predict_quantile(SMALL, 0.5)),
        (lambda d: sv.mass_impute(SMALL, d, "y", X, learner="glm"), lambda m: m.mean(by="kind")),
        (lambda d: sv.pseudo_weights(SMALL, d, X), lambda weights: weights.mean("y")),
    ],
)
def test_whatever_is_unpickled_with_misaligned_arrays_works(make, use):
    assert not misaligned(np.ones(3)).flags.aligned
    original = make(sv.Design(sample(seed=1), weights="w"))
    assert use(misaligned(original)).equals(use(original))


def dawdle(_shared, _item):
    time.sleep(0.1)


def assert_stopping_ends_the_job(executor, stop):
    timer = Timer(0.5, stop)
    timer.start()
    # A task that is sent after the end is refused, with a RuntimeError.
    with pytest.raises((CancelledError, RuntimeError)):
        repeat(dawdle, None, range(200), label="", executor=executor)
    timer.join()


@pytest.mark.parametrize(
    "kind",
    [
        ThreadPoolExecutor,
        partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn")),
    ],
    ids=["threads", "processes"],
)
def test_a_pool_that_shuts_down_ends_the_job(kind):
    pool = kind(1)
    assert_stopping_ends_the_job(pool, partial(pool.shutdown, cancel_futures=True))


@pytest.mark.parametrize("closed", ["executor", "client"])
def test_closing_dask_ends_the_job(closed):
    with local_cluster(n_workers=1) as cluster, Client(cluster) as client:
        executor = client.get_executor()
        stops = {"executor": partial(executor.shutdown, wait=False), "client": client.close}
        assert_stopping_ends_the_job(executor, stops[closed])


def test_a_worker_lost_mid_run_changes_nothing(dask, tmp_path):
    marker = tmp_path / "died"
    assert simulation(str(marker), executor=dask).equals(simulation(threads=1))
    assert marker.exists()


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(2)])
def test_warnings_arrive_once_and_errors_arrive_whole(executor):
    def task(limit, item):
        if item > limit:
            raise sv.SurveyError("too far")
        if item % 2:
            warn("odd")

    with pytest.warns(sv.SurveyWarning, match="In 5 of 10 runs: odd") as caught:
        repeat(task, 10, range(10), label="", executor=executor)
    assert len(caught) == 1
    with pytest.raises(sv.SurveyError, match="too far"):
        repeat(task, 0, range(10), label="", executor=executor)


def test_tasks_share_out_the_threads():
    def counts(items, threads):
        return repeat(lambda *_: thread_count(), None, range(items), label="", threads=threads)

    assert (counts(4, 2), counts(2, 6), counts(1, 3)) == ([1] * 4, [3] * 2, [3])


def test_progress_is_quiet_unless_interactive_or_asked_for(capsys):
    simulation()
    assert capsys.readouterr() == ("", "")
    simulation(progress=True)
    assert "Simulating" in capsys.readouterr().err


def test_a_dask_client_is_not_an_executor():
    with pytest.raises(sv.SurveyError, match=r"client\.get_executor"):
        simulation(executor=pl.DataFrame())

"""Repeated tasks: on threads, on processes, and on a Dask cluster."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import pytest
import survey_rs as sv
from distributed import Client, LocalCluster
from survey_rs._errors import warn
from survey_rs._jobs import repeat, thread_count

CENSUS = sv.datasets.load("apipop").select("api00", "stype", "meals", "ell")


class Cargo:
    """Leaves a line in a file each time that another process receives it."""

    def __init__(self, log):
        self.log, self.sender = log, os.getpid()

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


@pytest.fixture(scope="module")
def dask():
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as c:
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

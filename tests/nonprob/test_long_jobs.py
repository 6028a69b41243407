"""Threads, Ctrl-C, progress bars and executors."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
import survey_rs as sv
from nonprob.pairs import QUICK, draw, mass, pseudo


def test_one_thread_keeps_xgboost_to_one_core():
    sample, frame = draw(1, 4000, 1000)
    mass()
    wall, cpu = time.perf_counter(), time.process_time()
    mass(sample, frame, learner="xgboost", threads=1)
    assert time.process_time() - cpu < 1.3 * (time.perf_counter() - wall)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_boosting_and_leaves_the_process_usable(threads):
    expected = mass().mean()
    endless = sv.learners.XGBoost(gamma=0, reg_lambda=1, max_depth=6, rounds=100_000)
    pressed = []
    timer = threading.Timer(
        0.3, lambda: (pressed.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT))
    )
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        mass(learner=endless, threads=threads)
    assert time.monotonic() - pressed[0] < 0.5
    time.sleep(0.1)
    cpu = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - cpu < 0.1
    assert mass().mean().equals(expected)


def test_progress_shows_only_when_asked(capsys):
    mass(variance="bootstrap", replicates=4)
    assert capsys.readouterr().err == ""
    mass(learner="xgboost", variance="bootstrap", replicates=4, progress=True)
    shown = capsys.readouterr().err
    assert all(label in shown for label in ("Tuning", "Folds", "Replicates"))


def test_other_processes_give_the_same_result():
    def run(executor):
        matched = mass(learner="xgboost", variance="bootstrap", replicates=4, executor=executor)
        weighted = pseudo(learner=QUICK, executor=executor).design(3, executor=executor)
        return pickle.loads(pickle.dumps(matched)).mean(), weighted.replicate_weights()

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert all(a.equals(b) for a, b in zip(run(pool), run(None), strict=True))

"""Threads, Ctrl-C, progress bars and executors."""

import multiprocessing
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
import survey_rs as sv
import xgboost
from nonprob.pairs import QUICK, mass, pseudo


def test_one_thread_keeps_xgboost_to_one_core(monkeypatch):
    seen, build = set(), xgboost.Booster.__init__

    def spy(booster, params, *rest, **named):
        seen.add((threading.get_ident(), params["nthread"]))
        build(booster, params, *rest, **named)

    monkeypatch.setattr(xgboost.Booster, "__init__", spy)
    mass(learner="xgboost", threads=1)
    assert seen == {(threading.get_ident(), 1)}


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_boosting_and_leaves_the_process_usable(threads):
    expected, before = mass().mean(), set(threading.enumerate())
    endless = sv.learners.XGBoost(gamma=0, reg_lambda=1, max_depth=6, rounds=100_000)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        mass(learner=endless, threads=threads)
    for worker in set(threading.enumerate()) - before:
        worker.join(10)
        assert not worker.is_alive()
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

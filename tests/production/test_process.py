"""Living in a user's process: imports, Ctrl-C, threads and forks."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import survey_rs as sv
from production.entry_points import WITH_PREDICTORS, X, sample

DATA = sample(20_000)
ENDLESS = {
    "forest": lambda: sv.fit_forest(DATA, "y", X, trees=100_000, min_leaf=200),
    "forest of labels": lambda: sv.fit_forest(
        DATA.with_columns(y=np.arange(20_000) % 3),
        "y",
        X,
        categorical="y",
        trees=100_000,
        min_leaf=200,
    ),
    "stability": lambda: sv.fit_penalized(DATA, "y", X).stability(replicates=100_000),
    "replicates": lambda: sv.Design(DATA).bootstrap(100_000).mean("y", by="kind"),
    "forests in folds": lambda: sv.cross_validate(
        DATA, "y", X, learner=sv.learners.Forest(trees=100_000, min_leaf=200)
    ),
    "boosting": lambda: sv.cross_validate(
        DATA,
        "y",
        X,
        learner=sv.learners.XGBoost(max_depth=6, rounds=100_000, gamma=0, reg_lambda=1),
    ),
}


def run(program):
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120
    )


def test_importing_loads_nothing_heavy():
    heavy = "{'numpy', 'scipy', 'matplotlib', 'xgboost', 'sklearn', 'tqdm'}"
    assert run(f"import sys, survey_rs; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_every_public_name_resolves():
    assert all(getattr(sv, name) is not None for name in sv.__all__)
    assert {name for names in sv._HOMES.values() for name in names} <= set(sv.__all__)


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("matplotlib", "sv.fit_tree(d, 'api00', 'ell').plot()", "plot"),
        ("xgboost", "sv.mass_impute(d, sv.Design(d), 'api00', 'ell')", "xgboost"),
        ("sklearn", "sv.sklearn", "sklearn"),
    ],
)
def test_a_missing_extra_gives_the_install_line(module, use, extra):
    setup = f"import sys; sys.modules[{module!r}] = None; import survey_rs as sv"
    error = run(f"{setup}; d = sv.datasets.load('apistrat'); {use}").stderr
    assert f'pip install ".[{extra}]"' in error


@pytest.mark.parametrize("job", ENDLESS)
def test_ctrl_c_stops_a_job_and_leaves_the_process_usable(job):
    before = sv.fit_tree(DATA, "y", X).predict(DATA)
    timer = threading.Timer(0.4, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            ENDLESS[job]()
    finally:
        timer.cancel()
    assert sv.fit_tree(DATA, "y", X).predict(DATA).equals(before)


@pytest.mark.filterwarnings("ignore:The population has .* rows:survey_rs.SurveyWarning")
def test_fits_from_several_threads_equal_those_from_one():
    def fit(call):
        return call(DATA[:2000], "y", X, threads=1).to_numpy()

    calls = list(WITH_PREDICTORS.values()) * 2
    with ThreadPoolExecutor(4) as pool:
        for together, call in zip(pool.map(fit, calls), calls, strict=True):
            np.testing.assert_array_equal(together, fit(call))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_the_core_makes_new_threads_in_a_forked_child():
    program = """
import os, numpy as np
from survey_rs import _core
square = lambda: _core.cross_products([np.ones(5)], 2).item()
square()
if os.fork() == 0:
    print(square(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run(program).stdout == "5.0\n"

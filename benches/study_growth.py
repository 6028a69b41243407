"""Times each public function at n and at 10n along each axis, and how soon Ctrl-C stops it."""

import argparse
import os
import re
import signal
import threading
import time
import warnings
from functools import lru_cache, partial

from growth_jobs import JOBS, Survey
from harness import timed

AXES = ("rows", "columns", "levels", "groups", "clusters", "replicates")
#: Ctrl-C is pressed after these shares of a job's longest run, if that is long enough to matter.
PRESSES, LONG = (0.1, 0.4, 0.7), 0.3


@lru_cache(16)
def survey(rows, axis=None):
    sizes = {"rows": rows}
    if axis:
        sizes[axis] = 10 * sizes.get(axis, getattr(Survey, axis))
    return Survey(**sizes)


def seconds(job, data, clock):
    # The first call also fits whatever the job starts from.
    job.call(data)
    return timed(partial(job.call, data), 0.2, clock)[0]


def stopping_time(call, delay):
    pressed = []

    def press():
        pressed.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(delay, press).start()
    try:
        while True:
            call()
    except KeyboardInterrupt:
        return time.perf_counter() - pressed[0]


def row(job, clock):
    base, axes = seconds(job, survey(job.rows), clock), ("rows", "clusters", *job.axes)
    grown = {axis: seconds(job, survey(job.rows, axis), clock) for axis in axes}
    ratios = [f"{grown[axis] / base:.1f}" if axis in grown else "" for axis in AXES]
    slowest, delay = max(grown, key=grown.get), ""
    if grown[slowest] > LONG and clock is time.perf_counter:
        call = partial(job.call, survey(job.rows, slowest))
        delay = f"{max(stopping_time(call, share * grown[slowest]) for share in PRESSES):.2f}"
    return f"| {job.name} | {job.rows:,} | {1000 * base:,.1f} | {' | '.join(ratios)} | {delay} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the jobs' names")
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    warnings.simplefilter("ignore")
    print(f"| Job | n | Time, ms | {' | '.join(map(str.capitalize, AXES))} | Ctrl-C, s |")
    print("| --- |" + " --: |" * (len(AXES) + 3))
    for job in JOBS:
        if re.search(arguments.only, job.name):
            print(row(job, time.process_time if arguments.cpu else time.perf_counter), flush=True)

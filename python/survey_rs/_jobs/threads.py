"""How many threads a computation may use, and whether it should still be running."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from survey_rs._errors import check_count

MAX_THREADS = 1024
POLL_SECONDS = 0.05
_default_threads: ContextVar[int | None] = ContextVar("threads", default=None)
#: Inside a repeated task, the event that its caller sets on giving up.
stop_signal: ContextVar[Event | None] = ContextVar("stop_signal", default=None)


def thread_count(threads: int | None = None) -> int:
    """`threads` if given, else the enclosing `using_threads`, else the cores open to us."""
    if threads is not None:
        return check_count("threads", threads, 1, MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return _default_threads.get() or cores or 1


@contextmanager
def using_threads(threads: int | None) -> Iterator[int]:
    """Makes `threads` the default for everything called inside."""
    count = thread_count(threads)
    token = _default_threads.set(count)
    try:
        yield count
    finally:
        _default_threads.reset(token)


def check_cancelled() -> None:
    """Carries Ctrl-C to worker threads, which Python does not signal. The core polls this."""
    if (signal := stop_signal.get()) and signal.is_set():
        raise KeyboardInterrupt

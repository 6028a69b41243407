"""Ctrl-C for a function that Polars calls on one of its own threads.

Python shows a signal to the main thread alone, which is then waiting for the query. Only
`faulthandler` can take a signal from another thread: it writes to a pipe, which the core polls.
"""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from survey_rs._jobs.threads import check_cancelled, stop_signal


class _Interrupt(threading.Event):
    """Set by Ctrl-C, which it takes over while any thread has entered it."""

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self.clear()
                self._pipe = os.pipe()
                for end in self._pipe:
                    os.set_blocking(end, False)
                faulthandler.register(signal.SIGINT, self._pipe[1], all_threads=False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                faulthandler.unregister(signal.SIGINT)
            interrupted = self.is_set()
            if not self._users:
                for end in self._pipe:
                    os.close(end)
        if interrupted:
            raise KeyboardInterrupt

    def is_set(self) -> bool:
        with suppress(BlockingIOError):
            if not super().is_set() and os.read(self._pipe[0], 1):
                self.set()
        return super().is_set()


_INTERRUPT = _Interrupt()


@contextmanager
def inside_query() -> Iterator[None]:
    """Lets Ctrl-C stop the kernels called inside, if it would have stopped the query's caller."""
    caller = sys._current_frames().get(threading.main_thread().ident or 0)
    waiting = caller is not None and caller.f_globals.get("__name__", "").startswith("polars.")
    stops = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if sys.platform == "win32" or not (waiting and stops) or stop_signal.get():
        yield
        return
    token = stop_signal.set(_INTERRUPT)
    try:
        with _INTERRUPT:
            check_cancelled()
            yield
    finally:
        stop_signal.reset(token)

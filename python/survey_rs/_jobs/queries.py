"""Ctrl-C for a function that Polars calls on one of its own threads.

Python shows a signal to the main thread alone, which is then waiting for the query. So the core
takes the signal over for the length of each batch, and the batch raises it through the query.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from survey_rs import _core
from survey_rs._jobs.threads import check_cancelled, stop_signal


class _Interrupt(threading.Event):
    """Set by any Ctrl-C after it was made."""

    def __init__(self) -> None:
        super().__init__()
        self._heard_before = _core.interrupts_heard()

    def is_set(self) -> bool:
        return _core.interrupts_heard() > self._heard_before


@contextmanager
def inside_query() -> Iterator[None]:
    """Lets Ctrl-C stop the kernels called inside, if it would have stopped the query's caller."""
    caller = _waiting_frame()
    stops = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if caller is None or not stops or stop_signal.get():
        yield
        return
    # Kept in the waiting call, one event stops all batches of this query, and none of the next.
    interrupt = caller.f_locals.setdefault("survey_rs interrupt", _Interrupt())
    token = stop_signal.set(interrupt)
    _core.listen_for_interrupts(True)
    try:
        check_cancelled()
        yield
    finally:
        _core.listen_for_interrupts(False)
        stop_signal.reset(token)
        if interrupt.is_set():
            raise KeyboardInterrupt


def _waiting_frame() -> FrameType | None:
    """The main thread's frame, if that thread is in a call to Polars."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return frame if frame and frame.f_globals.get("__name__", "").startswith("polars.") else None

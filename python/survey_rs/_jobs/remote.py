"""Spreads work over any executor, sending the data only to workers that lack it.

An executor has no broadcast, and does not say who its workers are. So a task carries a token in
place of the data; a worker that does not know the token answers with its own name, and the task is
sent again with the data. A worker that joins or restarts mid-run catches up in the same way.
"""

import copy
import itertools
import os
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from threading import Lock
from typing import Any, Generic, TypeVar

from survey_rs._jobs.threads import POLL_SECONDS, check_cancelled

Item = TypeVar("Item")
Output = TypeVar("Output")
Contents = TypeVar("Contents")

MAX_TASKS = 256
MAX_REMEMBERED = 2

_PROCESS = uuid.uuid4().hex
_remembered: dict[str, Callable[[Any], Any]] = {}
_lock = Lock()


class _Parcel(Generic[Contents]):
    """Contents that are copied on arrival in another process.

    Dask unpickles arrays as views of its message, at any address. NumPy sums a misaligned array
    in another order, and the core would copy it in every call.
    """

    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    def __setstate__(self, state: dict[str, Contents]) -> None:
        self.contents = copy.deepcopy(state["contents"])


def distribute(
    work: Callable[[Item], Output], items: Sequence[Item], executor: Executor
) -> Generator[tuple[int, Output], None, None]:
    """Yields each item's position and result, as they finish."""
    token, attempts = uuid.uuid4().hex, itertools.count()
    count = min(len(items), MAX_TASKS)
    waiting = [range(first, len(items), count) for first in range(count)]
    # Per task in flight: its positions, and the worker that it carries the data for, if any.
    running: dict[Future[Any], tuple[range, str | None]] = {}

    def submit(positions: range, recipient: str | None) -> None:
        batch = [items[position] for position in positions]
        parcel = _Parcel((work if recipient else None, batch))
        future = executor.submit(_serve, token, parcel, next(attempts))
        running[future] = positions, recipient

    try:
        release = True
        while waiting or running:
            while release and waiting:
                submit(waiting.pop(0), None)
            release = False
            check_cancelled()
            # A pool that shuts down cancels its futures without telling `wait`.
            if any(future.cancelled() for future in running):
                raise CancelledError("The executor was cancelled or shut down during the job.")
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                (positions, recipient), answer = running.pop(future), future.result()
                if isinstance(answer, _Parcel):
                    release |= recipient is not None
                    yield from zip(positions, answer.contents, strict=True)
                elif any(answer == other for _, other in running.values()):
                    waiting.append(positions)
                else:
                    submit(positions, answer)
    finally:
        for future in running:
            future.cancel()
        with _lock:
            _remembered.pop(token, None)


def _serve(
    token: str, parcel: _Parcel[tuple[Callable[[Item], Output] | None, list[Item]]], _attempt: int
) -> _Parcel[list[Output]] | str:
    """Runs on a worker. The attempt number keeps Dask from answering a retry from its cache."""
    work, batch = parcel.contents
    with _lock:
        if work is not None:
            _remembered[token] = work
            for old in list(_remembered)[:-MAX_REMEMBERED]:
                del _remembered[old]
        work = work or _remembered.get(token)
    if work is None:
        return f"{_PROCESS}-{os.getpid()}"
    return _Parcel([work(item) for item in batch])

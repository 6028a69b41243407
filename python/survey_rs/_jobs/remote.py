"""Spreads work over any executor, sending the data only to workers that lack it.

An executor has no broadcast, and does not say who its workers are. So a task carries a token in
place of the data; a worker that does not know the token answers with its own name, and the task is
sent again with the data. A worker that joins or restarts mid-run catches up in the same way.
"""

import itertools
import os
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from threading import Lock
from typing import Any, TypeVar

from survey_rs._jobs.threads import POLL_SECONDS

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_TASKS = 256
MAX_REMEMBERED = 2

_PROCESS = uuid.uuid4().hex
_remembered: dict[str, Callable[[Any], Any]] = {}
_lock = Lock()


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
        future = executor.submit(_serve, token, work if recipient else None, batch, next(attempts))
        running[future] = positions, recipient

    try:
        release = True
        while waiting or running:
            while release and waiting:
                submit(waiting.pop(0), None)
            release = False
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                (positions, recipient), answer = running.pop(future), future.result()
                if isinstance(answer, list):
                    release |= recipient is not None
                    yield from zip(positions, answer, strict=True)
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
    token: str, work: Callable[[Item], Output] | None, batch: list[Item], _attempt: int
) -> list[Output] | str:
    """Runs on a worker. The attempt number keeps Dask from answering a retry from its cache."""
    with _lock:
        if work is not None:
            _remembered[token] = work
            for old in list(_remembered)[:-MAX_REMEMBERED]:
                del _remembered[old]
        work = work or _remembered.get(token)
    return f"{_PROCESS}-{os.getpid()}" if work is None else [work(item) for item in batch]

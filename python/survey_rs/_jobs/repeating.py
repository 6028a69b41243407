"""Runs one task for many replicates, folds or draws: on our threads, or on an executor."""

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from contextvars import Context
from dataclasses import dataclass
from threading import Event
from typing import Generic, TypeVar

from survey_rs._errors import SurveyError, held_warnings, warn
from survey_rs._jobs.progress import progress_bar
from survey_rs._jobs.remote import distribute
from survey_rs._jobs.threads import (
    check_cancelled,
    stop_signal,
    thread_count,
    using_threads,
)
from survey_rs._jobs.waiting import result_of

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_RELAYED_WARNINGS = 3


def repeat(
    task: Callable[[Shared, Item], Output],
    shared: Shared,
    items: Sequence[Item],
    *,
    label: str,
    progress: bool | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
) -> list[Output]:
    """`[task(shared, item) for item in items]`, side by side.

    For an `executor` that crosses processes, `task` must be a module-level function and `shared`
    must pickle. There `threads` is per task, and one by default. The results must depend on the
    arguments alone. The tasks' commonest warnings are issued once each, at the end.
    """
    count = thread_count(threads)
    if executor is None:
        workers = max(1, min(count, len(items)))
        finished = _on_threads(_Work(task, shared, count // workers), items, workers)
    elif isinstance(executor, Executor):
        finished = distribute(_Work(task, shared, threads or 1), items, executor)
    else:
        raise SurveyError(
            f"executor must be a concurrent.futures.Executor; got {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    results: dict[int, tuple[Output, list[str]]] = {}
    with progress_bar(len(items), label, progress) as watch, closing(finished):
        for position, result in finished:
            results[position] = result
            watch(len(results))
    ordered = [results[position] for position in range(len(items))]
    messages = Counter(message for _, held in ordered for message in dict.fromkeys(held))
    for message, times in messages.most_common(MAX_RELAYED_WARNINGS):
        warn(message if times == len(items) else f"In {times:,} of {len(items):,} runs: {message}")
    return [output for output, _ in ordered]


@dataclass(frozen=True)
class _Work(Generic[Shared, Item, Output]):
    task: Callable[[Shared, Item], Output]
    shared: Shared
    threads: int

    def __call__(self, item: Item, stop: Event | None = None) -> tuple[Output, list[str]]:
        return Context().run(self._run, item, stop or Event())

    def _run(self, item: Item, stop: Event) -> tuple[Output, list[str]]:
        held: list[str] = []
        held_warnings.set(held)
        stop_signal.set(stop)
        check_cancelled()
        with using_threads(self.threads):
            return self.task(self.shared, item), held


def _on_threads(
    work: _Work[Shared, Item, Output], items: Sequence[Item], workers: int
) -> Generator[tuple[int, tuple[Output, list[str]]], None, None]:
    outer = stop_signal.get()
    if workers == 1:
        yield from enumerate(work(item, outer) for item in items)
        return
    stop = Event()
    pool = ThreadPoolExecutor(workers)
    try:
        for position, future in enumerate([pool.submit(work, item, stop) for item in items]):
            yield position, result_of(future)
    finally:
        # A task inside another library's code stops when it next can; the caller need not wait.
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)

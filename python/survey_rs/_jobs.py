"""Threads, progress bars, and the one way to repeat a fit."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from survey_rs._errors import check_count

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_THREADS = 1024
_default_threads: ContextVar[int | None] = ContextVar("threads", default=None)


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


@contextmanager
def progress_bar(total: int, label: str, progress: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields `watch(done)`, which the core's kernels also accept.

    With `progress=None` the bar shows only in a terminal or notebook, after a second of work.
    """
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (interactive if progress is None else progress):
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=label, delay=0 if progress else 1, leave=False) as bar:

        def watch(done: int) -> None:
            bar.update(done - bar.n)

        yield watch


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
    must pickle. The results must depend on the arguments alone.
    """
    count = thread_count(threads)
    workers = max(1, min(count, len(items)))

    def run(item: Item) -> Output:
        with using_threads(count // workers):
            return task(shared, item)

    outputs: list[Output] = []
    with progress_bar(len(items), label, progress) as watch, ThreadPoolExecutor(workers) as pool:
        for output in pool.map(run, items):
            outputs.append(output)
            watch(len(outputs))
    return outputs

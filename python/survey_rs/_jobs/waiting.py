"""Waiting for another thread, in a way that Ctrl-C can end."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from survey_rs._jobs.threads import POLL_SECONDS, check_cancelled

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

#: A matrix of fewer entries is factored within a tenth of a second.
LARGE = 400_000


def result_of(future: Future[Result]) -> Result:
    # An endless wait would not see Ctrl-C on Windows, nor an enclosing job's stop signal.
    while not wait([future], POLL_SECONDS).done:
        check_cancelled()
    check_cancelled()
    return future.result()


def interruptible(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For dense algebra in NumPy: given a large array, it runs on a thread that we can leave."""

    @wraps(function)
    def waiting(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        call = partial(function, *arguments, **named)
        if all(getattr(argument, "size", 0) < LARGE for argument in arguments):
            return call()
        pool = ThreadPoolExecutor(1)
        future = pool.submit(copy_context().run, call)
        pool.shutdown(wait=False)
        return result_of(future)

    return waiting

"""Threads, progress bars, and the one way to repeat a fit."""

from survey_rs._jobs.progress import progress_bar
from survey_rs._jobs.queries import inside_query
from survey_rs._jobs.repeating import repeat
from survey_rs._jobs.threads import check_cancelled, thread_count, using_threads
from survey_rs._jobs.waiting import interruptible

__all__ = [
    "check_cancelled",
    "inside_query",
    "interruptible",
    "progress_bar",
    "repeat",
    "thread_count",
    "using_threads",
]

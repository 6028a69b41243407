"""Progress bars that stay quiet in unattended runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from survey_rs._jobs.threads import stop_signal


@contextmanager
def progress_bar(total: int, label: str, progress: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields `watch(done)`, which the core's kernels also accept.

    With `progress=None` the bar shows only in a terminal or notebook, after a second of work,
    and never inside a repeated task, which has the bar of the whole.
    """
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    repeated = stop_signal.get() is not None
    if not (interactive and not repeated if progress is None else progress):
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=label, delay=0 if progress else 1, leave=False) as bar:

        def watch(done: int) -> None:
            bar.update(done - bar.n)

        yield watch

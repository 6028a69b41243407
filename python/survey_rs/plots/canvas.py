"""The look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from survey_rs._errors import import_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#8C8C8C"


def literal(text: str) -> str:
    """A user's label, escaped so that matplotlib does not read `$5 to $10` as mathematics."""
    return text.replace("$", r"\$")


@contextmanager
def canvas(
    width: float, height: float, rows: int = 1, columns: int = 1
) -> Iterator[tuple["Figure", list[Any]]]:
    """A new figure, its size in inches, and its axes in reading order."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    style = {
        "axes.prop_cycle": pyplot.cycler(color=PALETTE),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.usetex": False,
        "text.parse_math": True,
    }
    with pyplot.rc_context(style):
        figure, axes = pyplot.subplots(
            rows, columns, figsize=(width, height), layout="constrained", squeeze=False
        )
        yield figure, list(axes.ravel())

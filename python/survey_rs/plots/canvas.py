"""The look that all figures share."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from survey_rs._errors import SurveyError, counted, import_extra, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#8C8C8C"
#: Characters in a line of a title, and the most lines of any label.
TITLE_WIDTH, MAX_LINES = 60, 4
#: Inches between the labels of two rows, and the thickness of a row's bar.
ROW_GAP, BAR = 0.1, 0.2


def wrapped(text: str, width: int = 40, lines: int = MAX_LINES) -> str:
    """A user's label in lines of `width` characters. If too long it loses its middle, since a
    question's number is at the start, and its level or cut at the end.

    >>> print(wrapped("Q12. How satisfied were you with your last visit? = Very", 20, lines=2))
    Q12. How satisfied …
    last visit? = Very
    """
    text = printable(" ".join(text.split()))
    parts = textwrap.wrap(text, width)
    if len(parts) > lines:
        # Wrapped from the end, the last lines are full.
        backwards = textwrap.wrap(text[::-1], width)[: lines // 2]
        parts = parts[: lines - len(backwards)]
        parts[-1] += " …"
        parts += [part[::-1] for part in reversed(backwards)]
    return "\n".join(parts)


def literal(text: str) -> str:
    """A user's label, escaped so that matplotlib does not read `$5 to $10` as mathematics."""
    return text.replace("$", r"\$")


def text_width(text: str, size: float) -> float:
    """The inches that the widest line takes in a font of `size` points."""
    fonts = import_extra("matplotlib.font_manager", "plot")
    measure = import_extra("matplotlib.textpath", "plot").text_to_path.get_text_width_height_descent
    font = fonts.FontProperties(size=size)
    return 1.04 * max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


def text_height(text: str, size: float) -> float:
    """The inches that the lines take in a font of `size` points."""
    return (text.count("\n") + 1) * 1.25 * size / 72


class RowLabels:
    """Wrapped labels down the side of a plot, and the inches that they need."""

    def __init__(self, labels: Sequence[str], size: float = 10, least: float = 0) -> None:
        self.labels, self.size = labels, size
        heights = np.array([max(text_height(label, size) + ROW_GAP, least) for label in labels])
        #: Each row's middle, measured down from the top.
        self.places = np.cumsum(heights) - heights / 2
        self.height = float(heights.sum())
        self.width = max((text_width(label, size) for label in labels), default=0)

    def draw(self, axes: Any) -> None:
        axes.set_yticks(self.places, [literal(label) for label in self.labels], size=self.size)
        axes.set_ylim(self.height + ROW_GAP / 2, -ROW_GAP / 2)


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


@contextmanager
def panel(ax: Any, width: float, height: float) -> Iterator[Any]:
    """The user's axes, or else those of a new figure."""
    if ax is None:
        with canvas(width, height) as (_, (axes,)):
            yield axes
    elif hasattr(ax, "hlines"):
        yield ax
    else:
        raise SurveyError(f"ax must be matplotlib axes; got {type(ax).__name__}.")


def read_axes(ax: Any, counts: Sequence[int], remedy: str) -> list[Any]:
    """The user's axes as a list, whose length must be one of `counts`."""
    given = list(np.ravel(ax))
    if len(given) not in counts or not all(hasattr(axes, "hlines") for axes in given):
        raise SurveyError(f"The figure needs {counted(max(counts), 'panel')}{remedy}.")
    return given


def read_labels(labels: Mapping[str, str] | None) -> Mapping[str, str]:
    labels = {} if labels is None else labels
    if not isinstance(labels, Mapping) or not all(isinstance(t, str) for t in labels.values()):
        raise SurveyError("labels must be a dict from names to text.")
    return labels


def shifted(transform: Any, axes: Any, right: float, up: float = 0) -> Any:
    """The same placing, moved by these points."""
    from matplotlib.transforms import offset_copy

    return offset_copy(transform, axes.figure, right, up, units="points")


def plain_log_axis(axes: Any, along: str = "x") -> None:
    """A logarithmic axis that reads 0.5, 1, 2 rather than powers of ten."""
    from matplotlib import ticker

    axes.set(**{f"{along}scale": "log"})
    axis = getattr(axes, f"{along}axis")
    decades = np.ptp(np.log10(axis.get_view_interval()))
    steps = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    # Steps that divide 1, so that a ratio of 1 has its tick.
    even = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(steps if decades > 0.8 else even)
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())

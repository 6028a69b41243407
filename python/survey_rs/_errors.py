"""The errors and warnings that users see, and the checks on plain arguments."""

import importlib
import math
import re
import sys
import warnings
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from numbers import Integral, Real
from types import FrameType, ModuleType

#: What a terminal obeys: control codes, separators of lines, and overrides of the text's direction.
_CONTROL_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    r"""One line of text, with its control codes spelled out.

    >>> print(printable("\x1b[31mVery\ngood"))
    \x1b[31mVery\ngood
    """
    return _CONTROL_CODES.sub(lambda code: repr(code[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """As `printable`, but the lines stay lines."""
    return "\n".join(map(printable, text.split("\n")))


class SurveyError(ValueError):
    """Input that cannot give a sound answer. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class SurveyWarning(UserWarning):
    """The answer stands, with a caveat that should be read before it is published."""


class SingleClusterError(SurveyError):
    """Raised by the core with `(stage, stratum)`; the scheme puts names to them."""


#: Inside a repeated task, the list that gathers its warnings for the caller.
held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


def warn(message: str) -> None:
    """Issues a `SurveyWarning` that points at the user's line."""
    if (held := held_warnings.get()) is not None:
        held.append(message)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("survey_rs", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(message), SurveyWarning, stacklevel=level)


def listing(values: Iterable[object], most: int = 5) -> str:
    """The first few values, quoted, and a count of the rest.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    items = list(values)
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun: `1 row`, `2,500 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SurveyError(f"{name} must be one of {listing(choices, 20)}; got {value!r}.")


def check_count(name: str, value: object, least: int = 1, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise SurveyError(f"{name} must be a whole number; got {value!r}.")
    if not least <= int(value) <= most:
        raise SurveyError(f"{name} must be between {least:,} and {most:,}; got {value}.")
    return int(value)


def check_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, ends: str = "()"
) -> float:
    """A finite number in the interval from `low` to `high`, whose brackets are `ends`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    closed = (ends[0] == "[" and number == low) or (ends[1] == "]" and number == high)
    if not math.isfinite(number) or not (closed or low < number < high):
        is_limited = math.isfinite(low) or math.isfinite(high)
        interval = f" in {ends[0]}{low:g}, {high:g}{ends[1]}" if is_limited else ""
        kind = "finite number" if math.isinf(number) else "number"
        raise SurveyError(f"{name} must be a {kind}{interval}; got {value!r}.")
    return number


def check_seed(seed: object) -> int:
    return check_count("seed", seed, 0, 2**64 - 1)


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or gives the line that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {module}. In a clone of survey_rs, run: pip install ".[{extra}]" '
            f'(the "survey-rs[{extra}]" extra).',
            name=error.name,
        ) from error

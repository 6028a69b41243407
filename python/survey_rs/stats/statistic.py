"""A statistic as a recipe, which any kind of sample can evaluate."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_number
from survey_rs._frames import Columns, Outcome
from survey_rs._frames.columns import label_of
from survey_rs._inference import Domains, Estimate, Labelled
from survey_rs._variance import Grouping
from survey_rs.stats.observed import Distributed, Observed, count_rows

Operand: TypeAlias = "Statistic | float"


@dataclass(frozen=True, eq=False)
class Request:
    """The data and the groups that a statistic is evaluated on."""

    observer: Callable[[Sequence[Outcome], Domains, Outcome | None], Observed]
    #: Reads the groups that any `by` would make.
    read_domains: Callable[[Columns | None], Domains]
    domains: Domains
    confidence: float
    #: All that has been looked at so far.
    seen: list[Observed] = field(default_factory=list)
    #: Sentences to add to a warning of nulls.
    causes: list[str] = field(default_factory=list)

    def observe(self, columns: Sequence[Outcome], where: Outcome | None) -> Observed:
        self.seen.append(self.observer(columns, self.domains, where))
        return self.seen[-1]

    def evaluate(self, named: Mapping[str, "Statistic"]) -> Iterator[Labelled]:
        if not named:
            raise SurveyError('Name at least one statistic, as in average=sv.stats.mean("y").')
        for name, statistic in named.items():
            if not isinstance(statistic, Statistic):
                raise SurveyError(
                    f"{name}= must be a statistic, such as sv.stats.mean(...); got "
                    f"{type(statistic).__name__}."
                )
            start = len(self.seen)
            estimate = statistic._evaluate(self)
            yield Labelled(name, estimate, rows_used(self.seen[start:] or [self.observe([], None)]))


@dataclass(frozen=True, eq=False, repr=False)
class Statistic:
    """A quantity of the population, from a function of `sv.stats`.

    Statistics combine by `+`, `-`, `*` and `/`, with numbers too. The variance follows by the chain
    rule, or on a design with replicates by evaluating the whole under each set of weights. Only a
    quantile, which moves in steps, stands there for a multiple of the share below it.

    Examples:
        >>> sv.stats.total("api.stu") / sv.stats.count(where=pl.col("stype") == "E")
        (total(api.stu) / count(where=stype == "E"))
    """

    _text: str
    _function: Callable[..., Estimate]
    _arguments: tuple[Any, ...]

    __array_ufunc__ = None

    def log(self) -> "Statistic":
        """The natural logarithm.

        Examples:
            >>> sv.stats.mean("enroll").log()
            mean(enroll).log()
        """
        return Statistic(f"{self}.log()", _operate, (Estimate.log, self))

    def exp(self) -> "Statistic":
        """e to this power.

        Examples:
            >>> geometric_mean = sv.stats.mean(pl.col("enroll").log()).exp()
        """
        return Statistic(f"{self}.exp()", _operate, (Estimate.exp, self))

    def sqrt(self) -> "Statistic":
        """The square root.

        Examples:
            >>> standard_deviation = sv.stats.variance("enroll").sqrt()
        """
        return Statistic(f"{self}.sqrt()", _operate, (Estimate.sqrt, self))

    def overall(self) -> "Statistic":
        """This statistic of all the groups of `by` together, in place of each group's own.

        Examples:
            >>> gap_to_the_whole = sv.stats.mean("api00") - sv.stats.mean("api00").overall()
        """
        return Statistic(f"{self}.overall()", _overall, (self,))

    def __add__(self, other: Operand) -> "Statistic":
        return _binary(self, "+", other)

    def __radd__(self, other: float) -> "Statistic":
        return _binary(other, "+", self)

    def __sub__(self, other: Operand) -> "Statistic":
        return _binary(self, "-", other)

    def __rsub__(self, other: float) -> "Statistic":
        return _binary(other, "-", self)

    def __mul__(self, other: Operand) -> "Statistic":
        return _binary(self, "*", other)

    def __rmul__(self, other: float) -> "Statistic":
        return _binary(other, "*", self)

    def __truediv__(self, other: Operand) -> "Statistic":
        return _binary(self, "/", other)

    def __rtruediv__(self, other: float) -> "Statistic":
        return _binary(other, "/", self)

    def __neg__(self) -> "Statistic":
        return -1 * self

    def __repr__(self) -> str:
        return self._text

    def _evaluate(self, request: Request) -> Estimate:
        return self._function(request, *self._arguments)


def leaf(
    name: str,
    function: Callable[..., Estimate],
    columns: Sequence[Outcome],
    where: Outcome | None,
    *settings: Any,
) -> Statistic:
    """The statistic that calls `function(request, observed columns, *settings)`."""
    for given in (*columns, *([] if where is None else [where])):
        if not isinstance(given, str | pl.Expr):
            raise SurveyError(
                f"stats.{name} takes a column's name or an expression; got {type(given).__name__}."
            )
    words = [*map(label_of, columns), *(repr(s) for s in settings if s is not None)]
    if where is not None:
        words.append(f"where={label_of(where)}")
    return Statistic(
        f"{name}({', '.join(words)})", _observe, (name, function, columns, where, *settings)
    )


def custom(
    function: Callable[[pl.DataFrame, pl.Series], float], *, where: Outcome | None = None
) -> Statistic:
    """Any function of the rows and their weights, with its variance from the design's replicates.

    The jackknife suits smooth functions only. For one that jumps, as a median does, bootstrap.

    Args:
        function: Takes a group's frame and a Series of weights, some of which may be zero.
        where: A condition, for the statistic of those rows alone.

    Examples:
        >>> def harmonic_mean(frame, weights):
        ...     return weights.sum() / (weights / frame["enroll"]).sum()
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> table = design.jackknife().estimate(size=sv.stats.custom(harmonic_mean))
        >>> table.select(pl.col("estimate", "se").round(1)).row(0)
        (415.3, 16.2)
    """
    if not callable(function):
        raise SurveyError(f"custom takes a function; got {type(function).__name__}.")
    statistic = leaf("custom", _custom, [], where, function)
    return replace(statistic, _text=getattr(function, "__name__", "custom"))


def rows_used(seen: Sequence[Observed]) -> dict[str, np.ndarray]:
    """Per group, the rows that any part of a statistic used."""
    members = {}
    for name in seen[0].members:
        known = [rows for observed in seen if (rows := observed.members[name])]
        members[name] = reduce(Grouping.union, known) if len(known) == len(seen) else None
    return count_rows(members)


_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _binary(left: Operand, symbol: str, right: Operand) -> Statistic:
    operands: list[Operand] = []
    for operand in (left, right):
        if not isinstance(operand, Statistic | Real):
            raise SurveyError(
                f"A statistic combines with numbers and other statistics; got "
                f"{type(operand).__name__}."
            )
        is_number = not isinstance(operand, Statistic)
        operands.append(check_number("A constant", operand) if is_number else operand)
    return Statistic(f"({left} {symbol} {right})", _operate, (_OPERATORS[symbol], *operands))


def _operate(request: Request, function: Callable[..., Estimate], *operands: Operand) -> Estimate:
    return function(*(o._evaluate(request) if isinstance(o, Statistic) else o for o in operands))


def _overall(request: Request, statistic: Statistic) -> Estimate:
    whole = statistic._evaluate(replace(request, domains=request.read_domains(None), seen=[]))
    return whole.take(np.zeros(request.domains.groups.count, np.intp))


def _observe(
    request: Request,
    name: str,
    function: Callable[..., Estimate],
    columns: Sequence[Outcome],
    where: Outcome | None,
    *settings: Any,
) -> Estimate:
    observed = request.observe(columns, where)
    if name not in ("count", "total", "mean", "custom") and not isinstance(observed, Distributed):
        raise SurveyError(f"A model-assisted result has means, totals and counts, but no {name}.")
    return function(request, observed, *settings)


def _custom(_: Request, observed: Observed, function: Callable[..., float]) -> Estimate:
    return observed.custom(function)

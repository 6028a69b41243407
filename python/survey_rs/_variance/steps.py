"""What a step in the chain of weights must offer, so that every variance can carry it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from survey_rs import _core
from survey_rs._frames import Bools, Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._variance.groups import Grouping

Kept = TypeVar("Kept")
#: A `scipy.sparse.csr_array`. That module is slow to import, and so is loaded on first use.
Sparse: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Regression:
    """A step takes effect·x'B from the scores s, where B = solve(Σ loading·s·x).

    A row's score is the change in the estimate per relative change in its weight.
    """

    #: Each row's row of `x`.
    cells: Indices
    x: Sparse
    #: Takes a matrix with a column for each set of scores.
    solve: Callable[[Floats], Floats]
    loadings: Floats
    effects: Floats
    #: Further effects, which act on the base weights without passing through earlier steps.
    direct_effects: Floats | None = None

    def fitted(self, scores: Floats) -> Floats:
        """Each row's x'B."""
        (sums,) = cell_sums([self.loadings * scores], self.cells, self.x.shape[0])
        return (self.x @ self.solve((self.x.T @ sums)[:, None])[:, 0]).take(self.cells)


class Linearization(NamedTuple):
    """How scores on the weights after a step become scores on those before it."""

    regressions: Sequence[Regression]
    #: The rows whose weight no longer depends on the one before.
    fixed: Bools | None = None
    #: For nonresponse: each respondent's chance of not responding, and zero for the other rows.
    nonresponse: Floats | None = None


@dataclass(frozen=True, eq=False)
class ReplicateBatch:
    """Some replicates of the whole sample's weights, on their way through the steps."""

    numbers: Sequence[int]
    weights: list[Floats]
    #: The same replicates and the main weights, before any step.
    drawn: list[Floats]
    base: Floats
    #: Per replicate: each row's share of the variance of responding that this one must add.
    response_shares: Sequence[Floats | None]
    #: Fixes the signs by which it does.
    seed: Sequence[int]


class Step(ABC):
    """An adjustment of the whole sample's weights. `weighting/` has them."""

    #: Whether it treats responding as a further phase of sampling.
    is_phase: ClassVar[bool] = False
    #: Whether intervals allow for the leverage of its regressions. It then gives `leverage`.
    has_leverage: ClassVar[bool] = False
    #: The weights before it.
    start: Floats

    @abstractmethod
    def apply(self, weights: Floats) -> Floats:
        """These weights of the full sample, adjusted."""

    @abstractmethod
    def repeat(self, batch: ReplicateBatch) -> ReplicateBatch:
        """The same adjustment of each replicate."""

    @abstractmethod
    def _linearize(self) -> Linearization: ...

    @cached_property
    def after(self) -> Floats:
        return self.apply(self.start)

    @cached_property
    def linearization(self) -> Linearization:
        return self._linearize()

    @property
    def regressed(self) -> Grouping:
        """The rows of each of its regressions."""
        raise NotImplementedError

    def leverage(self, scheme: Any, weights_after: Floats, /) -> tuple[Floats, Floats]:
        """On a `Scheme`: the degrees of freedom in each of `regressed`, and each score's factor."""
        raise NotImplementedError

    @property
    def factor_cells(self) -> Indices | None:
        """Each row's cell, if the step gives one factor to a whole cell. It then gives `pooled`."""
        return None

    def pooled(self, rows: Indices, start: Floats) -> "Step":
        """The same step on these rows alone, each with the weight of a pool from its own cell."""
        raise NotImplementedError

    def kept(self, owner: object, name: Hashable, make: Callable[[], Kept]) -> Kept:
        """What was worked out for the chain that this step ends, for as long as `owner` lives."""
        known = self._kept.setdefault(owner, {})
        if name not in known:
            known[name] = make()
        return known[name]

    @cached_property
    def _kept(self) -> WeakKeyDictionary[object, dict[Hashable, Any]]:
        return WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        """Without what can be worked out again, which may be large."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


def cell_sums(sets: Sequence[Floats], cells: Indices, count: int) -> list[Floats]:
    """Each set's sum in each of `count` cells. Rows in a later cell are left out."""
    return _core.cell_sums(sets, cells, count, thread_count())


def scaled_by_cell(
    sets: Sequence[Floats], cells: Indices, factors: Sequence[Floats]
) -> list[Floats]:
    """Each set of weights times its factors. A row in a later cell keeps its weight."""
    return _core.scaled_by_cell(sets, cells, factors, thread_count())


def cell_indicators(count: int) -> Sparse:
    """The x of `count` cells that each have a mean of their own, and of one more that has none."""
    from scipy.sparse import csr_array, identity

    return csr_array(identity(count + 1, format="csr")[:, :count])


def pull_back(steps: Sequence[Step], scores: Floats) -> tuple[Floats, list[Floats]]:
    """Scores on the base weights, whose total varies as that of these scores on the last does.

    Also, for each phase of response, values whose squares sum to its part of that variance.
    """
    direct: Floats | None = None
    responses = []
    for step in reversed(steps):
        regressions, fixed, nonresponse = step.linearization
        fits = [regression.fitted(scores) for regression in regressions]
        if nonresponse is not None:
            whole = scores if direct is None else scores + direct
            responses.append(np.sqrt(nonresponse) * (whole - step.after * fits[0]))
        if fixed is not None:
            direct = scores * fixed if direct is None else direct + scores * fixed
            scores = scores * ~fixed
        for regression, fitted in zip(regressions, fits, strict=True):
            scores = scores - regression.effects * fitted
            if regression.direct_effects is not None:
                direct = (0 if direct is None else direct) - regression.direct_effects * fitted
    return (scores if direct is None else scores + direct), responses

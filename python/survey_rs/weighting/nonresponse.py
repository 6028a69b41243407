"""Respondents' weights divided by the weighted response rate of their adjustment cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Floats, Indices
from survey_rs._variance.steps import (
    Linearization,
    Regression,
    ReplicateBatch,
    Step,
    cell_indicators,
    cell_sums,
    scaled_by_cell,
)


@dataclass(frozen=True, eq=False)
class Nonresponse(Step):
    """With k cells, a row's `status` is its cell if it responded, and k more if it did not.

    It is 2k for a row that is ineligible, and 2k + 1 for one that keeps its weight.
    """

    is_phase = True

    start: Floats
    status: Indices
    #: What each cell holds, from the lowest response rate to the highest.
    rules: tuple[str, ...]
    #: What made the cells, and from which variables.
    learner: str
    variables: tuple[str, ...]

    @classmethod
    def of(
        cls,
        weights: Floats,
        eligible: tuple[Indices, Indices, Bools],
        leaving: Indices,
        rules: Sequence[str],
        least: int,
        origin: tuple[str, tuple[str, ...]],
    ) -> Self:
        """From the `eligible` rows with their cells and responses, and those `leaving`.

        A cell with fewer than `least` respondents joins the one whose rate is nearest.
        """
        rows, cells, responded = eligible
        own = weights.take(rows)
        totals, answered, respondents = (
            np.bincount(cells, values, len(rules)) for values in (own, own * responded, responded)
        )
        groups = _merged(totals, answered, respondents, least)
        numbers = np.empty(len(rules), np.uint32)
        for number, group in enumerate(groups):
            numbers[group] = number
        count = len(groups)
        status = np.full(len(weights), 2 * count + 1, np.uint32)
        status[leaving] = 2 * count
        status[rows] = numbers.take(cells) + count * ~responded
        return cls(weights, status, tuple(_either(rules, group) for group in groups), *origin)

    @property
    def count(self) -> int:
        return len(self.rules)

    @cached_property
    def table(self) -> pl.DataFrame:
        answered, silent = self._by_cell([self.start])[0]
        respondents, others = self._by_cell([np.ones(len(self.start))])[0].astype(np.int64)
        columns = {
            "cell": np.arange(self.count),
            "rule": self.rules,
            "n": respondents + others,
            "respondents": respondents,
            "weight": answered + silent,
            "rate": answered / (answered + silent),
            "factor": (answered + silent) / answered,
        }
        return pl.DataFrame(columns)

    def apply(self, weights: Floats) -> Floats:
        return self._adjusted([weights], [weights])[0]

    def repeat(self, batch: ReplicateBatch) -> ReplicateBatch:
        """A finite population correction shrinks a replicate's moves, but no response is certain.

        So each respondent's answer counts a little more or less, which puts that variance back.
        """
        answering, drawn = list(batch.weights), list(batch.drawn)
        for at, (number, shares) in enumerate(
            zip(batch.numbers, batch.response_shares, strict=True)
        ):
            if shares is not None:
                signs = np.random.default_rng([*batch.seed, number]).choice([-1, 1], len(shares))
                counts = 1 + signs * np.sqrt(shares * self._chances_of_silence)
                answering[at], drawn[at] = answering[at] * counts, drawn[at] * counts
        return replace(batch, weights=self._adjusted(batch.weights, answering), drawn=drawn)

    @property
    def factor_cells(self) -> Indices:
        return self.status

    def pooled(self, rows: Indices, start: Floats) -> Self:
        return replace(self, start=start, status=self.status.take(rows))

    def _adjusted(self, sets: list[Floats], answering: list[Floats]) -> list[Floats]:
        """The respondents' weights in `answering`, scaled to each cell's total in `sets`."""
        factors = []
        for whole, (answered, _) in zip(self._by_cell(sets), self._by_cell(answering), strict=True):
            hosts = _nearest_among(answered > 0)
            totals, sums = np.bincount(hosts, whole.sum(0)), np.bincount(hosts, answered)
            ratios = np.divide(totals, sums, out=np.ones(len(sums)), where=sums > 0)
            factors.append(np.append(ratios.take(hosts), np.zeros(self.count + 1)))
        return scaled_by_cell(answering, self.status, factors)

    def _linearize(self) -> Linearization:
        """Every eligible row scores its cell's mean z, and a respondent its own residual too."""
        count = self.count
        cells = np.where(self.status < 2 * count, self.status % count, count).astype(np.uint32)
        solve = partial(np.multiply, 1 / self.table["weight"].to_numpy()[:, None])
        loadings = (self.status < count).astype(np.float64)
        means = Regression(cells, cell_indicators(count), solve, loadings, self.after - self.start)
        return Linearization([means], nonresponse=self._chances_of_silence)

    @cached_property
    def _chances_of_silence(self) -> Floats:
        return np.append(1 - self.table["rate"].to_numpy(), 0).take(self.status, mode="clip")

    def _by_cell(self, sets: Sequence[Floats]) -> list[Floats]:
        """Each set's sums over the respondents and over the others, in two rows."""
        return [sums.reshape(2, -1) for sums in cell_sums(sets, self.status, 2 * self.count)]


def _merged(
    totals: np.ndarray, answered: np.ndarray, respondents: np.ndarray, least: int
) -> list[list[int]]:
    """The cells in groups that each have `least` respondents, or in one, by rising rate."""
    rates, is_large = answered / totals, respondents >= least
    order = np.argsort(rates, kind="stable")
    if not is_large.any():
        return [order.tolist()]
    large = order[is_large[order]]
    middles = (rates[large][1:] + rates[large][:-1]) / 2
    groups = {host: [host] for host in large.tolist()}
    for cell in order[~is_large[order]].tolist():
        groups[large[np.searchsorted(middles, rates[cell])]].append(cell)
    return sorted(groups.values(), key=lambda group: answered[group].sum() / totals[group].sum())


def _either(rules: Sequence[str], group: Sequence[int]) -> str:
    return rules[group[0]] if len(group) == 1 else " or ".join(f"({rules[at]})" for at in group)


def _nearest_among(is_host: Bools) -> np.ndarray:
    """Each cell, or if a replicate leaves it no respondent, the nearest in order that has one."""
    cells, hosts = np.arange(len(is_host)), np.flatnonzero(is_host)
    if not len(hosts):
        return cells
    return hosts[np.searchsorted((hosts[1:] + hosts[:-1]) / 2, cells)]

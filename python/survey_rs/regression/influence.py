"""How far each sampling unit moves any contrast of a regression's coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs._linalg import congruence
from survey_rs._variance import BATCH_CELLS, Grouping, Scheme, batches
from survey_rs._variance.low_rank import LowRank
from survey_rs._variance.scheme import FEW_GROUPS
from survey_rs._variance.steps import cell_sums
from survey_rs.regression.defects import Aliasing
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.means import Means

#: Totalling the scores of this many columns costs as much as one contrast's pass over the rows.
COLUMNS_PER_CONTRAST = 2
#: A column of a `LowRank` costs about as much as this many variances of the rows' scores.
PASSES_PER_COLUMN = 3


def coordinate_scores(fitted: GlmInputs, width: int) -> LowRank:
    """The rows' scores in the core's coordinates, to which `influence_steps` takes a contrast.

    These are orthonormal, so a quadratic form in them keeps its digits.
    """
    units = np.eye(width)

    @lru_cache(1)
    def columns(batch: range) -> list[Floats]:
        return _core.glm_scores(fitted, units[batch], thread_count())

    def totals(sets: list[Floats]) -> Floats:
        weights = [fitted.weights * each for each in sets]
        return np.array(_core.glm_score_totals(fitted, weights, thread_count()))

    return LowRank(width, len(fitted.y), columns, totals)


@dataclass(frozen=True, eq=False)
class Influence:
    """A *unit* is a cluster of the last stage, whose total is all that the variance reads.

    It is a row if there are no clusters, or if steps of the weights act on the rows first.
    """

    #: Has the fit as its offset, which `means` holds too.
    fitted: GlmInputs
    means: Means
    aliasing: Aliasing
    #: How many contrasts will be asked for.
    contrast_count: int

    @property
    def unit_count(self) -> int:
        return self._units[0].count

    @property
    def batch_size(self) -> int:
        """The contrasts whose totals by unit fit comfortably in memory."""
        return max(BATCH_CELLS // (4 * self.unit_count), 1)

    def is_slow_for(self, groups: int, sets: int) -> bool:
        """Whether totals by unit, for each set of scores and group, cost more than a `LowRank`."""
        scheme, height = self.fitted.training.scheme, len(self.fitted.y)
        rounds = len(list(batches(sets, 4 * height)))
        passes = PASSES_PER_COLUMN * (sets + rounds * self.means.layout.width)
        if groups <= FEW_GROUPS or groups * sets * self.unit_count <= passes * height:
            return False
        return not scheme.steps or bool(scheme.expansions())

    def along(self, contrasts: Floats) -> Floats:
        """ℓ'A⁻¹ times each unit's score, in a row for each contrast ℓ."""
        steps = contrasts @ self._inverse_information
        if self._scores is not None:
            return steps @ self._scores.T
        units = self._units[0]
        by_row = (np.einsum("pr,pr->r", self.means.along(s), self._residuals) for s in steps)
        return np.array([cell_sums([each], units.codes, units.count)[0] for each in by_row])

    def by_group(self, sets: Iterable[Floats], groups: Grouping) -> Floats:
        """Each unit's total, in a row for each set of scores and, within that, each group."""
        cells = groups.crossed(self._units[0].codes, self.unit_count)
        sums = [cell_sums([each], cells.codes, cells.count)[0] for each in sets]
        return np.reshape(sums, (-1, self.unit_count))

    def variances(self, totals: Floats) -> Floats:
        """The design variance of the sum of each row of `totals`."""
        scheme = self._units[1]
        return scheme.variances(list(totals / scheme.weights))[0]

    @cached_property
    def _units(self) -> tuple[Grouping, Scheme]:
        """Each row's unit, and a scheme that has the units as its rows."""
        scheme, height = self.fitted.training.scheme, len(self.fitted.y)
        last = scheme.structure.stages[-1]
        if scheme.steps or last.units is None:
            return Grouping(np.arange(height, dtype=np.uint32), height), scheme
        stages, owners = [], None
        for stage in reversed(scheme.structure.stages):
            stages.append(replace(stage, units=owners))
            owners = stage.strata if owners is None else stage.strata.take(owners)
        codes = last.units.take(scheme.row_numbers)
        is_reached = np.bincount(codes, minlength=len(last.strata)) > 0
        reached = np.flatnonzero(is_reached).astype(np.uint32)
        numbers = (np.cumsum(is_reached) - 1).astype(np.uint32)
        structure = replace(scheme.structure, stages=tuple(stages[::-1]))
        of_units = Scheme(np.ones(len(last.strata)), structure, reached)
        return Grouping(numbers.take(codes), len(reached)), of_units

    @cached_property
    def _inverse_information(self) -> Floats:
        bread, _, to_coefficients, *_ = _core.glm_sandwich(self.fitted, None, thread_count())
        mapping = self.aliasing.resolve(to_coefficients.T).T
        return congruence(mapping, bread) / self.fitted.weights.sum()

    @cached_property
    def _residuals(self) -> Floats:
        return self.means.residuals(self.fitted.training.y) * self.fitted.weights

    @cached_property
    def _scores(self) -> Floats | None:
        """Each unit's, in a row; None if they would be too large, or not worth their cost."""
        units, blocks = self._units[0], len(self.means.matrix.blocks)
        is_worthwhile = blocks <= COLUMNS_PER_CONTRAST * self.contrast_count
        if not is_worthwhile or units.count * self.means.layout.width > BATCH_CELLS:
            return None
        return self.means.totals(self._residuals, units)

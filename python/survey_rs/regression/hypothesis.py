"""What a test of some variables asks of the coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from survey_rs._frames import Bools, Floats
from survey_rs.regression.defects import Aliasing
from survey_rs.regression.single_cluster import SingleClusterTerms
from survey_rs.terms.layout import Layout


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That each of `columns` equals its entry of `bases`: another column, or zero for −1."""

    columns: np.ndarray
    bases: np.ndarray

    @classmethod
    def of(
        cls, positions: list[int], layout: Layout, aliasing: Aliasing, single: SingleClusterTerms
    ) -> Self:
        """That these variables have no effect, in any equation."""
        tested = layout.columns_of(positions) & (layout.owners >= 0)
        parts = [
            cls._of_columns(tested & (layout.equations == equation), layout, aliasing, single)
            for equation in range(layout.equations[-1] + 1)
        ]
        return cls(*np.hstack([(part.columns, part.bases) for part in parts]))

    @classmethod
    def _of_columns(
        cls, tested: Bools, layout: Layout, aliasing: Aliasing, single: SingleClusterTerms
    ) -> Self:
        """That the `tested` columns are zero, as far as the sample can say."""
        tested = tested & ~single.in_one_cluster & ~aliasing.shared(layout, tested)
        tested &= aliasing.estimable(layout)
        bases = np.full(layout.width, -1)
        # In place of a reference level in one cluster, the first sound level serves.
        for position in layout.touched(tested & single.reference_in_one_cluster):
            first, *others = np.flatnonzero(tested & (layout.owners == position))
            tested[first], bases[others] = False, first
        return cls(np.flatnonzero(tested), bases[tested])

    def contrasts(self, values: Floats) -> Floats:
        """The differences, on the last axis."""
        return values[..., self.columns] - np.where(self.bases < 0, 0, values[..., self.bases])

    def covariance(self, of_coefficients: Floats) -> Floats:
        return self.contrasts(self.contrasts(of_coefficients).T)

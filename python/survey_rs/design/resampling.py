"""A design's methods for replicates and folds."""

from typing import Self

import polars as pl

from survey_rs._errors import SurveyError
from survey_rs.design.base import DesignBase

#: `replicate_weights()` refuses to build a frame of more cells than this (16 GB).
MAX_EXPORTED_CELLS = 2_000_000_000


class Resampling(DesignBase):
    """The part of `Design` that draws on its clusters again."""

    __slots__ = ()

    def bootstrap(self, replicates: int = 500, seed: int = 0) -> Self:
        """This design with variances from Rao and Wu's bootstrap of its first-stage clusters.

        Args:
            replicates: How many sets of weights to draw.
            seed: Fixes the draws.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.bootstrap(200).replicate_weights().shape
            (183, 200)
        """
        self._check_resampling("bootstrap")
        return self._with(self._data, self._scheme.bootstrap(replicates, seed))

    def jackknife(self) -> Self:
        """This design with variances from dropping each first-stage cluster in turn.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.jackknife().mean("api00")["se"].round(1).item()
            26.6
        """
        self._check_resampling("jackknife")
        return self._with(self._data, self._scheme.jackknife())

    def replicate_weights(self) -> pl.DataFrame:
        """A column of weights per replicate: `replicate_1`, `replicate_2` and so on.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.jackknife().replicate_weights().columns[:2]
            ['replicate_1', 'replicate_2']
        """
        count = len(self.replicate_scales())
        if count * self._data.height > MAX_EXPORTED_CELLS:
            raise SurveyError(
                f"{count:,} replicates of {self._data.height:,} rows pass the export limit of "
                f"{MAX_EXPORTED_CELLS:,} weights. Export a subset at a time."
            )
        # Nothing can change the adjusted weights that a design keeps, so they are shared.
        sets = self._scheme.replicate_weights(range(count))
        columns = (w.copy() if w.flags.writeable else w for w in sets)
        return pl.DataFrame({f"replicate_{r + 1}": w for r, w in enumerate(columns)})

    def replicate_scales(self) -> list[float]:
        """The c_r in the variance Σ c_r (θ_r − θ)², to publish with `replicate_weights()`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> round(design.jackknife().replicate_scales()[0], 3)
            0.933
        """
        if self._scheme.replication is None:
            raise SurveyError("This design has no replicates. Call bootstrap() or jackknife().")
        return self._scheme.replicates.scales.tolist()

    def folds(self, k: int, seed: int = 0) -> pl.Series:
        """A fold number from 0 to k − 1 for each row. Clusters stay whole; strata are spread.

        Args:
            k: The number of folds.
            seed: Fixes which clusters go together.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.folds(3).unique().sort().to_list()
            [0, 1, 2]
        """
        return pl.Series("fold", self._scheme.folds(k, seed), dtype=pl.Int64)

    def _check_resampling(self, method: str) -> None:
        if self._scheme.is_published:
            raise SurveyError(
                f"This design has published replicate weights, which already give its variances. "
                f"A {method} of its rows would miss the clustering that they stand for."
            )

"""The data that a model was fitted on, for questions about columns that it does not use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from survey_rs._frames import Indices, column, frame_of
from survey_rs.design.data import DesignData


@dataclass(frozen=True, eq=False)
class Source:
    """A design's data, shared and not copied. It is never saved, pickled or sent to a worker."""

    data: DesignData
    #: Each row's number in the whole sample, unless the frame is the whole sample.
    rows: Indices | None

    def columns(self, names: Sequence[str], row_numbers: Indices) -> pl.DataFrame:
        """These columns, in these rows of the whole sample."""
        places: np.ndarray = row_numbers
        if self.rows is not None:
            order = np.argsort(self.rows, kind="stable")
            places = order[np.searchsorted(self.rows, row_numbers, sorter=order)]
        frame = self.data.read(names)
        return frame_of(column(frame, name).alias("").gather(places).alias(name) for name in names)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

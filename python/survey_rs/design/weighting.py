"""A design's methods for adjusting its weights, and for showing what that did."""

# So that `help` shows the names of these types, and not the long unions behind them.
from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted
from survey_rs._frames import Columns, column_names
from survey_rs.design.base import DesignBase
from survey_rs.plots.canvas import read_labels
from survey_rs.plots.weights import WeightsAfter, plot_weights
from survey_rs.weighting import Totals, Trimming, read_margins
from survey_rs.weighting.summary import describe_step, response_cells, stages, weight_table
from survey_rs.weighting.targets import read_targets

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Weighting(DesignBase):
    """The part of `Design` that adds weight steps."""

    __slots__ = ()

    def calibrate(
        self,
        totals: Totals,
        method: Literal["raking", "linear"] = "raking",
        *,
        bounds: tuple[float | None, float | None] | None = None,
        missing: Literal["raise", "keep"] = "raise",
        within: Columns | None = None,
    ) -> Self:
        """This design with weights that reproduce known totals, and variances that reflect it.

        A margin holds counts, or shares that sum to within 1% of 1 or of 100. With shares alone,
        the weights sum to that 1 or 100. Beside a whole margin, another may list only some of its
        levels, and the rest share what is left.

        Args:
            totals: Maps a numeric column to its total, a category to `{level: count}`, and a tuple
                of categories to `{(level, level): count}`. Or a table from `total`, or a list of
                them. They count as exact, so a survey's should be from a far larger one.
            method: `"raking"` multiplies weights by exp(x'λ), `"linear"` by 1 + x'λ.
            bounds: The least and the largest factor, once the weights are scaled to the totals.
                Unlike `trim`, they keep the totals met.
            missing: `"keep"` meets each margin among the rows that have it.
            within: Columns, such as the wave, whose groups are each calibrated alone. They share
                any margin that is not crossed with these columns.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> raked = design.calibrate({"stype": {"E": 4421, "H": 755, "M": 1018}})
            >>> raked.total("stype")["estimate"].round().to_list()
            [4421.0, 755.0, 1018.0]
            >>> shares = {"stype": {"E": 71, "H": 12, "M": 16}, "awards": {"No": 33, "Yes": 67}}
            >>> raked = design.calibrate(shares, bounds=(0.5, 2))
            >>> raked.mean("awards")["estimate"].round(2).to_list()
            [0.33, 0.67]
        """
        data, scheme = self._data, self._scheme
        waves = column_names(data.header, within, "within")
        targets = read_targets(totals, data.header.columns)
        frame = data.read([*waves, *(name for target in targets for name in target.inputs)])
        step = read_margins(
            frame,
            scheme.sample_weights,
            scheme.row_numbers,
            targets,
            method,
            bounds,
            missing,
            waves,
        )
        if negative := int(np.count_nonzero(step.after < 0)):
            raise SurveyError(
                f"Linear calibration makes {counted(negative, 'weight')} negative (down to "
                f'{step.after.min():.4g}). Use bounds=, method="raking", or fewer margins.'
            )
        return self._with(data, scheme.then(step))

    def trim(
        self, upper: float | None, lower: float | None = None, *, within: Columns | None = None
    ) -> Self:
        """This design with its extreme weights cut off, and the others scaled to keep their sum.

        After `calibrate` it moves the margins, and `weight_summary()` shows by how much.

        Args:
            upper: The largest weight, in multiples of the mean weight. It is not a percentile.
            lower: Likewise, the least.
            within: Columns, such as the wave, whose groups are each trimmed about their own mean.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
            >>> weights = design.trim(3).weights
            >>> round(weights.max() / weights.mean(), 6)
            3.0
        """
        data, scheme = self._data, self._scheme
        waves = [data.column(name) for name in column_names(data.header, within, "within")]
        step = Trimming.read(scheme.sample_weights, scheme.row_numbers, waves, upper, lower)
        return self._with(data, scheme.then(step))

    def weight_summary(self) -> pl.DataFrame:
        """A row for the base weights, and one for those after each step.

        | Column | Meaning |
        | --- | --- |
        | `step` | `base`, `nonresponse`, `calibrate` or `trim` |
        | `n`, `sum`, `min`, `max`, `cv` | of the positive weights |
        | `deff`, `effective_n` | Kish's design effect 1 + cv², and n over it |
        | `worst_margin`, `worst_gap` | the total that is missed most, and by how much |

        The totals are those of the calibrations so far, or else of the next. A level's gap is its
        share less its target share, and a number's is relative to its total.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> raked = design.calibrate({"stype": {"E": 4421, "H": 755, "M": 1018}})
            >>> raked.weight_summary().select("step", pl.col("deff", "worst_gap").round(2)).rows()
            [('base', 1.0, 0.07), ('calibrate', 1.04, 0.0)]
        """
        return weight_table(self._scheme)

    def plot_weights(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> Figure:
        """A histogram of the weights after each step, with their range and design effect.

        Args:
            ax: Matplotlib axes to draw on; by default, those of a new figure.
            labels: Text to show for the names of columns, or of steps.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
            >>> figure = design.trim(3).plot_weights(labels={"base": "As sampled"})
        """
        text = read_labels(labels)
        if not self._scheme.weights.any():
            raise SurveyError("There is no row with a positive weight to plot. Widen the subset.")
        steps = [
            WeightsAfter(text.get(s.name, s.name), describe_step(s.step, text), s.weights, s.deff)
            for s in stages(self._scheme)
        ]
        return plot_weights(steps, ax)

    @property
    def response_cells(self) -> pl.DataFrame | None:
        """After `sv.adjust_nonresponse`, each `cell` of the last such step, with its `rule`.

        `n` and `weight` are of its eligible rows. `rate` is the weighted share of them that are
        `respondents`, and `factor` is its inverse.
        """
        return response_cells(self._scheme)

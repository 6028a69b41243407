"""What the results of all three methods share: their estimates and their diagnostics."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted
from survey_rs._frames import Columns, Outcome, inputs_of
from survey_rs._inference import Domains
from survey_rs._jobs import using_threads
from survey_rs._models import Summarized
from survey_rs._summary import format_number
from survey_rs._variance import Intervals
from survey_rs.design import Design
from survey_rs.nonprob.balance import balance_table
from survey_rs.nonprob.observed import VolunteerColumns
from survey_rs.nonprob.weighting import Weighting, effective_size
from survey_rs.stats.descriptive import Descriptive
from survey_rs.stats.observed import Observed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Each group takes a pass over both samples.
MAX_GROUPS = 20_000


class VolunteerResult(Descriptive, Summarized):
    """Estimates from volunteers, adjusted to a reference sample.

    Beside a design's columns, each table of estimates has:

    | Column | Meaning |
    | --- | --- |
    | `naive` | the volunteers' own estimate |
    | `se_reference`, `se_sample` | the parts of `se` that come from each sample |
    | `residual` | an estimate of what the method's own model leaves uncorrected |
    | `n_sample` | the volunteers in the group |
    """

    @property
    def overlap(self) -> pl.DataFrame:
        """Per variable, the shares of the reference's weight that no volunteer matches.

        They are at `unseen_levels` (`unseen_share`), null where no volunteer is (`null_share`), or
        beyond the volunteers' range (`outside_share`).
        """
        return self._weighting.samples.overlap.clone()

    @property
    def balance(self) -> pl.DataFrame:
        """Each predictor's mean or share in the `sample`, once `weighted`, and in the `reference`.

        `before` and `after` are the gaps to the reference, in its standard deviations.
        """
        return self._balance.clone()

    @property
    def effective_size(self) -> float:
        """Kish's (Σ d)² / Σ d²: how many equally weighted volunteers the sample is worth."""
        return effective_size(self._weighting.weights)

    def plot(self) -> "Figure":
        """The balance and the overlap, and for a model of y its fit and what it changes.

        Examples:
            >>> census = sv.datasets.load("apipop")
            >>> volunteers = census.filter(pl.col("snum") % 100 > pl.col("meals") - 10)
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> weighted = sv.pseudo_weights(volunteers, design, ["meals", "stype"])
            >>> figure = weighted.plot()
        """
        from survey_rs.plots.matching import Overlap, plot_diagnostics

        with using_threads(self._threads):
            weighting, samples = self._weighting, self._weighting.samples
            weights = (samples.weights, weighting.weights, samples.reference_weights)
            overlap = Overlap(*weighting.log_odds, *weights)
            return plot_diagnostics(self.balance, overlap, *self._outcome_panels())

    @property
    @abstractmethod
    def _weighting(self) -> Weighting:
        """The weights that the diagnostics describe."""

    @property
    def _intervals(self) -> Intervals:
        return self._weighting.samples.intervals

    def _outcome_panels(self) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
        """For the plot: the estimates, and the held-out outcomes by band of their predictions."""
        return None, None

    @cached_property
    def _balance(self) -> pl.DataFrame:
        return balance_table(self._weighting)

    def _facts(self) -> str:
        samples, gaps = (
            self._weighting.samples,
            self._balance.select(pl.col("before", "after").abs()),
        )
        before, after = (format_number(round(gap or 0.0, 3)) for gap in gaps.max().row(0))
        size = samples.population_size
        population = "unknown size" if size is None else format_number(size)
        unmatched = samples.overlap.select(pl.selectors.float()).to_numpy().sum(1).max()
        weighted = int(np.count_nonzero(samples.reference_weights))
        outside = int(np.count_nonzero(~samples.sources.in_scope))
        scope = f" ({outside:,} outside the reference's subset left out)" if outside else ""
        return (
            f"{counted(samples.height, 'volunteer')}{scope}, worth {self.effective_size:,.0f} once "
            f"weighted; {counted(weighted, 'reference row')}, for a "
            f"population of {population}\n"
            f"Propensity: {self._weighting.name}\n"
            f"Largest gap in a predictor, in standard deviations: {before} before, {after} after\n"
            f"Largest share of the reference that a predictor leaves unmatched: {unmatched:.1%}"
        )

    def _explain_gaps(self, domains: Domains, seen: Sequence[Observed]) -> str | None:
        sizes = [each.sample_sizes[1] for each in seen if isinstance(each, VolunteerColumns)]
        clusters = np.min(sizes, axis=0)
        causes = {"no volunteers": clusters == 0, "volunteers from one cluster": clusters == 1}
        found = [f"{cause} for {domains.describe(at)}" for cause, at in causes.items() if at.any()]
        if not found:
            return None
        return (
            f"There are {', and '.join(found)}. Nothing can check an estimate there, so its "
            "interval is null. Merge groups, or check that both files label them alike."
        )


def read_domains(design: Design, by: Columns | None) -> Domains:
    domains = design._domains(by)
    if domains.groups.count > MAX_GROUPS:
        raise SurveyError(
            f"by makes {domains.groups.count:,} groups; the limit is {MAX_GROUPS:,}. Merge some."
        )
    return domains


def has_inputs(frame: pl.DataFrame, items: Sequence[Outcome], source: pl.DataFrame) -> bool:
    """Whether `frame` has the columns that these names and expressions read in `source`."""
    return all(name in frame.columns for item in items for name in inputs_of(item, source))

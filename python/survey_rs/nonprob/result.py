"""What the results of all three methods share: their estimates and their diagnostics."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_number, counted
from survey_rs._frames import Columns, Outcome
from survey_rs._frames.columns import as_list, label_of
from survey_rs._inference import Domains, Labelled
from survey_rs._jobs import using_threads
from survey_rs._models import Summarized
from survey_rs._summary import format_number
from survey_rs._variance import Intervals
from survey_rs._variance.kish import effective_size
from survey_rs.nonprob.balance import balance_table
from survey_rs.nonprob.groups import GroupReader
from survey_rs.nonprob.observed import VolunteerColumns
from survey_rs.nonprob.pooling import pooled_means
from survey_rs.nonprob.scope import can_read
from survey_rs.nonprob.sensitivity import sensitivities
from survey_rs.nonprob.unmatched import unmatched_of
from survey_rs.nonprob.weighting import Weighting
from survey_rs.stats.descriptive import Descriptive
from survey_rs.stats.observed import Observed
from survey_rs.stats.standardize import Standard

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The summary counts a weight below this share of the mean as all but lost.
SLIGHT_WEIGHT = 0.01
#: It names so many of the unmatched regions.
SHOWN_REGIONS = 3


class VolunteerResult(Descriptive, Summarized):
    """Estimates from volunteers, of what a design's methods would give on the population.

    `by` and `where` may read columns of either sample. Each table of estimates has these columns:

    | Column | Meaning |
    | --- | --- |
    | `n`, `n_sample` | the volunteers in the group who answered |
    | `n_reference` | the reference's rows in the group |
    | `naive` | the volunteers' own estimate |
    | `se_reference`, `se_sample` | the parts of `se` that come from each sample |
    | `residual` | what a correction by the default weights would add; the interval allows for it |
    """

    def mean(
        self,
        y: Columns | None = None,
        by: Columns | None = None,
        *,
        standardize: Standard | None = None,
        pool: bool = False,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """The population's mean, or each level's share.

        Args:
            y: Names, selectors or expressions. A result that was fitted to its outcomes takes all
                of them by default.
            by: Names, selectors or expressions of either sample, which make the groups.
            standardize: As in `Design.mean`.
            pool: Whether each group borrows strength from the others, as far as they prove to be
                alike. This suits many small areas, and gives one without volunteers an interval.
            details: As in `Design.mean`.
            confidence: The level of the intervals. Pooled ones hold on average over the groups.

        Examples:
            >>> census = sv.datasets.load("apipop")
            >>> weighted = sv.pseudo_weights(census[::9], sv.Design(census, census=True), "meals")
            >>> counties = weighted.mean("api00", by=pl.col("cnum") // 3, pool=True)
            >>> direct = weighted.mean("api00", by=pl.col("cnum") // 3)
            >>> counties["se"].mean() < direct["se"].mean()
            True
        """
        if not isinstance(pool, bool | np.bool_):
            raise SurveyError(f"pool must be True or False; got {pool!r}.")
        if not pool:
            return self._means(y, by, standardize, details, confidence)
        if standardize is not None:
            raise SurveyError("Pooled means cannot be standardized. Give one of the two options.")
        return self._tabulate(pooled_means, y, by, confidence, details=details)

    def sensitivity(
        self,
        y: Columns | None = None,
        phi: float | Sequence[float] = (0, 0.25, 0.5, 0.75, 1),
        *,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """The mean, were volunteering to depend on the outcome itself. `sv.plot` draws it.

        People volunteer by (1 − φ)·X + φ·y, where X is y's prediction from x, and both are
        standardized (Little, West, Boonstra and Hu 2020). No data can tell φ. The better x predicts
        y, the less it matters.

        Args:
            y: As in `mean`.
            phi: Values of φ, from 0, where x explains who volunteers, as `mean` assumes, to 1,
                where y alone does.
            confidence: The level of the intervals.

        Returns:
            The table of `mean`, with a row for each `phi`.

        Examples:
            >>> census = sv.datasets.load("apipop")
            >>> volunteers = census.filter(pl.col("snum") % 500 < pl.col("api00") - 400)
            >>> weighted = sv.pseudo_weights(volunteers, sv.Design(census, census=True), "meals")
            >>> high, low = weighted.sensitivity("api00", phi=[0, 1])["estimate"]
            >>> low < census["api00"].mean() + 5 < high
            True
        """
        given: list[Any] = as_list(phi)  # type: ignore[arg-type]
        if not (phis := [float(check_number("phi", each, 0, 1, ends="[]")) for each in given]):
            raise SurveyError("phi is empty. Give a number, or a list of them.")

        def rows(observed: VolunteerColumns) -> Iterator[Labelled]:
            return sensitivities(observed, phis)

        return self._tabulate(rows, y, None, confidence)

    @property
    def overlap(self) -> pl.DataFrame:
        """Per variable, the shares of the reference's weight that no volunteer matches.

        They are at `unseen_levels` (`unseen_share`), null where no volunteer is (`null_share`),
        beyond the volunteers' range (`outside_share`), or in the `unmatched` regions that the
        variable helps to mark out (`joint_share`).
        """
        samples = self._weighting.samples
        regions = unmatched_of(samples).regions
        shares = [
            sum(region.share for region in regions if name in region.variables)
            for name in samples.predictors.names
        ]
        return samples.overlap.with_columns(joint_share=pl.Series(shares, dtype=pl.Float64))

    @property
    def unmatched(self) -> pl.DataFrame:
        """Each region of x without volunteers: `where` it is, and its `share` of the population.

        Intervals allow for any answer there, from the volunteers' 5th percentile to their 95th.
        """
        rows = [(each.where, each.share) for each in unmatched_of(self._weighting.samples).regions]
        return pl.DataFrame(rows, {"where": pl.String, "share": pl.Float64}, orient="row")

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

    def plot(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """The balance and the overlap, and for a model of y what it changes and its fit.

        Args:
            ax: The matplotlib axes to draw on: one for each panel, or fewer for the first panels.
            labels: The text to show for the name of a predictor or an outcome.

        Examples:
            >>> census = sv.datasets.load("apipop")
            >>> volunteers = census.filter(pl.col("snum") % 100 > pl.col("meals") - 10)
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> weighted = sv.pseudo_weights(volunteers, design, ["meals", "stype"])
            >>> figure = weighted.plot(labels={"meals": "subsidized meals, %"})
        """
        from survey_rs.plots.matching import Overlap, plot_diagnostics

        with using_threads(self._threads):
            weighting, samples = self._weighting, self._weighting.samples
            weights = (samples.weights, weighting.weights, samples.reference_weights)
            overlap = Overlap(*weighting.log_odds, *weights, unmatched_of(samples).rows)
            return plot_diagnostics(self.balance, overlap, *self._outcome_panels(), ax, labels)

    @property
    @abstractmethod
    def _weighting(self) -> Weighting:
        """The weights that the diagnostics describe."""

    @property
    @abstractmethod
    def _groups(self) -> GroupReader: ...

    @property
    def _intervals(self) -> Intervals:
        return self._weighting.samples.intervals

    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        return self._groups.items(by)

    def _domains(self, by: Columns | None) -> Domains:
        return self._groups.domains(by)

    def _outcome_panels(self) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
        """For the plot: the estimates, and the held-out outcomes by band of their predictions."""
        return None, None

    @cached_property
    def _balance(self) -> pl.DataFrame:
        return balance_table(self._weighting)

    def _facts(self) -> str:
        weighting, samples = self._weighting, self._weighting.samples
        gaps = self._balance.select(pl.col("before", "after").abs())
        before, after = (format_number(round(gap or 0.0, 3)) for gap in gaps.max().row(0))
        size, unmatched = samples.population_size, unmatched_of(samples)
        population = "unknown size" if size is None else format_number(size)
        rows = counted(int(np.count_nonzero(samples.reference_weights)), "row")
        reference = f"a census in {rows}" if samples.reference_is_census else f"{rows} of reference"
        lines = [
            f"{counted(samples.height, 'volunteer')}, worth {self.effective_size:,.0f} once "
            f"weighted; {reference}, for a population of {population}",
            *self._losses(),
            *(
                f"The volunteers lack the columns to be cut as the reference is, to {label_of(c)}"
                for c in samples.sources.reference.conditions
                if not can_read(samples.sources.sample._data.header, c)
            ),
            f"Propensity: {weighting.name}",
            f"Weights: design effect {samples.height / self.effective_size:.2f}; the largest is "
            f"{weighting.weights.max() / weighting.weights.mean():.1f} times the mean",
            f"Largest gap in a predictor, in standard deviations: {before} before, {after} after",
            f"Share of the population unmatched by any volunteer: {unmatched.share:.1%}",
            *(f"  {r.share:.1%} where {r.where}" for r in unmatched.regions[:SHOWN_REGIONS]),
        ]
        return "\n".join(lines)

    def _losses(self) -> Iterator[str]:
        """A line for each way in which some volunteers count for nothing."""
        sources, weights = self._weighting.samples.sources, self._weighting.weights
        is_slight = (weights > 0) & (weights < SLIGHT_WEIGHT * weights.mean())
        has_no_weight = sources.in_scope & (sources.sample.scheme.weights == 0)
        causes = {
            "Left out, as outside the reference's subset: {}": ~sources.in_scope,
            "Left out, as their own weight is zero: {}": has_no_weight,
            "{} get no weight, for a level or a null that the reference lacks": weights == 0,
            f"{{}} get under {SLIGHT_WEIGHT:.0%} of the mean weight": is_slight,
        }
        for line, rows in causes.items():
            if count := int(np.count_nonzero(rows)):
                line = line.replace(" get ", " gets ") if count == 1 else line
                yield line.format(counted(count, "volunteer"))

    def _explain_gaps(self, domains: Domains, seen: Sequence[Observed]) -> str | None:
        columns = [each for each in seen if isinstance(each, VolunteerColumns)]
        answers, clusters = np.min([each.sample_sizes for each in columns], axis=0)
        volunteers = np.min([each.volunteers for each in columns], axis=0)
        causes = {
            "no volunteers": volunteers == 0,
            "no volunteers who answered": (volunteers > 0) & (answers == 0),
            "only volunteers who get no weight": (answers > 0) & (clusters == 0),
            "volunteers from one cluster": clusters == 1,
        }
        found = [f"{cause} for {domains.describe(at)}" for cause, at in causes.items() if at.any()]
        if not found:
            return None
        return (
            f"There are {', and '.join(found)}. Nothing can check an estimate there, so its "
            "interval is null. Merge groups, or check that both files label them alike."
        )

"""Pseudo-weights: one weight per volunteer, for any outcome."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_count, check_number, warn
from survey_rs._frames import Columns, Floats, FrameLike, Outcome, Unseen
from survey_rs._frames.columns import read_condition
from survey_rs._inference import Domains
from survey_rs._jobs import using_threads
from survey_rs._models import Summary, as_design
from survey_rs._models.learner import RunOptions
from survey_rs._variance import NO_GROUP, Grouping, Published, Scheme, Structure
from survey_rs.design import Design
from survey_rs.design.published import MAX_PUBLISHED
from survey_rs.learners.shorthands import LearnerLike
from survey_rs.nonprob.balance import warn_of_poor_weights
from survey_rs.nonprob.estimators import PseudoWeightEstimator
from survey_rs.nonprob.outcomes import Answers
from survey_rs.nonprob.propensity import fit_propensity, resolve_propensity
from survey_rs.nonprob.replicates import replicate_pseudo_weights
from survey_rs.nonprob.result import VolunteerResult, has_inputs, read_domains
from survey_rs.nonprob.samples import Sources
from survey_rs.nonprob.splines import splines_of
from survey_rs.nonprob.weighting import Trimmed, Weighting
from survey_rs.regression import GlmOptions


@dataclass(frozen=True, eq=False, repr=False)
class PseudoWeights(VolunteerResult):
    """Weights that carry volunteers to the population. See `pseudo_weights`.

    `y` and `by` name columns of the sample. A volunteer whose `y` is null leaves that estimate.
    """

    _final: Weighting
    _linearized: Weighting
    #: The weights that `residual` is measured against, where it counts in the variance.
    _check: Weighting | None
    _threads: int | None

    @property
    def weights(self) -> pl.Series:
        """A weight per row of the sample. They average 1 if the population's size is unknown."""
        return pl.Series("pseudo_weight", self._for_every_row(self._final.weights))

    def design(
        self,
        replicates: int = 200,
        seed: int = 0,
        *,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> Design:
        """The sample as a design, whose bootstrap replicates refit the propensity on both samples.

        Every `fit_*` takes it. `replicate_weights()` and `replicate_scales()` export it.

        Args:
            replicates: How many sets of weights to fit.
            seed: Fixes the resampling.
            progress: Whether to show a bar; by default, only for a long interactive job.
            executor: Spreads the repeated fits over its workers.

        Examples:
            >>> census = sv.datasets.load("apipop")
            >>> volunteers = census.filter(pl.col("snum") % 100 > pl.col("meals") - 10)
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> weighted = sv.pseudo_weights(volunteers, design, ["meals", "stype"])
            >>> weighted.design(replicates=20).replicate_weights().width
            20
        """
        count = check_count("replicates", replicates, 2, MAX_PUBLISHED)
        samples = self._final.samples
        with using_threads(self._threads):
            sets = replicate_pseudo_weights(
                self._final, count, RunOptions(seed, progress, executor)
            )
        df = min(
            count - 1,
            samples.scheme.degrees_of_freedom,
            samples.reference_scheme.degrees_of_freedom,
        )
        columns = tuple(map(self._for_every_row, sets))
        sample = samples.sources.sample
        clusters = None
        if sample.scheme.is_clustered:
            clusters = np.unique(sample.scheme.clusters, return_inverse=True)[1].astype(np.uint32)
        scheme = Scheme(
            self._for_every_row(self._final.weights),
            Structure.of_clusters(sample.data.height, clusters),
            replication=Published("bootstrap", columns, np.full(count, 1 / count), df=float(df)),
            intervals=sample.scheme.intervals,
        )
        return Design._assemble(sample.data, scheme, sample.design_columns)

    @property
    def _weighting(self) -> Weighting:
        return self._final

    def _for_every_row(self, weights: Floats) -> Floats:
        samples = self._final.samples
        whole = np.zeros(samples.sources.sample.data.height)
        whole[samples.rows] = weights
        return whole

    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        return self._final.samples.sources.sample._by_items(by)

    def _domains(self, by: Columns | None) -> Domains:
        sources = self._final.samples.sources
        domains, reference = read_domains(sources.sample, by), sources.reference.data
        if domains.by and has_inputs(reference, domains.by, sources.sample.data):
            wanted = Domains.read(reference, domains.by)
            if (absent := wanted.place_among(domains) == NO_GROUP).any():
                warn(
                    f"There are no volunteers for {wanted.describe(absent)}, so no estimate either."
                )
        return domains

    def _outcomes(self, y: Columns | None, domains: Domains) -> Sequence[Outcome]:
        return self._final.samples.sources.sample._outcomes(y, domains)

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> PseudoWeightEstimator:
        final, samples = self._final, self._final.samples
        frame, count = samples.sources.sample.data, domains.groups.count
        outcomes = [Answers.read(item, samples) for item in columns]
        used = final.weights > 0
        for outcome in outcomes:
            if not (used := used & ~np.isnan(outcome.values)).any():
                raise SurveyError(
                    f"Column {outcome.name!r} has no known value in a row of positive weight."
                )
        if where is not None:
            used &= read_condition(frame, where, "where")[samples.rows]
        groups = Grouping(domains.groups.codes[samples.rows], count).where(used)
        # The groups are the volunteers' own, so no reference row needs a place in them.
        nowhere = Grouping(np.empty(0, np.uint32), count)
        check = self._check or splines_of(samples)
        weightings = final, self._linearized, check, self._check is not None
        return PseudoWeightEstimator(samples, outcomes, groups, nowhere, *weightings)

    def _summary(self) -> Summary:
        facts = self._facts()
        if self._final.samples.population_size is None:
            facts += "\nThe weights are those of a very large population, scaled to mean 1."
        return Summary("Pseudo-weights", [facts, self.balance])


def pseudo_weights(
    sample: Design | FrameLike,
    reference: Design | FrameLike,
    x: Columns,
    *,
    learner: LearnerLike = "glm",
    calibrate: bool = False,
    trim: float | None = None,
    population_size: float | None = None,
    categorical: Columns = (),
    unseen: Unseen = "raise",
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> PseudoWeights:
    """Weights each volunteer by the inverse of its estimated chance p of volunteering.

    For `"glm"`, p is logistic in x and solves Σ x over the volunteers = Σ w·p·x over the reference
    (Chen, Li and Wu 2020). Any other learner tells the two samples apart, and its odds are the
    weights. Means divide by the sum of the weights, and variances include the fit of p.

    Args:
        sample: The volunteers: a frame, or a `Design` if they have weights or clusters.
        reference: The probability sample.
        x: The predictors, which both samples must have.
        learner: `"glm"`, `"splines"` (logistic, with curves and interactions), or any other
            learner, which is then cross-fitted.
        calibrate: Make the weighted totals of x equal the reference's.
        trim: The quantile at which the weights are capped. Their total is kept.
        population_size: The number of units in the population, if the reference's weights do not
            sum to it. Where neither gives it, the weights are those of a very large population.
        categorical: Columns of numbers that are codes.
        unseen: `"average"` goes on when over 5% of the reference has levels that no volunteer has.
        threads: By default, every core. The result is the same at any count.
        seed: Fixes the folds, and the learner's own draws.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the repeated fits over its workers.

    Examples:
        >>> census = sv.datasets.load("apipop")
        >>> volunteers = census.filter(pl.col("snum") % 100 > pl.col("meals") - 10)
        >>> reference = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> weighted = sv.pseudo_weights(volunteers, reference, ["meals", "stype"], calibrate=True)
        >>> round(weighted.weights.sum())
        6194
    """
    chosen, run = resolve_propensity(learner, "learner"), RunOptions(seed, progress, executor)
    if not isinstance(calibrate, bool | np.bool_):
        raise SurveyError(f"calibrate must be True or False; got {calibrate!r}.")
    if trim is not None:
        trim = check_number("trim, a quantile,", trim, 0, 1, ends="(]")
    with using_threads(threads):
        sources = Sources.read(
            as_design(sample), reference, x, categorical, unseen, population_size
        )
        samples = sources.pair(ordinal=chosen._ordinal if chosen else ())
        fit = fit_propensity(samples, chosen, run, calibrate)
        warn_of_poor_weights(fit)
        final = fit if trim in (None, 1) else Trimmed(fit, trim)
        if isinstance(chosen, GlmOptions) or (chosen is None and not calibrate):
            result = PseudoWeights(final, final, None if final is fit else fit, threads)
        else:
            # No formula follows a learner's fit, but the splines estimate the same propensity.
            result = PseudoWeights(final, splines_of(samples), splines_of(samples), threads)
    if isinstance(chosen, GlmOptions) and samples.population_size is None:
        warn(
            "The reference weights do not give the population's size, so the pseudo-weights are "
            "those of a very large population, and totals are refused. Pass population_size=."
        )
    return result

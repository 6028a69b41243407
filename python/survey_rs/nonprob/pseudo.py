"""Pseudo-weights: one weight per volunteer, for any outcome."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_count, check_number, warn
from survey_rs._frames import Columns, Floats, FrameLike, Outcome, Unseen
from survey_rs._inference import Domains
from survey_rs._jobs import using_threads
from survey_rs._models import Summary, as_design
from survey_rs._models.learner import Learner, RunOptions
from survey_rs._variance import NO_GROUP, Published, Scheme, Structure
from survey_rs.design import Design
from survey_rs.design.published import MAX_PUBLISHED
from survey_rs.learners.shorthands import LearnerLike
from survey_rs.nonprob.balance import warn_of_poor_weights
from survey_rs.nonprob.estimators import WeightedEstimator
from survey_rs.nonprob.groups import GroupReader
from survey_rs.nonprob.outcomes import Answers, Missing, check_missing
from survey_rs.nonprob.propensity import fit_propensity, resolve_propensity
from survey_rs.nonprob.replicates import replicate_pseudo_weights
from survey_rs.nonprob.result import VolunteerResult
from survey_rs.nonprob.samples import Samples, Sources
from survey_rs.nonprob.scope import can_read
from survey_rs.nonprob.trimming import Trimmed
from survey_rs.nonprob.weighting import Weighting
from survey_rs.regression import GlmOptions


@dataclass(frozen=True)
class WeightOptions:
    """How to weight any set of the volunteers."""

    learner: Learner | None
    calibrate: bool | None
    trim: float | None
    run: RunOptions

    @property
    def ordinal(self) -> tuple[str, ...]:
        return self.learner._ordinal if self.learner else ()

    def fit(self, samples: Samples) -> tuple[Weighting, Weighting | None]:
        """The weights, and others with less bias if they are linear or trimmed."""
        fit = fit_propensity(samples, self.learner, self.run, self.calibrate)
        warn_of_poor_weights(fit)
        final = fit if self.trim is None else Trimmed.at(fit, self.trim)
        if isinstance(self.learner, GlmOptions):
            return final, fit_propensity(samples, None, self.run)
        return final, None if final is fit else fit


@dataclass(frozen=True, eq=False, repr=False)
class PseudoWeights(VolunteerResult):
    """Weights that carry volunteers to the population. See `pseudo_weights`.

    `y` names any columns of the sample.
    """

    _final: Weighting
    _check: Weighting | None
    _options: WeightOptions
    _missing: Missing
    _threads: int | None
    #: Under `missing="impute"`, the weights of each set of volunteers who answered an outcome.
    _refits: dict[bytes, tuple[Weighting, Weighting | None]] = field(default_factory=dict)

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
        # Even where each row is its own cluster, these replicates hide none.
        if not sample.scheme.hides_clusters:
            clusters = np.unique(sample.scheme.clusters, return_inverse=True)[1].astype(np.uint32)
        scheme = Scheme(
            self._for_every_row(self._final.weights),
            Structure.of_clusters(sample._data.height, clusters),
            replication=Published("bootstrap", columns, np.full(count, 1 / count), df=float(df)),
            intervals=sample.scheme.intervals,
        )
        return Design._assemble(sample._data, scheme, sample.design_columns)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Whatever takes data asks for this last, and so gives the advice."""
        raise SurveyError("These are pseudo-weights. Call design() on them first, and pass that.")

    @property
    def _weighting(self) -> Weighting:
        return self._final

    def _for_every_row(self, weights: Floats) -> Floats:
        samples = self._final.samples
        whole = np.zeros(samples.sources.sample._data.height)
        whole[samples.rows] = weights
        return whole

    @property
    def _groups(self) -> GroupReader:
        return GroupReader.of(self._final.samples.sources, volunteers_first=True)

    def _domains(self, by: Columns | None) -> Domains:
        domains, reference = super()._domains(by), self._final.samples.sources.reference
        is_named = all(isinstance(item, str) for item in domains.by)
        header = reference._data.header
        if domains.by and is_named and all(can_read(header, item) for item in domains.by):
            wanted = reference._domains(domains.by)
            if (absent := wanted.place_among(domains) == NO_GROUP).any():
                warn(
                    f"There are no volunteers for {wanted.describe(absent)}, so no estimate either."
                )
        return domains

    def _outcomes(self, y: Columns | None, domains: Domains) -> Sequence[Outcome]:
        return self._final.samples.sources.sample._outcomes(y, domains)

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> WeightedEstimator:
        final, check, samples = self._final, self._check, self._final.samples
        outcomes, known = [Answers.read(item, samples) for item in columns], np.ones(1, bool)
        for outcome in outcomes:
            if not final.weights[known := known & outcome.known].any():
                raise SurveyError(
                    f"Column {outcome.name!r} has no known value in a row of positive weight."
                )
        if self._missing == "impute" and not known.all():
            if (key := np.packbits(known).tobytes()) not in self._refits:
                answered = self._for_every_row(known.astype(np.float64)) > 0
                pair = samples.sources.pair(answered, self._options.ordinal)
                self._refits[key] = self._options.fit(pair)
            final, check = self._refits[key]
            outcomes = [Answers.read(item, final.samples) for item in columns]
        membership = self._groups.membership(final.samples, domains, where)
        return WeightedEstimator(final, outcomes, membership, samples.sources.process, check)

    def _summary(self) -> Summary:
        facts = self._facts()
        if self._final.samples.population_size is None:
            facts += "\nThe weights are those of a very large population, scaled to mean 1."
        return Summary(
            "Pseudo-weights", [facts, self.balance.with_columns(pl.col("after").round(6))]
        )


def pseudo_weights(
    sample: Design | FrameLike,
    reference: Design | FrameLike,
    x: Columns,
    *,
    learner: LearnerLike = "splines",
    calibrate: bool | None = None,
    trim: float | None = None,
    population_size: float | None = None,
    missing: Missing = "exclude",
    categorical: Columns = (),
    unseen: Unseen = "raise",
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> PseudoWeights:
    """Weights each volunteer by the inverse of its estimated chance p of volunteering.

    By default a logistic regression with curves and interactions tells the two samples apart, and
    its odds are raked to the reference's size and totals of x. Means divide by the sum of the
    weights, and variances include the fit of p.

    Args:
        sample: The volunteers: a frame, or a `Design` if they have weights or clusters.
        reference: The probability sample or the census, as in `mass_impute`.
        x: The predictors, which both samples must have.
        learner: `"splines"`; `"glm"`, for a p that is logistic in x itself (Chen, Li and Wu 2020);
            or any other learner, which is then cross-fitted.
        calibrate: `True` makes the weighted totals of x equal the reference's, or raises. By
            default they come as near as the volunteers can bear, except under `"glm"`.
        trim: The quantile at which the weights are capped, such as 0.99. Their sum is kept, and
            any totals that they were raked to.
        population_size: The number of units in the population, if the reference's weights do not
            sum to it. For a `subset`, give the size of that part. Where neither gives it, the
            weights average 1.
        missing: As in `mass_impute`. Under `"impute"`, an estimate weights afresh the volunteers
            who answered; `weights` and `design()` stay those of all.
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
        >>> weighted = sv.pseudo_weights(volunteers, reference, ["meals", "stype"])
        >>> round(weighted.weights.sum())
        6194
    """
    chosen, run = resolve_propensity(learner, "learner"), RunOptions(seed, progress, executor)
    check_missing(missing)
    if not isinstance(calibrate, bool | np.bool_ | None):
        raise SurveyError(f"calibrate must be True, False or None; got {calibrate!r}.")
    if trim is not None and check_number("trim, a quantile,", trim, 0, 1, ends="(]") <= 0.5:
        raise SurveyError(
            f"trim is the quantile at which weights are capped, so {trim:g} would make them all "
            "alike. To cap the largest 5% of them, pass trim=0.95."
        )
    options = WeightOptions(chosen, calibrate, None if trim == 1 else trim, run)
    with using_threads(threads):
        sources = Sources.read(
            as_design(sample), reference, x, categorical, unseen, population_size
        )
        samples = sources.pair(ordinal=options.ordinal)
        final, check = options.fit(samples)
    result = PseudoWeights(final, check, replace(options, run=run.local()), missing, threads)
    if isinstance(chosen, GlmOptions) and samples.population_size is None:
        warn(
            "The reference weights do not give the population's size, so the pseudo-weights are "
            "those of a very large population, and totals are refused. Pass population_size=."
        )
    return result

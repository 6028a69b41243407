"""`mass_impute` and `doubly_robust`: from the user's arguments to the fitted models."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from survey_rs._errors import SurveyError, check_choice, check_count, listing
from survey_rs._frames import Columns, FrameLike, Outcome, Unseen, inputs_of, without_nan
from survey_rs._frames.columns import label_of, outcomes_of
from survey_rs._jobs import using_threads
from survey_rs._models import as_design
from survey_rs._models.learner import Learner, RunOptions
from survey_rs._variance import MAX_REPLICATES
from survey_rs.design import Design
from survey_rs.learners.shorthands import LearnerLike, resolve
from survey_rs.nonprob.balance import warn_of_poor_weights
from survey_rs.nonprob.donors import DEFAULT_DONORS, MAX_DONORS
from survey_rs.nonprob.imputation import DoublyRobust, MassImputation
from survey_rs.nonprob.matching import Imputation
from survey_rs.nonprob.outcomes import Answers, Missing, Model, check_missing
from survey_rs.nonprob.propensity import fit_propensity, resolve_propensity
from survey_rs.nonprob.samples import Sources
from survey_rs.nonprob.weighting import Weighting

#: With a smaller share of nulls than this, everyone is taken to be as likely to answer. The
#: correction by weights mends what little that misses.
LEAST_NULL_SHARE = 0.01

Learners: TypeAlias = LearnerLike | Mapping[str, LearnerLike]


def mass_impute(
    sample: Design | FrameLike,
    reference: Design | FrameLike,
    y: Columns,
    x: Columns,
    *,
    learner: Learners = "xgboost",
    donors: int | None = None,
    match_on: str | None = None,
    variance: Literal["linearized", "bootstrap"] = "linearized",
    replicates: int = 200,
    population_size: float | None = None,
    missing: Missing = "exclude",
    categorical: Columns = (),
    unseen: Unseen = "raise",
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> MassImputation:
    """Learns E[y | x] from volunteers, and predicts it for every row of a reference sample.

    The total is Σ wᵢ ŷᵢ over the reference, and the mean is that over Σ wᵢ. `residual` is the
    pseudo-weighted mean of the volunteers' cross-fitted residuals, an estimate of the model's bias.
    The interval is that of `doubly_robust`, which adds it, stretched to hold the estimate. Groups
    that x does not decide always have it added. All of it assumes that x explains who volunteers,
    as far as that bears on y.

    Args:
        sample: The volunteers: a frame, or a `Design` if they have weights or clusters.
        reference: The probability sample, or a `Design` with `census=True`. A frame counts as
            equally weighted. If it is a `subset`, volunteers who fail its conditions are left out.
        y: One outcome or several: numbers, Booleans or categories.
        x: The predictors, which both samples must have.
        learner: `"xgboost"`, `"glm"`, `"scad"`, `"tree"`, `"forest"`, a learner from
            `sv.learners`, or a scikit-learn estimator that takes `sample_weight`. Or a dict of them
            by outcome, such as an earlier result's `learners`.
        donors: Impute the observed values of this many volunteers, the nearest in predicted mean.
            Quantiles and distribution functions always use donors: 10 unless this is given.
        match_on: The outcome whose donors serve all, which keeps each donor's answers together.
        variance: `"bootstrap"` takes `se` from refits of the model, with its tuned settings, on
            `replicates` resamples of the volunteers, or on their design's published replicates.
        replicates: How many resamples `variance="bootstrap"` draws.
        population_size: The number of units in the population, if the reference's weights do not
            sum to it. Totals need it. For a `subset`, give the size of that part.
        missing: `"exclude"` leaves people with a null outcome outside its estimate, as a `Design`
            does, and as suits a question that not all were asked. `"impute"` takes nulls for
            skipped answers, and estimates for everyone.
        categorical: Columns of numbers that are codes.
        unseen: `"average"` goes on when over 5% of the reference has levels that no volunteer has.
        threads: By default, every core. The result is the same at any count.
        seed: Fixes the folds, the resamples, and the learner's own draws.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the repeated fits over its workers.

    Examples:
        >>> census = sv.datasets.load("apipop")
        >>> volunteers = census.filter(pl.col("snum") % 100 > pl.col("meals") - 10)
        >>> reference = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> matched = sv.mass_impute(volunteers, reference, "api00", ["meals", "ell", "stype"])
        >>> row = matched.mean().row(0, named=True)
        >>> row["lower"] < census["api00"].mean() < row["upper"] < row["naive"]
        True
    """
    check_choice("variance", variance, ("linearized", "bootstrap"))
    check_count("replicates", replicates, 2, MAX_REPLICATES)
    count = DEFAULT_DONORS if donors is None else check_count("donors", donors, 1, MAX_DONORS)
    chosen, run = _Choices.read(learner), RunOptions(seed, progress, executor)
    with using_threads(threads):
        sources, answers = _read(sample, reference, y, x, categorical, unseen, population_size)
        if match_on is not None and match_on not in (names := [label_of(y) for y in answers]):
            raise SurveyError(
                f"match_on must be one of the outcomes, {listing(names)}; got {match_on!r}."
            )
        outcomes = _weigh(sources, answers, chosen, None, missing, run)
        models = {
            name: Model.fit(weighting.samples, outcome, chosen.of(name), run)
            for name, (outcome, weighting) in outcomes.items()
            if donors is None or match_on in (None, name)
        }
        scheme = None
        if variance == "bootstrap":
            process = sources.process
            scheme = process if process.is_published else process.bootstrap(replicates, seed)
        imputations, answering = {}, _answering(outcomes, chosen, run)
        for name, (outcome, weighting) in outcomes.items():
            model, anchors, refitted = (
                None if donors else models[name],
                [models[match_on or name]],
                {},
            )
            if model and scheme:
                taken = scheme.take(weighting.samples.positions)
                refitted = {m: m.refitted(taken, run) for m in (model, answering[name]) if m}
            imputations[name] = Imputation(
                outcome, weighting, model, anchors, count, answering[name], scheme, refitted
            )
    return MassImputation(imputations, threads)


def doubly_robust(
    sample: Design | FrameLike,
    reference: Design | FrameLike,
    y: Columns,
    x: Columns,
    *,
    learner: Learners = "xgboost",
    propensity: LearnerLike | None = None,
    population_size: float | None = None,
    missing: Missing = "exclude",
    categorical: Columns = (),
    unseen: Unseen = "raise",
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> DoublyRobust:
    """Mass imputation plus the pseudo-weighted mean of the volunteers' residuals.

    The mean is Σ wᵢ ŷᵢ / Σ wᵢ + Σ dⱼ eⱼ / Σ dⱼ. It is consistent if either the model of y or the
    propensity behind d is right. Residuals are cross-fitted, except those of a GLM.

    Args:
        sample: The volunteers: a frame, or a `Design` if they have weights or clusters.
        reference: The probability sample, as in `mass_impute`.
        y: One outcome or several: numbers, Booleans or categories.
        x: The predictors, which both samples must have.
        learner: The model of y, as in `mass_impute`.
        propensity: The model of who volunteers, as `learner` in `pseudo_weights`; by default
            `"splines"`.
        population_size: The number of units in the population, if the reference's weights do not
            sum to it. Totals need it. For a `subset`, give the size of that part.
        missing: As in `mass_impute`.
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
        >>> robust = sv.doubly_robust(volunteers, reference, "api00", ["meals", "ell", "stype"])
        >>> row = robust.mean().row(0, named=True)
        >>> row["lower"] < census["api00"].mean() < row["upper"] < row["naive"]
        True
    """
    chosen, run = _Choices.read(learner), RunOptions(seed, progress, executor)
    classifier = resolve_propensity(propensity, "propensity")
    with using_threads(threads):
        sources, answers = _read(sample, reference, y, x, categorical, unseen, population_size)
        outcomes = _weigh(sources, answers, chosen, classifier, missing, run)
        imputations, answering = {}, _answering(outcomes, chosen, run)
        for name, (outcome, weighting) in outcomes.items():
            model = Model.fit(weighting.samples, outcome, chosen.of(name), run)
            imputations[name] = Imputation(
                outcome, weighting, model, [model], DEFAULT_DONORS, answering[name]
            )
    return DoublyRobust(imputations, threads)


@dataclass(frozen=True)
class _Choices:
    """Learners by the name of an outcome or of one of its models. That under None is for all."""

    learners: Mapping[str | None, Learner]

    @classmethod
    def read(cls, given: Learners) -> Self:
        if not isinstance(given, Mapping):
            return cls({None: resolve(given)})
        nested = (v if isinstance(v, Mapping) else {k: v} for k, v in given.items())
        return cls({str(name): resolve(one) for each in nested for name, one in each.items()})

    def of(self, outcome: str) -> Callable[[str], Learner]:
        """Gives the learner for each of an outcome's models. A new level takes another level's."""
        levels = (name for name in self.learners if name and name.startswith(f"{outcome}="))
        if not (names := [name for name in (outcome, None, *levels) if name in self.learners]):
            raise SurveyError(
                f"learner has none for the outcome {outcome!r}, only for {listing(self.learners)}. "
                f'Add one, as in learners | {{{outcome!r}: "xgboost"}}.'
            )
        return lambda model: self.learners.get(model, self.learners[names[0]])


def _read(
    sample: Design | FrameLike,
    reference: Design | FrameLike,
    y: Columns,
    x: Columns,
    categorical: Columns,
    unseen: Unseen,
    population_size: float | None,
) -> tuple[Sources, list[Outcome]]:
    design = as_design(sample)
    items = outcomes_of(design._data.header, y, design.design_columns)
    inputs = [inputs_of(item, design._data.header) for item in items]
    sources = Sources.read(design, reference, x, categorical, unseen, population_size, inputs)
    return sources, items


def _weigh(
    sources: Sources,
    answers: list[Outcome],
    choices: _Choices,
    propensity: Learner | None,
    missing: Missing,
    run: RunOptions,
) -> dict[str, tuple[Answers, Weighting]]:
    """The volunteers who stand for everyone are all, or those who answered if nulls are imputed.

    Outcomes with the same volunteers share one encoding and one set of weights.
    """
    check_missing(missing)
    learners = filter(None, (*choices.learners.values(), propensity))
    ordinal = [name for learner in learners for name in learner._ordinal]
    weightings: dict[bytes, Weighting] = {}
    outcomes = {}
    for item in answers:
        series = sources.sample._data.column(item)
        known = without_nan(series.alias("")).is_not_null().to_numpy()
        if not known[sources.eligible].any():
            raise SurveyError(f"Outcome {series.name!r} is null for every volunteer.")
        used = known if missing == "impute" else np.ones(len(known), bool)
        if (key := np.packbits(used).tobytes()) not in weightings:
            weightings[key] = fit_propensity(sources.pair(used, ordinal), propensity, run)
            warn_of_poor_weights(weightings[key])
        outcomes[series.name] = Answers.read(item, weightings[key].samples), weightings[key]
    return outcomes


def _answering(
    outcomes: Mapping[str, tuple[Answers, Weighting]], choices: _Choices, run: RunOptions
) -> dict[str, Model | None]:
    """For each outcome, the model of who would answer it. Those with the same nulls share one."""
    models: dict[bytes, Model] = {}
    found = {}
    for name, (outcome, weighting) in outcomes.items():
        key = np.packbits(outcome.known).tobytes()
        if key not in models and 1 - outcome.known.mean() >= LEAST_NULL_SHARE:
            models[key] = Model.fit(weighting.samples, outcome.answered, choices.of(name), run)
        found[name] = models.get(key)
    return found

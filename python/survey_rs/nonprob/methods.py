"""`mass_impute` and `doubly_robust`: from the user's arguments to the fitted models."""

from concurrent.futures import Executor
from typing import Literal

import numpy as np

from survey_rs._errors import SurveyError, check_choice, check_count, listing
from survey_rs._frames import Columns, FrameLike, Outcome, Unseen, inputs_of, without_nan
from survey_rs._frames.columns import label_of, outcomes_of, read_column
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
from survey_rs.nonprob.outcomes import Answers, Model
from survey_rs.nonprob.propensity import fit_propensity, resolve_propensity
from survey_rs.nonprob.samples import Sources
from survey_rs.nonprob.weighting import Weighting


def mass_impute(
    sample: Design | FrameLike,
    reference: Design | FrameLike,
    y: Columns,
    x: Columns,
    *,
    learner: LearnerLike = "xgboost",
    donors: int | None = None,
    match_on: str | None = None,
    variance: Literal["linearized", "bootstrap"] = "linearized",
    replicates: int = 200,
    categorical: Columns = (),
    unseen: Unseen = "raise",
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> MassImputation:
    """Learns E[y | x] from volunteers, and predicts it for every row of a reference sample.

    The total is Σ wᵢ ŷᵢ over the reference, and the mean is that over Σ wᵢ. Its variance is the
    design variance of ŷ, plus the variance of Σ dⱼ eⱼ over the volunteers, plus the square of
    `residual` = Σ dⱼ eⱼ / Σ dⱼ. Here e are cross-fitted residuals, and d are weights from a spline
    propensity. A GLM has its exact linearization instead. All of it assumes that x explains who
    volunteers, as far as that bears on y.

    Args:
        sample: The volunteers: a frame, or a `Design` if they have weights or clusters.
        reference: The probability sample. A frame counts as equally weighted. If it is a `subset`,
            volunteers who fail its conditions are left out.
        y: One outcome or several: numbers, Booleans or categories.
        x: The predictors, which both samples must have.
        learner: `"xgboost"`, `"glm"`, `"scad"`, `"tree"`, `"forest"`, a learner from
            `sv.learners`, or a scikit-learn estimator that takes `sample_weight`.
        donors: Impute the observed values of this many volunteers, the nearest in predicted mean.
            Quantiles and distribution functions always use donors: 10 unless this is given.
        match_on: The outcome whose donors serve all, which keeps each donor's answers together.
        variance: `"bootstrap"` refits the model, with its tuned settings, on `replicates`
            resamples of the volunteers, or on their design's published replicates.
        replicates: How many resamples `variance="bootstrap"` draws.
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
    chosen, run = resolve(learner), RunOptions(seed, progress, executor)
    with using_threads(threads):
        sources, answers = _read(sample, reference, y, x, categorical, unseen, None)
        if match_on is not None and match_on not in (names := [label_of(y) for y in answers]):
            raise SurveyError(
                f"match_on must be one of the outcomes, {listing(names)}; got {match_on!r}."
            )
        outcomes = _weigh(sources, answers, chosen, None, run)
        models = {
            name: Model.fit(weighting.samples, outcome, chosen, run)
            for name, (outcome, weighting) in outcomes.items()
            if donors is None or match_on in (None, name)
        }
        scheme = None
        if variance == "bootstrap":
            process = sources.process
            scheme = process if process.is_published else process.bootstrap(replicates, seed)
        imputations = {}
        for name, (outcome, weighting) in outcomes.items():
            model, anchors, refitted = (
                None if donors else models[name],
                [models[match_on or name]],
                None,
            )
            if model and scheme:
                refitted = model.refitted(scheme.take(weighting.samples.positions), run)
            imputations[name] = Imputation(
                outcome, weighting, model, anchors, count, scheme, refitted
            )
    return MassImputation(imputations, threads)


def doubly_robust(
    sample: Design | FrameLike,
    reference: Design | FrameLike,
    y: Columns,
    x: Columns,
    *,
    learner: LearnerLike = "xgboost",
    propensity: LearnerLike | None = None,
    population_size: float | None = None,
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
            sum to it. Totals need it.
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
    chosen, run = resolve(learner), RunOptions(seed, progress, executor)
    classifier = resolve_propensity(propensity, "propensity")
    with using_threads(threads):
        sources, answers = _read(sample, reference, y, x, categorical, unseen, population_size)
        outcomes, imputations = _weigh(sources, answers, chosen, classifier, run), {}
        for name, (outcome, weighting) in outcomes.items():
            model = Model.fit(weighting.samples, outcome, chosen, run)
            imputations[name] = Imputation(outcome, weighting, model, [model], DEFAULT_DONORS)
    return DoublyRobust(imputations, threads)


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
    items = outcomes_of(design.data, y, design.design_columns)
    inputs = [inputs_of(item, design.data) for item in items]
    sources = Sources.read(design, reference, x, categorical, unseen, population_size, inputs)
    return sources, items


def _weigh(
    sources: Sources,
    answers: list[Outcome],
    learner: Learner,
    propensity: Learner | None,
    run: RunOptions,
) -> dict[str, tuple[Answers, Weighting]]:
    """Outcomes that the same volunteers answered share one encoding and one set of weights."""
    ordinal = (*learner._ordinal, *(propensity._ordinal if propensity else ()))
    weightings: dict[bytes, Weighting] = {}
    outcomes = {}
    for item in answers:
        series = read_column(sources.sample.data, item)
        known = without_nan(series.alias("")).is_not_null()
        if not known.any():
            raise SurveyError(f"Outcome {series.name!r} is null for every volunteer.")
        key = np.packbits(known.to_numpy()).tobytes()
        if key not in weightings:
            weightings[key] = fit_propensity(
                sources.pair(known.to_numpy(), ordinal), propensity, run
            )
            warn_of_poor_weights(weightings[key])
        outcomes[series.name] = Answers.read(item, weightings[key].samples), weightings[key]
    return outcomes

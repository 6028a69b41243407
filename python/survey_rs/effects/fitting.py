"""From a user's data to cross-fitted scores."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import (
    Bools,
    Columns,
    Floats,
    FrameLike,
    Indices,
    Outcome,
    Variable,
    factorize,
    is_text,
    label_strings,
    without_nan,
)
from survey_rs._jobs import using_threads
from survey_rs._models import Training, as_design, prepare
from survey_rs._models.learner import Learner, RunOptions
from survey_rs._variance.folds import assign_folds
from survey_rs.design import Design
from survey_rs.effects.overlap import least_chance, out_of_reach
from survey_rs.effects.result import Effect, covariates_of
from survey_rs.effects.scores import Arm, Scores
from survey_rs.learners.crossfit import cross_fit_each, default_folds
from survey_rs.learners.shorthands import LearnerLike, resolve
from survey_rs.terms.response import Event, Response
from survey_rs.trees import TreeOptions

#: Of the weight, the share out of an arm's reach that gets a warning, and that which is refused.
NOTABLE_SHARE, MAX_SHARE = 0.02, 0.3
#: An arm needs this many, so that every fold's model can itself be tuned on folds.
MIN_CLUSTERS = 3
#: A label that starts so names the control, though it may sort last.
_CONTROL = re.compile(
    r"[\W\d_]*(no|not|non\w*|never|control|placebo|sham|comparison|usual|standard|without"
    r"|un(treated|exposed|vaccinated))(?![^\W\d_])"
)


def effect(
    data: Design | FrameLike,
    y: Outcome,
    treatment: Outcome,
    x: Columns,
    *,
    learner: LearnerLike = "xgboost",
    propensity: LearnerLike | None = None,
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    treated: Event = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Effect:
    """The average effect of a binary treatment, if `x` holds every common cause of it and of y.

    No data can check that assumption. Without it, the result is an adjusted difference and not an
    effect. The estimate is the design mean of m₁ − m₀ + A (y − m₁) / e − (1 − A)(y − m₀) / (1 − e),
    where m₁ and m₀ predict y in each arm and e is the chance of treatment. Each row gets those from
    weighted fits that did not see its cluster. Rows with a null in y or the treatment are left out.

    Args:
        data: A `Design`, or a frame whose rows were drawn independently.
        y: The outcome, a name or an expression: numbers, a Boolean, or two labels.
        treatment: A name or an expression: a Boolean, 0/1, or two labels or codes.
        x: The confounders: names, selectors, expressions or terms. The treatment must affect none.
        learner: `"xgboost"`, `"glm"`, `"scad"`, `"tree"`, `"forest"`, a learner from `sv.learners`,
            or a scikit-learn estimator that takes `sample_weight`.
        propensity: Another learner, for the chance of treatment.
        weights: For a frame, its column of weights.
        categorical: Columns of numbers that are codes.
        event: Which of the outcome's two labels or codes is modelled; by default "yes", else the
            last.
        treated: Which of the treatment's two labels or codes is compared with the other; by default
            the one whose opposite is "no", "control", "untreated" or the like, else the last label.
        seed: Fixes the folds, and the learner's own draws.
        threads: By default, every core. The result is the same at any count.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the repeated fits over its workers.

    Raises:
        SurveyError: If for over 30% of the weight, one arm has next to nobody with such an `x`.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> won = sv.effect(design, "api00", "awards", ["api99", "meals"], learner="glm")
        >>> won.mean().select(pl.col("estimate", "se", "naive").round(1)).row(0)
        (36.3, 3.1, 44.7)
    """
    with using_threads(threads):
        design = as_design(data, weights)
        items = covariates_of(design, y, treatment, x)
        training = prepare(
            _with_treatment(design, treatment), y, items, categorical=categorical, event=event
        )
        # What a person would have done in the other arm is unknown even in a census.
        if any(stage.fractions.any() for stage in training.scheme.structure.stages):
            training = replace(training, scheme=training.scheme.superpopulation())
        positions = design.scheme.row_numbers.searchsorted(training.scheme.row_numbers)
        assigned = _assignment(training, design._data.column(treatment)[positions], treated)
        chosen = resolve(learner)
        learners = chosen, chosen if propensity is None else resolve(propensity, "propensity")
        scores = _cross_fit(training, assigned, *learners, RunOptions(seed, progress, executor))
        _check_overlap(scores)
        names = tuple(dict.fromkeys(each._label for each in learners))
        return Effect(
            design, positions, scores, assigned.outcome, (y, treatment), names, seed, threads
        )


def _with_treatment(design: Design, treatment: Outcome) -> Design:
    """The domain in which the treatment is known."""
    series = design._data.column(treatment, "treatment")
    known = without_nan(series.alias("")).is_not_null()
    if not known.any():
        raise SurveyError(f"Treatment {series.name!r} is null in every row.")
    if known.all():
        return design
    rows = known.arg_true().to_numpy().astype(np.uint32)
    return design._with(design._data.filter(known.to_numpy()), design.scheme.take(rows))


def _assignment(training: Training, series: pl.Series, treated: Event) -> Training:
    """The same rows, with the treatment as their outcome."""
    name, labels = series.name, label_strings(factorize(series)[1])
    if len(labels) != 2:
        raise SurveyError(
            f"Treatment {name!r} has {counted(len(labels), 'value')} in the rows used "
            f"({listing(labels)}), and needs two. Pass a condition as the treatment, or keep two "
            "of its values with subset()."
        )
    if treated is None and is_text(series.dtype):
        treated = _plainly_treated(labels)
    try:
        response, values = Response.read(series, training.weights, lambda: None, False, treated)
    except SurveyError as error:
        raise SurveyError(str(error).replace("event must", "treated must")) from None
    if response.kind != "binary":
        raise SurveyError(
            f"Treatment {name!r} holds the codes {listing(labels)}. Say which is the treated one, "
            f"as in treated={labels[0]}."
        )
    variable = replace(response.variable, levels=response.variable.levels or tuple(labels))
    return replace(training, response=replace(response, variable=variable), y=values)


def _plainly_treated(labels: Sequence[str]) -> str | None:
    """The other label, if just one names a control, or negates it as "uninsured" does."""
    first, second = (label.casefold() for label in labels)
    first_is_control, second_is_control = (
        _CONTROL.match(own) is not None or own == f"un{other}"
        for own, other in ((first, second), (second, first))
    )
    if first_is_control == second_is_control:
        return None
    return labels[1] if first_is_control else labels[0]


def _cross_fit(
    training: Training, assigned: Training, learner: Learner, propensity: Learner, run: RunOptions
) -> Scores:
    is_treated = assigned.y == 1
    folds = _folds(assigned, run.seed)
    jobs = [(propensity._tuned(assigned, run), assigned, assigned.weights)]
    for members in ~is_treated, is_treated:
        tuned = learner._tuned(training.where(members), run, low_bias=True)
        jobs.append((tuned, training, training.weights * members))
    chances, control, treated = (fit.predictions for fit in cross_fit_each(jobs, folds, run))
    chances = chances.clip(0, 1)

    def arm(members: Bools, chances: Floats, predictions: Floats) -> Arm:
        floor = least_chance(members)
        return Arm(members, chances, predictions, floor, out_of_reach(chances, members, floor))

    return Scores(
        training, arm(~is_treated, 1 - chances, control), arm(is_treated, chances, treated)
    )


def _folds(assigned: Training, seed: int) -> Indices:
    """Design folds. Where whole clusters are treated, each arm is spread evenly over them."""
    scheme, treatment = assigned.scheme, assigned.outcome
    count = len(scheme.structure.first.strata)
    in_arms = [
        np.bincount(scheme.clusters[assigned.y == arm], minlength=count) > 0 for arm in (0, 1)
    ]
    for label, clusters in zip(treatment.levels, in_arms, strict=True):
        if (found := int(clusters.sum())) < MIN_CLUSTERS:
            raise SurveyError(
                f"The rows with {treatment.name} = {label} are in "
                f"{counted(found, 'cluster' if scheme.is_clustered else 'row')}, so the treatment "
                f"cannot be told from whatever else sets those apart. It takes {MIN_CLUSTERS}."
            )
    folds = default_folds(assigned, seed)
    if (
        all(len(np.unique(folds[assigned.y == arm])) > 2 for arm in (0, 1))
        and (in_arms[0] & in_arms[1]).any()
    ):
        return folds
    kinds = in_arms[1].astype(np.uint32) + (in_arms[0] & in_arms[1])
    return assign_folds(scheme.clusters, kinds, scheme.weights > 0, int(folds.max()) + 1, seed)


def _check_overlap(scores: Scores) -> None:
    if (share := scores.unreached_share) <= NOTABLE_SHARE:
        return
    problem = (
        f"For {share:.1%} of the weight, one arm has next to nobody with such an x"
        f"{_where_unreached(scores)}."
    )
    if share > MAX_SHARE:
        raise SurveyError(
            f"{problem} The effect would be a guess. Keep the part of the population that has both "
            "arms with subset(), and take out of x whatever defines the treatment or follows it."
        )
    warn(
        f"{problem} The intervals allow for any plausible effect there, and so are wide. For the "
        "effect among the others, use subset(); see .overlap."
    )


def _where_unreached(scores: Scores) -> str:
    """Names a simple group that is mostly out of reach, if there is one."""
    response = Response(Variable("unreached", "boolean"), "binary")
    training = replace(scores.training, response=response, y=scores.unreached.astype(np.float64))
    nodes = TreeOptions(max_depth=2, fallback="stop", min_gain=0.1)._grow(training).nodes
    mostly = nodes.filter(pl.col("estimate") > 0.5, pl.col("depth") > 0)
    if mostly.is_empty():
        return ""
    clearest = mostly.sort(pl.col("weight") * (2 * pl.col("estimate") - 1))
    return f", above all where {clearest['rule'][-1]}"

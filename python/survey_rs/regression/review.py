"""What a user must know about a path and the point chosen on it."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, warn
from survey_rs._jobs import thread_count
from survey_rs.regression.criteria import plain_bic
from survey_rs.regression.defects import describe_separation
from survey_rs.regression.linear import shortened
from survey_rs.regression.paths import Traced
from survey_rs.regression.problem import Problem

if TYPE_CHECKING:
    from survey_rs.regression.penalized import Penalized


def path_notes(traced: Traced) -> tuple[str, ...]:
    """Lines for the summary, on variables that could not enter and on an early end."""
    layout, notes = traced.layout, []
    varying = np.bincount(layout.owners[1:], layout.spreads[1:] > 0, len(layout.variables))
    if constant := layout.names(np.flatnonzero(varying == 0).tolist()):
        notes.append(f"Left out as constant: {shortened(constant)}.")
    if repeats := [" repeats ".join(layout.names(pair)) for pair in traced.core.duplicates()]:
        notes.append(f"Left out as duplicates: {shortened(repeats)}.")
    end = f"The path ends early, at λ = {traced.lambdas[-1]:.4g}"
    if traced.failure:
        notes.append(f"{end}. The next λ is left out, because {traced.failure}.")
    elif traced.core.ending() == "saturated":
        notes.append(f"{end}, where over 99.9% of the deviance is explained.")
    return tuple(notes)


def review_choice(model: "Penalized", problem: Problem, traced: Traced) -> "Penalized":
    """Raises or warns where the choice cannot be taken at face value. Warnings become notes."""
    _refuse_separation(model, problem, traced)
    found = (_cut_short(model, traced), _capped(model, traced), diverging(model, problem))
    caveats = [caveat for caveat in found if caveat]
    for caveat in caveats:
        warn(caveat)
    return replace(model, notes=(*model.notes, *caveats)) if caveats else model


def _refuse_separation(model: "Penalized", problem: Problem, traced: Traced) -> None:
    """A perfect fit that is small enough to compete would win, and it has no coefficients."""
    abandoned, criterion = traced.core.abandoned(), model.tuning.criterion
    if traced.core.ending() != "separated" or abandoned is None or model.recipe.lambdas:
        return
    (columns, values), width = abandoned
    if width <= (criterion or plain_bic(problem)).cap and model.chosen + 1 == len(traced.lambdas):
        direction = np.zeros(model.layout.width)
        direction[columns] = values
        raise SurveyError(
            f"{describe_separation(problem, model.layout, direction)}, so the best model "
            'has no finite coefficients. Leave those variables out, or use penalty="lasso".'
        )


def _cut_short(model: "Penalized", traced: Traced) -> str | None:
    reached, wanted = len(traced.lambdas), len(model.recipe.lambdas or ())
    cause = traced.failure or "over 99.9% of the deviance is explained before it"
    if reached < wanted:
        return f"Only {reached:,} of the {wanted:,} lambdas were fitted. For the next, {cause}."
    if traced.core.ending() in ("stalled", "toolarge") or (
        traced.failure and model.chosen + 1 == reached
    ):
        return f"λ was chosen among the first {counted(reached, 'value')}. For the next, {cause}."
    return None


def _capped(model: "Penalized", traced: Traced) -> str | None:
    """Whether the cap on the model's size, and not the criterion, made the choice."""
    criterion = model.tuning.criterion
    if criterion is None or (count := traced.count_within(criterion.cap)) == len(traced.lambdas):
        return None
    scores, widths = np.array(traced.core.scores(criterion)), traced.widths
    better = widths[count:][scores[count:] < scores[model.chosen]]
    if widths[model.chosen] < widths[count - 1] or not (better <= 2 * widths[count]).any():
        return None
    return (
        f"These rows support about {counted(criterion.cap, 'coefficient')}, and the choice stopped "
        'there although a later point scores better. See path, or pass tune="cv".'
    )


def diverging(model: "Penalized", problem: Problem) -> str | None:
    """Separation among the variables that are large enough to be free of the penalty."""
    recipe, layout = model.recipe, model.layout
    if model.family == "gaussian" or (recipe.penalty not in ("scad", "mcp") and model.lambda_ > 0):
        return None
    used, counts = model._used, layout.counts
    sizes = layout.sizes(model._estimates)
    free = [
        at
        for at in used
        if at in recipe.keep or sizes[at] >= recipe.shape * model.lambda_ * counts[at] ** 0.5
    ]
    if not free:
        return None
    fitted = problem.select(used).at(*model._reduced).select([used.index(at) for at in free])
    (solution,) = _core.refit_glm(fitted, [fitted.weights], thread_count())
    if solution is None or solution[2] is None:
        return None
    cause = describe_separation(problem.select(free), layout.select(free), np.array(solution[2]))
    return (
        f"{cause}. The predictions stand, but the size of those coefficients means nothing. "
        "Merge rare levels."
    )

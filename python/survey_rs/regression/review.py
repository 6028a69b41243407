"""What a user must know about a path and the point chosen on it."""

from dataclasses import replace

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs.regression.criteria import plain_bic
from survey_rs.regression.defects import describe_separation
from survey_rs.regression.design_bic import rarer_class_size
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.linear import shortened
from survey_rs.regression.path_model import PathModel
from survey_rs.regression.paths import FittedPath, fit_path

#: With this many degrees of freedom, the design BIC's bar on |t| is over 6 whatever the data.
FEWEST_DF = 2
#: Below this many it is over 4, which may be why nothing is selected.
FEW_DF = 6
#: A deviance below this share of the empty model's is rounding error.
EXACT_FIT = 1e-18


def path_notes(fitted_path: FittedPath) -> tuple[str, ...]:
    """Lines for the summary, on variables that could not enter and on an early end."""
    layout, notes = fitted_path.layout.plain, []
    varying = np.bincount(layout.owners[1:], layout.sds[1:] > 0, len(layout.variables))
    if constant := layout.names(np.flatnonzero(varying == 0).tolist()):
        notes.append(f"Left out as constant: {shortened(constant)}.")
    if repeats := [" repeats ".join(layout.names(pair)) for pair in fitted_path.core.duplicates()]:
        notes.append(f"Left out as duplicates: {shortened(repeats)}.")
    end = f"The path ends early, at λ = {fitted_path.lambdas[-1]:.4g}"
    if fitted_path.failure:
        notes.append(f"{end}. The next λ is left out, because {fitted_path.failure}.")
    elif fitted_path.core.ending() == "saturated":
        notes.append(f"{end}, where over 99.9% of the deviance is explained.")
    elif fitted_path.core.ending() == "capped":
        notes.append(f"{end}, where the model is larger than these rows support.")
    return tuple(notes)


def review_choice(model: PathModel, inputs: GlmInputs, fitted_path: FittedPath) -> list[str]:
    """Raises or warns where the choice cannot be taken at face value. Returns the warnings."""
    _refuse_separation(model, inputs, fitted_path)
    found = (
        _cut_short(model, fitted_path),
        _capped(model, fitted_path),
        _few_degrees_of_freedom(model, inputs),
        _grid_too_short(model, inputs, fitted_path),
        diverging(model, inputs),
    )
    caveats = [caveat for caveat in found if caveat]
    for caveat in caveats:
        warn(caveat)
    return caveats


def _refuse_separation(model: PathModel, inputs: GlmInputs, fitted_path: FittedPath) -> None:
    """A perfect fit that is small enough to compete would win, and it has no coefficients."""
    abandoned, criterion = fitted_path.core.abandoned(), model.tuning.criterion
    if fitted_path.core.ending() != "separated" or abandoned is None or model.options.lambdas:
        return
    (columns, values), width = abandoned
    is_last = model.chosen + 1 == len(fitted_path.lambdas)
    if is_last and width <= (criterion or plain_bic(inputs)).cap:
        direction = np.zeros(model.layout.width)
        direction[columns] = values
        raise SurveyError(
            f"{describe_separation(inputs, model.layout, direction)}, so the best model "
            'has no finite coefficients. Leave those variables out, or use penalty="lasso".'
        )


def _cut_short(model: PathModel, fitted_path: FittedPath) -> str | None:
    reached, wanted = len(fitted_path.lambdas), len(model.options.lambdas or ())
    cause = fitted_path.failure or "over 99.9% of the deviance is explained before it"
    if reached < wanted:
        return f"Only {reached:,} of the {wanted:,} lambdas were fitted. For the next, {cause}."
    if fitted_path.core.ending() in ("notconverged", "toolarge") or (
        fitted_path.failure and model.chosen + 1 == reached
    ):
        return f"λ was chosen among the first {counted(reached, 'value')}. For the next, {cause}."
    return None


def _capped(model: PathModel, fitted_path: FittedPath) -> str | None:
    """Whether the cap on the model's size, and not the criterion, made the choice."""
    criterion = model.tuning.criterion
    if criterion is None:
        return None
    if (count := fitted_path.count_within(criterion.cap)) == len(fitted_path.lambdas):
        return None
    # Points past the cap are never refitted, so none of those compared here may be.
    criterion = replace(criterion, refits=False)
    best = _core.first_minimum(fitted_path.scores(criterion)[:count].tolist())
    if fitted_path.widths[best] < fitted_path.widths[count - 1]:
        return None
    widest = 2 * int(fitted_path.widths[count])
    if fitted_path.core.ending() == "capped":
        fitted_path = fit_path(fitted_path.inputs, fitted_path.options, False, widest)
    scores = fitted_path.scores(criterion)
    better = fitted_path.widths[count:][scores[count:] < scores[best]]
    if not (better <= widest).any():
        return None
    return (
        f"These rows support about {counted(criterion.cap, 'coefficient')}, and the choice stopped "
        'there although a later point scores better. See path, or pass tune="cv".'
    )


def _few_degrees_of_freedom(model: PathModel, inputs: GlmInputs) -> str | None:
    """Whether the design BIC's allowance for noisy design effects bars nearly everything."""
    if model.tuning.method != "design_bic":
        return None
    df, path = inputs.training.scheme.degrees_of_freedom, model.solutions.table
    empty = len(model._used) == len(model.options.keep)
    barred = empty and path["size"][path["bic"].arg_min() or 0] > len(model._used)
    if df <= FEWEST_DF or (barred and df < FEW_DF):
        cause = f"The design has {counted(int(df), 'degree')} of freedom in the rows used"
    elif barred and (size := rarer_class_size(inputs)) < FEW_DF:
        rarer = "The events have" if inputs.family == "cox" else "The outcome's rarer class has"
        cause = f"{rarer} an effective size of {size:.1f}"
    else:
        return None
    return (
        f"{cause}, so the design BIC can miss even strong variables. Widen the domain, or pass "
        'tune="bic", which takes the rows as independent and so may select noise.'
    )


def _grid_too_short(model: PathModel, inputs: GlmInputs, fitted_path: FittedPath) -> str | None:
    """Whether a dominant variable set λ_max so high that the grid ended before others entered."""
    layout, used = model.layout, model._used
    if model.options.lambdas or fitted_path.core.ending() != "complete":
        return None
    has_all = len(used) == len(layout.variables)
    if has_all or fitted_path.widths[model.chosen] < fitted_path.widths[-1]:
        return None
    positions = list(range(len(layout.variables)))
    if inputs.family != "cox":
        positions = sorted({*used, *_most_promising(model, inputs)})
    rest = inputs.select(positions)
    if inputs.is_linear:
        # Next to the dominant variable's sum of squares, the others' would be lost to rounding.
        rest = replace(rest, y=_residuals(model, inputs))
    keep = tuple(positions.index(at) for at in used)
    try:
        further = fit_path(rest, replace(model.options, keep=keep, n_lambdas=10), False)
    except SurveyError:
        # The selected variables have no fit without their penalty, so nothing can be said.
        return None
    criterion = model.tuning.criterion or plain_bic(inputs)
    # To be clear of doubt, a variable must earn its price twice over.
    scores = further.scores(replace(criterion, prices=2 * criterion.prices[positions]))
    best = further.estimates(_core.first_minimum(scores.tolist()))
    missed = [positions[at] for at in further.layout.touched(best != 0) if at not in keep]
    if not missed or further.deviances[0] <= EXACT_FIT * fitted_path.deviances[0]:
        return None
    return (
        f"The grid of λ ends before {listing(layout.names(missed))} can enter, although that would "
        "clearly improve the model. Put the strongest of the selected variables in keep=, which "
        "starts the grid lower, or pass smaller lambdas."
    )


def _residuals(model: PathModel, inputs: GlmInputs) -> Floats:
    fitted = inputs.select(model._used).at(*model._reduced)
    assert fitted.offset is not None
    return inputs.y - model._family.mean(fitted.offset)


def _most_promising(model: PathModel, inputs: GlmInputs, count: int = 3) -> list[int]:
    """The variables left out whose columns correlate most with the residuals."""
    layout, predictors = model.layout.plain, inputs.training.predictors
    if inputs.label_count:
        indicators = np.equal.outer(np.arange(inputs.label_count), inputs.y)
        residuals = indicators - model._predict(predictors).T
    else:
        residuals = _residuals(model, inputs)[None]
    sums = np.array(list(map(layout.matrix(predictors).transposed, inputs.weights * residuals)))
    scores = (sums - sums[:, :1] * layout.means) / np.where(layout.sds > 0, layout.sds, np.inf)
    totals = np.bincount(layout.owners[1:], np.abs(scores[:, 1:]).sum(0), len(layout.variables))
    strengths = totals / np.maximum(layout.counts, 1)
    strengths[model._used] = -1
    return np.argsort(-strengths, kind="stable")[:count].tolist()


def _knots(model: PathModel) -> Floats:
    """Per variable, the size beyond which SCAD or MCP no longer shrinks it."""
    return model.options.shape * model.lambda_ * model.layout.counts**0.5


def diverging(model: PathModel, inputs: GlmInputs) -> str | None:
    """Separation among the variables that are large enough to be free of the penalty."""
    options, layout = model.options, model.layout
    if inputs.is_linear or (not options.levels_off and model.lambda_ > 0):
        return None
    used, sizes, knots = model._used, layout.sizes(model._estimates), _knots(model)
    free = [at for at in used if at in options.keep or sizes[at] >= knots[at]]
    if not free:
        return None
    fitted = inputs.select(used).at(*model._reduced).select([used.index(at) for at in free])
    (solution,) = _core.refit_glm(fitted, [fitted.weights], thread_count())
    if solution is not None and solution[1] and solution[3] is None:
        # Far along a separation no curvature is left, which from there looks like an alias.
        solution, _ = _core.fit_glm(inputs.select(free), thread_count())
    if solution is None or solution[3] is None:
        return None
    cause = describe_separation(inputs.select(free), layout.select(free), np.array(solution[3]))
    return (
        f"{cause}. The predictions stand, but the size of those coefficients means nothing. "
        "Merge rare levels."
    )

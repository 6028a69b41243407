"""Variable selection: the penalized path, and the choice of a point on it."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, check_choice, check_count, check_number, counted
from survey_rs._frames import Columns, Floats, FrameLike, Indices, Outcome
from survey_rs._jobs import thread_count, using_threads
from survey_rs._models import Training, prepare
from survey_rs._models.learner import Fitted, RunOptions
from survey_rs._models.options import ModelFit
from survey_rs.design import Design
from survey_rs.regression.criteria import Criterion, plain_bic
from survey_rs.regression.design_bic import design_bic
from survey_rs.regression.families import FamilyName, labels_taken
from survey_rs.regression.glm import solve_glm
from survey_rs.regression.inputs import GlmInputs, Missing, RegressionOptions
from survey_rs.regression.options import MAX_LAMBDAS, PENALTIES, PathOptions, Penalty, Tune
from survey_rs.regression.path_model import Tuning
from survey_rs.regression.paths import FittedPath, fit_path
from survey_rs.regression.penalized import Penalized
from survey_rs.regression.review import path_notes, review_choice
from survey_rs.terms.layout import positions_of
from survey_rs.terms.response import Event

MAX_FOLDS = 10_000
#: A few given values are wanted for their own sake, and cost little to solve this much closer.
FEW_LAMBDAS, FEW_LAMBDAS_TOLERANCE = 20, 1e-3


def fit_penalized(
    data: Design | FrameLike,
    y: Outcome,
    x: Columns,
    *,
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    threads: int | None = None,
    family: FamilyName | None = None,
    status: Outcome | None = None,
    penalty: Penalty = "scad",
    a: float | None = None,
    power: float | None = None,
    lambdas: float | Iterable[float] | None = None,
    n_lambdas: int = 100,
    tune: Tune = "design_bic",
    keep: Columns = (),
    offset: str | None = None,
    missing: Missing = "drop",
    tol: float = 1e-5,
    folds: int = 10,
    seed: int = 0,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Penalized:
    """Selects variables by survey-weighted penalized likelihood (Xu, Chen and Mantel).

    At each λ of a path it finds a stationary point of

        −Σ wᵢ log f(yᵢ; xᵢ'β) / Σ wᵢ + Σⱼ φ(‖βⱼ‖; λ√mⱼ),

    where βⱼ holds variable j's mⱼ coefficients on columns that are orthonormal under the weights.
    So a category enters whole, whatever its first level. A Poisson loss is divided by the weighted
    mean count, so the count's units do not matter either. A variable enters a multinomial model for
    all labels at once, whichever is first. Coefficients come back in original units.

    Args:
        data: A `Design`, or a frame with an optional `weights` column.
        y: The outcome: a column or an expression.
        x: The candidates.
        weights: For a frame, its column of weights.
        categorical: Coded columns to treat as categories.
        event: Which of two labels or codes is modelled; by default "yes", else the last.
        threads: By default, every core. The result is the same at any count.
        family: As in `fit_glm`, or `"cox"`, the default where there is a `status`.
        status: As in `fit_cox`. Then `y` is a time, and `event` a label of the status.
        penalty: `"scad"`, `"lasso"`, `"mcp"` or `"bridge"`.
        a: Where SCAD (3.7) or MCP (3) levels off, in multiples of λ.
        power: The bridge's exponent, in (0, 2]; 0.5 by default. Above 1 it selects nothing, and
            is tuned by cross-validation.
        lambdas: The values to fit. By default, a grid from the empty model down.
        n_lambdas: How many values the default grid has. Under a BIC it is followed only until the
            model is too large to be chosen.
        tune: `"design_bic"`, which prices each coefficient by its design effect; the ordinary
            `"bic"`; or `"cv"`, the weighted deviance on `folds` folds of whole clusters.
        keep: Variables of `x` that are always in the model, with no penalty.
        offset: A column added to the linear predictor, such as the log of an exposure.
        missing: `"drop"` incomplete rows, or keep them with an `"indicator"` per variable.
        tol: The largest violation of stationarity at any point, as a share of λ_max.
        folds: How many folds cross-validation holds out in turn.
        seed: For the folds.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the folds over its workers.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> model = sv.fit_penalized(design, "api00", ["stype", "meals", "mobility", "snum"])
        >>> model.selected
        ['stype', 'meals']
    """
    options = PenalizedOptions(
        family=family,
        penalty=penalty,
        a=a,
        power=power,
        lambdas=lambdas,
        n_lambdas=n_lambdas,
        tune=tune,
        keep=keep,
        tol=tol,
        folds=folds,
    )
    with using_threads(threads):
        training = prepare(
            data,
            y,
            x,
            weights=weights,
            categorical=categorical,
            event=event,
            offset=offset,
            several=labels_taken(family),
            status=status,
        )
        return options._solve(training, missing, RunOptions(seed, progress, executor), strict=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PenalizedOptions(RegressionOptions):
    """A SCAD or other penalized regression, as a learner. Each fit chooses its own λ.

    Args:
        family: As in `fit_glm`.
        missing: Always `"indicator"`, so that every row is predicted.
        penalty: `"scad"`, `"lasso"`, `"mcp"` or `"bridge"`.
        a: As in `fit_penalized`.
        power: As in `fit_penalized`.
        lambdas: The values to fit.
        n_lambdas: How many the default grid has.
        tune: `"design_bic"`, `"bic"` or `"cv"`.
        keep: Variables that are always in the model, with no penalty.
        tol: As in `fit_penalized`.
        folds: For `tune="cv"`.

    Examples:
        >>> sv.learners.Penalized(penalty="lasso", tune="cv")
        Penalized(penalty='lasso', tune='cv')
    """

    penalty: Penalty = "scad"
    a: float | None = None
    power: float | None = None
    lambdas: float | Iterable[float] | None = None
    n_lambdas: int = 100
    tune: Tune = "design_bic"
    keep: Columns = ()
    tol: float = 1e-5
    folds: int = 10

    def _fit_varying(self, training: Training, seed: int) -> Fitted:
        return ModelFit(self._solve(training, self.missing, RunOptions(seed, False), strict=False))

    def _solve(
        self, training: Training, missing: Missing, run: RunOptions, *, strict: bool
    ) -> Penalized:
        """Unless `strict`, as in a fold, the variables keep their codes and there is no caveat."""
        check_choice("tune", self.tune, get_args(Tune))
        folds = check_count("folds", self.folds, 2, MAX_FOLDS)
        inputs = GlmInputs.read(training, self.family, missing, strict)
        options = self._path_options(inputs.training)
        if strict and options.keep:
            # Nothing shrinks these, so they must be estimable on their own.
            solve_glm(inputs.select(options.keep).training, family=inputs.family, missing=missing)
        inputs = inputs.per(inputs.natural_unit)
        tune, plain = self.tune if options.selects else "cv", plain_bic(inputs)
        # Cross-validation can choose past the cap, and given values are wanted for their own sake.
        cap = None if tune == "cv" or options.lambdas else plain.cap
        fitted_path = fit_path(inputs, options, run.progress, cap)
        scores, criterion, effects = _criteria(fitted_path, plain, tune, strict)
        if tune == "cv":
            scores["cv"] = _cross_validate(fitted_path, folds, run)
        model = Penalized(
            **inputs.model_fields(training, missing),
            layout=fitted_path.layout,
            options=options,
            unit=inputs.unit,
            tuning=Tuning(tune, folds, int(run.seed), criterion, effects),
            solutions=fitted_path.solutions(scores),
            chosen=_core.first_minimum(scores[tune].tolist()),
            notes=path_notes(fitted_path),
        )
        if strict and (caveats := review_choice(model, inputs, fitted_path)):
            return replace(model, notes=(*model.notes, *caveats))
        return model

    def _path_options(self, training: Training) -> PathOptions:
        check_choice("penalty", self.penalty, get_args(Penalty))
        _, option, shape, _ = PENALTIES[self.penalty]
        for name, value in {"a": self.a, "power": self.power}.items():
            if value is not None and name != option:
                raise SurveyError(f"penalty={self.penalty!r} has no {name}=. Leave it out.")
            shape = shape if value is None else check_number(name, value)
        kept = tuple(sorted(positions_of(training.predictors.variables, self.keep, "keep")))
        grid = None if self.lambdas is None else _read_lambdas(self.lambdas)
        options = PathOptions(self.penalty, shape, kept, grid, self.n_lambdas, self.tol)
        closer = FEW_LAMBDAS_TOLERANCE if grid and len(grid) <= FEW_LAMBDAS else 1
        return replace(options, n_lambdas=int(self.n_lambdas), tol=float(self.tol) * closer)


def _read_lambdas(lambdas: float | Iterable[float]) -> tuple[float, ...]:
    lambdas = lambdas.tolist() if isinstance(lambdas, np.ndarray) else lambdas
    values = list(lambdas) if isinstance(lambdas, Iterable) else [lambdas]
    if not 1 <= len(values) <= MAX_LAMBDAS:
        raise SurveyError(f"lambdas takes 1 to {MAX_LAMBDAS:,} values; got {len(values):,}.")
    checked = {check_number("each of lambdas", value, 0, 1e150, ends="[]") for value in values}
    return tuple(sorted(checked, reverse=True))


def _criteria(
    fitted_path: FittedPath, plain: Criterion, tune: Tune, strict: bool
) -> tuple[dict[str, Floats], Criterion | None, Floats | None]:
    """Each criterion's scores, NaN past the cap; the one that tunes; and the design effects."""
    inputs = fitted_path.inputs
    scores, effects = {"bic": fitted_path.scores(plain)}, None
    criterion = None if tune == "cv" else plain
    if tune == "design_bic" and inputs.training.scheme.degrees_of_freedom > 0:
        criterion, effects, scores[tune] = design_bic(fitted_path, plain)
    elif tune == "design_bic" and strict:
        raise SurveyError(
            f"The {counted(inputs.training.height, 'row')} used lie in one cluster per stratum, "
            'so design effects cannot be estimated. Widen the domain, or pass tune="bic".'
        )
    elif tune == "design_bic":
        scores[tune] = scores["bic"]
    eligible = np.arange(len(fitted_path.lambdas)) < fitted_path.count_within(plain.cap)
    return {name: np.where(eligible, s, np.nan) for name, s in scores.items()}, criterion, effects


def _cross_validate(fitted_path: FittedPath, folds: int, run: RunOptions) -> Floats:
    """The weighted mean of the held-out deviances; NaN at a λ that some fold does not reach."""
    inputs = fitted_path.inputs
    options = replace(fitted_path.options, lambdas=tuple(fitted_path.lambdas))
    shared = (inputs, options, inputs.training.scheme.folds(folds, run.seed))
    return inputs.unit * np.sum(run.repeat(_hold_out, shared, range(folds), "folds"), axis=0)


def _hold_out(shared: tuple[GlmInputs, PathOptions, Indices], fold: int) -> list[float]:
    return _core.cross_validate(*shared, fold, thread_count())

"""The ways to fit a `Glm`: as a generalized linear model, as a Cox model, and as a learner."""

from concurrent.futures import Executor
from dataclasses import dataclass

from survey_rs._errors import SurveyError
from survey_rs._frames import Columns, FrameLike, Outcome
from survey_rs._jobs import using_threads
from survey_rs._models import Training, prepare
from survey_rs._models.learner import Fitted
from survey_rs._models.options import ModelFit
from survey_rs.design import Design
from survey_rs.pooling import Imputed
from survey_rs.regression.families import FamilyName, labels_taken
from survey_rs.regression.glm import Glm, solve_glm
from survey_rs.regression.inputs import Missing, RegressionOptions
from survey_rs.regression.pooled import fit_pooled
from survey_rs.terms.response import Event


def fit_glm(
    data: Design | Imputed | FrameLike,
    y: Outcome,
    x: Columns,
    *,
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    threads: int | None = None,
    family: FamilyName | None = None,
    offset: str | None = None,
    missing: Missing = "drop",
    confidence: float = 0.95,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Glm:
    """Fits a generalized linear model, with standard errors from the design.

    The coefficients solve Σ wᵢ xᵢ (yᵢ − μᵢ) = 0 under the canonical link. Their covariance is
    A⁻¹·V·A⁻¹, where A is the information and V the design variance of that sum. On a replicate
    design it is the spread of a refit on each replicate. Neither assumes the family's variance.

    Args:
        data: A `Design`, or a frame with an optional `weights` column. The fits to the copies of an
            `Imputed` are pooled, and the results gain `missing_info`.
        y: The outcome: a column or an expression.
        x: The predictors, which may include `sv.spline` and `sv.interaction`. A category is
            measured from its first level.
        weights: For a frame, its column of weights.
        categorical: Coded columns to treat as categories.
        event: Which of two labels or codes is modelled; by default "yes", else the last.
        threads: By default, every core. The result is the same at any count.
        family: `"gaussian"`, `"binomial"`, `"poisson"`, `"multinomial"` or `"ordinal"`. By default,
            binomial for a Boolean, 0/1 or two-label outcome, multinomial for more labels, else
            gaussian. An ordinal outcome is an Enum or numeric codes, lowest first.
        offset: A column added to the linear predictor, such as the log of an exposure.
        missing: `"drop"` incomplete rows, or keep them with an `"indicator"` per variable.
        confidence: The level of the intervals.
        progress: Whether replicate refits show a bar; by default, only a long interactive job.
        executor: Spreads the replicate refits, or the imputed copies, over its workers.

    Raises:
        SurveyError: If columns are collinear or separate the outcome. It names them.

    Examples:
        >>> schools = sv.datasets.load("apistrat")
        >>> design = sv.Design(schools, weights="pw", strata="stype", fpc="fpc")
        >>> model = sv.fit_glm(design, "api00", ["ell", "meals", "mobility"])
        >>> model.coefficients.select("term", pl.col("estimate", "se").round(3)).row(2)
        ('meals', -3.142, 0.284)
    """
    request = _Request(y, weights, categorical, event, family, offset, missing, confidence)
    with using_threads(threads):
        return request.fit(data, x, progress, executor)


def fit_cox(
    data: Design | Imputed | FrameLike,
    y: Outcome,
    x: Columns,
    *,
    status: Outcome,
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    threads: int | None = None,
    offset: str | None = None,
    missing: Missing = "drop",
    confidence: float = 0.95,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Glm:
    """Fits Cox's proportional hazards, with standard errors from the design.

    The coefficients solve Σ wᵢ (xᵢ − x̄(tᵢ)) = 0 over the events, where x̄(t) is the mean of the
    rows at risk under the weights w·exp(x'β). That is Binder's weighted partial likelihood; ties
    follow Efron's rule. The covariance is formed as in `fit_glm`.

    Args:
        data: A `Design`, or a frame with an optional `weights` column. The fits to the copies of an
            `Imputed` are pooled, and the results gain `missing_info`.
        y: The time to the event or to censoring: a column or an expression.
        x: The predictors, which may include `sv.spline` and `sv.interaction`. A category is
            measured from its first level.
        status: Whether the event ended that time: a column or an expression.
        weights: For a frame, its column of weights.
        categorical: Coded columns to treat as categories.
        event: The label or code of `status` that is the event, unless it is plain.
        threads: By default, every core. The result is the same at any count.
        offset: A column added to the log hazard.
        missing: `"drop"` incomplete rows, or keep them with an `"indicator"` per variable. A null
            time or status always drops its row.
        confidence: The level of the intervals.
        progress: Whether replicate refits show a bar; by default, only a long interactive job.
        executor: Spreads the replicate refits, or the imputed copies, over its workers.

    Returns:
        A `Glm` with no intercept, whose `ratios` are hazard ratios. Its `predict` gives a row's
        hazard over that of a row at the weighted mean of every column, and `predict_mean` gives
        the same with an interval. It has no `margins`.

    Raises:
        SurveyError: If a time is negative, there are no events, columns are collinear, or the
            likelihood is monotone, as when a level has no events. It names the column.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> model = sv.fit_cox(design, "api00", ["ell", "meals"], status=pl.col("awards") == "Yes")
        >>> model.ratios().select("term", pl.col("ratio").round(3)).row(1)
        ('meals', 1.053)
    """
    if status is None:
        raise SurveyError("status must say which rows had the event; got None.")
    request = _Request(y, weights, categorical, event, "cox", offset, missing, confidence, status)
    with using_threads(threads):
        return request.fit(data, x, progress, executor)


@dataclass(frozen=True, eq=False)
class _Request:
    """The arguments of a fit that are the same for every imputed copy."""

    y: Outcome
    weights: str | None
    categorical: Columns
    event: Event
    family: FamilyName | None
    offset: str | None
    missing: Missing
    confidence: float
    status: Outcome | None = None

    def fit(
        self,
        data: Design | Imputed | FrameLike,
        x: Columns,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> Glm:
        if isinstance(data, Imputed):
            return fit_pooled(self.fit, data, x, progress, executor)
        training = prepare(
            data,
            self.y,
            x,
            weights=self.weights,
            categorical=self.categorical,
            event=self.event,
            offset=self.offset,
            several=labels_taken(self.family),
            status=self.status,
        )
        model = solve_glm(
            training, family=self.family, missing=self.missing, confidence=self.confidence
        )
        return model._with_inference(progress, executor)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmOptions(RegressionOptions):
    """A generalized linear model, as a learner.

    Args:
        family: As in `fit_glm`.
        missing: Always `"indicator"`, so that every row is predicted.

    Examples:
        >>> sv.learners.Glm(family="poisson")
        Glm(family='poisson')
    """

    def _fit_varying(self, training: Training, seed: int) -> Fitted:
        return ModelFit(solve_glm(training, family=self.family, missing=self.missing, strict=False))

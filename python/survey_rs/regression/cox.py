"""The survey-weighted Cox model, which is the family "cox" of a `Glm`."""

from concurrent.futures import Executor
from functools import partial

from survey_rs._errors import SurveyError
from survey_rs._frames import Columns, FrameLike, Outcome
from survey_rs._jobs import using_threads
from survey_rs._models import prepare
from survey_rs.design import Design
from survey_rs.pooling import Imputed
from survey_rs.regression.glm import Glm, solve_glm
from survey_rs.regression.inputs import Missing
from survey_rs.regression.pooled import fit_pooled
from survey_rs.terms.response import Event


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
    with using_threads(threads):
        if isinstance(data, Imputed):
            fit = partial(
                fit_cox,
                y=y,
                status=status,
                weights=weights,
                categorical=categorical,
                event=event,
                offset=offset,
                missing=missing,
                confidence=confidence,
            )
            return fit_pooled(fit, data, x, progress, executor)
        training = prepare(
            data,
            y,
            x,
            weights=weights,
            categorical=categorical,
            event=event,
            offset=offset,
            status=status,
        )
        model = solve_glm(training, family="cox", missing=missing, confidence=confidence)
        return model._with_inference(progress, executor)

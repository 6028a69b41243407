"""A fitted generalized linear model, and how its coefficients are solved for."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_number, counted, listing, warn
from survey_rs._frames import (
    Bools,
    Columns,
    Floats,
    FrameLike,
    Outcome,
    Unseen,
    to_series,
)
from survey_rs._inference import Estimate, inferences
from survey_rs._inference.tables import missing_info
from survey_rs._jobs import thread_count, using_threads
from survey_rs._models import Summary, Training
from survey_rs._models.learner import RunOptions
from survey_rs._storage import Record, attributes
from survey_rs.plots.panels import TitledFrame
from survey_rs.regression.defects import Aliasing, describe_separation, refuse_aliasing
from survey_rs.regression.families import FamilyName
from survey_rs.regression.figures import coefficient_figure
from survey_rs.regression.hypothesis import Hypothesis
from survey_rs.regression.inference import Inference
from survey_rs.regression.inputs import GlmInputs, Missing
from survey_rs.regression.linear import Regression, paragraph, shortened
from survey_rs.regression.margins import Scale, adjusted_means, pooled_means
from survey_rs.regression.paths import MAX_ESTIMATE
from survey_rs.regression.pooled import without_copies
from survey_rs.regression.predicted_means import means_table, predicted_means
from survey_rs.regression.sampling_error import infer
from survey_rs.terms.layout import check_width, positions_of
from survey_rs.terms.response import naming_event

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Beyond this, exp overflows to infinity or underflows towards zero.
MAX_LOG_RATIO = 708


@dataclass(frozen=True, eq=False, repr=False)
class Glm(Regression):
    """A fitted generalized linear model, or Cox model. See `fit_glm` and `fit_cox`."""

    kind: ClassVar[str] = "glm"
    estimates: Floats
    aliasing: Aliasing
    confidence: float
    #: None until it is needed, which takes the rows.
    inference: Inference | None
    #: Of a pooled fit, which has no rows of its own: the fit to each imputed copy.
    copies: tuple["Glm", ...] = field(default=(), kw_only=True)
    #: The direction in which the coefficients diverge, which only a fit that is not strict has.
    separation: Floats | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        width, known = self.layout.width, self.inference
        if self.estimates.shape != (width,) or not (np.abs(self.estimates) < MAX_ESTIMATE).all():
            raise ValueError("the coefficients do not match the columns")
        pinned, directions = self.aliasing.pinned, self.aliasing.directions
        if directions.shape != (len(pinned), width) or not set(pinned) <= set(range(width)):
            raise ValueError("an aliased column is out of range")
        if known:
            known.check(width)
        check_number("confidence", self.confidence, 0, 1)

    @property
    def coefficients(self) -> pl.DataFrame:
        """`term`, `variable`, `level`, `estimate`, `se`, `lower`, `upper`, `p_value` and `df`.

        Intervals and p-values use Student's t on `df`, by the design's rule for `intervals`. They
        are null, with `se`, for a term that rests on one cluster. A multinomial model has every
        term once for each `event`, and an ordinal one has thresholds in place of the intercept.
        A Cox model has none.
        """
        known = self._inference
        part = known.part(self._estimable & ~known.single_cluster.columns)
        estimate = Estimate.of(np.where(self._estimable, self.estimates, np.nan), known.parts(part))
        columns = inferences(estimate, self.confidence)
        columns |= {"p_value": estimate.p_values(), "df": estimate.df} | missing_info(estimate)
        table = self.layout.labels.hstack([to_series(*column) for column in columns.items()])
        shown = self.layout.shown
        return naming_event(table if shown.all() else table.filter(shown), self.outcome)

    @property
    def covariance(self) -> Floats:
        """The design covariance of the coefficients, as a square array in their order.

        A term that rests on one cluster has a row and a column of NaN.
        """
        if np.isnan(self._inference.covariance).any():
            raise SurveyError("The rows used lie in one cluster, so there is no covariance.")
        single = self._inference.single_cluster.columns & self._estimable
        covariance = np.where(single | single[:, None], np.nan, self._inference.covariance)
        return covariance[np.ix_(self.layout.shown, self.layout.shown)]

    @property
    def degrees_of_freedom(self) -> float:
        """Clusters minus strata in the rows used. `coefficients` has the effective numbers."""
        df = self._inference.df
        return int(df) if df.is_integer() else df

    def ratios(self) -> pl.DataFrame:
        """Odds ratios, rate ratios or hazard ratios, as `ratio`, with their intervals.

        Those of a Poisson fit to a binary outcome, with no offset, are risk ratios.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "sch.wide", ["stype", "ell"])
            >>> model.ratios().select("term", pl.col("ratio").round(2)).row(0)
            ('stype=H', 0.08)
        """
        if self._family.is_linear:
            raise SurveyError("A gaussian model has differences, not ratios. See coefficients.")
        figures = pl.col("ratio", "lower", "upper")
        logs = (
            self.coefficients.filter(self.layout.owners[self.layout.shown] >= 0)
            .drop("se")
            .rename({"estimate": "ratio"})
        )
        extreme = figures.abs() > MAX_LOG_RATIO
        if terms := logs.filter(pl.any_horizontal(extreme))["term"].to_list():
            warn(
                f"For {listing(terms)}, the ratio per unit or its interval is too far from 1 to be "
                "held in a number, and is null. Rescale the variable, so that one unit is a change "
                "that occurs in the data."
            )
        ratios = TitledFrame(logs.with_columns(pl.when(~extreme).then(figures.exp())))
        ratios.titles = {"estimate": f"{self._measure}, {self.confidence * 100:g}% interval"}
        return ratios

    def test(self, variables: Columns | None = None) -> pl.DataFrame:
        """Tests that all coefficients of `variables` are zero, or those of each variable in turn.

        It is Rao and Scott's second-order test, F = β'V₀⁻¹β / tr(V₀⁻¹V), where V₀ is the covariance
        of independent rows. With `intervals="classic"` it is Wald's, F = β'V⁻¹β / q on F(q, df).
        It leaves out levels in one cluster, and indicators of nulls that untested variables share.

        Args:
            variables: Names or a selector, among the model's predictors.

        Returns:
            A row per test: `variables`, `f`, `df_numerator`, `df_denominator` and `p_value`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "api00", ["stype", "ell"])
            >>> model.test("stype")["p_value"].item() < 0.001
            True
        """
        sets = [[position] for position in self._used]
        if variables is not None:
            sets = [positions_of(self.variables, variables, "variables")]
        if not sets or not sets[0]:
            raise SurveyError("There is no variable to test. Name at least one of the model's.")
        return self._tests(sets)

    def margins(
        self,
        variable: Outcome,
        at: Any = None,
        by: Columns | None = None,
        scale: Scale = None,
        *,
        confidence: float | None = None,
        progress: bool | None = None,
        executor: Executor | None = None,
        threads: int | None = None,
    ) -> pl.DataFrame:
        """Adjusted means: the mean prediction for the fitted rows, with `variable` set in all.

        These are predictive margins, Σ w μ(x with `variable` = a) / Σ w. Their errors allow for
        the sampling of the rows as well as of the coefficients. `sv.plot` draws the result.

        Args:
            variable: The column to set, in every term and expression that reads it.
            at: Its value or values. By default each level, or up to 25 quantiles of a number.
            by: Columns or expressions of the design. Each group is averaged over its own rows.
            scale: `"difference"` or `"ratio"` compares each value with the first.
            confidence: The level of the intervals; by default, the model's.
            progress: Whether replicate refits show a bar; by default, only a long interactive job.
            executor: Spreads the replicate refits over its workers.
            threads: By default, every core. The result is the same at any count.

        Returns:
            The table of `Design.mean` by `variable`, or with `scale` that of `Design.compare`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "sch.wide", ["stype", sv.spline("meals", df=2)])
            >>> table = model.margins("stype", scale="ratio")
            >>> table.select("stype", "against", pl.col("estimate").round(2)).rows()
            [('H', 'E', 0.51), ('M', 'E', 0.77)]
        """
        if self.family == "cox":
            raise SurveyError(
                "A Cox model has no margins, since it leaves the baseline hazard unknown. See "
                "ratios(), predict_mean() for hazard ratios at chosen values, or Design.survival."
            )
        with using_threads(threads):
            run = RunOptions(progress=progress, executor=executor)
            level = self.confidence if confidence is None else confidence
            return self._margins(variable, at, by, scale, run, level)

    def predict_mean(
        self, frame: FrameLike, unseen: Unseen = "raise", *, confidence: float | None = None
    ) -> pl.DataFrame:
        """Each row's mean: `estimate`, `se`, `lower`, `upper` and `df`.

        The interval is for the mean of all units like the row, and not for one outcome. With three
        or more labels, there is a line for each `row` and `level`. A Cox model gives the hazard
        ratio against a fixed row, which stands at the weighted mean of every column.

        Args:
            frame: The rows to predict, with the model's predictors. A `Design` gives its own.
            unseen: As in `predict`.
            confidence: The level of the intervals; by default, the model's.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_glm(design, "api00", "meals")
            >>> means = model.predict_mean(pl.DataFrame({"meals": [10, 90]}))
            >>> means.select(pl.col("estimate", "se").round()).rows()
            [(792.0, 7.0), (521.0, 9.0)]
        """
        estimate = predicted_means(self, *self._read(self._collect(frame), unseen))
        level = self.confidence if confidence is None else confidence
        pooled = [to_series(*column) for column in missing_info(estimate).items()]
        return means_table(estimate, self.outcome, self._level_of_means(level)).hstack(pooled)

    def plot(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """The coefficients or the `ratios`, with their intervals, numbers and reference levels.

        Args:
            ax: The matplotlib axes to draw on.
            labels: The text to show for the name of a predictor or of the outcome, for a level
                such as `"sex=F"`, and for `"estimate"`, the title of the axis.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> figure = sv.fit_glm(design, "awards", ["stype", "ell"]).plot()
        """
        table = self.coefficients[1:] if self._family.is_linear else self.ratios()
        return coefficient_figure(self, table, self.confidence, ax, labels)

    def _tests(self, sets: list[list[int]]) -> pl.DataFrame:
        layout, single = self.layout, self._inference.single_cluster
        tests = {
            ", ".join(layout.names(own)): Hypothesis.of(own, layout, self.aliasing, single)
            for own in sets
        }
        return self._inference.tests(self.estimates, tests)

    def _margins(
        self,
        variable: Outcome,
        at: Any,
        by: Columns | None,
        scale: Scale,
        run: RunOptions,
        confidence: float,
    ) -> pl.DataFrame:
        if self.copies:
            return pooled_means(self.copies, variable, at, by, scale, run).table(confidence)
        return adjusted_means(self, variable, at, by, scale, run).table(confidence)

    def _level_of_means(self, confidence: float) -> float:
        """The level that a predicted mean's interval needs, to cover with this `confidence`."""
        return confidence

    @property
    def _estimates(self) -> Floats:
        return self.estimates

    @property
    def _used(self) -> list[int]:
        return list(range(len(self.variables)))

    @property
    def _estimable(self) -> Bools:
        return self.aliasing.estimable(self.layout)

    @cached_property
    def _inference(self) -> Inference:
        return self.inference or self._infer()

    def _infer(
        self,
        progress: bool | None = None,
        executor: Executor | None = None,
        hidden: Bools | bool = False,
    ) -> Inference:
        """Nothing is said of the `hidden` columns, whose errors are never shown."""
        fitted = self._glm_inputs("covariance").at(self.layout, self.estimates)
        return infer(fitted, self.layout, self.aliasing, progress, executor, hidden)

    def _with_inference(self, progress: bool | None, executor: Executor | None) -> Self:
        return replace(self, inference=self._infer(progress, executor))

    def _without_rows(self, small_groups: bool = False) -> Self:
        if self.training is None:
            return without_copies(self) if self.copies else self
        isolating = self._find_isolating(self._used)
        return replace(self, inference=self._inference, training=None, isolating=isolating)

    def _rows(self, method: str) -> Training:
        if self.inference and self.inference.between is not None:
            raise SurveyError(
                f"{method} needs the rows of every imputed copy, which a pooled model is not saved "
                "with. Fit it again on the Imputed."
            )
        return super()._rows(method)

    def _record(self) -> Record:
        if self.copies:
            raise SurveyError("A pooled model is saved without its copies. Leave out microdata=.")
        return super()._record() | {
            "estimates": self.estimates,
            "aliasing": attributes(self.aliasing, ("directions", "pinned")),
            "confidence": self.confidence,
            "inference": self.inference and self.inference.record(),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        aliasing, inference = record["aliasing"], record["inference"]
        return cls(
            **cls._shared_fields(record),
            estimates=record["estimates"],
            aliasing=Aliasing(aliasing["directions"], list(aliasing["pinned"])),
            confidence=record["confidence"],
            inference=inference and Inference.from_record(inference),
        )

    def _summary(self) -> Summary:
        known = self._inference
        source = counted(known.replicates, "replicate") if known.replicates else "linearization"
        facts = (
            f"{self._row_counts()}; standard errors from {source}; {self.confidence * 100:g}% "
            f"{'adjusted' if known.adjustments else 'classic'} intervals"
        )
        hidden = ["variable", "level"]
        if known.between is not None:
            facts += f"; pooled over {len(known.between)} imputed copies"
        elif not known.adjustments:
            facts += f" on {self.degrees_of_freedom:,} degrees of freedom"
            hidden.append("df")
        notes = self._coding_notes()
        if idle := self.layout.terms(~self._estimable):
            notes.append(f"Constant, or determined by other terms: {shortened(idle)}.")
        if note := known.single_cluster.note(self.layout, self._estimable):
            notes.append(note)
        tables = self._table_blocks(self.coefficients.drop(hidden))
        return Summary(f"Survey-weighted {self._subject()}", [facts, *tables, *paragraph(notes)])


def solve_glm(
    training: Training,
    *,
    family: FamilyName | None = None,
    missing: Missing = "drop",
    confidence: float = 0.95,
    strict: bool = True,
) -> Glm:
    """`fit_glm` on encoded rows. The covariance is left until it is asked for.

    Args:
        strict: If false, as for a fold or a replicate, the variables keep their codes and nothing
            is said of dropped rows, empty levels, aliased columns or separation.
    """
    confidence = check_number("confidence", confidence, 0, 1)
    inputs = GlmInputs.read(training, family, missing, strict)
    rows = inputs.training
    check_width(rows.predictors.variables, counts := inputs.counts)
    if strict and rows.height <= (width := max(inputs.label_count - 1, 1) + counts.sum()):
        raise SurveyError(
            f"{counted(rows.height, 'row')} cannot support {width:,} coefficients. "
            "Use fewer variables or levels, or choose among them with fit_penalized."
        )
    (beta, aliased, status, separated), moments = _core.fit_glm(inputs, thread_count())
    if status == "not converged":
        raise SurveyError(
            f"The {inputs.family} regression of {rows.outcome.name!r} did not converge. Null any "
            "extreme code in the predictors or the offset, or use fewer variables."
        )
    layout = inputs.layout(moments)
    aliasing = Aliasing.of(layout, aliased)
    if strict:
        refuse_aliasing(layout, aliasing)
    if strict and separated:
        raise SurveyError(
            f"{describe_separation(inputs, layout, np.array(separated))}, so a coefficient has no "
            "finite estimate. Merge rare levels, null any extreme code, or leave the variable out."
        )
    estimates = aliasing.resolve(np.array(beta))
    estimates[0] += inputs.shift
    return Glm(
        **inputs.model_fields(training, missing),
        layout=layout,
        estimates=estimates,
        aliasing=aliasing,
        confidence=confidence,
        inference=None,
        separation=np.array(separated) if separated else None,
    )

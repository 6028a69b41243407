"""Adjusted means: a regression's mean over its own rows, with one variable set in all of them.

A margin θ = Σ w μ(xᵃ; β) / Σ w errs through the rows that it averages over, and through β. Both
come from one sample, so their linearized values are added before any variance is taken.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_choice, warn
from survey_rs._frames import Bools, Columns, Floats, Outcome, Predictors, frame_of
from survey_rs._inference import Domains, Estimate, GroupedRows, Labelled, Part, intervals, tidy
from survey_rs._inference.deviations import Deviations, Linearized, Replicated
from survey_rs._inference.pooled import average, pool
from survey_rs._inference.profiles import combined_df
from survey_rs._inference.tables import free_name
from survey_rs._jobs import thread_count
from survey_rs._models.learner import RunOptions
from survey_rs._models.scenarios import Scenarios, training_domains
from survey_rs._variance import BATCH_CELLS, Grouping
from survey_rs._variance.leverage import Adjustment, raised_replicate_variances, usable_df
from survey_rs.plots.panels import TitledFrame
from survey_rs.regression.covariance import batches_of
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.means import Means
from survey_rs.regression.predicted_means import FittedGlm, bounds_of, levels_of

Scale: TypeAlias = Literal["difference", "ratio"] | None

MAX_MARGINS = 100_000
#: A margin has no standard error if more of its weight rests on coefficients that have none.
MAX_UNMEASURED = 0.05
#: A change in a margin below this share of it is rounding error.
ROUNDING = 1e-8
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Margins:
    """An entry for each group, value and level, in that order, and its labels."""

    estimate: Estimate
    #: Per entry: the groups of `by`, the variable's value, and for a comparison `against`.
    keys: pl.DataFrame
    levels: pl.Series
    #: Per entry, the rows that it averages over.
    counts: np.ndarray
    outcome: str
    #: The column of `keys` that holds the value.
    variable: str
    scale: Scale
    #: The values that it was set to, and where the variables that read it stand in the model.
    values: pl.Series
    positions: list[int]

    def table(self, confidence: float) -> pl.DataFrame:
        result = Labelled(self.outcome, self.estimate, {"n": self.counts})
        table, gaps = tidy(self.keys, [result], confidence, tested=self.scale is not None)
        if gaps:
            warn(gaps)
        titled = TitledFrame(table.with_columns(level=self.levels))
        titled.axis, titled.scale = self.variable, self.scale
        measure = self.scale or ("share" if self.estimate.bounds is intervals.logistic else "mean")
        titled.titles = {"estimate": f"Adjusted {measure}, {confidence * 100:g}% interval"}
        return titled


def adjusted_means(
    model: FittedGlm,
    variable: Outcome,
    at: Any,
    by: Columns | None,
    scale: Scale,
    run: RunOptions,
    wider: FittedGlm | None = None,
) -> Margins:
    """`Glm.margins` before it is a table. Models of the same rows give the same entries.

    With a `wider` model, whose variables start with these, it averages over the rows that one does.
    """
    if scale is not None:
        check_choice("scale", scale, ("difference", "ratio"))
    training = model._rows("margins")
    scenarios, domains = Scenarios.of(training, variable, at), training_domains(training, by)
    values, levels = scenarios.values, levels_of(model.outcome)
    if scale and len(values) < 2:
        raise SurveyError(f"A {scale} needs two values of {values.name!r}. Give them in at=.")
    shape = (domains.groups.count, len(values) - bool(scale), len(levels))
    if (count := int(np.prod(shape))) > MAX_MARGINS:
        raise SurveyError(
            f"These are {count:,} margins; the limit is {MAX_MARGINS:,}. Use fewer groups."
        )
    settable = _settable(wider or model, scenarios)
    rows = GroupedRows.of(training.scheme, domains.groups.where(settable))
    fitted = model._glm_inputs("margins").at(model.layout, model.estimates)
    estimate = _Averages(model, fitted, scenarios, rows, scale).estimate(run)
    group, point, level = np.unravel_index(np.arange(count), shape)
    keys = _keys(domains, group, values, point, scale)
    name = keys.columns[domains.keys.width]
    counts, outcome = rows.sizes[0][group], model.outcome.name
    return Margins(
        estimate,
        keys,
        pl.Series(levels, dtype=pl.String)[level],
        counts,
        outcome,
        name,
        scale,
        values,
        scenarios.positions,
    )


def pooled_means(
    copies: Sequence[FittedGlm],
    variable: Outcome,
    at: Any,
    by: Columns | None,
    scale: Scale,
    run: RunOptions,
) -> Margins:
    """The margins of the fits to imputed copies, at the first one's values, by Rubin's rules."""
    first = adjusted_means(copies[0], variable, at, by, scale, run)
    others = [adjusted_means(copy, variable, first.values, by, scale, run) for copy in copies[1:]]
    if not all(other.keys.equals(first.keys) for other in others):
        raise SurveyError("The imputed copies have different groups in by. Merge the rare ones.")
    every = [first, *others]
    estimate = pool([each.estimate for each in every], copies[0]._inference.intervals)
    counts = average([each.counts for each in every]).round()
    return replace(first, estimate=replace(estimate, bounds=first.estimate.bounds), counts=counts)


def _keys(
    domains: Domains, group: np.ndarray, values: pl.Series, point: np.ndarray, scale: Scale
) -> pl.DataFrame:
    # Polars would take a name such as "^a$" for a pattern, so values are gathered without one.
    unnamed = values.alias("")
    own = [unnamed.gather(point + bool(scale)).alias(free_name(values.name, ["against"], []))]
    if scale:
        own.append(unnamed.new_from_index(0, len(point)).alias("against"))
    names, groups = [key.name for key in own], domains.keys
    by = [
        key.alias("").gather(group).alias(free_name(key.name, names, groups.columns))
        for key in groups
    ]
    return frame_of(by + own)


def _settable(model: FittedGlm, scenarios: Scenarios) -> Bools | None:
    """The rows, if not all, for which the model can say what another value would do.

    Where two variables are null in the same rows, it cannot say what knowing just one would do.
    """
    layout, predictors = model.layout, scenarios.training.predictors
    changing = np.isin(layout.owners, scenarios.positions)
    shared = layout.touched(model.aliasing.shared(layout, changing) & changing)
    return ~np.any([predictors.is_null(at) for at in shared], axis=0) if shared else None


@dataclass(frozen=True, eq=False)
class _Averages:
    """Arrays by margin have three axes: the group, the value and the outcome's level."""

    model: FittedGlm
    #: Has the fit as its offset.
    fitted: GlmInputs
    scenarios: Scenarios
    rows: GroupedRows
    scale: Scale

    def estimate(self, run: RunOptions) -> Estimate:
        scheme, known = self.rows.scheme, self.model._inference
        values = self._compared(self._margins).ravel()
        deviations: Deviations
        if scheme.replication:
            # A copy, so that workers are not sent all that this one has worked out.
            batches = run.repeat(_replicate, replace(self), batches_of(scheme), "replicates")
            stacked = np.concatenate([np.empty((0, *self._margins.shape)), *batches])
            replicates = self._compared(stacked).reshape(len(stacked), len(values))
            deviations = Replicated(scheme.replicates, values, replicates)
        else:
            everyone = Grouping.single(len(scheme.weights))
            deviations = Linearized(scheme, everyone, self._linearized, len(values))
        measured = self._is_measured.ravel() & ~np.isnan(values)
        variances = np.where(measured, deviations.variances(), np.nan)
        part = Part(variances, np.full(len(values), known.df), deviations)
        if known.adjustments and measured.any():
            inflations, df = self._adjustments()
            part = replace(part, df=np.where(measured, df, np.nan), adjusted=variances * inflations)
        scales = {"ratio": intervals.logarithmic, "difference": intervals.symmetric}
        bounds = scales[self.scale] if self.scale else bounds_of(self.model)
        return Estimate.of(values, {"sample": part}, bounds)

    def means(self, rows: Predictors, beta: Floats) -> Means:
        return Means.of(self.model._family, self.model.layout, beta, rows, self._offset)

    @property
    def _offset(self) -> Floats | float:
        offset = self.scenarios.training.offset
        return 0.0 if offset is None else offset

    @cached_property
    def _at_fit(self) -> Callable[[int], Means]:
        """Remembers as many scenarios as fit in memory."""
        room = BATCH_CELLS // (len(self.fitted.y) * len(levels_of(self.model.outcome)))
        return lru_cache(max(room, 2))(
            lambda point: self.means(self.scenarios.predictors(point), self.model.estimates)
        )

    @cached_property
    def _shares(self) -> Floats:
        """Each row's share of its group's weight."""
        sums = self.rows.weight_sums
        return self.rows.scheme.weights * self.rows.groups.per_row(1 / np.where(sums > 0, sums, 1))

    @cached_property
    def _fitted_margins(self) -> tuple[Floats, Floats]:
        """The margins, and their gradients in the coefficients on a further axis."""
        groups, margins, gradients = self.rows.groups, [], []
        for point in range(len(self.scenarios.values)):
            means = self._at_fit(point)
            margins.append(_group_means(means.values, self.rows.scheme.weights, groups))
            members = (self._shares * (groups.codes == group) for group in range(groups.count))
            gradients.append([means.gradient(shares) for shares in members])
        return np.stack(margins, axis=1), np.array(gradients).swapaxes(0, 1)

    @property
    def _margins(self) -> Floats:
        return self._fitted_margins[0]

    def _compared(self, margins: Floats) -> Floats:
        if self.scale is None:
            return margins
        first, others = margins[..., :1, :], margins[..., 1:, :]
        if self.scale == "difference":
            return others - first
        return others / np.where(first == 0, np.nan, first)

    @cached_property
    def _slopes(self) -> tuple[Floats, Floats]:
        """Each entry's derivative in its own margin, and in that of the first value."""
        values = self._compared(self._margins)
        if self.scale != "ratio":
            return np.ones(values.shape), np.full(values.shape, -1.0 if self.scale else 0.0)
        with np.errstate(divide="ignore"):
            own = np.where(np.isnan(values), 0, 1 / self._margins[:, :1])
        return own, -own * np.nan_to_num(values)

    @cached_property
    def _contrasts(self) -> Floats:
        """A row per entry: its gradient in the coefficients."""
        gradients, (own, first) = self._fitted_margins[1], self._slopes
        compared = gradients[:, 1:] if self.scale else gradients
        contrasts = own[..., None] * compared + first[..., None] * gradients[:, :1]
        return contrasts.reshape(-1, self.model.layout.width)

    def _row_values(self, point: int, level: int) -> Floats:
        """The values whose mean in each group errs as its entry would, were β known."""

        def predictions(scenario: int) -> Floats:
            return self._at_fit(scenario).values.reshape(len(self._shares), -1)[:, level]

        own, first = (self.rows.groups.per_row(slopes[:, point, level]) for slopes in self._slopes)
        if self.scale is None:
            return predictions(point)
        return own * predictions(point + 1) + first * predictions(0)

    def _linearized(self, entry: int) -> Floats:
        group, point, level = map(int, np.unravel_index(entry, self._slopes[0].shape))
        shares = self._shares * (self.rows.groups.codes == group)
        values = self._row_values(point, level)
        centred = values - np.einsum("i,i", shares, values)
        return centred * shares / self.rows.scheme.weights + self._through_coefficients(entry)

    def _through_coefficients(self, entry: int) -> Floats:
        """Each row's score times A⁻¹ times the entry's gradient."""
        own, inverse_information, residuals = self._scores
        step = inverse_information @ self._contrasts[entry]
        effects, thresholds = own.layout.split(step)
        changes = np.array([own.matrix.times(beta) for beta in effects])
        if thresholds is not None:
            changes = changes - thresholds[:, None]
        return np.einsum("pr,pr->r", changes, residuals)

    @cached_property
    def _scores(self) -> tuple[Means, Floats, Floats]:
        """The fit, A⁻¹ and the residuals."""
        training, model = self.scenarios.training, self.model
        own = self.means(training.predictors, model.estimates)
        bread, _, to_coefficients, *_ = _core.glm_sandwich(self.fitted, None, thread_count())
        mapping = model.aliasing.resolve(to_coefficients.T).T
        inverse = _core.congruence(mapping, bread, thread_count()) / training.weights.sum()
        return own, inverse, _residuals(own, training.y)

    @cached_property
    def _is_measured(self) -> Bools:
        """Whether each entry's group has clusters to vary over, and its values coefficients."""
        rows, known, layout = self.rows, self.model._inference, self.model.layout
        measured = np.zeros(self._margins.shape, bool)
        if not np.isnan(known.covariance).any():
            measured[rows.scheme.is_measurable(rows.groups, rows.sizes[1])] = True
        if known.single_cluster.columns.any():
            for point in range(len(self.scenarios.values)):
                predictors = self.scenarios.predictors(point)
                lacking = known.single_cluster.rows(layout, predictors, self.scenarios.positions)
                shares = _group_means(lacking.astype(np.float64), rows.scheme.weights, rows.groups)
                measured[:, point] &= shares <= MAX_UNMEASURED
        return measured[:, 1:] & measured[:, :1] if self.scale else measured

    def _adjustments(self) -> tuple[Floats, Floats]:
        """Each entry's factor on its variance, and its degrees of freedom, from its two parts."""
        _, points, levels = shape = self._slopes[0].shape
        arrays = [partial(self._row_values, *at) for at in np.ndindex(points, levels)]
        parts = [estimate.parts["sample"] for estimate in self.rows.means(arrays)]
        of_rows, excess, rows_df = (
            np.nan_to_num([getattr(part, name) for part in parts]).T.reshape(shape).ravel()
            for name in ("variances", "excess", "df")
        )
        # In a linear model a difference is the same in every row, but for rounding.
        model = self._coefficient_part()
        of_rows = np.where(of_rows > ROUNDING**2 * model.variances, of_rows, 0)
        total = of_rows + model.variances
        with np.errstate(divide="ignore", invalid="ignore"):
            df, _ = combined_df([of_rows, model.variances], [rows_df, model.df], [None, None])
            return 1 + np.where(total > 0, (excess + model.excess) / total, 0), df

    def _coefficient_part(self) -> Part:
        """The error that comes through β, adjusted as a coefficient's is."""
        scheme, known, contrasts = self.rows.scheme, self.model._inference, self._contrasts
        variances = np.einsum("ej,ej->e", contrasts @ known.covariance, contrasts).clip(0)
        resolved = contrasts @ self.model.aliasing.resolve(np.eye(contrasts.shape[1])).T
        stage = scheme.first_random_stage()
        plain, adjusted, df = _core.glm_leverage(self.fitted, stage, resolved, thread_count())[0].T
        if scheme.replication:
            raised = raised_replicate_variances(variances, plain, adjusted)
        else:
            ratios = np.divide(adjusted, plain, out=np.ones(len(plain)), where=plain > 0).clip(1)
            raised = variances + (ratios - 1) * np.fmin(variances, plain)
        if scheme.steps:
            steps, everyone = (
                Adjustment.of_steps(scheme, of_ratios=True),
                Grouping.single(len(self._shares)),
            )
            (by_steps,) = steps.variances(
                scheme,
                lambda: [self._through_coefficients(entry) for entry in range(len(contrasts))],
                everyone,
                variances[None],
            )
            raised *= np.divide(by_steps, variances, out=np.ones(len(plain)), where=variances > 0)
            df = steps.reduced(df)
        return Part(variances, usable_df(scheme, df, self._nominal_df()), adjusted=raised)

    def _nominal_df(self) -> Floats:
        """Where replicates hide the clusters, an entry has the least of its own coefficients'."""
        known, layout = self.model._inference, self.model.layout
        nominal = np.full(len(self._contrasts), known.df)
        if not (self.rows.scheme.hides_clusters and known.adjustments):
            return nominal
        used = np.isin(layout.owners, self.scenarios.positions) & (self._contrasts != 0)
        return np.minimum(nominal, np.where(used, known.adjustments.df, np.inf).min(1))


def _residuals(fit: Means, y: Floats) -> Floats:
    """The derivative of each row's log likelihood in each linear predictor."""
    if (slopes := fit.family.share_slopes) is None:
        return (y - fit.values)[None]
    residuals = np.empty(fit.eta.shape)
    for label in range(fit.values.shape[1]):
        shares = fit.values[rows := y == label]
        residuals[:, rows] = slopes(shares, label) / shares[:, label].clip(TINY)
    return residuals


def _group_means(values: Floats, weights: Floats, groups: Grouping) -> Floats:
    """By group and level; NaN for a group with no weight."""
    columns = [*np.ascontiguousarray(values.reshape(len(weights), -1).T), np.ones(len(weights))]
    codes = groups.codes if groups.count > 1 or groups.codes.any() else None
    totals = _core.grouped_totals([weights], columns, codes, groups.count, thread_count())
    totals = totals.reshape(groups.count, -1)
    return totals[:, :-1] / np.where(totals[:, -1:] == 0, np.nan, totals[:, -1:])


def _replicate(averages: _Averages, replicates: range) -> Floats:
    """The margins of each replicate's own fit, under its own weights.

    A replicate that lacks a level leaves some coefficients free. A margin that they move is NaN.
    """
    model, groups = averages.model, averages.rows.groups
    sets = averages.rows.scheme.replicate_weights(replicates)
    solutions = _core.refit_glm(averages.fitted, sets, thread_count())
    points, levels = len(averages.scenarios.values), len(levels_of(model.outcome))
    found = np.full((len(sets), groups.count, points, levels), np.nan)
    for point in range(points):
        predictors = averages.scenarios.predictors(point)
        for margins, weights, solution in zip(found, sets, solutions, strict=True):
            if solution is None or solution[2] == "not converged":
                continue
            change, free, *_ = solution
            beta = model.estimates + model.aliasing.resolve(np.array(change))
            means = averages.means(predictors, beta)
            margins[:, point] = own = _group_means(means.values, weights, groups)
            for direction in free:
                moved = beta + model.aliasing.resolve(np.array(direction))
                values = averages.means(predictors, moved).values
                drift = np.abs(_group_means(values, weights, groups) - own)
                margins[:, point][drift > ROUNDING * np.abs(own)] = np.nan
    return found

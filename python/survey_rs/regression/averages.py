"""The values of adjusted means, and their errors.

A margin θ = Σ w μ(xᵃ; β) / Σ w errs through the rows that it averages over, and through β. Both
come from one sample, so their linearized values are added before any variance is taken.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, TypeAlias

import numpy as np

from survey_rs import _core
from survey_rs._frames import Bools, Floats, Predictors
from survey_rs._inference import Estimate, GroupedRows, Part, intervals
from survey_rs._inference.profiles import combined_df
from survey_rs._jobs import thread_count
from survey_rs._models.learner import RunOptions
from survey_rs._models.scenarios import Scenarios
from survey_rs._variance import BATCH_CELLS, Grouping, batches
from survey_rs._variance.leverage import raised_replicate_variances, usable_df
from survey_rs._variance.low_rank import LowRankVariances
from survey_rs._variance.totals import grouped_totals
from survey_rs.regression.covariance import batches_of, influence_steps
from survey_rs.regression.influence import Influence, coordinate_scores
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.leverage import df_of_rare_class, raised_by_steps
from survey_rs.regression.means import Means
from survey_rs.regression.predicted_means import FittedGlm, bounds_of, levels_of

Scale: TypeAlias = Literal["difference", "ratio"] | None

#: A margin has no standard error if more of its weight rests on coefficients that have none.
MAX_UNMEASURED = 0.05
#: A change in a margin below this share of it is rounding error.
ROUNDING = 1e-8
#: So few arrays of the rows' length reuse their memory. Fresh pages cost more than the arithmetic.
ARRAYS_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Averages:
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
        variances = self._replicated(run) if scheme.replication else self._linearized()
        measured = self._is_measured.ravel() & ~np.isnan(values)
        variances = np.where(measured, variances, np.nan)
        part = Part(variances, np.full(len(values), known.df))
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

    def _at_fit(self, point: int) -> Means:
        return self.means(self.scenarios.predictors(point), self.model.estimates)

    def _outcome(self, point: int, level: int) -> Floats:
        kept = self._fitted_margins[2]
        return kept[point, level] if point < len(kept) else self._at_fit(point).of_outcome(level)

    @cached_property
    def _shares(self) -> Floats:
        """Each row's share of its group's weight."""
        sums = self.rows.weight_sums
        return self.rows.scheme.weights * self.rows.groups.per_row(1 / np.where(sums > 0, sums, 1))

    @cached_property
    def _fitted_margins(self) -> tuple[Floats, Floats, Floats]:
        """The margins, their gradients in the coefficients on a further axis, and the rows' own
        outcomes at as many values as fit in memory.
        """
        groups, margins, gradients = self.rows.groups, [], []
        points, levels = len(self.scenarios.values), len(levels_of(self.model.outcome))
        room = max(BATCH_CELLS // (levels * len(groups.codes)), 2)
        kept = np.empty((min(points, room), levels, len(groups.codes)))
        for point in range(points):
            means = self._at_fit(point)
            columns = [means.of_outcome(level) for level in range(means.outcomes)]
            if point < len(kept):
                np.stack(columns, out=kept[point])
            margins.append(grouped_totals([self._shares], columns, groups)[0])
            gradients.append(means.gradients(self._shares, groups))
        found = np.stack(margins, axis=1)
        found[self.rows.weight_sums <= 0] = np.nan
        return found, np.stack(gradients, axis=1), kept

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

        if self.scale is None:
            return self._outcome(point, level)
        own, first = (self.rows.groups.per_row(slopes[:, point, level]) for slopes in self._slopes)
        later, earliest = (self._outcome(at, level) for at in (point + 1, 0))
        return own * later + first * earliest

    def _replicated(self, run: RunOptions) -> Floats:
        """Each entry's variance over the replicates' own fits."""
        scheme, values = self.rows.scheme, self._compared(self._margins).ravel()
        # A copy, so that workers are not sent all that this one has worked out.
        found = run.repeat(_replicate, replace(self), batches_of(scheme), "replicates")
        stacked = np.concatenate([np.empty((0, *self._margins.shape)), *found])
        replicates = self._compared(stacked).reshape(len(stacked), len(values))
        return scheme.replicates.variances(replicates, values)

    def _linearized(self) -> Floats:
        """Each entry's variance, from the sum of its two parts."""
        settings = list(np.ndindex(self._slopes[0].shape[1:]))
        contrasts = self._contrasts.reshape(self.rows.groups.count, len(settings), -1)
        is_slow = self._influence.is_slow_for(*contrasts.shape[:2])
        return (self._by_low_rank if is_slow else self._by_unit)(settings, contrasts).ravel()

    def _by_unit(self, settings: list[tuple[int, ...]], contrasts: Floats) -> Floats:
        """Adds the two parts in each sampling unit."""
        groups, influence = self.rows.groups, self._influence
        variances = np.empty(contrasts.shape[:2])
        for chosen, some in groups.batches(influence.batch_size):
            for run in batches(len(settings), 4 * some.count * influence.unit_count):
                totals = influence.by_group((self._row_scores(*settings[at]) for at in run), some)
                totals += influence.along(np.vstack([contrasts[chosen, at] for at in run]))
                variances[chosen, run] = influence.variances(totals).reshape(len(run), -1).T
        return variances

    def _by_low_rank(self, settings: list[tuple[int, ...]], contrasts: Floats) -> Floats:
        """One part lies in its own group, and the other combines the same few scores in all."""
        groups, steps = self.rows.groups, influence_steps(self.fitted, self.model.aliasing)
        found = LowRankVariances(self.rows.scheme, coordinate_scores(self.fitted, steps.shape[1]))
        variances = np.empty(contrasts.shape[:2])
        for run in batches(len(settings), 4 * max(len(groups.codes), contrasts[:, 0].size)):
            own = [self._row_scores(*settings[at]) for at in run]
            variances[:, run] = found.of(own, groups, contrasts[:, run].swapaxes(0, 1) @ steps).T
        return variances

    def _row_scores(self, point: int, level: int) -> Floats:
        """The scores whose total in each group errs as its entry would, were β known."""
        centres = self.rows.groups.per_row(self._centres[:, point, level])
        centred = self._row_values(point, level) - centres
        return np.multiply(centred, self._shares, out=centred)

    @cached_property
    def _centres(self) -> Floats:
        """The means of `_row_values`. A ratio's two terms cancel."""
        return np.nan_to_num(self._compared(self._margins)) * (self.scale != "ratio")

    @cached_property
    def _influence(self) -> Influence:
        own = self.means(self.scenarios.training.predictors, self.model.estimates)
        return Influence(self.fitted, own, self.model.aliasing, len(self._contrasts))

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
        # Replicates would be made again for each run.
        size = len(arrays) if self.rows.scheme.replication else ARRAYS_AT_ONCE
        runs = (self.rows.means(arrays[at : at + size]) for at in range(0, len(arrays), size))
        parts = [estimate.parts["sample"] for run in runs for estimate in run]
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
        resolved = self.model.aliasing.contrasts(contrasts)
        stage = scheme.first_random_stage()
        plain, adjusted, df = _core.glm_leverage(self.fitted, stage, resolved, thread_count())[0].T
        df = np.minimum(df, df_of_rare_class(self.fitted))
        if scheme.replication:
            raised = raised_replicate_variances(variances, plain, adjusted)
        else:
            ratios = np.divide(adjusted, plain, out=np.ones(len(plain)), where=plain > 0).clip(1)
            raised = variances + (ratios - 1) * np.fmin(variances, plain)
        if scheme.steps:
            steps, factors = raised_by_steps(self.fitted, self.model.aliasing, contrasts, variances)
            raised, df = raised * factors, steps.reduced(df)
        return Part(variances, usable_df(scheme, df, self._nominal_df()), adjusted=raised)

    def _nominal_df(self) -> Floats:
        """Where replicates hide the clusters, an entry has the least of its own coefficients'."""
        known, layout = self.model._inference, self.model.layout
        nominal = np.full(len(self._contrasts), known.df)
        if not (self.rows.scheme.hides_clusters and known.adjustments):
            return nominal
        used = np.isin(layout.owners, self.scenarios.positions) & (self._contrasts != 0)
        return np.minimum(nominal, np.where(used, known.adjustments.df, np.inf).min(1))


def _group_means(values: Floats, weights: Floats, groups: Grouping) -> Floats:
    """By group and level; NaN for a group with no weight."""
    columns = [*values.reshape(len(weights), -1).T, np.ones(len(weights))]
    (totals,) = grouped_totals([weights], columns, groups)
    return totals[:, :-1] / np.where(totals[:, -1:] == 0, np.nan, totals[:, -1:])


def _replicate(averages: Averages, replicates: range) -> Floats:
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

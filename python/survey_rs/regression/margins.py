"""Adjusted means: a regression's mean over its own rows, with one variable set in all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, warn
from survey_rs._frames import Bools, Columns, Outcome, frame_of
from survey_rs._inference import Domains, Estimate, GroupedRows, Labelled, intervals, tidy
from survey_rs._inference.pooled import average, pool
from survey_rs._inference.tables import free_name
from survey_rs._models.learner import RunOptions
from survey_rs._models.scenarios import Scenarios, training_domains
from survey_rs.plots.panels import TitledFrame
from survey_rs.regression.averages import Averages
from survey_rs.regression.averages import Scale as Scale
from survey_rs.regression.predicted_means import FittedGlm, levels_of

MAX_MARGINS = 100_000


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
    estimate = Averages(model, fitted, scenarios, rows, scale).estimate(run)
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

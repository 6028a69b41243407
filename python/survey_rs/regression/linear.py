"""What the plain and the penalized regression share: prediction and description."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing
from survey_rs._frames import (
    Floats,
    Predictors,
    Unseen,
    Variable,
    column,
    plain_variables,
    raw_columns,
    read_numbers,
)
from survey_rs._frames.numbers import MAX_MAGNITUDE
from survey_rs._models import FittedModel, Training
from survey_rs._models.base import MIN_ANONYMOUS_ROWS
from survey_rs._models.record import model_record, read_model
from survey_rs._storage import Record, attributes
from survey_rs.regression.disclosure import isolating
from survey_rs.regression.families import FAMILIES, Family, FamilyName, laid_out
from survey_rs.regression.inputs import GlmInputs, Missing
from survey_rs.regression.means import Means
from survey_rs.terms.labels import LabelLayout
from survey_rs.terms.layout import MAX_COEFFICIENTS, Layout
from survey_rs.terms.response import several_labels

#: The fields that have the same names in the saved record.
_RECORDED = (
    "family",
    "missing",
    "offset",
    "n",
    "dropped",
    "is_binary",
    "isolating",
    "status",
    "event_count",
)


@dataclass(frozen=True, eq=False, repr=False)
class Regression(FittedModel):
    """A model whose prediction is the inverse link of x'β plus an offset."""

    outcome: Variable
    layout: Layout
    family: FamilyName
    missing: Missing
    offset: str | None
    #: The rows that were fitted, and those left out as incomplete.
    n: int
    dropped: int
    is_binary: bool
    training: Training | None
    #: The variables of a contrast that rests on one or two respondents. They are looked for when
    #: the rows are dropped; None if that is yet to be, or could not be, done.
    isolating: tuple[str, ...] | None = field(default=None, kw_only=True)
    #: Of a Cox model: what its event is, and how many rows had it.
    status: str | None = field(default=None, kw_only=True)
    event_count: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        rows = self.training
        if self.n < 1 or self.dropped < 0 or (rows and rows.height != self.n):
            raise ValueError("the counts of rows do not agree")
        if (np.abs(self.layout.means) > 2 * MAX_MAGNITUDE).any():
            raise ValueError("a column's mean is out of range")
        if (self.family == "cox") == (self.status is None):
            raise ValueError("the status does not match the family")
        has_labels = bool(several_labels(self.outcome))
        if {isinstance(self.layout, LabelLayout), bool(self._family.layout)} != {has_labels}:
            raise ValueError("the outcome's labels do not match the model")

    @property
    def variables(self) -> tuple[Variable, ...]:  # type: ignore[override]
        return self.layout.variables

    def _record(self) -> Record:
        return {
            **model_record(self.outcome, self.variables, self.training),
            **attributes(self, _RECORDED),
            "indicated": self.layout.indicated,
            "means": self.layout.plain.means,
            "standard_deviations": self.layout.plain.sds,
            "label_shares": self.layout.shares if isinstance(self.layout, LabelLayout) else None,
        }

    @staticmethod
    def _shared_fields(record: Record) -> dict[str, Any]:
        outcome, variables, training = read_model(record, record["offset"], record["status"])
        moments = record["means"], record["standard_deviations"]
        plain = Layout(variables, record["indicated"], *moments)
        layout = laid_out(plain, record["family"], outcome, record["label_shares"])
        same = {name: record[name] for name in _RECORDED}
        return same | {"outcome": outcome, "layout": layout, "training": training}

    def _find_isolating(self, positions: list[int]) -> tuple[str, ...] | None:
        """Of these variables, those of a contrast that rests on one or two respondents."""
        positions, rows = sorted(positions), self._rows("save")
        if rows.labels and np.unique(rows.y, return_counts=True)[1].min() < MIN_ANONYMOUS_ROWS:
            return (self.outcome.name,)
        if self.status is not None and self.event_count < MIN_ANONYMOUS_ROWS:
            return (self.status,)
        return isolating(self.layout.plain.select(positions), rows.predictors.select(positions))

    @property
    def _disclosure(self) -> str | None:
        if self.isolating is None:
            return (
                f"A level or a contrast may rest on fewer than {MIN_ANONYMOUS_ROWS} respondents. "
                "That cannot be checked without the rows, which a file of release 0.1.0 or an "
                f"estimator lacks, nor among over {MAX_COEFFICIENTS:,} coefficients. Merge any "
                "such levels and fit the model again"
            )
        if not self.isolating:
            return None
        return (
            f"A level or a contrast of {listing(self.isolating)} rests on fewer than "
            f"{MIN_ANONYMOUS_ROWS} respondents, so the file would give their values away. Merge "
            "rare levels or leave a variable out"
        )

    @property
    @abstractmethod
    def _estimates(self) -> Floats:
        """A coefficient for each column of the layout."""

    @property
    @abstractmethod
    def _used(self) -> list[int]:
        """The variables that prediction reads, in order."""

    @cached_property
    def _reduced(self) -> tuple[Layout, Floats]:
        """The layout and the coefficients of the variables in use."""
        return self.layout.select(self._used), self._estimates[self.layout.columns_of(self._used)]

    @property
    def _inputs(self) -> list[str]:
        offset = [] if self.offset is None else [self.offset]
        return list(dict.fromkeys(raw_columns(self._reduced[0].variables) + offset))

    def _share_labels(self) -> tuple[str, ...]:
        if self.family == "cox":
            raise SurveyError("A Cox model predicts hazard ratios, and no shares. Use predict.")
        return super()._share_labels()

    def _predict(self, predictors: Predictors) -> Floats:
        return self._respond(predictors.select(self._used), 0.0)

    def _predict_frame(self, frame: pl.DataFrame, unseen: Unseen) -> Floats:
        return self._respond(*self._read(frame, unseen))

    def _read(self, frame: pl.DataFrame, unseen: Unseen) -> tuple[Predictors, Floats | float]:
        """The variables in use, and the offset."""
        offset = 0.0 if self.offset is None else read_numbers([column(frame, self.offset)])[0][0]
        return Predictors.read(frame, self._reduced[0].variables, unseen), offset

    def _respond(self, used: Predictors, offset: Floats | float) -> Floats:
        return self._means(used, offset).values

    def _means(self, used: Predictors, offset: Floats | float) -> Means:
        """The fit in these rows, with gradients in the coefficients of the variables in use."""
        means = Means.of(self._family, *self._reduced, used, offset)
        if self.missing == "drop":
            for position in np.flatnonzero(used.has_nulls):
                means.eta[:, used.is_null(int(position))] = np.nan
        return means

    @property
    def _family(self) -> Family:
        return FAMILIES[self.family]

    def _glm_inputs(self, method: str) -> GlmInputs:
        return GlmInputs.of(self._rows(method), self.family, self.layout.indicated)

    @property
    def _measure(self) -> str:
        """What a coefficient shows, once it is exponentiated unless the model is linear."""
        if self._family.is_linear:
            return "Coefficient"
        if self.family == "cox":
            return "Hazard ratio"
        if self.family != "poisson":
            return "Odds ratio for a later label" if self.family == "ordinal" else "Odds ratio"
        return "Risk ratio" if self.is_binary and self.offset is None else "Rate ratio"

    def _subject(self, labels: Mapping[str, str] | None = None) -> str:
        """Such as: logistic regression of won = Yes."""
        event = f" = {self.outcome.levels[-1]}" if len(self.outcome.levels) == 2 else ""
        if self.family == "multinomial":
            event = f", against {self.outcome.levels[0]}"
        shown = (labels or {}).get
        if self.status is not None:
            event = f" until {shown(self.status, self.status)}"
        offset = "" if self.offset is None else f", offset by {shown(self.offset, self.offset)}"
        name = shown(self.outcome.name, self.outcome.name)
        return f"{self._family.title} regression of {name}{event}{offset}"

    def _table_blocks(self, table: pl.DataFrame) -> list[str | pl.DataFrame]:
        """Coefficients for a summary. Each equation of a multinomial model has its own table."""
        if self.family != "multinomial":
            return [table.drop("event", strict=False)]
        first, *others = self.outcome.levels
        blocks: list[str | pl.DataFrame] = []
        for label in others:
            blocks += [f"{label} against {first}", table.filter(event=label).drop("event")]
        return blocks

    def _row_counts(self) -> str:
        dropped = f" ({counted(self.dropped, 'incomplete row')} left out)" if self.dropped else ""
        events = f", {counted(self.event_count, 'event')}" if self.status else ""
        return f"{counted(self.n, 'row')}{dropped}{events}"

    def _coding_notes(self) -> list[str]:
        """What the coefficients of the variables in use are measured from."""
        layout, labels = self._reduced[0].plain, list(self.outcome.levels)
        plain = plain_variables(layout.variables)
        references = [f"{v.name}={v.levels[0]}" for v in plain if v.levels]
        factors = dict.fromkeys(f for v in layout.variables for f in v.factors if f.knots)
        knots = [
            f"spline({f.name}) at {' | '.join(f.describe(float(f'{k:.6g}')) for k in f.knots)}"
            for f in factors
        ]
        fills = [
            f"{variable.name}={variable.describe(float(f'{layout.means[start]:.6g}'))}"
            for variable, indicated, start in zip(
                layout.variables, layout.indicated, layout.starts, strict=True
            )
            if indicated and not (variable.is_category or variable.factors)
        ]
        notes = {
            "Odds are those of a later label in": labels if self.family == "ordinal" else [],
            "Reference levels": references,
            "Knots": knots,
            "Nulls stand at the mean": fills,
        }
        scale = ["Estimates are log hazard ratios."] if self.family == "cox" else []
        return scale + [f"{label}: {shortened(items)}." for label, items in notes.items() if items]


def shortened(items: list[str], most: int = 12) -> str:
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def paragraph(lines: list[str]) -> list[str]:
    """The lines as one block of a summary, or no block."""
    return ["\n".join(lines)] if lines else []

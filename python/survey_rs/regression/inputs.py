"""From training rows to what the solvers take: a family, complete rows and their columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_choice, counted, warn
from survey_rs._frames import Bools, Floats, Predictors
from survey_rs._models import Training
from survey_rs._models.options import ModelOptions
from survey_rs.regression.families import FAMILIES, FamilyName, labels_taken, laid_out
from survey_rs.terms.layout import Layout, column_count
from survey_rs.terms.products import check_terms
from survey_rs.terms.response import is_zero_one, no_order
from survey_rs.terms.term import CoreColumn, core_columns, with_nulls

Missing: TypeAlias = Literal["drop", "indicator"]

#: Dropping more than this share of the weight earns a warning.
TOLERATED_LOSS = 0.1
#: No logarithm of a real exposure, and no real log odds, spans more than this.
MAX_OFFSET_RANGE = 50
#: Times within this share of each other are tied, since a subtraction can leave equal ones apart.
TIED_TIMES = 1e-10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionOptions(ModelOptions):
    """The options that the plain and the penalized regression share."""

    family: FamilyName | None = None
    #: A learner must predict every row, so only the `fit_*` functions may drop any.
    missing: Literal["indicator"] = "indicator"

    def __post_init__(self) -> None:
        check_choice("A learner's missing", self.missing, ("indicator",))

    @property
    def _fits_labels(self) -> bool:  # type: ignore[override]
        return bool(labels_taken(self.family))


@dataclass(frozen=True, eq=False)
class GlmInputs:
    """A regression in arrays. The core reads `columns` to `family`, and two more, by name."""

    columns: list[CoreColumn]
    indicated: tuple[bool, ...]
    #: For a Cox model, what `_risk_cells` gives.
    y: Floats
    #: A column for each equation, end to end.
    offset: Floats | None
    weights: Floats
    family: FamilyName
    training: Training
    #: What was taken off the linear predictor: of a gaussian outcome, so that a large mean costs
    #: no precision; of a count, the logarithm of its `unit`.
    shift: float
    #: What a count was divided by, which divides its loss by as much.
    unit: float = 1.0
    #: For the core, those of an ordinal fit that the offset holds.
    thresholds: Floats | None = None

    @classmethod
    def of(cls, training: Training, family: FamilyName, indicated: tuple[bool, ...] = ()) -> Self:
        """Without `indicated`, the variables that have nulls get indicators."""
        predictors, y, offset, shift = training.predictors, training.y, training.offset, 0.0
        indicated = indicated or with_nulls(predictors)
        if FAMILIES[family].is_linear:
            y, offset = y if offset is None else y - offset, None
            shift = float(y[training.weights.argmax()])
            y = y - shift
        if training.events is not None:
            y = _risk_cells(y, training.events)
        columns = core_columns(predictors, indicated)
        return cls(columns, indicated, y, offset, training.weights, family, training, shift)

    @classmethod
    def read(
        cls, training: Training, family: FamilyName | None, missing: Missing, strict: bool
    ) -> Self:
        """The complete rows, once their outcome and offset are known to suit the family."""
        if family is None:
            family = "binomial" if training.is_binary else "gaussian"
            family = "multinomial" if training.labels else family
            family = family if training.events is None else "cox"
        check_choice("family", family, FAMILIES)
        rows = _complete_rows(training, missing, strict).with_terms()
        if strict:
            check_terms(rows.predictors)
        _check_status(rows, family, strict)
        _check_family(rows, family, strict)
        if FAMILIES[family].layout:
            rows, family = _of_labels(rows, family, strict)
        if strict and family == "binomial" and is_zero_one(pl.Series(rows.y)):
            # The user has said what these rows hold, whatever codes the whole sample has.
            rows = replace(rows, response=replace(rows.response, kind="binary"))
        return cls.of(rows, family)

    @property
    def is_linear(self) -> bool:
        return FAMILIES[self.family].is_linear

    @property
    def is_bernoulli(self) -> bool:
        """Whether the mean fixes the variance, as it does not for a proportion."""
        if self.family == "binomial":
            return self.training.is_binary
        return self.label_count > 0 or self.family == "cox"

    @property
    def label_count(self) -> int:
        """For the core: how many labels the outcome has, if three or more; else zero."""
        return len(self.training.labels)

    def label_totals(self, values: Floats | None = None) -> np.ndarray:
        """Per class of a binary or label outcome, or of a status: its rows or their `values`."""
        classes = self.y if self.training.events is None else self.training.events
        return np.bincount(classes.astype(np.intp), values, max(self.label_count, 2))

    @property
    def counts(self) -> np.ndarray:
        """Each variable's number of coefficients."""
        pairs = zip(self.training.predictors.variables, self.indicated, strict=True)
        equations = self.label_count - 1 if self.family == "multinomial" else 1
        return equations * np.array([column_count(*pair) for pair in pairs], np.int64)

    @property
    def natural_unit(self) -> float:
        """The mean of a count, in units of which its loss has a curvature of one; else 1."""
        if not FAMILIES[self.family].is_count:
            return 1.0
        return float(np.average(self.y, weights=self.weights)) or 1.0

    def per(self, unit: float) -> Self:
        """These inputs, with the count in multiples of `unit`."""
        return self if unit == 1 else replace(self, y=self.y / unit, shift=np.log(unit), unit=unit)

    def layout(self, moments: list[tuple[float, float]]) -> Layout:
        plain = Layout.of(self.training.predictors.variables, self.indicated, moments)
        shares = self.label_totals(self.weights) / self.weights.sum() if self.label_count else None
        return laid_out(plain, self.family, self.training.outcome, shares)

    def model_fields(self, given: Training, missing: Missing) -> dict[str, Any]:
        """What any regression on these inputs, which were read from `given`, says of its rows."""
        rows = self.training
        return {
            "outcome": rows.outcome,
            "family": self.family,
            "missing": missing,
            "offset": rows.offset_name,
            "status": rows.status,
            "event_count": 0 if rows.events is None else int(rows.events.sum()),
            "is_binary": rows.is_binary,
            "n": rows.height,
            "dropped": given.height - rows.height + given.half_known,
            "training": rows,
        }

    def select(self, positions: Sequence[int]) -> Self:
        """These variables."""
        return replace(
            self,
            columns=[self.columns[position] for position in positions],
            training=replace(self.training, predictors=self.training.predictors.select(positions)),
            indicated=tuple(self.indicated[position] for position in positions),
        )

    def at(self, layout: Layout, estimates: Floats) -> Self:
        """These inputs, with an offset that is the linear predictor of this fit."""
        effects, thresholds = layout.split(np.append(estimates[0] - self.shift, estimates[1:]))
        eta = np.concatenate(list(map(layout.matrix(self.training.predictors).times, effects)))
        offset = eta if self.offset is None else eta + self.offset
        return replace(self, offset=offset, thresholds=thresholds)


def _of_labels(rows: Training, family: FamilyName, strict: bool) -> tuple[Training, FamilyName]:
    """The rows with the labels that they hold. Of two labels, either family is the binomial."""
    if not rows.labels and not rows.is_binary:
        raise SurveyError(
            f"The {family} family models labels, and {rows.outcome.name!r} was read as numbers. "
            "Name it in categorical= if they are codes, or leave out family=."
        )
    if rows.labels and family == "ordinal" and not rows.response.has_order:
        raise no_order(rows.outcome)
    if rows.labels and strict:
        response, y = rows.response.with_labels_of(rows.y)
        rows = replace(rows, response=response, y=y)
    if rows.labels and family == "multinomial" and rows.offset is not None:
        raise SurveyError(
            f"Offset {rows.offset_name!r} could be added to the log odds of any label, so a "
            "multinomial model takes none. Put it in x."
        )
    return rows, family if rows.labels else "binomial"


def _risk_cells(times: Floats, events: Bools) -> Floats:
    """Twice the number of distinct event times up to each row's own, plus one for an event."""
    ordered = np.sort(times[events])
    earliest = ordered * (1 - TIED_TIMES)
    is_new = earliest > np.append(-1, ordered[:-1])
    return 2.0 * earliest[is_new].searchsorted(times, "right") + events


def _check_status(training: Training, family: FamilyName, strict: bool) -> None:
    if training.events is None and family == "cox":
        raise SurveyError(
            "A Cox model needs status=, which says whether each time ended in the event. Pass it "
            "to fit_cox or fit_penalized."
        )
    if training.events is not None and family != "cox":
        raise SurveyError(f'status= is for family="cox", and not {family!r}. Leave one out.')
    if strict and training.events is not None and not training.events.any():
        raise SurveyError(
            f"Status {training.status!r} has no events in the complete rows. Leave out the "
            'predictors that are null in the others, or pass missing="indicator".'
        )


def _check_family(training: Training, family_name: FamilyName, strict: bool) -> None:
    family, y, name = FAMILIES[family_name], training.y, training.outcome.name
    low, high = y.min(), y.max()
    is_bounded = family.highest < np.inf or family.layout is not None
    if low < family.lowest or high > family.highest:
        bad = (y < family.lowest) | (y > family.highest)
        wanted = "between 0 and 1" if is_bounded else "at least 0"
        raise SurveyError(
            f"A {family_name} outcome must be {wanted}, but {name!r} is not in "
            f"{counted(int(bad.sum()), 'row')} (such as {y[bad][0]:g}). Null any missing-value "
            "code, pass a condition as y, or choose another family."
        )
    # Over differing exposures, even a constant count gives rates to explain.
    if strict and low == high and (training.offset is None or low == 0 or is_bounded):
        value = training.outcome.levels[int(low)] if training.outcome.is_category else f"{low:g}"
        raise SurveyError(
            f"Outcome {name!r} is {value} in all of the {counted(len(y), 'row')} used, so there is "
            "nothing to explain. Check the domain, and the nulls in the predictors."
        )
    offset = training.offset
    if not family.is_linear and offset is not None and np.ptp(offset) > MAX_OFFSET_RANGE:
        raise SurveyError(
            f"Offset {training.offset_name!r} runs from {offset.min():g} to {offset.max():g}, but "
            "it is added on the scale of the link. For an exposure, pass a column of its logarithm."
        )


def _complete_rows(training: Training, missing: Missing, strict: bool) -> Training:
    """The rows that a regression can use. A null offset always drops its row."""
    check_choice("missing", missing, get_args(Missing))
    predictors = training.predictors
    gaps: dict[str, Bools] = {
        predictors.variables[position].name: predictors.is_null(position)
        for position, maybe in enumerate(predictors.has_nulls)
        if maybe and missing == "drop"
    }
    if training.offset is not None:
        gaps[str(training.offset_name)] = np.isnan(training.offset)
    incomplete = np.zeros(training.height, bool)
    for nulls in gaps.values():
        incomplete |= nulls
    if not incomplete.any():
        return training
    if incomplete.all() or strict:
        _report_gaps(training.weights, gaps, incomplete)
    kept = training.where(~incomplete)
    if missing == "drop":
        complete = replace(kept.predictors, has_nulls=(False,) * len(predictors.variables))
        kept = replace(kept, predictors=complete)
    return replace(kept, predictors=_without_empty_levels(kept.predictors)) if strict else kept


def _report_gaps(weights: Floats, gaps: dict[str, Bools], incomplete: Bools) -> None:
    total = weights.sum()
    if (lost := weights[incomplete].sum() / total) <= TOLERATED_LOSS:
        return
    shares = sorted(((weights[nulls].sum() / total, name) for name, nulls in gaps.items()))[::-1]
    blamed = ", ".join(f"{name!r} ({share:.0%})" for share, name in shares[:5] if share > 0)
    remedy = f'Most nulls are in {blamed}. Leave those out, or pass missing="indicator".'
    if incomplete.all():
        raise SurveyError(f"No row is complete. {remedy}")
    rows = counted(int(incomplete.sum()), "incomplete row")
    warn(f"The fit leaves out {rows}, with {lost:.0%} of the weight. {remedy}")


def _without_empty_levels(predictors: Predictors) -> Predictors:
    """A level whose rows were all dropped becomes one that the model has not seen."""
    for position, variable in enumerate(predictors.variables):
        if variable.is_category:
            codes, count = predictors.columns[position], len(variable.levels)
            present = np.flatnonzero(np.bincount(codes, minlength=count)[:count])
            if len(present) < count:
                table = np.full(_core.NULL + 1, _core.NULL, np.uint16)
                table[present] = np.arange(len(present))
                levels = tuple(variable.levels[level] for level in present)
                fewer = replace(variable, levels=levels)
                predictors = predictors.recoded(position, fewer, table.take(codes))
    return predictors

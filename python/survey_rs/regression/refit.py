"""The fit of the variables that a selection chose, with intervals that allow for the choice."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import polars as pl

from survey_rs._errors import check_number, counted
from survey_rs._frames import Columns, Floats, Outcome, raw_columns
from survey_rs._models import Summary
from survey_rs._models.base import fields_of
from survey_rs._models.learner import RunOptions
from survey_rs._storage import Record
from survey_rs.regression.controls import sides_among
from survey_rs.regression.glm import Glm
from survey_rs.regression.inference import Inference
from survey_rs.regression.linear import paragraph, shortened
from survey_rs.regression.margins import Scale, adjusted_means


@dataclass(frozen=True)
class Selection:
    """How a refit's variables came to be in it."""

    #: The positions of those that looked strong, and of those that were added to them.
    picked: tuple[int, ...]
    controls: tuple[int, ...]
    #: What the error rate of a picked variable is divided by.
    multiplicity: float
    #: How many more candidates the wider fit has, and the names of those that it could not take.
    adjusters: int
    omitted: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Refit(Glm):
    """A `Glm` from `Penalized.refit`. Its estimates and standard errors are its own, and its
    intervals and tests those of a wider fit, whose variables start with these."""

    kind: ClassVar[str] = "refit"
    selection: Selection
    #: Of the wider fit: its coefficients for these columns, and their errors.
    wider_estimates: Floats
    wider_inference: Inference
    #: The whole of it, which only margins need; None without the rows.
    wider: Glm | None

    def __post_init__(self) -> None:
        super().__post_init__()
        positions = {*self.selection.picked, *self.selection.controls}
        if not (positions <= set(self._used) and 1 <= self.selection.multiplicity < 1e12):
            raise ValueError("the selection does not match the variables")
        if (self.wider is None) != (self.training is None):
            raise ValueError("only one of the two fits has its rows")
        self.wider_inference.check(self.layout.width)
        if self.wider_estimates.shape != self.estimates.shape:
            raise ValueError("the wider fit does not match the columns")

    @classmethod
    def of(cls, own: Glm, wider: Glm, selection: Selection) -> Self:
        shared = wider.layout.owners < len(own.variables)
        return cls(
            **fields_of(own, Glm),
            selection=selection,
            wider_estimates=wider.estimates[shared],
            wider_inference=wider._inference.take(shared),
            wider=wider,
        )

    @property
    def coefficients(self) -> pl.DataFrame:
        """As for any `Glm`, but `lower`, `upper`, `p_value` and `df` allow for the selection."""
        multiplicity = self.selection.multiplicity
        is_picked = pl.col("variable").is_in(self.layout.names(self.selection.picked))
        slopes = for_picked(self._adjusted, multiplicity, is_picked)
        # An intercept has another meaning among other variables, so it keeps its own error.
        own = for_picked(self._plain, multiplicity, pl.lit(bool(self.selection.picked)))
        is_intercept = pl.Series(self.layout.owners[self.layout.shown] < 0)
        other = pl.DataFrame(
            [own[name].zip_with(is_intercept, slopes[name]) for name in own.columns]
        )
        return _with_intervals_of(other, own)

    def _tests(self, sets: list[list[int]]) -> pl.DataFrame:
        factors = pl.Series([self._multiplicity_of(positions) for positions in sets])
        return self._adjusted._tests(sets).with_columns(_multiplied(factors))

    def _margins(
        self,
        variable: Outcome,
        at: Any,
        by: Columns | None,
        scale: Scale,
        run: RunOptions,
        confidence: float,
    ) -> pl.DataFrame:
        own = adjusted_means(self, variable, at, by, scale, run, self.wider)
        # Both have their rows, or neither has.
        assert self.wider is not None
        wider = adjusted_means(self.wider, variable, own.values, by, scale, run)
        multiplicity, table = self._multiplicity_of(own.positions), own.table(confidence)
        other = wider.table(_stricter(confidence, multiplicity))
        other = other.with_columns(_multiplied(multiplicity)) if scale else other
        # In place, since the table carries the titles of its plot.
        for position, column in enumerate(_with_intervals_of(other, table)):
            table.replace_column(position, column)
        return table

    def _level_of_means(self, confidence: float) -> float:
        return _stricter(confidence, self._multiplicity_of(self._used))

    def _multiplicity_of(self, positions: list[int]) -> float:
        return (
            1.0 if set(positions).isdisjoint(self.selection.picked) else self.selection.multiplicity
        )

    @cached_property
    def _plain(self) -> Glm:
        return Glm(**fields_of(self, Glm))

    @cached_property
    def _adjusted(self) -> Glm:
        return replace(self._plain, estimates=self.wider_estimates, inference=self.wider_inference)

    def _without_rows(self, small_groups: bool = False) -> Self:
        return replace(self, **fields_of(self._plain._without_rows(small_groups), Glm), wider=None)

    def _record(self) -> Record:
        return super()._record() | {
            "selection": asdict(self.selection),
            "wider_estimates": self.wider_estimates,
            "wider_inference": self.wider_inference.record(),
            "wider": self.wider and self.wider._record(),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        return cls(
            **fields_of(Glm._from_record(record), Glm),
            selection=Selection(**record["selection"]),
            wider_estimates=record["wider_estimates"],
            wider_inference=Inference.from_record(record["wider_inference"]),
            wider=record["wider"] and Glm._from_record(record["wider"]),
        )

    def _summary(self) -> Summary:
        summary, selection = super()._summary(), self.selection
        source = "Intervals and p-values allow for the selection"
        if selection.adjusters:
            source += f", and adjust for {counted(selection.adjusters, 'more candidate')}"
        sides = sides_among([set(raw_columns([v])) for v in self.variables], self._used)
        lists = {
            "Added as controls, since they predict a kept variable": self.layout.names(
                [at for at in selection.controls if at not in sides]
            ),
            "Added as sides of an interaction": self.layout.names(
                [at for at in selection.controls if at in sides]
            ),
            "Not adjusted for, being collinear or separating the outcome": list(selection.omitted),
        }
        notes = [f"{label}: {shortened(names)}." for label, names in lists.items() if names]
        return Summary(summary.title, [*summary.blocks, *paragraph([f"{source}.", *notes])])


def for_picked(model: Glm, multiplicity: float, is_picked: pl.Expr) -> pl.DataFrame:
    """The coefficients, with the error rate divided by `multiplicity` in the rows picked."""
    strict = replace(model, confidence=_stricter(model.confidence, multiplicity)).coefficients
    strict = strict.with_columns(_multiplied(multiplicity))
    return model.coefficients.with_columns(
        pl.when(is_picked).then(strict[name]).otherwise(name)
        for name in ("lower", "upper", "p_value")
    )


def _stricter(confidence: float, multiplicity: float) -> float:
    return 1 - (1 - check_number("confidence", confidence, 0, 1)) / multiplicity


def _multiplied(multiplicity: float | pl.Series) -> pl.Expr:
    return (pl.col("p_value") * multiplicity).clip(upper_bound=1)


def _with_intervals_of(other: pl.DataFrame, own: pl.DataFrame) -> pl.DataFrame:
    """`own`, with the `other` table's intervals and tests, stretched to hold its estimates."""
    taken = other.select(pl.col("^(lower|upper|p_value|df)$"))
    is_known = pl.col("estimate").is_not_null()
    return own.with_columns(taken).with_columns(
        pl.when(is_known).then(pl.col("lower").clip(upper_bound="estimate")),
        pl.when(is_known).then(pl.col("upper").clip(lower_bound="estimate")),
    )

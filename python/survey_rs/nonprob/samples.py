"""The volunteers and the reference sample, read into one encoding."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_choice, check_number, counted, listing, warn
from survey_rs._frames import (
    Bools,
    Columns,
    Floats,
    FrameLike,
    Indices,
    Outcome,
    Predictors,
    Unseen,
    column,
    column_names,
    frame_of,
    is_text,
)
from survey_rs._frames.columns import inputs_of_all, names_among
from survey_rs._frames.formula import TermName
from survey_rs._frames.variables import raw_columns
from survey_rs._models import as_design
from survey_rs._models.training import predictors_of
from survey_rs._variance import NO_GROUP, Grouping, Intervals, Scheme
from survey_rs._variance.kish import effective_size
from survey_rs.design import Design
from survey_rs.learners.bins import Positions, distinct_rows
from survey_rs.nonprob.overlap import check_overlap, overlap_table
from survey_rs.nonprob.scope import in_scope
from survey_rs.nonprob.scores import Scores

#: Reference weights with a mean below this are taken to be relative, not counts of people.
LEAST_MEAN_WEIGHT = 1.5
#: A census has no error, and weighs in a propensity's fit as so many rows for each volunteer.
CENSUS_ROWS = 10


@dataclass(frozen=True, eq=False)
class Sources:
    """The two samples as given, and how to read their predictors."""

    sample: Design
    reference: Design
    x: list[Outcome]
    declared: list[str]
    unseen: Unseen
    population_size: float | None

    @classmethod
    def read(
        cls,
        sample: Design,
        reference: Design | FrameLike,
        x: Columns,
        categorical: Columns,
        unseen: Unseen,
        population_size: float | None,
        outcome_inputs: Sequence[Sequence[str]] = (),
    ) -> Self:
        check_choice("unseen", unseen, ("raise", "average"))
        if population_size is not None:
            population_size = check_number("population_size", population_size, 0, 1e70)
        target = reference if isinstance(reference, Design) else _equally_weighted(reference)
        own, other = sample._data.header, target._data.header
        reserved = {*sample.design_columns, *target.design_columns}.union(*outcome_inputs)
        items = predictors_of(own, x, outcome_inputs, reserved)
        try:
            column_names(other, inputs_of_all(items, own), "x")
        except SurveyError as error:
            raise SurveyError(f"The reference must have every predictor. {error}") from None
        declared = names_among(own, items, categorical, "categorical")
        other = target._data.read(inputs_of_all(items, own))
        columns = (column(other, name) for name in items if isinstance(name, str))
        text = [s.name for s in columns if is_text(s.dtype) and s.null_count() < len(s)]
        Predictors.learn(other, text, declared)
        # Codes that one file stores as numbers and the other as text are the same categories.
        declared += [name for name in text if not is_text(column(own, name).dtype)]
        return cls(sample, target, items, declared, unseen, population_size)

    @cached_property
    def in_scope(self) -> Bools:
        return in_scope(self.sample._data, self.reference)

    @cached_property
    def eligible(self) -> Indices:
        """The volunteers who are in scope and have weight."""
        return np.flatnonzero((self.sample.scheme.weights > 0) & self.in_scope).astype(np.uint32)

    @cached_property
    def process(self) -> Scheme:
        """Their design. Other people might have volunteered, so none is there with certainty."""
        process = self.sample.scheme.take(self.eligible).superpopulation()
        return replace(process, intervals="adjusted")

    def pair(self, known: Bools | None = None, ordinal: Collection[str] = ()) -> "Samples":
        """The `known` volunteers in scope and of positive weight, beside the whole reference."""
        rows = self.eligible if known is None else self.eligible[known[self.eligible]]
        scheme = self.sample.scheme.take(rows)
        check_clusters(scheme)
        if not self.reference.scheme.weights.any():
            raise SurveyError("The reference has no row of positive weight.")
        if self.population_size is not None and self.population_size <= len(rows):
            raise SurveyError(
                f"population_size is {self.population_size:g}, but the sample alone has "
                f"{counted(len(rows), 'row')}. Give the number of units in the population."
            )
        data = self.sample._data.read(self.x, "x")
        frame = frame_of(column(data, name) for name in inputs_of_all(self.x, data))[rows]
        own = in_label_order(Predictors.learn(frame, self.x, self.declared), ordinal)
        other = Predictors.read(
            self.reference._data.read(raw_columns(own.variables)), own.variables, "average"
        )
        overlap = overlap_table(own, other, self.reference)
        check_overlap(overlap, own, other, self.reference, self.unseen)
        return Samples(self, rows, scheme, own, other, overlap)


@dataclass(frozen=True, eq=False)
class Samples:
    """The volunteers in use, who are `rows` of the sample as given, and the reference."""

    sources: Sources
    rows: Indices
    scheme: Scheme
    predictors: Predictors
    reference_predictors: Predictors
    overlap: pl.DataFrame
    #: Fits that depend on these samples alone, kept by whoever first needs them.
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def intervals(self) -> Intervals:
        """The rule for shares. No other package's is reproduced, so none is classic."""
        designs = (self.sources.sample, self.sources.reference)
        return "nchs" if any(d.scheme.intervals == "nchs" for d in designs) else "adjusted"

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def reference_scheme(self) -> Scheme:
        return self.sources.reference.scheme

    @cached_property
    def population_size(self) -> float | None:
        """As given, else the sum of the reference weights, unless those are only relative."""
        if self.sources.population_size is not None:
            return self.sources.population_size
        whole, total = self.reference_scheme.sample_weights, self.reference_scheme.weights.sum()
        # Weights near 1 count people only in a design that says it took nearly all of them.
        last = self.reference_scheme.structure.stages[-1]
        taken = (last.fractions * last.earlier_fractions).take(last.row_strata)
        # A calibration to percentages leaves a sum of 100, however few the rows.
        is_large = whole[whole > 0].mean() >= LEAST_MEAN_WEIGHT and not np.isclose(whole.sum(), 100)
        counts_people = is_large or (whole * taken).mean() > 0.9
        return float(total) if counts_people and total > self.height else None

    @property
    def reference_is_census(self) -> bool:
        return self.reference_scheme.structure.is_census

    @cached_property
    def effective_sizes(self) -> tuple[float, float]:
        """How many equally weighted rows each sample is worth."""
        sample, reference = effective_size(self.weights), effective_size(self.reference_weights)
        return sample, max(
            reference, CENSUS_ROWS * sample
        ) if self.reference_is_census else reference

    @cached_property
    def weights(self) -> Floats:
        """The volunteers' own weights, scaled to mean 1."""
        return self.scheme.weights / self.scheme.weights.mean()

    @cached_property
    def reference_weights(self) -> Floats:
        """Scaled to the population's size or, where that is unknown, to the sample's."""
        weights = self.reference_scheme.weights
        return weights * ((self.population_size or self.height) / weights.sum())

    @property
    def size_is_fixed(self) -> bool:
        """Whether `reference_weights` would have the same sum in any other reference sample."""
        return self.sources.population_size is not None or self.population_size is None

    @cached_property
    def stacked(self) -> Predictors:
        """The volunteers' rows, then the reference's."""
        own, other = self.predictors, self.reference_predictors
        return Predictors(
            own.variables,
            tuple(map(np.concatenate, zip(own.columns, other.columns, strict=True))),
            tuple(a or b for a, b in zip(own.has_nulls, other.has_nulls, strict=True)),
            own.height + other.height,
        )

    @cached_property
    def patterns(self) -> "Patterns":
        pairs = zip(self.stacked.variables, self.stacked.columns, strict=True)
        examples, places = distinct_rows(
            (values, 2**16) if variable.is_category else _ranks(values)
            for variable, values in pairs
        )
        distinct = self.stacked.take(examples.astype(np.uint32))
        return Patterns(distinct, places[: self.height], places[self.height :])

    @cached_property
    def positions(self) -> Indices:
        """Each volunteer's place among all those who are `eligible`."""
        return np.searchsorted(self.sources.eligible, self.rows).astype(np.uint32)

    def among_all(self, groups: Grouping) -> Grouping:
        codes = np.full(len(self.sources.eligible), NO_GROUP)
        codes[self.positions] = groups.codes
        return Grouping(codes, groups.count)

    def sample_scores(self, scores: Scores, corrections: Floats) -> Scores:
        """Those whose total, under the volunteers' design, errs as Σ `weights`·score does."""
        factors = np.sqrt(corrections) / self.scheme.weights.mean()
        scaled = scores.centred(self.weights).scaled(factors)
        return scaled.among(self.positions, len(self.sources.eligible))

    def reference_scores(self, scores: Scores) -> Scores:
        """The same for Σ `reference_weights`·score, under the reference's design."""
        weights = self.reference_weights
        centred = scores.centred(weights) if self.size_is_fixed else scores
        return centred.scaled(weights.sum() / self.reference_scheme.weights.sum())

    def without(self, names: Collection[str]) -> Self:
        """These samples, with only the predictors that read none of these columns."""
        variables = enumerate(self.predictors.variables)
        kept = [at for at, variable in variables if not {*raw_columns([variable])} & {*names}]
        own, other = _selected(self.predictors, kept), _selected(self.reference_predictors, kept)
        return replace(self, predictors=own, reference_predictors=other, memo={})


def _selected(predictors: Predictors, positions: Sequence[int]) -> Predictors:
    """These variables, with only the splines and interactions that read no other."""
    chosen = predictors.select(positions)

    def is_left(term: str) -> bool:
        read = [factor.name for factor in term.factors] if isinstance(term, TermName) else [term]
        return set(read) <= set(chosen.names)

    formula = tuple(filter(is_left, predictors.variables[0].formula))
    return replace(chosen, variables=tuple(replace(v, formula=formula) for v in chosen.variables))


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct rows of both samples, sorted, and the place of each row among them."""

    predictors: Predictors
    sample: Positions
    reference: Positions

    def sample_sums(self, values: Floats) -> Floats:
        return np.bincount(self.sample, values, self.predictors.height).astype(float, copy=False)

    def reference_sums(self, values: Floats) -> Floats:
        return np.bincount(self.reference, values, self.predictors.height).astype(float, copy=False)


def check_clusters(scheme: Scheme) -> None:
    if np.count_nonzero(np.bincount(scheme.clusters)) < 2:
        raise SurveyError(
            f"The sample has {counted(len(scheme.weights), 'row')} with a positive weight and a "
            "known outcome, in at most one cluster. It takes two clusters to estimate a variance."
        )


def in_label_order(predictors: Predictors, ordinal: Collection[str] = ()) -> Predictors:
    """Renumbers levels by label, so that no result depends on how a column happens to be typed."""
    variables, columns = list(predictors.variables), list(predictors.columns)
    for position, variable in enumerate(variables):
        levels = sorted(variable.levels)
        if variable.name not in ordinal and tuple(levels) != variable.levels:
            codes = {label: code for code, label in enumerate(levels)}
            table = np.full(2**16, _core.NULL, np.uint16)
            table[: len(levels)] = [codes[label] for label in variable.levels]
            variables[position] = replace(variable, levels=tuple(levels))
            columns[position] = table.take(columns[position])
    return replace(predictors, variables=tuple(variables), columns=tuple(columns))


def _equally_weighted(frame: FrameLike) -> Design:
    if isinstance(frame, Mapping) and any(isinstance(each, Mapping) for each in frame.values()):
        raise SurveyError(
            "The reference must be rows, and these are margins. To weight volunteers to margins, "
            "use sv.Design(volunteers).calibrate(margins). For a table of cells with their counts, "
            'pass sv.Design(cells, weights="count", census=True).'
        )
    design = as_design(frame)
    numeric = (name for name, dtype in design._data.header.schema.items() if dtype.is_numeric())
    if likely := [
        name for name in numeric if re.search(r"weight|wgt|^wt|wt\d*$|^p?w$", name.lower())
    ]:
        warn(
            f"The reference is a plain frame, so its rows count equally, yet it has "
            f"{listing(likely, 3)}. Pass sv.Design(frame, weights=...), or sv.Design(frame) if "
            "equal weights are meant."
        )
    return design


def _ranks(values: Floats) -> tuple[Positions, int]:
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks, len(distinct)

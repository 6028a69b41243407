"""What is imputed from what: the columns in their order, each with its rows and predictors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, listing
from survey_rs._frames import (
    Bools,
    Columns,
    Outcome,
    Predictors,
    Variable,
    column_names,
    frame_of,
    inputs_of,
    is_text,
)
from survey_rs._frames.columns import (
    check_row_by_row,
    expand,
    label_of,
    names_among,
    read_condition,
)
from survey_rs._frames.formula import Formula
from survey_rs._variance import Scheme
from survey_rs.design import Design
from survey_rs.design.data import DesignData
from survey_rs.imputation.checks import (
    FEW_DONORS,
    check_donors,
    check_not_derived,
    check_overlap,
    check_routing,
)
from survey_rs.imputation.routing import read_routes, routing_order
from survey_rs.imputation.scores import LOG_WEIGHT, with_columns

#: A predictor that is null for more of the recipients than this has nothing to tell them.
MOSTLY_NULL = 0.9
#: A predictor goes missing with a column if it is null for more of the recipients than this share,
#: and this many times as often as for the donors, who then cannot show what a null means.
OFTEN_NULL, TIMES_AS_OFTEN = 0.05, 4
#: A stratum is a predictor if it has this many clusters on average, and there are at most so many.
CLUSTERS_PER_STRATUM, MAX_STRATA = 5, 100


@dataclass(frozen=True, eq=False)
class Target:
    """A column to fill, by its position among the plan's columns."""

    position: int
    name: str
    is_known: Bools
    #: The rows that were asked it, if not all were.
    where: Outcome | None = None
    predictors: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """The rows of positive weight, with the columns of y, of x and for the design."""

    #: The columns that routing reads.
    frame: pl.DataFrame
    scheme: Scheme
    #: These rows' places in the design's data.
    rows: np.ndarray
    columns: Predictors
    #: In the order of filling. Those that are not `wanted` are filled only to serve as predictors.
    targets: Sequence[Target]
    wanted: Sequence[str]
    #: The number of columns that come from y and x.
    given: int

    @classmethod
    def read(
        cls,
        design: Design,
        y: Columns,
        x: Columns | None,
        where: Mapping[str, Outcome] | None,
        categorical: Columns,
    ) -> Self:
        rows = np.flatnonzero(design.scheme.weights > 0).astype(np.uint32)
        if not len(rows):
            raise SurveyError("No row has a positive weight, so there is nothing to impute.")
        data, scheme = design._data, design.scheme.take(rows)
        wanted = _read_wanted(design, y)
        items = [*wanted, *_read_predictors(data, rows, x, wanted, design.design_columns)]
        routes = read_routes(where, wanted)
        reads = {name: inputs_of(route, data.header, "where") for name, route in routes.items()}
        frame = data.read([*items, *routes.values()])[rows]
        columns = Predictors.learn(
            frame, items, names_among(data.header, items, categorical, "categorical")
        )
        routing = frame.select(
            frame[n] for n in dict.fromkeys(n for v in reads.values() for n in v)
        )
        plan = cls(
            frame if routes and not routing.width else routing,
            scheme,
            rows,
            _with_design(columns, scheme),
            (),
            wanted,
            len(items),
        )
        return replace(plan, targets=plan._targets(routes, reads))

    def asked(self, target: Target, frame: pl.DataFrame) -> Bools:
        """The rows that were asked the question, by the answers in `frame`."""
        if target.where is None:
            return np.ones(len(self.rows), bool)
        asked = read_condition(frame, target.where, "where")
        if not (asked & target.is_known).any():
            raise SurveyError(
                f"Column {target.name!r} has no donors: no row that was asked it, by where, has a "
                "known value and a positive weight. Check the condition."
            )
        return asked

    def _targets(
        self, routes: Mapping[str, Outcome], reads: Mapping[str, Sequence[str]]
    ) -> list[Target]:
        columns, names = self.columns, self.columns.names
        nulls = {at: columns.is_null(at) for at, has in enumerate(columns.has_nulls) if has}
        no_nulls = np.zeros(columns.height, bool)

        def target(at: int) -> Target:
            return Target(at, names[at], ~nulls.get(at, no_nulls), routes.get(names[at]))

        def null_shares(of: Target) -> dict[int, tuple[float, float]]:
            """How often each incomplete column is null among the recipients, and the donors."""
            asked = self.asked(of, self.frame)
            sides = asked & ~of.is_known, asked & of.is_known
            first, second = (
                [n[side].sum() / max(side.sum(), 1) for n in nulls.values()] for side in sides
            )
            return dict(zip(nulls, zip(first, second, strict=True), strict=True))

        wanted = [target(at) for at in range(len(self.wanted))]
        self._check_stale(wanted, reads)
        for each in wanted:
            asked = self.asked(each, self.frame)
            check_donors(columns.variables[each.position], each.is_known, asked)
            check_overlap(each.name, each.is_known, columns.select(range(self.given)), asked)
        chain = {each.position: each for each in wanted if not each.is_known.all()}
        for each in list(chain.values()):
            for at, (recipients, donors) in null_shares(each).items():
                is_fillable = len(columns.variables[at].levels) <= _core.MAX_LABELS
                if _goes_with(recipients, donors) and recipients <= MOSTLY_NULL and is_fillable:
                    chain.setdefault(at, target(at))

        order, followers = routing_order([each.name for each in chain.values()], reads)
        targets = []
        for each in sorted(chain.values(), key=lambda each: order.index(each.name)):
            useless = {
                at
                for at, (recipients, donors) in null_shares(each).items()
                if at not in chain and (recipients > MOSTLY_NULL or _goes_with(recipients, donors))
            }
            # Whether a follow-up is null gives away the answer that was last imputed.
            useless |= {each.position, *(names.index(name) for name in followers[each.name])}
            kept = tuple(at for at in range(len(names)) if at not in useless)
            targets.append(replace(each, predictors=kept))
        return targets

    def _check_stale(self, wanted: Sequence[Target], reads: Mapping[str, Sequence[str]]) -> None:
        """A column that was made from an imputed one does not change with it."""
        gaps = {each.name: ~each.is_known for each in wanted}
        filters = {name: [n for n in names if n not in gaps] for name, names in reads.items()}
        # Whether a filter is text or a number, only its equal values matter here.
        ranks = frame_of(
            self.frame[name].alias("").rank("dense").alias(name)
            for name in dict.fromkeys(n for names in filters.values() for n in names)
            if not self.frame[name].dtype.is_nested()
        )
        # A column of y that has no gaps is a predictor like any other.
        complete = [each.position for each in wanted if each.is_known.all()]
        others = [self.columns.select([*complete, *range(len(wanted), self.given)])]
        if ranks.width:
            others.append(Predictors.learn(ranks, ranks.columns))
        for each in wanted:
            check_routing(each.name, [self.frame[n] for n in filters.get(each.name, ())], gaps)
            answers, asked = self.columns.columns[each.position], self.asked(each, self.frame)
            for columns in others:
                check_not_derived(each.name, answers, each.is_known, asked, columns)

    def notes(self) -> list[str]:
        """What became of the predictors, for a summary."""
        names = self.columns.names[: self.given]
        notes = [f"Predictors: {listing(names, 12)}, and the design."]
        if helpers := [each.name for each in self.targets if each.name not in self.wanted]:
            notes.append(f"Filled only to serve as predictors: {listing(helpers, 8)}.")
        for each in self.targets:
            unused = [
                n for at, n in enumerate(names) if at not in (each.position, *each.predictors)
            ]
            if unused and each.name in self.wanted:
                notes.append(
                    f"Not used for {each.name!r}, as its recipients lack them: {listing(unused)}."
                )
        return notes


def _goes_with(recipients: float, donors: float) -> bool:
    return recipients > max(OFTEN_NULL, TIMES_AS_OFTEN * donors)


def _read_wanted(design: Design, y: Columns) -> list[str]:
    wanted = column_names(design._data.header, y, "y", design.design_columns)
    if not wanted:
        raise SurveyError("y selects no column. Name the columns to impute.")
    if fixed := [name for name in wanted if name in design.design_columns]:
        raise SurveyError(f"y names {listing(fixed)}, which the design was built from.")
    return wanted


def _read_predictors(
    data: DesignData,
    rows: np.ndarray,
    x: Columns | None,
    wanted: Sequence[str],
    reserved: Sequence[str],
) -> list[Outcome]:
    frame = data.header
    if x is None:
        others = [name for name in frame.columns if name not in (*wanted, *reserved)]
        values = data.read(others)
        return [name for name in others if _can_predict(values[name].alias("").gather(rows))]
    if not (items := expand(frame, x, "x", reserved)):
        raise SurveyError("x selects no column. To impute from the columns of y alone, name those.")
    # The learner finds curves and products for itself, so a term stands for its plain columns.
    items = [item for item in Formula.of(items) if not (isinstance(item, str) and item in wanted)]
    for item in items:
        if stale := [
            name for name in (*inputs_of(item, frame, "x"), label_of(item)) if name in wanted
        ]:
            raise SurveyError(
                f"In x, {label_of(item)} reads the outcome's column {stale[0]!r}, which is being "
                "imputed. Leave it out: the columns of y already predict each other."
            )
        check_row_by_row(frame, item, "x")
    return items


def _can_predict(series: pl.Series) -> bool:
    """Whether a column holds numbers or categories that vary. Text that seldom repeats is an id."""
    dtype = series.dtype
    if dtype.is_nested() or isinstance(dtype, pl.Object | pl.Binary | pl.Null):
        return False
    distinct, known = series.n_unique(), len(series) - series.null_count()
    return distinct > 1 and not (is_text(dtype) and distinct > max(known / 5, FEW_DONORS))


def _with_design(columns: Predictors, scheme: Scheme) -> Predictors:
    """Answers may follow the weight and the stratum. Clusters get effects instead."""
    weights, first = scheme.weights, scheme.structure.first
    columns = with_columns(columns, {LOG_WEIGHT: np.log(weights / weights.mean())})
    count = len(first.fractions)
    if not 1 < count <= min(MAX_STRATA, len(first.strata) / CLUSTERS_PER_STRATUM):
        return columns
    stratum = Variable("\0stratum", "category", tuple(map(str, range(count))))
    return with_columns(columns, {stratum: first.strata.take(scheme.clusters).astype(np.uint16)})

"""Several completed copies of one design."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Bools, Columns, Outcome, column_names, is_text, without_nan
from survey_rs._inference import Domains, Labelled
from survey_rs._summary import Summarized, Summary
from survey_rs._variance import Intervals
from survey_rs.design import Design
from survey_rs.design.observed import DesignColumns
from survey_rs.plots.canvas import read_labels
from survey_rs.plots.imputation import Answers, plot_imputed
from survey_rs.pooling.observed import CopyDomains, PooledColumns, PooledRequest, stacked
from survey_rs.stats.descriptive import Descriptive
from survey_rs.stats.estimator import labelled
from survey_rs.stats.observed import Observed
from survey_rs.stats.statistic import Request

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Imputed(Descriptive, Summarized):
    """Completed copies of one design, from `sv.impute` or from a file's implicates.

    It has the estimates of a `Design`, and `sv.fit_glm` and `sv.fit_cox` take it. Each is made in
    every copy and pooled by Rubin's rules: the mean of the m estimates, with the variance Ū + (1 +
    1/m) B, where Ū is their mean design variance and B the variance between them. Results gain
    `missing_info`, the share of the information that is missing.

    Args:
        designs: Two or more designs of the same respondents, one for each implicate or plausible
            value.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> values = [design.with_columns(score=pl.col(name)) for name in ("api99", "api00")]
        >>> table = sv.Imputed(values).mean("score")
        >>> table.select(pl.col("estimate", "se", "missing_info").round(1)).row(0)
        (645.8, 30.1, 0.9)
    """

    __slots__ = ("_designs", "_filled", "_notes")
    _threads = None

    def __init__(self, designs: Iterable[Design]) -> None:
        self._designs = _read_designs(designs)
        #: By column, the rows of the whole sample that were imputed.
        self._filled: Mapping[str, Bools] = _differing_cells(self._designs)
        self._notes: Sequence[str] = ()
        first, *others = (d.scheme.in_sample(d.scheme.weights) for d in self._designs)
        if not self._filled and all(np.array_equal(first, weights) for weights in others):
            warn(
                "The designs all hold the same values, so pooling adds no variance. Build each "
                "from its own implicate or plausible value."
            )

    @classmethod
    def _assemble(
        cls, designs: Iterable[Design], filled: Mapping[str, Bools], notes: Sequence[str]
    ) -> Self:
        imputed = cls.__new__(cls)
        imputed._designs, imputed._filled, imputed._notes = tuple(designs), filled, notes
        return imputed

    @property
    def designs(self) -> tuple[Design, ...]:
        """The copies. One alone takes its imputed values for real, so its errors are too small."""
        return self._designs

    @property
    def missingness(self) -> pl.DataFrame:
        """Per imputed `variable`: the rows `observed`, `imputed` and still `null`.

        They are rows of positive weight, averaged over the copies. `share` is the imputed ones'
        part of the weight of all that have a value. Of published implicates, a cell counts as
        imputed if they differ there.
        """
        rows = []
        for name in self._filled:
            figures = []
            for design in self._designs:
                weights, (observed, filled) = design.scheme.weights, self._kinds(design, name)
                null = (weights > 0) & ~observed & ~filled
                share = weights[filled].sum() / (weights[observed | filled].sum() or 1)
                figures.append((observed.sum(), filled.sum(), null.sum(), share))
            *counts, share = np.mean(figures, axis=0).tolist()
            rows.append((name, *map(round, counts), share))
        counts_schema = dict.fromkeys(("observed", "imputed", "null"), pl.Int64)
        schema = {"variable": pl.String, **counts_schema, "share": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    def subset(self, predicate: Outcome) -> Self:
        """The domain where `predicate` is true in each copy, so its rows may differ between them.

        Args:
            predicate: As in `Design.subset`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> imputed = sv.impute(design, "acs.core", ["stype", "meals"], copies=3)
            >>> imputed.subset(pl.col("stype") == "H").mean("acs.core")["n"].item()
            50
        """
        return self.map(lambda design: design.subset(predicate))

    def with_columns(self, *expressions: Any, **named: Any) -> Self:
        """Adds or replaces columns in each copy. Derive a column after imputing its inputs.

        Args:
            *expressions: Columns under their own names.
            **named: Columns under these names.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> imputed = sv.impute(design, "acs.core", ["stype", "meals"], copies=3)
            >>> imputed.with_columns(large=pl.col("acs.core") > 30).mean("large")["n"].item()
            200
        """
        return self.map(lambda design: design.with_columns(*expressions, **named))

    def map(self, function: Callable[[Design], Design]) -> Self:
        """The copies after any other change of design, such as a calibration or a bootstrap.

        Args:
            function: Takes a copy to a new `Design`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> imputed = sv.impute(design, "acs.core", ["stype", "meals"], copies=3)
            >>> imputed.map(sv.Design.jackknife).designs[0].replicate_weights().width
            200
        """
        if not callable(function):
            raise SurveyError(f"map takes a function; got {type(function).__name__}.")
        changed = copy.copy(self)
        changed._designs = _read_designs([function(design) for design in self._designs])
        before, after = self._designs[0], changed._designs[0]
        if after.scheme.structure is not before.scheme.structure:
            # It is a new sample, whose rows may be any.
            changed._filled = _differing_cells(changed._designs)
        return changed

    def ratio(
        self,
        y: Columns,
        over: Outcome,
        by: Columns | None = None,
        *,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """`Design.ratio`, pooled.

        Args:
            y: As in `mean`.
            over: The divisor, as a name or an expression.
            by: As in `mean`.
            details: As in `mean`.
            confidence: The level of the intervals.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
            >>> imputed = sv.impute(design, "enroll", ["api.stu", "stype"], copies=3)
            >>> round(imputed.ratio("api.stu", over="enroll")["estimate"][0], 1)
            0.8
        """
        return self._tabulate(_ratios, y, by, confidence, [over], details)

    def plot(
        self, y: Columns | None = None, ax: Any = None, labels: Mapping[str, str] | None = None
    ) -> Figure:
        """Each column's weighted distribution in the observed rows, and in the imputed ones.

        They should differ as far as those who skipped the question differ in the predictors.

        Args:
            y: Some of the imputed columns; by default, all.
            ax: The matplotlib axes to draw on, or a list with one for each column.
            labels: The text to show for the name of a column or of a level.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
            >>> figure = sv.impute(design, "enroll", ["api.stu", "stype"], copies=3).plot()
        """
        names = list(self._filled)
        if y is not None:
            frame = self._designs[0]._data.header
            names = column_names(frame, y, "y", {*frame.columns} - {*names})
        if strangers := [name for name in names if name not in self._filled]:
            raise SurveyError(
                f"{listing(strangers)} was not imputed. Plot some of {listing(self._filled, 12)}."
            )
        if not names:
            raise SurveyError("There is no imputed column to plot.")
        return plot_imputed([self._answers(name) for name in names], ax, read_labels(labels))

    def __arrow_c_stream__(self, requested_schema: object = None) -> NoReturn:
        """Every function that cannot pool comes here, as it tries to read one table."""
        raise SurveyError(
            f"An Imputed holds {len(self._designs)} copies, and this function cannot pool them. "
            "Its own estimates, fit_glm and fit_cox can. Trees and forests take nulls as they are, "
            "so give them the Design; or run this on each of .designs, and compare the results."
        )

    def _kinds(self, design: Design, name: str) -> tuple[Bools, Bools]:
        """The rows of a copy that have weight, and an observed or else an imputed value."""
        known = without_nan(design._data.column(name).alias("")).is_not_null().to_numpy()
        known = known & (design.scheme.weights > 0)
        filled = self._filled[name].take(design.scheme.row_numbers)
        return known & ~filled, known & filled

    def _answers(self, name: str) -> Answers:
        values = stacked([design._data.column(name) for design in self._designs])
        weights = np.concatenate([design.scheme.weights for design in self._designs])
        observed, filled = np.hstack([self._kinds(design, name) for design in self._designs])
        heights = [design._data.height for design in self._designs]
        copies = np.repeat(np.arange(len(heights)), heights)
        return Answers(values, weights, copies, observed, filled)

    def _summary(self) -> Summary:
        design = repr(self._designs[0]).splitlines()[0]
        blocks: list[str | pl.DataFrame] = [design, self.missingness]
        if self._notes:
            blocks.append("\n".join(self._notes))
        return Summary(f"{counted(len(self._designs), 'imputed copy', 'imputed copies')}", blocks)

    @property
    def _intervals(self) -> Intervals:
        return self._designs[0]._intervals

    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        return self._designs[0]._by_items(by)

    def _domains(self, by: Columns | None) -> Domains:
        return CopyDomains.across(self._designs, self._by_items(by))

    def _outcomes(self, y: Columns | None, domains: Domains) -> Sequence[Outcome]:
        return self._designs[0]._outcomes(y, domains)

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> Observed:
        return PooledColumns.read(self._designs, columns, domains, where)

    @contextmanager
    def _request(self, by: Columns | None, confidence: float) -> Iterator[Request]:
        with super()._request(by, confidence) as request:
            yield PooledRequest(
                **vars(request), count=len(self._designs), intervals=self._intervals
            )

    def _each(
        self,
        request: Request,
        rows: Callable[[Any], Iterable[Labelled]],
        y: Columns | None,
        beside: Sequence[Outcome] = (),
    ) -> Iterator[Labelled]:
        assert isinstance(request, PooledRequest)
        for outcome in self._outcomes(y, request.domains):
            yield from request.pooled(partial(super()._each, rows=rows, y=outcome, beside=beside))


def _ratios(observed: DesignColumns) -> Iterator[Labelled]:
    return labelled(observed, observed.ratios())


def _read_designs(designs: Iterable[Design]) -> tuple[Design, ...]:
    is_list = isinstance(designs, Iterable) and not isinstance(designs, pl.DataFrame | Mapping)
    given = tuple(designs) if is_list else (designs,)
    copies = tuple(design for design in given if isinstance(design, Design))
    if len(copies) < max(len(given), 2):
        kinds = listing(dict.fromkeys(type(design).__name__ for design in given))
        raise SurveyError(
            f"Imputed needs a list of two or more Designs; got {len(given)} of {kinds or 'any'}. "
            "For a file with all its implicates, make a Design of each part of partition_by."
        )
    first = _traits(copies[0])
    for number, design in enumerate(copies[1:], 2):
        own = _traits(design)
        for trait in first | own:
            if own.get(trait) != first.get(trait):
                raise SurveyError(
                    f"The copies differ in {trait}: the first has {first.get(trait, 'none')}, and "
                    f"copy {number} has {own.get(trait, 'none')}. Each must be the same sample, "
                    "declared alike, with its own values under the same names."
                )
    return copies


def _traits(design: Design) -> dict[str, object]:
    """What all copies must share."""
    scheme, stage = design.scheme, design.scheme.structure.first
    traits: dict[str, object] = {
        "their rows": len(scheme.sample_weights),
        "their strata": len(stage.fractions),
        "their clusters": len(stage.strata),
        "their replicates": scheme.replicate_count,
        "intervals=": scheme.intervals,
    }
    for name, dtype in design._data.header.schema.items():
        # A file's implicates may store one column as whole numbers here and as floats there.
        kind = "labels" if is_text(dtype) else "numbers" if dtype.is_numeric() else str(dtype)
        traits[f"column {name!r}"] = kind
    return traits


def _differing_cells(designs: Sequence[Design]) -> dict[str, Bools]:
    """By column, the whole sample's rows in which any copy differs from the first."""
    first = designs[0]
    found: dict[str, Bools] = {}
    places = np.full(len(first.scheme.sample_weights), -1)
    places[first.scheme.row_numbers] = np.arange(first._data.height)
    for other in designs[1:]:
        rows = other.scheme.row_numbers
        is_shared = places[rows] >= 0
        for name in first._data.header.columns:
            if name in first.design_columns or first._data.shares(other._data, name):
                continue
            own, others = (each._data.read([name])[name].alias("") for each in (first, other))
            if own.dtype == pl.Object or own.equals(others):
                continue
            both = stacked([own.gather(places[rows[is_shared]]), others.filter(is_shared)])
            differs = both.head(len(both) // 2).ne_missing(both.tail(len(both) // 2)).to_numpy()
            if differs.any():
                cells = found.setdefault(name, np.zeros(len(places), bool))
                cells[rows[is_shared][differs]] = True
    return found

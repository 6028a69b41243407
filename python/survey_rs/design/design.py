"""The survey design: a frame, and how its rows were drawn."""

# So that `help` shows the names of these types, and not the long unions behind them.
from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, Self, get_args

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, listing
from survey_rs._frames import (
    Columns,
    FrameLike,
    Outcome,
    column_names,
    inputs_of,
    without_nan,
)
from survey_rs._frames.columns import read_condition
from survey_rs._frames.expressions import as_expressions, compute_columns
from survey_rs._inference import Labelled
from survey_rs._variance import Intervals, Scheme
from survey_rs.design.base import WholeSample
from survey_rs.design.data import DesignData
from survey_rs.design.observed import DesignColumns
from survey_rs.design.published import Replicates, read_replicates, replicate_columns
from survey_rs.design.resampling import Resampling
from survey_rs.design.stages import read_structure, sampling_weights
from survey_rs.design.summary import summarize
from survey_rs.design.weighting import Weighting
from survey_rs.stats.estimator import labelled


class Design(Weighting, Resampling):
    """A sample with its weights, strata and clusters, from which every standard error follows.

    Declare it once, on the whole sample. It is immutable: each change gives a new design.

    | To | Use |
    | --- | --- |
    | estimate, overall or `by` group | `mean`, `total`, `ratio`, `quantile`, `cdf` |
    | compare groups, or combine statistics | `compare`, `estimate`, `covariance` |
    | keep a part of the population, or add columns | `subset`, `with_columns` |
    | adjust the weights | `sv.adjust_nonresponse`, `calibrate`, `trim` |
    | see what that did | `weight_summary`, `plot_weights`, or print it |
    | take variances from replicates | `bootstrap`, `jackknife` |
    | fit a model | `sv.fit_glm`, `sv.fit_penalized`, `sv.fit_tree`, `sv.fit_forest` |

    Args:
        data: The whole sample. For a part of the population use `subset`, not a filtered frame.
            Of a lazy scan, each call reads the columns that it uses.
        weights: The column of sampling weights.
        probs: Instead, the inclusion probabilities: one column, or one per stage.
        strata: One column, or several to be crossed.
        clusters: One column per stage. Labels may repeat across strata.
        fpc: Per stage, population counts or sampling fractions. Weights follow from them if
            neither `weights` nor `probs` is given.
        replicates: Published replicate weights, which then give every variance.
        census: Whether the rows are the whole population, or a table of its cells with their counts
            as `weights`. Estimates then have no sampling variance.
        single_cluster: For a stratum with one cluster: `"raise"` an error, add no variance
            (`"certainty"`), centre it on the mean of all clusters (`"adjust"`), or give it the
            `"average"` variance of the other strata.
        intervals: `"adjusted"` intervals and tests allow for few or uneven clusters, and `df` shows
            the effective number. `"classic"` ones take clusters minus strata, as R, Stata and
            SUDAAN do. `"nchs"` is classic, with Korn and Graubard's intervals for shares, and a
            `reliability` column by that agency's standards.

    Examples:
        >>> schools = sv.datasets.load("apistrat")
        >>> design = sv.Design(schools, weights="pw", strata="stype", fpc="fpc")
        >>> design.mean("api00").select(pl.col("estimate", "se").round(2)).row(0)
        (662.29, 9.41)
    """

    __slots__ = ()

    def __init__(
        self,
        data: FrameLike,
        *,
        weights: str | None = None,
        probs: Columns | None = None,
        strata: Columns | None = None,
        clusters: Columns | None = None,
        fpc: Columns | None = None,
        replicates: Replicates | None = None,
        census: bool = False,
        single_cluster: Literal["raise", "certainty", "adjust", "average"] = "raise",
        intervals: Intervals = "adjusted",
    ) -> None:
        check_choice("single_cluster", single_cluster, ("raise", "certainty", "adjust", "average"))
        check_choice("intervals", intervals, get_args(Intervals))
        source = DesignData.of(data)
        roles = {"weights": weights, "probs": probs, "strata": strata, "clusters": clusters}
        named = {
            role: column_names(source.header, names, role)
            for role, names in (roles | {"fpc": fpc}).items()
        }
        used = [name for names in named.values() for name in names]
        replicate_names = replicate_columns(source.header, replicates, used)
        frame = source.read([*used, *replicate_names])
        if frame.height == 0:
            raise SurveyError("The data has no rows.")
        structure = read_structure(
            frame, named["strata"], named["clusters"], named["fpc"], single_cluster
        )
        if census:
            _check_no_sampling(probs=probs, fpc=fpc, replicates=replicates)
            structure = structure.as_census()
        values = sampling_weights(frame, named, structure.stages)
        published = None
        if replicates is not None:
            published = read_replicates(frame, replicates, replicate_names, values)
        scheme = Scheme(values, structure, replication=published, intervals=intervals)
        self._start(source, scheme, dict.fromkeys([*used, *replicate_names]))

    @property
    def data(self) -> pl.DataFrame:
        """The rows of this design or domain. Of a lazy frame, this reads every column."""
        return self._data.collect()

    @property
    def weights(self) -> pl.Series:
        """The weight of each row of `data`, after every step."""
        return pl.Series("weight", self._scheme.weights.copy())

    @property
    def degrees_of_freedom(self) -> float:
        """Clusters minus strata, counting those with a row in the domain."""
        df = self._scheme.degrees_of_freedom
        return int(df) if df.is_integer() else df

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The columns that describe the design, which selectors pass over."""
        return self._columns

    @property
    def conditions(self) -> tuple[Outcome, ...]:
        """The predicates of the `subset` calls that made this domain."""
        return self._conditions

    @property
    def scheme(self) -> Scheme:
        """The design in numbers, for this package's estimators. Not a stable interface."""
        return self._scheme

    def subset(self, predicate: Outcome) -> Self:
        """The domain where `predicate` is true. Every cluster stays in the variance.

        It keeps a reference to the whole sample's rows, which decide whether an outcome is binary.
        To pass on the domain's rows alone, use `data`, and not a pickle of the design.

        Args:
            predicate: A condition, or the name of a Boolean column. Null counts as false.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design.subset(pl.col("stype") == "H").mean("api00")["estimate"].round().item()
            626.0
        """
        inside = read_condition(self._data.read([predicate], "subset"), predicate, "subset")
        rows = np.flatnonzero(inside).astype(np.uint32)
        if not len(rows):
            raise SurveyError(f"No row meets the condition {predicate}.")
        design = self._with(self._data.filter(inside), self._scheme.take(rows))
        design._conditions = (*self._conditions, predicate)
        design._whole = self._whole or WholeSample(self._data, self._scheme.weights)
        # A condition on a column, such as one that leaves out a code, redefines that column.
        return design._redefining(inputs_of(predicate, self._data.header, "subset"))

    def with_columns(self, *expressions: Any, **named: Any) -> Self:
        """Adds or replaces columns as Polars does, with NaN as null. Design columns are fixed.

        Args:
            *expressions: Columns under their own names.
            **named: Columns under these names.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> design = design.with_columns(gain=pl.col("api00") - pl.col("api99"))
            >>> design.mean("gain")["estimate"].round(1).item()
            32.9
        """
        data, items = self._data, as_expressions(expressions, named)
        written = compute_columns(data.read(items), items)
        fixed = [name for name in self._columns if name in written]
        if changed := [name for name in fixed if not written[name].equals(data.column(name))]:
            raise SurveyError(
                f"with_columns would change {listing(changed)}, which the design was built from. "
                "Use another name, or build a new Design."
            )
        design = self._with(data.with_columns(list(written.values())), self._scheme)
        design._outdated |= {
            position
            for position, condition in enumerate(self._conditions)
            for name in inputs_of(condition, data.header, "subset")
            if name in written and not _values(data.column(name)).equals(_values(written[name]))
        }
        return design._redefining(written)

    def ratio(
        self,
        y: Columns,
        over: Outcome,
        by: Columns | None = None,
        *,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """Σ w y / Σ w x, on the rows where both are known.

        Args:
            y: As in `mean`.
            over: x, as a name or an expression.
            by: As in `mean`.
            details: As in `mean`.
            confidence: The level of the intervals.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> round(design.ratio("api.stu", over="enroll")["estimate"][0], 3)
            0.837
        """

        def rows(observed: DesignColumns) -> Iterator[Labelled]:
            return labelled(observed, observed.ratios())

        return self._tabulate(rows, y, by, confidence, details=details, beside=[over])

    def __repr__(self) -> str:
        return summarize(self._scheme).text().rstrip()

    def _repr_html_(self) -> str:
        return summarize(self._scheme).html()


def _check_no_sampling(**arguments: object) -> None:
    if given := [f"{name}=" for name, value in arguments.items() if value is not None]:
        raise SurveyError(
            f"A census was not sampled, so it takes no {' or '.join(given)}. If the rows are the "
            "cells of a table, give their counts as weights=."
        )


def _values(series: pl.Series) -> pl.Series:
    """What a condition sees of a column. An Enum stays one, since it compares in its own order."""
    return series.cast(pl.String) if series.dtype == pl.Categorical else without_nan(series)

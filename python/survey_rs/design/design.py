"""The survey design: a frame, and how its rows were drawn."""

# So that `help` shows the names of these types, and not the long unions behind them.
from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, counted, listing
from survey_rs._frames import (
    Columns,
    Floats,
    FrameLike,
    Outcome,
    add_columns,
    collect,
    column,
    column_names,
    evaluate,
    frame_of,
    inputs_of,
    read_weights,
    without_nan,
)
from survey_rs._frames.columns import expand, outcomes_of, read_condition
from survey_rs._inference import Domains, Labelled
from survey_rs._variance import Intervals, Scheme, Stage
from survey_rs.design.observed import DesignColumns
from survey_rs.design.published import Replicates, read_replicates
from survey_rs.design.stages import read_structure
from survey_rs.design.summary import summarize
from survey_rs.plots.canvas import read_labels
from survey_rs.plots.weights import WeightsAfter, plot_weights
from survey_rs.stats.descriptive import Descriptive
from survey_rs.stats.estimator import labelled
from survey_rs.stats.observed import Observed
from survey_rs.weighting import Totals, Trimming, read_margins
from survey_rs.weighting.summary import describe_step, response_cells, stages, weight_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: `replicate_weights()` refuses to build a frame of more cells than this (16 GB).
MAX_EXPORTED_CELLS = 2_000_000_000


class Design(Descriptive):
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

    __slots__ = ("_columns", "_conditions", "_frame", "_outdated", "_scheme", "_whole")
    _threads = None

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
        # Polars frames can be changed in place; a clone shares the data but not such changes.
        frame = collect(data).clone()
        if frame.height == 0:
            raise SurveyError("The data has no rows.")
        roles = {"weights": weights, "probs": probs, "strata": strata, "clusters": clusters}
        named = {
            role: [] if names is None else column_names(frame, names, role)
            for role, names in (roles | {"fpc": fpc}).items()
        }
        structure = read_structure(
            frame, named["strata"], named["clusters"], named["fpc"], single_cluster
        )
        if census:
            _check_no_sampling(probs=probs, fpc=fpc, replicates=replicates)
            structure = structure.as_census()
        values = _sampling_weights(frame, named, structure.stages)
        used = [name for names in named.values() for name in names]
        published = None
        if replicates is not None:
            published, replicate_names = read_replicates(frame, replicates, values, used)
            used += replicate_names
        self._frame = frame
        self._columns = tuple(dict.fromkeys(used))
        self._conditions: tuple[Outcome, ...] = ()
        #: The positions of the conditions that read a column which has changed since.
        self._outdated: frozenset[int] = frozenset()
        #: In a subset: the whole sample's weights, and its columns that mean the same here.
        self._whole: tuple[pl.DataFrame, Floats] | None = None
        self._scheme = Scheme(values, structure, replication=published, intervals=intervals)

    @classmethod
    def _assemble(cls, frame: pl.DataFrame, scheme: Scheme, columns: Iterable[str] = ()) -> Self:
        design = cls.__new__(cls)
        design._frame, design._scheme, design._columns = frame, scheme, tuple(columns)
        design._conditions, design._outdated, design._whole = (), frozenset(), None
        return design

    @property
    def data(self) -> pl.DataFrame:
        """The rows of this design or domain."""
        return self._frame.clone()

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
        inside = read_condition(self._frame, predicate, "subset")
        rows = np.flatnonzero(inside).astype(np.uint32)
        if not len(rows):
            raise SurveyError(f"No row meets the condition {predicate}.")
        design = self._with(self._frame.filter(pl.Series(inside)), self._scheme.take(rows))
        design._conditions = (*self._conditions, predicate)
        design._whole = self._whole or (self._frame, self._scheme.weights)
        # A condition on a column, such as one that leaves out a code, redefines that column.
        return design._redefining(inputs_of(predicate, self._frame, "subset"))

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
        frame, written = add_columns(self._frame, expressions, named)
        if changed := [n for n in self._columns if not frame[n].equals(self._frame[n])]:
            raise SurveyError(
                f"with_columns would change {listing(changed)}, which the design was built from. "
                "Use another name, or build a new Design."
            )
        design = self._with(frame, self._scheme)
        design._outdated |= {
            position
            for position, condition in enumerate(self._conditions)
            for name in inputs_of(condition, self._frame, "subset")
            if name in written and not _values(self._frame[name]).equals(_values(frame[name]))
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

    def bootstrap(self, replicates: int = 500, seed: int = 0) -> Self:
        """This design with variances from Rao and Wu's bootstrap of its first-stage clusters.

        Args:
            replicates: How many sets of weights to draw.
            seed: Fixes the draws.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.bootstrap(200).replicate_weights().shape
            (183, 200)
        """
        self._check_resampling("bootstrap")
        return self._with(self._frame, self._scheme.bootstrap(replicates, seed))

    def jackknife(self) -> Self:
        """This design with variances from dropping each first-stage cluster in turn.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.jackknife().mean("api00")["se"].round(1).item()
            26.6
        """
        self._check_resampling("jackknife")
        return self._with(self._frame, self._scheme.jackknife())

    def replicate_weights(self) -> pl.DataFrame:
        """A column of weights per replicate: `replicate_1`, `replicate_2` and so on.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.jackknife().replicate_weights().columns[:2]
            ['replicate_1', 'replicate_2']
        """
        count = len(self.replicate_scales())
        if count * self._frame.height > MAX_EXPORTED_CELLS:
            raise SurveyError(
                f"{count:,} replicates of {self._frame.height:,} rows pass the export limit of "
                f"{MAX_EXPORTED_CELLS:,} weights. Export a subset at a time."
            )
        # Nothing can change the adjusted weights that a design keeps, so they are shared.
        sets = self._scheme.replicate_weights(range(count))
        columns = (w.copy() if w.flags.writeable else w for w in sets)
        return pl.DataFrame({f"replicate_{r + 1}": w for r, w in enumerate(columns)})

    def replicate_scales(self) -> list[float]:
        """The c_r in the variance Σ c_r (θ_r − θ)², to publish with `replicate_weights()`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> round(design.jackknife().replicate_scales()[0], 3)
            0.933
        """
        if self._scheme.replication is None:
            raise SurveyError("This design has no replicates. Call bootstrap() or jackknife().")
        return self._scheme.replicates.scales.tolist()

    def calibrate(
        self,
        totals: Totals,
        method: Literal["raking", "linear"] = "raking",
        *,
        bounds: tuple[float | None, float | None] | None = None,
        missing: Literal["raise", "keep"] = "raise",
        within: Columns | None = None,
    ) -> Self:
        """This design with weights that reproduce known totals, and variances that reflect it.

        A margin holds counts, or shares that sum to within 1% of 1 or of 100. With shares alone,
        the weights sum to that 1 or 100. Beside a whole margin, another may list only some of its
        levels, and the rest share what is left.

        Args:
            totals: Maps a numeric column to its total, a category to `{level: count}`, and a tuple
                of categories to `{(level, level): count}`. Or a table from `total`, or a list of
                them. They count as exact, so a survey's should be from a far larger one.
            method: `"raking"` multiplies weights by exp(x'λ), `"linear"` by 1 + x'λ.
            bounds: The least and the largest factor, once the weights are scaled to the totals.
                Unlike `trim`, they keep the totals met.
            missing: `"keep"` meets each margin among the rows that have it.
            within: Columns, such as the wave, whose groups are each calibrated alone. They share
                any margin that is not crossed with these columns.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> raked = design.calibrate({"stype": {"E": 4421, "H": 755, "M": 1018}})
            >>> raked.total("stype")["estimate"].round().to_list()
            [4421.0, 755.0, 1018.0]
            >>> shares = {"stype": {"E": 71, "H": 12, "M": 16}, "awards": {"No": 33, "Yes": 67}}
            >>> raked = design.calibrate(shares, bounds=(0.5, 2))
            >>> raked.mean("awards")["estimate"].round(2).to_list()
            [0.33, 0.67]
        """
        frame, scheme = self._frame, self._scheme
        waves = [] if within is None else column_names(frame, within, "within")
        step = read_margins(
            frame, scheme.sample_weights, scheme.row_numbers, totals, method, bounds, missing, waves
        )
        if negative := int(np.count_nonzero(step.after < 0)):
            raise SurveyError(
                f"Linear calibration makes {counted(negative, 'weight')} negative (down to "
                f'{step.after.min():.4g}). Use bounds=, method="raking", or fewer margins.'
            )
        return self._with(frame, scheme.then(step))

    def trim(
        self, upper: float | None, lower: float | None = None, *, within: Columns | None = None
    ) -> Self:
        """This design with its extreme weights cut off, and the others scaled to keep their sum.

        After `calibrate` it moves the margins, and `weight_summary()` shows by how much.

        Args:
            upper: The largest weight, in multiples of the mean weight. It is not a percentile.
            lower: Likewise, the least.
            within: Columns, such as the wave, whose groups are each trimmed about their own mean.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
            >>> weights = design.trim(3).weights
            >>> round(weights.max() / weights.mean(), 6)
            3.0
        """
        frame, scheme = self._frame, self._scheme
        names = [] if within is None else column_names(frame, within, "within")
        waves = [column(frame, name) for name in names]
        step = Trimming.read(scheme.sample_weights, scheme.row_numbers, waves, upper, lower)
        return self._with(frame, scheme.then(step))

    def weight_summary(self) -> pl.DataFrame:
        """A row for the base weights, and one for those after each step.

        | Column | Meaning |
        | --- | --- |
        | `step` | `base`, `nonresponse`, `calibrate` or `trim` |
        | `n`, `sum`, `min`, `max`, `cv` | of the positive weights |
        | `deff`, `effective_n` | Kish's design effect 1 + cv², and n over it |
        | `worst_margin`, `worst_gap` | the total that is missed most, and by how much |

        The totals are those of the calibrations so far, or else of the next. A level's gap is its
        share less its target share, and a number's is relative to its total.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> raked = design.calibrate({"stype": {"E": 4421, "H": 755, "M": 1018}})
            >>> raked.weight_summary().select("step", pl.col("deff", "worst_gap").round(2)).rows()
            [('base', 1.0, 0.07), ('calibrate', 1.04, 0.0)]
        """
        return weight_table(self._scheme)

    def plot_weights(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> Figure:
        """A histogram of the weights after each step, with their range and design effect.

        Args:
            ax: Matplotlib axes to draw on; by default, those of a new figure.
            labels: Text to show for the names of columns, or of steps.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
            >>> figure = design.trim(3).plot_weights(labels={"base": "As sampled"})
        """
        text = read_labels(labels)
        if not self._scheme.weights.any():
            raise SurveyError("There is no row with a positive weight to plot. Widen the subset.")
        steps = [
            WeightsAfter(text.get(s.name, s.name), describe_step(s.step, text), s.weights, s.deff)
            for s in stages(self._scheme)
        ]
        return plot_weights(steps, ax)

    @property
    def response_cells(self) -> pl.DataFrame | None:
        """After `sv.adjust_nonresponse`, each `cell` of the last such step, with its `rule`.

        `n` and `weight` are of its eligible rows. `rate` is the weighted share of them that are
        `respondents`, and `factor` is its inverse.
        """
        return response_cells(self._scheme)

    def folds(self, k: int, seed: int = 0) -> pl.Series:
        """A fold number from 0 to k − 1 for each row. Clusters stay whole; strata are spread.

        Args:
            k: The number of folds.
            seed: Fixes which clusters go together.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum")
            >>> design.folds(3).unique().sort().to_list()
            [0, 1, 2]
        """
        return pl.Series("fold", self._scheme.folds(k, seed), dtype=pl.Int64)

    def __repr__(self) -> str:
        return summarize(self._scheme).text().rstrip()

    def _repr_html_(self) -> str:
        return summarize(self._scheme).html()

    def _with(self, frame: pl.DataFrame, scheme: Scheme) -> Self:
        design = copy.copy(self)
        design._frame, design._scheme = frame, scheme
        return design

    def _redefining(self, names: Collection[str]) -> Self:
        """This design, in which these columns no longer mean what they do in the whole sample."""
        if self._whole is None:
            return self
        (frame, weights), design = self._whole, copy.copy(self)
        design._whole = frame_of(series for series in frame if series.name not in names), weights
        return design

    def _in_whole_sample(self, y: Outcome) -> pl.Series | None:
        """For a subset, y in all the sample's rows that have weight, if it is defined there."""
        if self._whole is None:
            return None
        frame, weights = self._whole
        if not set(inputs_of(y, self._frame)) <= set(frame.columns):
            return None
        try:
            return evaluate(frame, y).alias("").filter(pl.Series(weights > 0))
        except Exception:  # A cast, or the user's function, may suit the subset's rows alone.
            return None

    @property
    def _intervals(self) -> Intervals:
        return self._scheme.intervals

    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        return expand(self._frame, by, "by", skip=self._columns)

    def _domains(self, by: Columns | None) -> Domains:
        return Domains.read(self._frame, self._by_items(by))

    def _outcomes(self, y: Columns | None, domains: Domains) -> Sequence[Outcome]:
        return outcomes_of(self._frame, y, {*self._columns, *domains.keys.columns})

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> Observed:
        groups, whole = domains.groups, self._in_whole_sample
        return DesignColumns.read(self._frame, self._scheme, groups, columns, where, whole)

    def _check_resampling(self, method: str) -> None:
        if self._scheme.is_published:
            raise SurveyError(
                f"This design has published replicate weights, which already give its variances. "
                f"A {method} of its rows would miss the clustering that they stand for."
            )


def _check_no_sampling(**arguments: object) -> None:
    if given := [f"{name}=" for name, value in arguments.items() if value is not None]:
        raise SurveyError(
            f"A census was not sampled, so it takes no {' or '.join(given)}. If the rows are the "
            "cells of a table, give their counts as weights=."
        )


def _sampling_weights(
    frame: pl.DataFrame, named: dict[str, list[str]], stages: tuple[Stage, ...]
) -> Floats:
    if len(named["weights"]) + bool(named["probs"]) > 1:
        raise SurveyError("Give one weights column, or probs, but not more.")
    if named["weights"]:
        weights = read_weights(column(frame, named["weights"][0]))
        if not weights.any():
            raise SurveyError(f"Weight column {named['weights'][0]!r} is zero in every row.")
        return weights
    if named["probs"]:
        chances = {name: read_weights(column(frame, name), "probs") for name in named["probs"]}
    elif len(named["fpc"]) < len(named["clusters"]) and named["fpc"]:
        raise SurveyError("Weights follow from fpc only when every stage has one. Give weights=.")
    else:
        pairs = zip(named["fpc"], stages, strict=False)
        chances = {name: stage.fractions.take(stage.row_strata) for name, stage in pairs}
    weights = np.ones(frame.height)
    for name, values in chances.items():
        if (bad := np.flatnonzero((values < 1e-30) | (values > 1 + 1e-9))).size:
            raise SurveyError(
                f"Column {name!r} gives an inclusion probability outside (0, 1] in "
                f"{counted(len(bad), 'row')} (row {bad[0]} has {values[bad[0]]:g}). If it holds "
                "weights, pass it as weights=."
            )
        weights /= values
    return weights


def _values(series: pl.Series) -> pl.Series:
    """What a condition sees of a column. An Enum stays one, since it compares in its own order."""
    return series.cast(pl.String) if series.dtype == pl.Categorical else without_nan(series)

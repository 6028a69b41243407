"""From each cell's estimate and influence to variances, intervals and the table of results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs._jobs import thread_count
from survey_rs.design.estimators import woodruff
from survey_rs.design.results import Domains, Estimates, interval, tidy, zero_count_bound
from survey_rs.design.scheme import BATCH_CELLS
from survey_rs.nonprob.domains import Domain, Partition
from survey_rs.nonprob.outcomes import Outcome


@dataclass(frozen=True, eq=False)
class Cell:
    """One estimate. Each sample's part of its error is a variance, or scores that give one."""

    estimate: float = np.nan
    naive: float = np.nan
    residual: float = np.nan
    #: The part of `residual` that is an error of this estimate, to be counted in its variance.
    bias: float = 0.0
    sample: Floats | float = np.nan
    reference: Floats | float = np.nan
    sample_df: float = np.nan


@dataclass(frozen=True, eq=False)
class Column:
    """The cells of one level or point, with an entry per group."""

    estimate: Floats
    naive: Floats
    residual: Floats
    bias: Floats
    sample_variance: Floats
    reference_variance: Floats
    sample_df: Floats

    @classmethod
    def gather(cls, partition: Partition, cells: Iterable[Cell]) -> Self:
        samples = partition.samples
        own, other = _Variances(samples.sample_variances), _Variances(samples.reference_variances)
        rows = []
        for cell in cells:
            own.add(cell.sample)
            other.add(cell.reference)
            rows.append((cell.estimate, cell.naive, cell.residual, cell.bias, cell.sample_df))
        estimate, naive, residual, bias, df = np.array(rows, np.float64).T
        return cls(estimate, naive, residual, bias, own.finish(), other.finish(), df)

    @property
    def se(self) -> Floats:
        return np.sqrt(self.sample_variance + self.reference_variance + self.bias**2)

    def df(self, reference_df: Floats) -> Floats:
        """Satterthwaite's degrees of freedom for the sum of the two samples' parts."""
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.nan_to_num(self.reference_variance / self.se**2)
            df = 1 / (share**2 / reference_df + (1 - share) ** 2 / self.sample_df)
        return np.where(np.isnan(self.se), 0, np.nan_to_num(df))


class Estimator(ABC):
    """One outcome under one method of adjustment."""

    outcome: Outcome

    @abstractmethod
    def means(self, partition: Partition, level: int, total: bool) -> Column:
        """The mean or total of the outcome, or of one of its levels, in each group."""

    @abstractmethod
    def shares_below(self, partition: Partition, points: Floats) -> Column:
        """F at each group's own point."""

    @abstractmethod
    def masses(self, domain: Domain) -> tuple[Floats, Floats, Floats]:
        """The weights on the volunteers' values that give F in this group, then two more such
        sets, whose estimates differ by `residual`."""

    @abstractmethod
    def sizes(self, partition: Partition) -> tuple[np.ndarray, Floats]:
        """Per group: the `n` to report, and the reference's degrees of freedom."""

    def numbers(self) -> Floats:
        """The values, for a quantile or a distribution function."""
        if self.outcome.variable.is_category:
            raise SurveyError(
                f"{self.outcome.name!r} is a category, so it has no quantiles or distribution "
                "function. Use mean() for its shares, or name the numeric outcomes in y."
            )
        return self.outcome.column(0)


@dataclass(frozen=True, eq=False)
class Report:
    """One outcome's estimates, with what the tidy table holds only per group."""

    estimates: Estimates
    df: Floats


def summarize(
    estimator: Estimator,
    partition: Partition,
    columns: list[Column],
    confidence: float,
    share: bool,
    points: pl.Series | None = None,
) -> Report:
    n, reference_df = estimator.sizes(partition)
    df = np.column_stack([column.df(reference_df) for column in columns])
    estimate, se = _stack(columns, "estimate"), _stack(columns, "se")
    # A correction can carry a rare share just past its bounds.
    estimate = estimate.clip(0, 1) if share else estimate
    if share and points is None and len(columns) > 1:
        estimate = estimate / estimate.sum(1, keepdims=True)
    extras = {
        "naive": _stack(columns, "naive"),
        "se_reference": np.sqrt(_stack(columns, "reference_variance")),
        "se_sample": np.sqrt(_stack(columns, "sample_variance")),
        "residual": _stack(columns, "residual"),
        "n_sample": np.where(partition.sample is None, np.nan, partition.sample_sizes[0])[:, None],
    }
    bounds = interval(estimate, se, df, confidence, share=share)
    if share:
        # Volunteers among whom an answer never occurs give no variance, but do not rule it out.
        unseen = zero_count_bound(partition.sample_sizes[0][:, None], df, confidence)
        bounds = np.minimum(bounds[0], 1 - unseen), np.maximum(bounds[1], unseen)
    name, levels = estimator.outcome.name, estimator.outcome.variable.levels
    return Report(Estimates(name, estimate, se, *bounds, df[:, 0], n, levels, points, extras), df)


def quantiles(
    estimator: Estimator, partition: Partition, points: pl.Series, confidence: float
) -> Report:
    """Woodruff's intervals. The two parts of `se` keep their shares of the variance of F."""
    y, q = estimator.numbers(), points.to_numpy().reshape(1, -1).copy()
    order = np.argsort(y)
    ordered = y[order]

    def function(masses: Floats) -> _core.Distributions:
        return _distribution(ordered, masses[order])

    found = []
    for domain in partition:
        sets = (*estimator.masses(domain), partition.samples.weights * domain.members)
        own, *others = map(function, sets)
        value = own.quantile(q)
        # F is 1 at the largest value, with no variance, so there the step below stands in.
        step = np.where(own.at(value) == 1, np.nextafter(value, -np.inf), value)
        found.append(np.vstack([value, step, *(other.quantile(q) for other in others)]))
    estimate, steps, corrected, uncorrected, naive = np.array(found).transpose(1, 0, 2)
    columns = [estimator.shares_below(partition, at) for at in steps.T]
    shares = summarize(estimator, partition, columns, confidence, True, points)
    result, bounds = shares.estimates, []
    figures = np.stack([np.where(steps < estimate, q, result.estimate), result.se, shares.df], 2)
    for domain, cells in zip(partition, figures[..., None, None], strict=True):
        own = function(estimator.masses(domain)[0])
        for (share, se, df), wanted in zip(cells, q.T, strict=True):
            bounds.append(woodruff(own, share, se, df[0], confidence, wanted[None]))
    se, lower, upper = np.array(bounds).reshape(*estimate.shape, 3).transpose(2, 0, 1)
    scale = se / np.where(result.se == 0, 1, result.se)
    extras = result.extras | {"naive": naive, "residual": corrected - uncorrected}
    extras |= {name: extras[name] * scale for name in ("se_reference", "se_sample")}
    parts = estimate, se, lower, upper, result.df, result.n
    return Report(Estimates(result.variable, *parts, points=points, extras=extras), shares.df)


def table(domains: Domains, reports: list[Report]) -> pl.DataFrame:
    frame = tidy(domains, [report.estimates for report in reports])
    df = pl.Series("df", np.concatenate([report.df.ravel() for report in reports]))
    return frame.with_columns(df, pl.col("n_sample").cast(pl.Int64))


def centred(values: Floats, weights: Floats, domain: Domain) -> tuple[float, Floats, float]:
    """The group's weighted mean, the z that linearizes it, and the degrees of freedom of z.

    Centring on a few heavy rows hides part of their error, which z makes up for. Those rows also
    make the variance estimate unsteady, which the degrees of freedom reflect.
    """
    carried = weights * domain.members
    if not (size := carried.sum()):
        return np.nan, np.full(len(values), np.nan), 0.0
    shares = carried / size
    mean, squares = float((shares * values).sum()), float((shares**2).sum())
    if domain.df < 1 or squares > 1 - 1e-9:
        return mean, np.full(len(values), np.nan), 0.0
    z = domain.members * (values - mean) / (size * np.sqrt(1 - squares))
    return mean, z, min(domain.df, squares**2 / float(np.square(shares**2).sum()))


def naive_mean(values: Floats, weights: Floats, domain: Domain) -> float:
    own = weights * domain.members
    return float((own * values).sum() / own.sum()) if own.any() else np.nan


def _distribution(ordered: Floats, masses: Floats) -> _core.Distributions:
    """A correction may make a mass negative. F is then the least rising function above its sums."""
    masses = np.nan_to_num(masses)
    if masses.min() < 0:
        ends = np.append(ordered[1:] > ordered[:-1], True)
        rising = np.maximum.accumulate(np.cumsum(masses)[ends].clip(0, max(masses.sum(), 0)))
        ordered, masses = ordered[ends], np.diff(rising, prepend=0)
    groups = np.where(masses > 0, np.uint32(0), np.uint32(_core.NO_GROUP))
    return _core.Distributions(ordered, masses, groups, 1, thread_count())


def _stack(columns: list[Column], name: str) -> Floats:
    return np.column_stack([getattr(column, name) for column in columns])


@dataclass
class _Variances:
    """Turns scores into variances a batch at a time, since replicate weights are dear to make."""

    compute: Callable[[list[Floats]], Floats]
    values: list[float] = field(default_factory=list)
    pending: dict[int, Floats] = field(default_factory=dict)

    def add(self, part: Floats | float) -> None:
        if isinstance(part, np.ndarray) and not np.isnan(part).any():
            self.pending[len(self.values)] = part
        self.values.append(np.nan if isinstance(part, np.ndarray) else part)
        if len(self.pending) * np.size(part) >= BATCH_CELLS:
            self.finish()

    def finish(self) -> Floats:
        variances = self.compute(list(self.pending.values())) if self.pending else ()
        for position, variance in zip(self.pending, variances, strict=True):
            self.values[position] = variance
        self.pending.clear()
        return np.array(self.values, np.float64)

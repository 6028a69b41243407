"""Whether an outcome differs between groups: one test of them all, and one for each pair."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, listing, warn
from survey_rs._frames import Bools, Floats, frame_of, to_series
from survey_rs._inference import Domains, Estimate, GroupedRows, covariance
from survey_rs._inference.estimate import ROUNDING
from survey_rs._inference.joint import (
    FTest,
    differences,
    pearson_rao_scott,
    pooled_df,
    rao_scott,
    wald,
)
from survey_rs._inference.shares import ShareBounds
from survey_rs._linalg import congruence, cross_products
from survey_rs._variance import Grouping
from survey_rs._variance.bins import Bins
from survey_rs.stats.observed import Observed

#: A test holds the covariance of its cells, which are the groups times the levels.
MAX_CELLS = 2_000
#: Past this many rows, summed over the pairs, each pair is taken to share all its clusters. That
#: can only lower its degrees of freedom, and saves a pass over its rows.
MAX_ROWS_IN_PAIRS = 2_000_000
#: A variance on no more degrees of freedom than this is not trusted to be below the pooled one.
FEW_DF = 2

NO_TEST = FTest(np.nan, np.nan, np.nan)
NO_TEST_CAUSES = "the outcome does not vary, or too few groups or clusters have it"


@dataclass(frozen=True, eq=False)
class Association:
    """An outcome's mean, or the share of each of its levels, in each group."""

    observed: Observed
    domains: Domains
    estimates: Sequence[Estimate]

    @classmethod
    def of(cls, observed: Observed, domains: Domains) -> Self:
        variable = observed.variable
        if (cells := observed.count * max(len(variable.levels), 1)) > MAX_CELLS:
            raise SurveyError(
                f"{variable.name!r} and its groups make {cells:,} cells; the limit is "
                f"{MAX_CELLS:,}. Merge levels or groups, cut a number into bands, or leave out an "
                "identifier."
            )
        return cls(observed, domains, list(observed.estimates(total=False)))

    @property
    def is_share(self) -> bool:
        return isinstance(self.estimates[0].bounds, ShareBounds)

    @cached_property
    def rows(self) -> np.ndarray:
        """Those that show the outcome in each group, or else those that stand for the group."""
        counts = self.observed.counts
        return np.where(np.isnan(counts["n"]), counts.get("n_reference", 0), counts["n"])

    @cached_property
    def present(self) -> Bools:
        """The groups that have a label and an estimate."""
        return has_label(self.domains) & ~np.isnan(self.estimates[0].values)

    @cached_property
    def tested(self) -> Bools:
        """Pearson's statistic can take a group whose own variance is unknown. No other can."""
        return self.present if self._is_pearson else self.present & self.is_measurable

    @property
    def missing_info(self) -> float | None:
        """For imputed copies, the mean over the tested cells."""
        shares = [each.missing_info for each in self.estimates]
        cells = [each[self.tested] for each in shares if each is not None]
        if not cells:
            return None
        return float(np.mean(cells)) if self.tested.any() else np.nan

    def test(self) -> FTest:
        groups = np.flatnonzero(self.tested)
        if len(groups) < 2 or self._is_constant(groups):
            return NO_TEST
        if (classic := self.observed.classic) is None:
            return self._adjusted(groups)
        rows, levels = classic
        return (
            self._pearson(rows, levels, groups) if self.is_share else self._regression(rows, groups)
        )

    def pair_p_values(self, estimate: Estimate, first: np.ndarray, second: np.ndarray) -> Floats:
        """Those of `compare`, unless the pair's pooled variance gives a larger one.

        A small group in which few rows differ has too small a variance of its own, just when it
        seems to stand out. Were the two groups alike, a row would vary as much in both.
        """
        estimate = estimate.centred
        if isinstance(estimate.bounds, ShareBounds):
            estimate = estimate.with_bounds(replace(estimate.bounds, rule="adjusted"))
        if np.nansum(self.rows[first] + self.rows[second]) > MAX_ROWS_IN_PAIRS:
            parts = {name: replace(part, profile=None) for name, part in estimate.parts.items()}
            estimate = replace(estimate, parts=parts)
        difference = estimate.take(first) - estimate.take(second)
        variances, ratio = estimate.se**2, self.rows[first] / self.rows[second]
        separate = variances[first] + variances[second]
        pooled = variances[first] * ratio + variances[second] / ratio
        factor = np.divide(separate, pooled, out=np.ones(len(first)), where=pooled > separate)
        shrunk = replace(difference, values=difference.values * np.sqrt(factor))
        return np.where(_varies(difference, estimate.values[first]), shrunk.p_values(), np.nan)

    @property
    def _is_pearson(self) -> bool:
        return self.is_share and self.observed.classic is not None

    @cached_property
    def is_measurable(self) -> Bools:
        """The groups that have a variance and degrees of freedom, or no sampling error."""
        known = [(each.se == 0) | ((each.se > 0) & (each.df > 0)) for each in self.estimates]
        return np.all(known, axis=0)

    def _is_constant(self, groups: np.ndarray) -> bool:
        """Whether these groups' differences, and their errors too, are only those of rounding."""
        return all(
            max(np.ptp(each.values[groups]), np.nan_to_num(each.se[groups]).max())
            <= ROUNDING * np.abs(each.values[groups]).max()
            for each in self.estimates
        )

    def _adjusted(self, groups: np.ndarray) -> FTest:
        """Rao and Scott's test that the groups have the same mean, or the same shares."""
        estimates, rows = [each.centred for each in self.estimates], self.rows[groups]
        if self.is_share:
            estimates = [each for each in estimates if each.values[groups].any()]
        if len(estimates) == 2:
            # One share says all there is to say of two.
            estimates = estimates[1:]
        if len(estimates) == 1 and len(groups) == 2:
            return _t_test(estimates[0].take(groups[1:]), estimates[0].take(groups[:1]))

        # Summed over rare cells, the allowances for unseen cases would swamp any difference. But
        # where every cell is all or none, they are the only variance that there is.
        if any((each.se[groups] > ROUNDING).any() for each in estimates):
            estimates = [replace(each, allowance=None) for each in estimates]
        values, matrix = self._in_groups(estimates, groups, adjusted=True)
        df = np.min([each.df[groups] for each in estimates], axis=0)
        if not df.any():
            return NO_TEST
        # A group that is taken in full has no variance, and so costs no degrees of freedom.
        df = np.where(df > 0, df, df.max())
        sizes = _working_sizes(rows, df)
        matrix += np.diag(_shortfalls(matrix.diagonal().reshape(-1, len(groups)), sizes, df))
        levels, variances = np.ones((1, 1)), 1 / sizes
        if self.is_share:
            shares = np.average(values.reshape(-1, len(groups)), axis=1, weights=rows)
            if len(shares) > 1:
                # On these contrasts, a multinomial's covariance acts as the diagonal of its shares.
                levels = differences(len(shares)) / shares
            # One case more in each cell keeps a rare level from ruling the statistic.
            per_row = shares if len(shares) > 1 else shares * (1 - shares)
            variances = ((per_row[:, None] + 1 / rows) / sizes).ravel()
        contrasts = np.kron(levels, differences(len(groups))).astype(np.float64)
        working = cross_products(contrasts * np.sqrt(variances))
        # A group's part in the test's degrees of freedom is one less its share.
        parts = 1 - rows / rows.sum()
        nominal = pooled_df(estimates[-1].nominal_df[groups], parts)
        matrix = congruence(contrasts, matrix)
        return rao_scott(contrasts @ values, matrix, working, pooled_df(df, parts), nominal)

    def _regression(self, rows: GroupedRows, groups: np.ndarray) -> FTest:
        """Wald's test of the groups in a linear model, on its residual degrees of freedom."""
        values, matrix = self._in_groups(self.estimates, groups, adjusted=False)
        contrasts = differences(len(groups))
        # R keeps all of the replicates' degrees of freedom, whichever rows are null.
        scheme = rows.scheme
        df = scheme.degrees_of_freedom if scheme.replication else self._together(rows).sizes[2][0]
        residual = max(float(df) - len(contrasts), 0)
        return wald(contrasts @ values, congruence(contrasts, matrix), residual)

    def _pearson(self, rows: GroupedRows, levels: np.ndarray, groups: np.ndarray) -> FTest:
        """Rao and Scott's correction of Pearson's statistic, from the shares of all the cells."""
        together, codes = self._together(rows), rows.groups.codes
        occurring = np.unique(levels[together.groups.codes == 0])
        count, places = len(occurring) * len(groups), np.zeros(rows.groups.count + 1, np.int64)
        places[groups] = np.arange(len(groups))
        cells = occurring.searchsorted(levels) * len(groups) + places.take(codes, mode="clip")
        shares = list(together.of_bins(Bins.of_levels(cells, count), total=False))
        table = np.reshape([share.values for share in shares], (len(occurring), len(groups)))
        return pearson_rao_scott(table, covariance(shares), rows.scheme.degrees_of_freedom)

    def _together(self, rows: GroupedRows) -> GroupedRows:
        """The rows of the tested groups, as one group."""
        inside = rows.groups.per_row(self.tested.astype(np.float64)) > 0
        return GroupedRows(rows.scheme, Grouping.single(len(inside)).where(inside))

    def _in_groups(
        self, estimates: Sequence[Estimate], groups: np.ndarray, *, adjusted: bool
    ) -> tuple[Floats, Floats]:
        """The values in these groups, estimate after estimate, and their covariance."""
        entries = np.add.outer(np.arange(len(estimates)) * self.observed.count, groups).ravel()
        values = np.concatenate([each.values for each in estimates])
        return values[entries], covariance(estimates, adjusted=adjusted)[np.ix_(entries, entries)]


def has_label(domains: Domains) -> Bools:
    """The groups in which no column of `by` is null."""
    nulls = [key.alias("").is_null().to_numpy() for key in domains.keys]
    return ~np.any([np.zeros(domains.groups.count, bool), *nulls], axis=0)


def tabulate_tests(associations: Iterable[Association]) -> pl.DataFrame:
    """A row for each outcome, with a warning of any that has no test or leaves out a group."""
    names, figures, omissions, missing = [], [], [], []
    for each in associations:
        name, test = each.observed.variable.name, each.test()
        names.append(name)
        figures.append((*test, test.p_value, each.observed.counts["n"][each.tested].sum()))
        if (share := each.missing_info) is not None:
            missing.append(share)
        if (omitted := each.present & ~each.tested).any():
            omissions.append(f"that of {name!r} leaves out {each.domains.describe(omitted)}")
    f, numerator, denominator, p_value, n = np.array(figures, np.float64).T
    if omissions:
        warn(f"A test cannot take a group with too few clusters for a variance: {omissions[0]}.")
    if untested := list(compress(names, np.isnan(p_value))):
        warn(f"No test of {listing(untested)}: {NO_TEST_CAUSES}. The result is null.")
    columns = {"f": f, "df_numerator": numerator, "df_denominator": denominator, "p_value": p_value}
    counts = to_series("n", n).cast(pl.Int64)
    variables = pl.Series("variable", names)
    table = frame_of([variables, *map(to_series, columns, map(np.copy, columns.values())), counts])
    return table.with_columns(to_series("missing_info", np.array(missing))) if missing else table


def _working_sizes(rows: np.ndarray, df: Floats) -> Floats:
    """Each group's rows, discounted where they crowd into fewer clusters than the others' do."""
    crowding = rows / df
    return rows / np.sqrt(np.maximum(crowding / np.median(crowding), 1))


def _shortfalls(variances: Floats, sizes: Floats, df: Floats) -> Floats:
    """What raises a variance on few degrees of freedom towards that which all groups imply.

    `variances` has a row per level and a column per group.
    """
    pooled = np.average(variances * sizes, axis=1, weights=sizes)[:, None] / sizes
    distrust = np.minimum((FEW_DF / df) ** 2, 1)
    return (distrust * (pooled - variances).clip(0)).ravel()


def _t_test(first: Estimate, second: Estimate) -> FTest:
    difference = first - second
    if not _varies(difference, first.values).item():
        return NO_TEST
    t = difference.nearest_to(0) / difference.adjusted_se
    return FTest(t.item() ** 2, 1, difference.df.item())


def _varies(difference: Estimate, magnitudes: Floats) -> Bools:
    """Two groups in which nobody differs have no variance, which is no proof that they differ."""
    return difference.adjusted_se > ROUNDING * np.abs(magnitudes)

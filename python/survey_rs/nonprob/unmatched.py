"""Parts of the population, by up to three conditions at once, from which nobody volunteered."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from survey_rs import _core
from survey_rs._frames import Bools, Floats, Variable
from survey_rs._jobs import check_cancelled
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.splines import splines_of

MAX_BINS, MAX_REGIONS = 32, 12
#: So many variables are crossed, out of those in which the samples differ most, wherever their
#: conditions make no more than so many regions.
MAX_CROSSED, MAX_CROSSINGS = 8, 4500
#: A region counts if it would hardly be empty even at this share of the average rate of
#: volunteering. Small ones are empty by chance, and their neighbours speak for them.
LOW_RATE = 0.25
#: A stray volunteer or two do not hide a region in which a hundred times as many are due.
MAX_STRAYS, STRAY_SHARE = 2, 0.01


@dataclass(frozen=True, eq=False)
class Region:
    where: str
    variables: Sequence[str]
    #: Of the reference's weight, beyond that of the regions before it.
    share: float


@dataclass(frozen=True, eq=False)
class Unmatched:
    """The regions, the largest first, and the reference's rows in any of them."""

    regions: Sequence[Region]
    rows: Bools

    @property
    def share(self) -> float:
        return sum(region.share for region in self.regions)


@dataclass(frozen=True, eq=False)
class _Binned:
    """A variable in bins. A condition is a row of 0s and 1s, with a column for each bin."""

    name: str | None
    sample: NDArray[np.intp]
    reference: NDArray[np.intp]
    #: Its conditions beside other variables, and by itself.
    crossed: Floats
    alone: Floats
    #: Words for the condition that these bins meet, or for a number these rows of the reference.
    describe: Callable[[Bools], str]
    #: A number's values in the two samples.
    values: tuple[Floats, Floats] | None = None


def unmatched_of(samples: Samples) -> Unmatched:
    if "unmatched" not in samples.memo:
        samples.memo["unmatched"] = _search(samples)
    return samples.memo["unmatched"]


def _search(samples: Samples) -> Unmatched:
    """Takes out the heaviest empty region in turn, until what is left could be chance."""
    left = samples.reference_weights / samples.reference_weights.sum()
    candidates = list(_crossings(list(_binned(samples)), left))
    counts = [_sums(crossing, [each.sample for each in crossing]) for crossing in candidates]
    reference_size = samples.effective_sizes[1]
    regions: list[Region] = []
    found = np.zeros(len(left), bool)
    # Each reference row of an empty region might have been a volunteer, and adds to the evidence.
    per_row = np.log1p(LOW_RATE * samples.height / reference_size)
    needed = np.log(20 * samples.patterns.predictors.height)
    while len(regions) < MAX_REGIONS:
        share, best, place = 0.0, candidates[0], 0
        for crossing, volunteers in zip(candidates, counts, strict=True):
            shares = _sums(crossing, [each.reference for each in crossing], left)
            shares *= volunteers <= np.minimum(STRAY_SHARE * samples.height * shares, MAX_STRAYS)
            # Of two regions with much the same rows, the one that is simpler to tell comes first.
            if shares.max() > share * (1.02 if crossing[0].name else 1.25):
                share, best, place = shares.max(), crossing, int(shares.round(12).argmax())
        conditions = _conditions(best)
        places = np.unravel_index(place, [len(each) for each in conditions])
        chosen = [(v, each[at] > 0) for v, each, at in zip(best, conditions, places, strict=True)]
        inside = np.all([bins[each.reference] for each, bins in chosen], axis=0) & (left > 0)
        rows = np.inf if samples.reference_is_census else np.count_nonzero(inside)
        if min(share * reference_size, rows) * per_row < needed:
            break
        inside, where = _widened(chosen)
        names = [each.name for each in best if each.name]
        regions.append(Region(where, names, float(left[inside].sum())))
        found, left = found | inside, np.where(inside, 0, left)
    return Unmatched(regions, found)


def _widened(chosen: Sequence[tuple[_Binned, Bools]]) -> tuple[Bools, str]:
    """The region's rows, once each range reaches from its bins to the nearest volunteers."""
    sample = [bins[each.sample] for each, bins in chosen]
    reference = [bins[each.reference] for each, bins in chosen]
    words = []
    for at, (each, bins) in enumerate(chosen):
        if each.values is not None:
            own, other = each.values
            others = np.all([~sample[at], *sample[:at], *sample[at + 1 :]], axis=0)
            inside, beside = other[reference[at]], own[others]
            low = beside[beside < inside.min()].max(initial=-np.inf)
            high = beside[beside > inside.max()].min(initial=np.inf)
            sample[at], reference[at] = ((low < values) & (values < high) for values in each.values)
        words.append(each.describe(bins if each.values is None else reference[at]))
    return np.all(reference, axis=0), " and ".join(words)


def _crossings(variables: list[_Binned], shares: Floats) -> Iterator[tuple[_Binned, ...]]:
    def distance(each: _Binned) -> float:
        bins = each.alone.shape[1]
        sample = np.bincount(each.sample, minlength=bins) / len(each.sample)
        return round(
            np.abs(each.crossed @ (sample - np.bincount(each.reference, shares, bins))).max(), 9
        )

    *own, propensity = variables
    yield from combinations(own, 1)
    named = [each for each in own if len(each.crossed)]
    furthest = sorted(named, key=distance, reverse=True)[:MAX_CROSSED]
    for size in 2, 3:
        for crossing in combinations([each for each in named if each in furthest], size):
            if prod(len(each.crossed) for each in crossing) <= MAX_CROSSINGS:
                yield crossing
    yield (propensity,)


def _conditions(crossing: Sequence[_Binned]) -> list[Floats]:
    return [each.crossed if len(crossing) > 1 else each.alone for each in crossing]


def _sums(
    crossing: Sequence[_Binned], codes: list[NDArray[np.intp]], weights: Floats | None = None
) -> Floats:
    """The weight in each region, with an axis for each variable's conditions."""
    check_cancelled()
    conditions, cells = _conditions(crossing), codes[0]
    shape = [each.shape[1] for each in conditions]
    for bins, further in zip(shape[1:], codes[1:], strict=True):
        cells = cells * bins + further
    sums: Floats = np.bincount(cells, weights, prod(shape)).astype(np.float64)
    for each in conditions:
        sums = sums.reshape(each.shape[1], -1).T @ each.T
    return sums.ravel()


def _binned(samples: Samples) -> Iterator[_Binned]:
    sample, reference = samples.predictors, samples.reference_predictors
    for at, variable in enumerate(sample.variables):
        values = sample.columns[at], reference.columns[at]
        if variable.is_category:
            yield _levels(variable, *values, samples)
        else:
            yield _ranges(variable.name, *values, _wording(variable, values[1], samples))
    # This finds a boundary that runs across several variables. A null would pass for one.
    own, other = (values.round(6) for values in splines_of(samples).log_odds)
    for at in np.flatnonzero(reference.has_nulls).tolist():
        other[reference.is_null(at)] = np.nan
    yield _ranges(None, own, other, lambda _: "the propensity is extreme")


def _levels(
    variable: Variable, sample: NDArray[Any], reference: NDArray[Any], samples: Samples
) -> _Binned:
    weights = np.bincount(reference, samples.reference_weights, 2**16)
    if not (sample == _core.NULL).any():
        # These are answers that the reference lacks, and not a kind of person.
        weights[_core.NULL] = 0
    present = np.flatnonzero(weights)
    levels = present[np.argsort(-weights[present], kind="stable")[:MAX_BINS]]
    bins = np.full(2**16, len(levels), np.uint8)
    bins[levels] = np.arange(len(levels))
    names = {_core.NULL: "null", _core.UNSEEN: "a level that no volunteer has"}
    labels = np.array([names.get(code) or repr(variable.levels[code]) for code in levels], object)
    # The last bin has the other levels, which meet no condition.
    one = np.eye(len(levels) + 1)[:-1]
    conditions = np.vstack([one, one.sum(0) - one]) if len(levels) > 2 else one

    def describe(chosen: Bools) -> str:
        if chosen.sum() == 1:
            return f"{variable.name} is {labels[chosen[:-1]][0]}"
        return f"{variable.name} is not {labels[~chosen[:-1]][0]}"

    codes = bins[sample].astype(np.intp), bins[reference].astype(np.intp)
    return _Binned(variable.name, *codes, conditions, np.vstack([conditions, one.sum(0)]), describe)


def _ranges(
    name: str | None, sample: Floats, reference: Floats, wording: Callable[[Bools], str]
) -> _Binned:
    known = np.sort(reference[~np.isnan(reference)])
    # The volunteers' own extremes are the likeliest edges of a gap.
    least, most = np.nanmin(sample, initial=np.inf), np.nanmax(sample, initial=-np.inf)
    even = np.arange(MAX_BINS - 2) * len(known) // (MAX_BINS - 2)
    starts = np.array([*even, known.searchsorted(least), known.searchsorted(most, "right")])
    cuts = np.unique(known[starts[starts < len(known)]])[1:]
    count = len(cuts) + 1
    sample_bins, reference_bins = (
        np.where(np.isnan(values), count, cuts.searchsorted(values, "right"))
        for values in (sample, reference)
    )
    first, last = np.triu_indices(count)
    bins = np.arange(count + 1)
    ranges = ((first[:, None] <= bins) & (bins <= last[:, None])).astype(np.float64)
    one_sided = ranges[(first == 0) != (last == count - 1)]

    return _Binned(
        name, sample_bins, reference_bins, one_sided, ranges, wording, (sample, reference)
    )


def _wording(variable: Variable, values: Floats, samples: Samples) -> Callable[[Bools], str]:
    """Words for the range of these reference rows. An open end shows nobody's extreme value."""

    def words(rows: Bools) -> str:
        series = samples.sources.reference._data.variable(variable).filter(pl.Series(rows))
        least, most = (
            f"{end:.6g}" if isinstance(end, float) else str(end)
            for end in (series.min(), series.max())
        )
        if least == most:
            return f"{variable.name} is {least}"
        if values[rows].min() == np.nanmin(values):
            return f"{variable.name} ≤ {most}"
        if values[rows].max() == np.nanmax(values):
            return f"{variable.name} ≥ {least}"
        return f"{least} ≤ {variable.name} ≤ {most}"

    return words

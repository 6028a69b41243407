"""Draws probability samples from a population frame. Each draw is a `Design`, ready for use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_count, check_seed, counted, listing
from survey_rs._frames import (
    Floats,
    FrameLike,
    Indices,
    collect,
    column,
    label_strings,
    read_weights,
)
from survey_rs._variance import Intervals, Scheme
from survey_rs.design import Design
from survey_rs.design.stages import read_labels

__all__ = ["inclusion_probabilities", "pps", "stratified", "two_stage"]


def inclusion_probabilities(size: pl.Series | Sequence[float] | Floats, n: int) -> pl.Series:
    """π = min(1, c·size), with c such that the probabilities sum to n.

    Args:
        size: Each unit's measure of size.
        n: The sample's size.

    Examples:
        >>> sv.sampling.inclusion_probabilities([1, 1, 2, 100], n=2).to_list()
        [0.25, 0.25, 0.5, 1.0]
    """
    series = size if isinstance(size, pl.Series) else pl.Series("size", size, strict=False)
    sizes = read_weights(series, "Size")
    positive = int(np.count_nonzero(sizes))
    if check_count("n", n) > positive:
        raise SurveyError(f"n is {n:,}, but only {counted(positive, 'unit')} have a positive size.")
    descending = np.sort(sizes)[::-1]
    # With the k largest units certain, the rest share n − k draws in proportion to size.
    rates = (n - np.arange(n)) / np.cumsum(descending[::-1])[::-1][:n]
    chances = sizes * rates[np.argmax(rates * descending[:n] <= 1 + 1e-12)]
    return pl.Series("probability", np.where(chances >= 1 - 1e-12, 1.0, chances))


def pps(
    population: FrameLike, size: str, n: int, *, seed: int = 0, intervals: Intervals = "adjusted"
) -> Design:
    """n distinct units, with probability proportional to the column `size`.

    Units large enough to be certain form a stratum of their own, which adds no variance. The rest
    are drawn systematically in random order. Their variance is Brewer's approximation, which
    scales each unit's with-replacement term by 1 − π. A unit of size zero is never drawn.

    Args:
        population: A frame with a row for every unit.
        size: The column that measures each unit's size.
        n: The sample's size.
        seed: Fixes the draw.
        intervals: As in `Design`.

    Examples:
        >>> census = sv.datasets.load("apipop").drop_nulls("enroll")
        >>> sv.sampling.pps(census, "enroll", 200, seed=1).data.height
        200
    """
    frame, random = collect(population), np.random.default_rng(check_seed(seed))
    chances = inclusion_probabilities(column(frame, size), n).to_numpy()
    chosen = chances == 1
    order = random.permutation(np.flatnonzero(~chosen & (chances > 0)))
    draws = n - int(chosen.sum())
    points = random.random() + np.arange(draws)
    chosen[order[np.searchsorted(np.cumsum(chances[order])[:-1], points, side="right")]] = True
    drawn = chances[chosen]
    fractions = np.where(drawn == 1, 1.0, drawn[drawn < 1].sum() / max(draws, 1))
    plan = pl.DataFrame({"certain": drawn == 1, "probability": drawn, "fpc": fractions})
    scheme = Design(
        plan, probs="probability", strata="certain", fpc="fpc", intervals=intervals
    ).scheme
    factors = np.divide(1 - drawn, 1 - fractions, out=np.ones(n), where=drawn < 1)
    stage = replace(scheme.structure.first, unit_factors=factors)
    return _drawn(
        frame, chosen, replace(scheme, structure=replace(scheme.structure, stages=(stage,)))
    )


def stratified(
    population: FrameLike,
    strata: str,
    n: int | Mapping[Any, int],
    *,
    seed: int = 0,
    intervals: Intervals = "adjusted",
) -> Design:
    """A simple random sample, without replacement, from each level of the column `strata`.

    Args:
        population: A frame with a row for every unit.
        strata: The column whose levels are the strata.
        n: `{level: sample size}`, or a total to allocate in proportion to the strata's sizes,
            with at least two units from each.
        seed: Fixes the draw.
        intervals: As in `Design`.

    Examples:
        >>> census = sv.datasets.load("apipop")
        >>> sv.sampling.stratified(census, "stype", {"E": 100, "H": 50, "M": 50})
        Design(200 rows, 3 strata, weights sum to 6,194; 197 degrees of freedom)
    """
    frame, random = collect(population), np.random.default_rng(check_seed(seed))
    codes, keys = read_labels(frame, [strata])
    sizes = np.bincount(codes)
    levels = label_strings(keys.to_series())
    wanted = _given_sizes(n, levels, sizes) if isinstance(n, Mapping) else _allocate(n, sizes)
    chosen = _sample_within(codes, wanted, random)
    plan = pl.DataFrame({"stratum": codes[chosen], "fpc": (wanted / sizes)[codes[chosen]]})
    return _drawn(
        frame, chosen, Design(plan, strata="stratum", fpc="fpc", intervals=intervals).scheme, strata
    )


def two_stage(
    population: FrameLike,
    clusters: str,
    n_clusters: int,
    n_within: int | None,
    *,
    seed: int = 0,
    intervals: Intervals = "adjusted",
) -> Design:
    """A simple random sample of clusters, then one of `n_within` units inside each.

    A smaller cluster is taken whole, as is every cluster when `n_within` is None. Drawing one unit
    of several leaves no measure of the variance within clusters; the variance is then that of
    clusters drawn with replacement, which errs on the high side.

    Args:
        population: A frame with a row for every unit.
        clusters: The column that names each unit's cluster.
        n_clusters: How many clusters to draw.
        n_within: How many units to draw in each.
        seed: Fixes the draw.
        intervals: As in `Design`.

    Examples:
        >>> census = sv.datasets.load("apipop")
        >>> sv.sampling.two_stage(census, "dnum", n_clusters=40, n_within=5).degrees_of_freedom
        39
    """
    frame, random = collect(population), np.random.default_rng(check_seed(seed))
    codes, _ = read_labels(frame, [clusters])
    sizes = np.bincount(codes)
    count = check_count("n_clusters", n_clusters, 1, len(sizes))
    drawn = random.choice(len(sizes), count, replace=False)
    wanted = np.zeros_like(sizes)
    most = frame.height if n_within is None else check_count("n_within", n_within)
    wanted[drawn] = np.minimum(sizes[drawn], most)
    chosen = _sample_within(codes, wanted, random)
    plan = pl.DataFrame({"cluster": codes[chosen], "within": (wanted / sizes)[codes[chosen]]})
    plan, fractions = plan.with_columns(between=count / len(sizes)), ["between", "within"]
    design = Design(
        plan,
        probs=fractions,
        clusters="cluster",
        fpc=fractions if most > 1 else None,
        intervals=intervals,
    )
    return _drawn(frame, chosen, design.scheme, clusters)


def _drawn(frame: pl.DataFrame, chosen: np.ndarray, scheme: Scheme, *columns: str) -> Design:
    """The chosen rows under `scheme`. No column is added, so none can clash with the user's."""
    return Design._assemble(frame.filter(pl.Series(chosen)), scheme, columns)


def _sample_within(groups: Indices, wanted: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Marks `wanted[g]` random rows of each group g."""
    shuffled = random.permutation(np.flatnonzero(wanted[groups]))
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    chosen = np.zeros(len(groups), bool)
    chosen[order[ranks < wanted[groups[order]]]] = True
    return chosen


def _given_sizes(n: Mapping[Any, int], levels: list[str], sizes: np.ndarray) -> np.ndarray:
    given = {label_strings(pl.Series([level]))[0]: count for level, count in n.items()}
    if given.keys() != set(levels):
        raise SurveyError(f"n names {listing(given)}, but the strata are {listing(levels)}.")
    pairs = zip(levels, sizes, strict=True)
    return np.array([check_count(f"n[{key!r}]", given[key], 1, size) for key, size in pairs])


def _allocate(n: int, sizes: np.ndarray) -> np.ndarray:
    """Two units per stratum, and the rest in proportion to its shortfall, by largest remainder."""
    least = np.minimum(sizes, 2)
    spare = check_count("n", n, int(least.sum()), int(sizes.sum())) - int(least.sum())
    shortfall = np.maximum(n * sizes / sizes.sum() - least, 0)
    quotas = spare * shortfall / max(shortfall.sum(), 1e-300)
    extra = np.floor(quotas + 1e-9).astype(np.int64)
    extra[np.argsort(extra - quotas, kind="stable")[: spare - extra.sum()]] += 1
    return least + extra

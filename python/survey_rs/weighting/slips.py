"""Figures that are given as totals, and plainly are something else."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats
from survey_rs.weighting.population import AGREEMENT, ROUNDED
from survey_rs.weighting.targets import Level, Target

#: A figure is a mean if it is within `NEAR` times the sample's, and `FAR` times under its total.
NEAR, FAR = 3, 20
#: Chance moves a total by up to this many standard errors.
NOISE = 5


def check_not_conditional(
    columns: Sequence[tuple[str, ...]], margins: Sequence[dict[Level, float]], within: Sequence[str]
) -> None:
    """Shares within groups, as a table's row percentages are, would make the groups one size.

    They are counts after all if a plain margin of the wave has the same sum.
    """
    found = [_groups_of_shares(*pair) for pair in zip(columns, margins, strict=True)]
    sums = np.array([sum(counts.values()) for counts in margins])
    plain = sums[[groups is None for groups in found]]
    for names, groups, total in zip(columns, found, sums, strict=True):
        if groups is not None and not np.isclose(plain, total, rtol=AGREEMENT, atol=0).any():
            by, whole = groups
            raise SurveyError(
                f"The shares of {' × '.join(names)!r} sum to {whole} within each group. Give "
                f"shares of the whole population, or pass within={[*within, *by]!r} to rake each "
                "group alone. If they are counts, add a margin of the groups' sizes."
            )


def _groups_of_shares(
    columns: tuple[str, ...], counts: dict[Level, float]
) -> tuple[list[str], int] | None:
    """The columns in each of whose groups a margin sums to 1, or to 100; and which of those."""
    wholes = (1, 100) if any(count % 1 for count in counts.values()) else (100,)
    for size in range(1, len(columns)):
        for by in combinations(range(len(columns)), size):
            sums: dict[Level, float] = {}
            for level, count in counts.items():
                group = tuple(level[at] for at in by)
                sums[group] = sums.get(group, 0) + count
            for whole in wholes if 1 < len(sums) < len(counts) else ():
                if all(abs(total / whole - 1) <= ROUNDED + 1e-9 for total in sums.values()):
                    return [columns[at] for at in by], whole
    return None


def check_not_a_mean(name: str, given: float, total: float, size: float, is_share: bool) -> None:
    """The sample has this `total` of a number that is never negative, in a population of `size`."""
    if not 0 < FAR * given < total:
        return
    for unit in (1, 100) if is_share else (1,):
        if 1 / NEAR < given / unit / (total / size) < NEAR:
            raise SurveyError(
                f"The total of {name!r}, {given:,.6g}, looks like a mean or a share: the sample's "
                f"total is {total:,.6g}. Give the mean times the population's size, here "
                f"{given / unit * size:,.10g}, or for a share give both levels, as in "
                "{True: 30, False: 70}."
            )


def check_not_ratios_of_counts(target: Target) -> None:
    """A table from `ratio` has the columns of one from `total`, so only its figures can tell.

    Counts come to at least about the number of rows, unless they are shares of some wholes.
    """
    total = sum(target.values.values())
    is_whole = np.isclose(total, [round(total), 1, 100], rtol=[1e-9, ROUNDED, ROUNDED], atol=0)
    if target.sample_size and FAR * total < target.sample_size and not is_whole.any():
        rows = f"{target.sample_size:,.0f} rows"
        raise _not_totals(f"The counts of {target.name!r} sum to {total:,.6g}, from {rows}")


def check_not_a_ratio(name: str, given: float, terms: Floats) -> None:
    """A table gives this figure for a total, which in the sample is the sum of these `terms`."""
    total = terms.sum()
    # Terms of both signs may cancel in the population, and by chance not in the sample.
    noise = NOISE * np.linalg.norm(terms) if terms.min() < 0 < terms.max() else 0
    if 0 < FAR * abs(given) < abs(total) - noise:
        raise _not_totals(f"The total of {name!r} is {given:,.6g}, and the sample's {total:,.6g}")


def _not_totals(sign: str) -> SurveyError:
    return SurveyError(
        f"{sign}, so the table looks like one from ratio or mean. Pass one from total. If these "
        "are totals in other units, give them as a dict."
    )

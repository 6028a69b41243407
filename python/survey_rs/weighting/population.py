"""Brings the margins of one wave to one population: from counts, shares, or a part of either."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Floats

#: Published counts are rounded, so their sums may differ by this fraction.
AGREEMENT = 1e-6
#: Published shares are rounded, so they may sum to this fraction more or less than the whole.
ROUNDED = 0.01
#: Beside shares, a margin with a smaller sum than this is more likely shares with a slip.
LEAST_COUNT = 200
#: What a margin leaves for the other rows, or has for its own, is a mistake if their share of the
#: sample is more than this many times theirs of the population.
IMPLAUSIBLE = 5
#: Likewise for levels that are listed with large counts.
OVERSAMPLED = 200


class Margin(NamedTuple):
    name: str
    #: By level, as given.
    counts: Floats
    #: The levels of the sample that it does not list.
    unlisted: Sequence[str]
    #: The shares of the sample's weight in those levels, and in the rows that lack the margin.
    unlisted_share: float
    null_share: float

    @property
    def whole(self) -> int | None:
        """1 or 100, if it is shares of everyone."""
        near = [w for w in (1, 100) if abs(self.counts.sum() - w) <= (ROUNDED + 1e-9) * w]
        return near[0] if near and not self.unlisted else None


class Reconciled(NamedTuple):
    #: By level, then for the unlisted levels together, then for the rows that lack the margin.
    counts: Floats
    #: How far each may be from what the other margins imply.
    slack: Floats


def reconcile(margins: Sequence[Margin], place: str) -> list[Reconciled]:
    """Each margin's counts, with the same sum. `place` names the wave in a message."""
    if not margins:
        return []
    population, is_counted = _population(margins, place)
    rounding, found = _rounding(margins) * population, []
    for margin in margins:
        given, rest = margin.counts.sum(), np.zeros(2)
        agrees = abs(given - population) <= AGREEMENT * population
        if margin.unlisted:
            rest[0] = _remainder(margin, population, margin.unlisted_share, place)
        elif margin.whole is None and not agrees:
            if not (margin.null_share and is_counted and given < population):
                raise _disagreement(margins, place)
            rest[1] = _remainder(margin, population, margin.null_share, place)
        scale = 1 if rest.any() else population / given
        counts = np.append(margin.counts * scale, rest)
        slack = 2 * AGREEMENT * counts
        if margin.whole:
            slack += np.minimum(rounding, counts / 10)
        found.append(Reconciled(counts, slack))
    return found


def _population(margins: Sequence[Margin], place: str) -> tuple[float, bool]:
    """The sum that the weights are to have, and whether counts give it."""
    complete = [margin for margin in margins if not margin.unlisted]
    if not complete:
        raise _no_count(margins[0], place)
    if empty := [margin.name for margin in complete if not margin.counts.any()]:
        raise SurveyError(f"The counts of margin {empty[0]!r}{place} are all zero.")
    wholes = [margin.whole for margin in complete if margin.whole]
    counted = [margin for margin in complete if not margin.whole]
    if counted:
        known_for_all = [margin for margin in counted if not margin.null_share][:1]
        population = max(float(margin.counts.sum()) for margin in known_for_all or counted)
        if wholes and population < LEAST_COUNT:
            raise _disagreement(margins, place)
        return population, True
    if len(set(wholes)) > 1 and len(complete) < len(margins):
        raise _disagreement(margins, place)
    # Whole numbers that agree may be the counts of a population of about a hundred.
    sums = {float(margin.counts.sum()) for margin in complete}
    is_exact = len(sums) == 1 and not any((margin.counts % 1).any() for margin in complete)
    return (sums.pop() if is_exact else wholes[0]), False


def _remainder(margin: Margin, population: float, share: float, place: str) -> float:
    """What a margin leaves for the rows that it does not count, which have this share of weight."""
    given = float(margin.counts.sum())
    if (population - given) * IMPLAUSIBLE < share * population:
        if margin.unlisted:
            raise _no_count(margin, place)
        raise SurveyError(
            f"Margin {margin.name!r}{place} sums to {given:,.10g} of {population:,.10g}, which "
            f"leaves little for the {share:.1%} of the sample that lacks it. Give its shares, to "
            "rake it among the rows that have it; or give the level None a count."
        )
    if _is_in_other_units(margin, population):
        part = "lists some of its levels" if margin.unlisted else "leaves out the rows that lack it"
        raise SurveyError(
            f"Margin {margin.name!r}{place} {part}, with {given:,.10g} of {population:,.10g}. Give "
            "it in the same units as the other margins, or list all its levels. Shares of all "
            "levels must sum to within 1% of 1 or of 100."
        )
    return population - given


def _is_in_other_units(margin: Margin, population: float) -> bool:
    """Whether a margin that falls short of the population may well be in shares, or thousands."""
    given, sampled = margin.counts.sum(), 1 - margin.unlisted_share - margin.null_share
    if not (given > 0 and sampled > 0):
        return False
    # The size of the population that it implies. Large counts may be of an oversampled group.
    implied = given / sampled
    if implied * (OVERSAMPLED if margin.unlisted and given > 100 else IMPLAUSIBLE) < population:
        return True
    most = 1 if margin.unlisted else 1.1
    others = [w for w in (1, 100) if given < most * w and not 0.8 < population / w < 1.25]
    # Shares that fit within a factor of two are in doubt, however well the counts fit.
    misfit = max(abs(np.log(implied / population)), np.log(2))
    return any(abs(np.log(implied / whole)) < misfit for whole in others)


def _rounding(margins: Sequence[Margin]) -> float:
    """The share of the population by which rounding may set the shares against each other."""
    shares = [(margin.counts, margin.whole) for margin in margins if margin.whole]
    for step in 10.0 ** -np.arange(2, 7):
        multiples = [counts / whole / step for counts, whole in shares]
        if all((np.abs(each - each.round()) < 1e-6).all() for each in multiples):
            return min(ROUNDED, step * sum(map(len, multiples)) ** 0.5)
    return 0.0


def _no_count(margin: Margin, place: str) -> SurveyError:
    return SurveyError(
        f"In margin {margin.name!r}{place}, the totals have no count for "
        f"{listing(margin.unlisted)}. Match the labels, or merge that level with a neighbour. If "
        'it stands for no answer, make it null and pass missing="keep".'
    )


def _disagreement(margins: Sequence[Margin], place: str) -> SurveyError:
    sums = ", ".join(f"{m.name!r} to {m.counts.sum():,.10g}" for m in margins if not m.unlisted)
    return SurveyError(
        f"The margins disagree on the population's size{place}: they sum, {sums}. Counts must have "
        "one sum, and shares must sum to within 1% of 1 or of 100."
    )

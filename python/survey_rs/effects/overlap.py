"""The rows for which one arm has next to nobody like them."""

import numpy as np

from survey_rs._frames import Bools, Floats

#: An arm that is rare everywhere is not for that reason out of reach: its floor is at most this
#: part of its share.
PART_OF_SHARE = 0.2


def least_chance(in_arm: Bools) -> float:
    """The chance of an arm below which too few of its rows stand for too many.

    It falls as the sample grows, so that the bias of a capped weight falls too.
    """
    height = len(in_arm)
    return float(min(5 / (np.sqrt(height) * np.log(height)), PART_OF_SHARE * in_arm.mean()))


def out_of_reach(chances: Floats, in_arm: Bools, floor: float) -> Bools:
    """The rows whose chance of the arm is below the floor, by the model or by the count.

    A learner shrinks a chance of zero towards the average. So the rows with the lowest chances also
    count, as far up as the arm's share of them, with one more row in it, stays below the floor.
    """
    order = np.argsort(chances)
    ordered, counts = chances.take(order), np.cumsum(in_arm.take(order))
    is_last_tie = np.diff(ordered, append=np.inf) > 0
    is_sparse = is_last_tie & (counts + 1 < floor * np.arange(1, len(order) + 1))
    return (chances < floor) | (chances <= ordered[is_sparse].max(initial=-1))

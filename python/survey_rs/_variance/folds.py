"""Cross-validation folds that respect the design."""

import numpy as np

from survey_rs._errors import SurveyError, check_count, check_seed, counted
from survey_rs._frames import Bools, Indices


def assign_folds(clusters: Indices, strata: Indices, used: Bools, k: int, seed: int) -> Indices:
    """Deals shuffled clusters round the folds, one stratum after another.

    The deal runs on from one stratum into the next, so the folds' cluster counts differ by at most
    one, within each stratum and overall, even when a stratum has fewer clusters than folds.
    """
    k = check_count("folds", k, 2)
    present = np.flatnonzero(np.bincount(clusters[used], minlength=len(strata)))
    if len(present) < k:
        raise SurveyError(
            f"{k} folds need at least {k} clusters, but the data has "
            f"{counted(len(present), 'cluster')}. Use fewer folds."
        )
    random = np.random.default_rng(check_seed(seed))
    shuffled = random.permutation(present)
    turn = random.permutation(int(strata.max()) + 1).take(strata.take(shuffled))
    folds = np.zeros(len(strata), np.uint32)
    folds[shuffled[np.argsort(turn, kind="stable")]] = np.arange(len(present)) % k
    return folds.take(clusters)

"""A design in numbers alone, and the variances of its weighted totals."""

from survey_rs._variance.groups import NO_GROUP, Grouping
from survey_rs._variance.published import Published
from survey_rs._variance.replication import (
    MAX_REPLICATES,
    Bootstrap,
    Jackknife,
    Replication,
)
from survey_rs._variance.resampling import resampled
from survey_rs._variance.sample import Intervals
from survey_rs._variance.scheme import Scheme
from survey_rs._variance.structure import Stage, Structure
from survey_rs._variance.totals import BATCH_CELLS, batches

__all__ = [
    "BATCH_CELLS",
    "MAX_REPLICATES",
    "NO_GROUP",
    "Bootstrap",
    "Grouping",
    "Intervals",
    "Jackknife",
    "Published",
    "Replication",
    "Scheme",
    "Stage",
    "Structure",
    "batches",
    "resampled",
]

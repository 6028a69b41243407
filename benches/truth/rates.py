"""Standardized rates and NCHS intervals.

The samples have 15 strata of 2 uneven clusters. A "thin" level has 40% of the standard population
and few of the sample's rows.
"""

import numpy as np

from .design import SMALL_GROUP
from .populations import UNEVEN, side_stream, under
from .rows import AT_LEAST, Study, covers

AGES = {"age": {"18-29": 0.1, "30-44": 0.2, "45-64": 0.3, "65+": 0.4}}
THIN = {"thin": {True: 0.4, False: 0.6}}
#: The rate in the thin level, and in the rest.
THIN_RATES = 0.2, 0.01


def with_thin_level(rows):
    def draw(seed):
        design, random = UNEVEN.draw(seed), side_stream(seed)
        thin = random.permutation(design.data.height) < rows
        ill = random.random(len(thin)) < np.where(thin, *THIN_RATES)
        return design.with_columns(thin=thin, ill=ill)

    return draw


def thin_level(rows):
    truth = np.dot([*THIN["thin"].values()], THIN_RATES)
    rate = covers("rate", lambda d: d.mean("ill", standardize=THIN), AT_LEAST, truth=truth)
    return Study(
        f"A thin level of {rows} rows, with most cases", with_thin_level(rows), [rate], 600
    )


STUDIES = [
    Study(
        "Standardized by age",
        UNEVEN.draw,
        [
            covers("mean", lambda d: d.mean("y", standardize=AGES)),
            covers("share", lambda d: d.mean("common", standardize=AGES)),
            covers("share of 1%", lambda d: d.mean("rare", standardize=AGES), AT_LEAST),
            covers("minority's share", lambda d: d.mean("common", "minority", standardize=AGES)[1]),
            covers("difference", lambda d: d.compare("common", "woman", standardize=AGES)),
        ],
        runs=600,
        census=UNEVEN.census,
    ),
    thin_level(8),
    thin_level(30),
    Study(
        'Under `intervals="nchs"`, in the column of the default',
        lambda seed: under(UNEVEN.draw(seed), "nchs"),
        [
            covers("share", lambda d: d.mean("common")),
            covers("minority's share", lambda d: d.subset("minority").mean("common")),
            covers("share of 1%", lambda d: d.mean("rare"), AT_LEAST),
            covers("that in about 60 rows", lambda d: d.subset(SMALL_GROUP).mean("rare"), AT_LEAST),
        ],
        runs=600,
        census=UNEVEN.census,
    ),
]

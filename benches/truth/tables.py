"""Tests and tables.

The samples have 15 strata of 2 uneven clusters, and the factors are those of the regressions. A
false letter is any letter in a row whose columns do not differ.
"""

from .glm import with_factors
from .rows import POWER, SIZE, Band, Study, happens, rejects


def size(name, y, by, band=SIZE):
    return rejects(f"size, {name}", lambda d: d.test(y, by), band)


def false_letter(name, y, by):
    def has_letter(design):
        return design.table(y, by).frame["higher_than"].is_not_null().any()

    # Holm's rule is conservative by design, so no rate is too low.
    return happens(f"a false letter, {name}", has_letter, Band(0, SIZE.high))


STUDIES = [
    Study(
        "`test`",
        with_factors,
        [
            size("a mean by 8 levels", "y", "of8"),
            size("a mean by 25 levels", "y", "of25"),
            size("a mean by 5 levels of whole clusters", "y", "of_clusters"),
            size("a share by 8 levels", "common", "of8"),
            size("4 labels by 8 levels", "age", "of8"),
            size("a share by the minority", "common", "minority"),
            # A dozen cases leave no test that rejects 5% of the time.
            size("a share of 1% by 8 levels", "rare", "of8", Band(0, SIZE.high)),
            rejects("power, a mean by 8 levels", lambda d: d.test("y8", "of8"), POWER),
        ],
        runs=600,
    ),
    Study(
        "The letters of `table`",
        with_factors,
        [
            false_letter("a mean by 8 levels", "y", "of8"),
            false_letter("a share by 5 levels of whole clusters", "common", "of_clusters"),
            false_letter("a share of 1% by 8 levels", "rare", "of8"),
        ],
        runs=500,
        classic=False,
    ),
]

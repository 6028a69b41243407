"""Terms and margins.

Every sample has 15 strata of 2 uneven clusters unless its heading says otherwise. The logistic
model has a spline of x, sex, their product and age. The truth is the same figure from the whole
population. A trait is dealt to clusters at random, so it has no effect.
"""

from functools import cache

import polars as pl
import survey_rs as sv

from .glm import with_traits
from .populations import FEW, UNEVEN
from .rows import Study, covers, rejects

CURVE = sv.spline("x", knots=[-2, 0, 2])
X = [CURVE, "woman", sv.interaction("x", "woman"), "age"]
POINTS = [-1.5, -0.5, 0.5, 1.5]
PROFILES = pl.DataFrame({"x": POINTS, "woman": [False, True] * 2, "age": "45-64"})


def logistic(design):
    return sv.fit_glm(design, "common", X)


RISKS = [
    covers("adjusted risk, by sex", lambda model: model.margins("woman")),
    covers("risk difference", lambda model: model.margins("x", [-1, 1], scale="difference")),
    covers("risk ratio", lambda model: model.margins("x", [-1, 1], scale="ratio")),
    covers("dose–response curve", lambda model: model.margins("x", POINTS)),
]
BY_GROUP = covers(
    "risk difference in each of two groups, one in few clusters",
    lambda model: model.margins("x", [-1, 1], by="minority", scale="difference"),
)
PROFILE = covers("`predict_mean`", lambda model: model.predict_mean(PROFILES))


@cache
def _totals():
    people = UNEVEN.frame
    by_age = people.group_by("age").agg(pl.col("w").sum()).sort("age")
    return {"age": dict(by_age.rows()), "x": (people["x"] * people["w"]).sum()}


def labels(family):
    def fit(design):
        return sv.fit_glm(design, "rating", ["x", "minority"], family=family)

    rows = [
        covers("adjusted shares", lambda model: model.margins("x", [-1, 1])),
        covers("their differences", lambda model: model.margins("minority", scale="difference")),
        covers(
            "`predict_mean`",
            lambda model: model.predict_mean(PROFILES.with_columns(minority="woman")),
        ),
    ]
    return Study(f"Five labels, {family}", UNEVEN.draw, rows, 300, fit, UNEVEN.census)


def of_trait(design):
    return sv.fit_glm(design, "common", ["trait", "x"])


STUDIES = [
    Study("Margins", UNEVEN.draw, [*RISKS, BY_GROUP, PROFILE], 600, logistic, UNEVEN.census),
    Study("Margins, 8 uneven clusters", FEW.draw, [*RISKS, PROFILE], 500, logistic, FEW.census),
    Study(
        "Margins, calibrated to age and x",
        lambda seed: UNEVEN.draw(seed).calibrate(_totals()),
        RISKS,
        500,
        logistic,
        UNEVEN.census,
    ),
    Study(
        "Margins, by a jackknife",
        lambda seed: UNEVEN.draw(seed).jackknife(),
        RISKS[:3],
        300,
        logistic,
        UNEVEN.census,
    ),
    Study(
        "Margins of a trait of 5 clusters",
        with_traits,
        [
            covers("risk difference", lambda m: m.margins("trait", scale="difference"), truth=0),
            covers("risk ratio", lambda m: m.margins("trait", scale="ratio"), truth=1),
        ],
        fit=of_trait,
    ),
    labels("multinomial"),
    labels("ordinal"),
    Study(
        "`Glm.test` of a term with no effect",
        UNEVEN.draw,
        [
            rejects("size, a spline", lambda d: sv.fit_glm(d, "y", sv.spline("x")).test()),
            rejects(
                "size, age by sex",
                lambda d: sv.fit_glm(
                    d, "y", ["age", "woman", sv.interaction("age", "woman")]
                ).test()[2],
            ),
            rejects(
                "size, a spline by sex, logistic",
                lambda d: sv.fit_glm(
                    d, "common", [CURVE, "woman", sv.interaction(CURVE, "woman")]
                ).test()[2],
            ),
        ],
    ),
]

"""Cox models.

Every sample has 15 strata of 2 uneven clusters unless its heading says otherwise. The hazard
follows `x` and a cluster effect, so the model is not exactly true; the truth is the census's fit.
Times are rounded, which ties them.
"""

from functools import cache, cached_property

import numpy as np
import polars as pl
import survey_rs as sv

from .labels import EXACT
from .populations import CANDIDATES, People, side_stream, with_noise
from .rows import Study, covers, happens, rejects, term


class Cohort(People):
    """About 40% have the event. Follow-up that ends `early` leaves 3%."""

    @cached_property
    def frame(self):
        frame, random = super().frame, np.random.default_rng(1)
        x, cluster = frame["x"].to_numpy(), frame["cluster"].to_numpy()
        effect = 0.3 * random.normal(size=cluster.max() + 1)[cluster]
        lifetime = random.exponential(100 * np.exp(-0.5 * x - effect))
        leaving = random.uniform(0, 110, len(x))
        return frame.with_columns(
            time=np.ceil(np.minimum(lifetime, leaving)),
            died=lifetime <= leaving,
            early=np.ceil(20 * np.minimum(lifetime, leaving / 20)),
            died_early=lifetime <= leaving / 20,
            died_clustered=frame["minority"] & pl.Series(lifetime <= leaving),
        )


UNEVEN = Cohort()
FEW = Cohort(strata=1, drawn=8, scale=500)


def cox(x=("x", "woman", "age"), time="time", status="died"):
    return lambda design: sv.fit_cox(design, time, list(x), status=status)


def ordinary(condition, draw, people=UNEVEN, fit=None, **options):
    rows = [
        covers("slope", term("x")),
        rejects("size, a Boolean", lambda model: model.test("woman")),
        rejects("size, 4 levels", lambda model: model.test("age")),
    ]
    return Study(condition, draw, rows, fit=fit or cox(), census=people.census, **options)


def calibrated(seed):
    return UNEVEN.draw(seed).calibrate({"age": _ages()})


@cache
def _ages():
    return dict(UNEVEN.frame.group_by("age").agg(pl.col("w").sum()).rows())


def with_trait(seed):
    dealt = side_stream(seed).choice(30, 5, replace=False)
    return UNEVEN.draw(seed).with_columns(trait=pl.col("psu").is_in(dealt.tolist()))


def selection(condition, time, status, rows):
    return Study(
        condition,
        lambda seed: with_noise(UNEVEN.draw(seed), seed, len(CANDIDATES) - 1),
        rows,
        runs=300,
        fit=lambda design: sv.fit_penalized(design, time, CANDIDATES, status=status),
        classic=False,
    )


STUDIES = [
    ordinary("Two clusters in a stratum, 1,500 rows", UNEVEN.draw),
    ordinary(
        "Heavy censoring, about 45 events", UNEVEN.draw, fit=cox(time="early", status="died_early")
    ),
    ordinary("Events that few clusters hold", UNEVEN.draw, fit=cox(status="died_clustered")),
    ordinary("8 uneven clusters", FEW.draw, FEW),
    ordinary("By the jackknife", lambda seed: UNEVEN.draw(seed).jackknife(), runs=400),
    ordinary("Calibrated", calibrated, runs=400),
    Study(
        "A trait of 5 clusters in 30, with no effect",
        with_trait,
        [covers("its coefficient", lambda m: m.coefficients.filter(variable="trait"), truth=0)],
        fit=cox(("x", "trait")),
    ),
    selection(
        "Selection of one predictor among 20 of noise",
        "time",
        "died",
        [
            happens("the exact model", lambda model: model.selected == ["x"], EXACT),
            covers("the noise, by inference()", lambda model: model.inference()[1:], truth=0),
        ],
    ),
    selection(
        "The same with about 45 events",
        "early",
        "died_early",
        [happens("no noise", lambda model: set(model.selected) <= {"x"}, EXACT)],
    ),
]

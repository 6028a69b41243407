"""Survival curves.

Times to the event follow `x` and the cluster. Censoring is independent of them, and uniform up to
time 3, so that few rows are left at risk near the end. The truth is the population's share whose
event comes later.
"""

from functools import cache

import polars as pl
import survey_rs as sv

from .populations import UNEVEN, People, side_stream
from .rows import AT_LEAST, COVERS, Study, covers

END = 3
LIFETIME = (0.5 + 0.6 * pl.col("y") - 0.5 * pl.col("x")).exp()
SMALL = People(size=6)


def followed(people, then=lambda design, seed: design):
    def draw(seed):
        design = people.draw(seed)
        leaving = pl.Series(side_stream(seed).uniform(0, END, design.data.height))
        time = pl.min_horizontal(LIFETIME, leaving)
        return then(design.with_columns(time=time, died=leaving >= LIFETIME), seed)

    return draw


def calibrated(design, _):
    return design.calibrate({"age": dict(_ages().rows())})


@cache
def _ages():
    return UNEVEN.frame.group_by("age").agg(pl.col("w").sum())


def survival(name, people, at, band=COVERS, among=None, **options):
    def domain(design):
        return design if among is None else design.subset(among)

    truth = cache(lambda: domain(people.census()).mean(at < LIFETIME)["estimate"].item())
    return covers(
        name,
        lambda design: domain(design).survival("time", status="died", at=at),
        band,
        truth=lambda _: truth(),
        **options,
    )


def reaches(at):
    """Past the end of a sample's follow-up there is no estimate to judge."""
    return lambda design: design.data["time"].max() >= at


def between_groups(at):
    truth = cache(lambda: UNEVEN.census().compare(at < LIFETIME, "common")["estimate"].item())
    alive = sv.stats.survival("time", at, status="died")
    return covers(
        "difference of groups", lambda d: d.compare(alive, "common"), truth=lambda _: truth()
    )


STUDIES = [
    Study(
        "15 strata of 2 uneven clusters, 1,500 rows",
        followed(UNEVEN),
        [
            survival("before most samples' first event", UNEVEN, 0.1, AT_LEAST),
            survival("early, after about 20 events", UNEVEN, 0.3),
            survival("in the middle", UNEVEN, 1.5),
            survival("about 30 at risk", UNEVEN, 2.75),
            survival("about 5 at risk", UNEVEN, 2.96, AT_LEAST, when=reaches(2.96)),
            survival("a minority, in the middle", UNEVEN, 1.5, among="minority"),
            between_groups(1.5),
        ],
        runs=600,
    ),
    Study(
        "The same with 200 rows",
        followed(SMALL),
        [
            survival("before most samples' first event", SMALL, 0.18, AT_LEAST),
            survival("in the middle", SMALL, 1.5),
            survival("about 10 at risk", SMALL, 2.4, AT_LEAST),
            survival("about 3 at risk", SMALL, 2.8, AT_LEAST, when=reaches(2.8)),
        ],
        runs=600,
    ),
    *(
        Study(
            f"1,500 rows, {condition}",
            followed(UNEVEN, then),
            [survival("in the middle", UNEVEN, 1.5), survival("about 30 at risk", UNEVEN, 2.75)],
            runs=400,
        )
        for condition, then in {
            "calibrated": calibrated,
            "with a jackknife": lambda design, _: design.jackknife(),
        }.items()
    ),
]

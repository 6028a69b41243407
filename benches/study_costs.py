"""Costs that should not grow, each as a ratio of our own times on the same rows."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import survey_rs as sv
from growth_jobs import Survey
from harness import timed

LARGE = Survey(rows=600_000, levels=600, groups=600, clusters=1_500)
PANEL = replace(LARGE, rows=40_000, levels=5)


def comparisons():
    design, raked = LARGE.design, LARGE.raked

    def mean():
        return design.mean("y")

    def by_group():
        return design.mean("y", by="group")

    yield (
        "Mean by our jackknife, 1,500 clusters",
        "the linearized mean",
        3,
        lambda: design.jackknife().mean("y"),
        mean,
    )
    yield (
        "Mean by 500 bootstraps",
        "the linearized mean",
        5,
        lambda: design.bootstrap(500).mean("y"),
        mean,
    )
    yield (
        "Means by 600 groups, calibrated",
        "the same, uncalibrated",
        4,
        lambda: raked.mean("y", by="group"),
        by_group,
    )
    yield "Shares of 600 levels", "means by 600 groups", 3, lambda: design.mean("level"), by_group
    points = np.linspace(-3, 4, 600)
    yield "`cdf` at 600 points", "means by 600 groups", 3, lambda: design.cdf("y", points), by_group

    surveys = (Survey(rows, columns=10, clusters=rows // 20) for rows in (1_000_000, 100_000))
    forests = [partial(sv.fit_forest, s.design, "event", s.x, trees=20) for s in surveys]
    yield "A forest on 1M rows", "100,000 rows", 13, *forests

    few = (pl.col("group") % 6).alias("few")
    skewed = LARGE.frame.with_columns(pl.col("w") * pl.col("income") ** 2)
    for name, sample in {
        "calibrated": raked,
        "no clusters and skewed weights": sv.Design(skewed.head(200_000), weights="w"),
    }.items():
        model = sv.fit_glm(sample.with_columns(few), "event", LARGE.x)
        many, six = (partial(model.margins, "x0", at=[0, 1], by=by) for by in ("group", "few"))
        yield f"Margins by 600 groups, {name}", "by 6 groups", 6, many, six

    # Either sample has both columns of groups.
    volunteers, reference = (
        PANEL.frame.drop("w").with_columns(few),
        replace(PANEL, seed=1).design.with_columns(few),
    )
    x = PANEL.predictors
    results = {
        "pseudo_weights": sv.pseudo_weights(volunteers, reference, x),
        "mass_impute": sv.mass_impute(volunteers, reference, "y", x),
        "doubly_robust": sv.doubly_robust(volunteers, reference, "y", x),
    }
    for name, result in results.items():
        for statistic, call in {
            "means": result.mean,
            "medians": partial(result.quantile, q=0.5),
        }.items():
            many, six = (partial(call, "y", by=by) for by in ("group", "few"))
            yield f"`{name}`, {statistic} by 600 groups", "by 6 groups", 6, many, six

    weighted = sv.pseudo_weights(volunteers.drop("group", "few"), reference, x)
    many, six = (partial(weighted.mean, "y", by=by) for by in ("group", "few"))
    yield (
        "`pseudo_weights`, means by 600 groups of the reference alone",
        "by 6 groups",
        6,
        many,
        six,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Job | Time, ms | Compared with | Its time, ms | Ratio | Goal |")
    print("| --- | --: | --- | --: | --: | --: |")
    for job, other, goal, *calls in comparisons():
        own, base = (1000 * timed(call, 0.7)[0] for call in calls)
        verdict = f"{goal}x" + ("" if own <= goal * base else ", **missed**")
        print(
            f"| {job} | {own:,.1f} | {other} | {base:,.1f} | {own / base:.1f}x | {verdict} |",
            flush=True,
        )

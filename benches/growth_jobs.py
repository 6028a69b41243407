"""A survey that can grow along one axis at a time, and every public function as a job on it."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv
from survey_rs import stats


@dataclass(frozen=True)
class Survey:
    """`levels` is also the number of points, for a function that takes some."""

    rows: int = 50_000
    columns: int = 5
    levels: int = 20
    groups: int = 20
    clusters: int = 200
    replicates: int = 20
    seed: int = 0

    @cached_property
    def x(self):
        return [f"x{column}" for column in range(self.columns)]

    @cached_property
    def frame(self):
        random, rows = np.random.default_rng(self.seed), self.rows
        x, cluster = (
            random.normal(size=(self.columns, rows)),
            random.integers(0, self.clusters, rows),
        )
        level = random.integers(0, self.levels, rows)
        signal = x[0] + x[1] * x[2] / 2 + level % 2
        y = signal + random.normal(size=rows)
        others = {
            "y": y,
            "income": np.exp(y / 2),
            "event": signal + random.logistic(size=rows) > 0,
            "treated": x[0] / 2 + random.logistic(size=rows) > 0,
            "label": pl.Series(list("abcd")).gather(np.digitize(y, [-1, 0.5, 2])),
            "gappy": pl.Series(np.where(random.random(rows) < 0.2, np.nan, y), nan_to_null=True),
            "time": random.exponential(100 * np.exp(-signal / 2)).round() + 1,
            "level": pl.Series(self.labels, dtype=pl.Enum(self.labels)).gather(level),
            "group": random.integers(0, self.groups, rows),
            "arm": random.integers(0, 2, rows),
            "w": random.uniform(10, 30, rows),
            "stratum": cluster // 10,
            "cluster": cluster,
        }
        return pl.DataFrame(dict(zip(self.x, x, strict=True)) | others)

    @property
    def labels(self):
        return [f"level {level}" for level in range(self.levels)]

    @property
    def predictors(self):
        return [*self.x, "level"]

    @property
    def shares(self):
        return np.linspace(0.05, 0.95, self.levels)

    @property
    def margins(self):
        size = 20 * self.rows
        return {
            "level": dict.fromkeys(self.labels, size / self.levels),
            "arm": {0: size / 2, 1: size / 2},
        }

    def build(self, **options):
        return sv.Design(self.frame, weights="w", strata="stratum", clusters="cluster", **options)

    @cached_property
    def design(self):
        return self.build()

    @cached_property
    def raked(self):
        return self.design.calibrate(
            {"arm": self.margins["arm"], "label": dict.fromkeys("abcd", 5 * self.rows)}
        )

    @cached_property
    def with_replicates(self):
        return self.frame.hstack(self.design.bootstrap(self.replicates).replicate_weights())

    def publish(self):
        replicates = sv.Replicates(cs.exclude(self.frame.columns), "bootstrap")
        return sv.Design(self.with_replicates, weights="w", replicates=replicates)

    @cached_property
    def published(self):
        return self.publish()

    @cached_property
    def volunteers(self):
        return replace(self, seed=1).frame.filter("treated").drop("w")

    @cached_property
    def tree(self):
        return sv.fit_tree(self.design, "y", self.predictors)

    @cached_property
    def forest(self):
        return sv.fit_forest(self.design, "y", self.predictors, trees=20)

    @cached_property
    def glm(self):
        return sv.fit_glm(self.design, "event", self.predictors)

    @cached_property
    def raked_glm(self):
        return sv.fit_glm(self.raked, "event", self.predictors)

    @cached_property
    def penalized(self):
        return sv.fit_penalized(self.design, "event", self.predictors)

    @cached_property
    def matched(self):
        return sv.mass_impute(self.volunteers, self.design, "y", self.predictors, learner="glm")

    @cached_property
    def robust(self):
        return sv.doubly_robust(self.volunteers, self.design, "y", self.predictors, learner="glm")

    @cached_property
    def weighted(self):
        return sv.pseudo_weights(self.volunteers, self.design, self.predictors)

    @cached_property
    def imputed(self):
        return sv.impute(self.design, "gappy", self.predictors, learner="glm", copies=3)

    @cached_property
    def effect(self):
        return sv.effect(self.design, "y", "treated", self.predictors, learner="glm")

    def assist(self):
        population = pl.concat([replace(self, seed=2).frame] * 2)
        return sv.model_assisted(self.design.with_columns(), population, "y", self.predictors)


def save_and_load(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.json"), small_groups=True)
        return sv.load(path)


def draw(figure):
    figure.figure.canvas.draw()


def refit(model, survey, **options):
    return model(survey.design, options.pop("y", "y"), survey.predictors, **options)


@dataclass(frozen=True)
class Job:
    name: str
    call: Callable[[Survey], object]
    #: Besides rows and clusters, which every job has.
    axes: tuple[str, ...]
    #: Slow jobs start from fewer rows.
    rows: int


def jobs(calls, axes="", rows=Survey.rows):
    return [Job(name, call, tuple(axes.split()), rows) for name, call in calls.items()]


def estimates(title, sample, axes="", rows=Survey.rows):
    """What every kind of sample with a whole distribution can give."""
    by_group = {
        "mean": lambda s: sample(s).mean("y", by="group"),
        "compare": lambda s: sample(s).compare("y", by="group", against=0),
    }
    by_level = {
        "shares": lambda s: sample(s).mean("level", by="group"),
        "cdf": lambda s: sample(s).cdf("y", s.shares, by="group"),
        "quantile": lambda s: sample(s).quantile("y", s.shares, by="group"),
    }
    found = jobs(by_group, f"groups {axes}", rows) + jobs(by_level, f"levels groups {axes}", rows)
    return [replace(job, name=f"{job.name}, {title}") for job in found]


POVERTY = stats.cdf("income", 0.6 * stats.quantile("income", 0.5))

JOBS = [
    *jobs({"Design": Survey.build, "subset": lambda s: s.design.subset(pl.col("y") > 0).mean("y")}),
    *jobs({"folds": lambda s: s.design.folds(5)}),
    *jobs({"Design with Replicates": Survey.publish}, "replicates"),
    *estimates("linearized", lambda s: s.design),
    *estimates("raked", lambda s: s.raked),
    *estimates("published", lambda s: s.published, "replicates"),
    *estimates("bootstrap", lambda s: s.design.bootstrap(s.replicates), "replicates"),
    *estimates("jackknife", lambda s: s.design.jackknife()),
    *jobs(
        {"mean, raked bootstrap": lambda s: s.raked.bootstrap(s.replicates).mean("y")},
        "replicates",
    ),
    *jobs({"mean of many columns": lambda s: s.design.mean(s.x)}, "columns"),
    *jobs(
        {
            "total": lambda s: s.design.total("level", by="group", details=True),
            "standardized mean": lambda s: s.design.mean(
                "y", by="group", standardize={"level": s.margins["level"]}
            ),
            "survival": lambda s: s.design.survival("time", status="event", by="group"),
        },
        "levels groups",
    ),
    *jobs(
        {
            "ratio": lambda s: s.design.ratio("y", "income", by="group"),
            "gini and lorenz": lambda s: s.design.estimate(
                gini=stats.gini("income"), lorenz=stats.lorenz("income", 0.4), by="group"
            ),
            "poverty rate": lambda s: s.design.estimate(rate=POVERTY, by="group"),
            "correlation": lambda s: s.design.estimate(r=stats.correlation("x0", "y"), by="group"),
            "test of means": lambda s: s.design.test("y", by="group"),
            "survival, raked": lambda s: s.raked.survival("time", status="event", by="group"),
            "plot of estimates": lambda s: draw(
                sv.plot(s.design.mean("y", by=pl.col("group") // 4))
            ),
        },
        "groups",
    ),
    *jobs(
        {
            "compare shares": lambda s: s.design.compare("level", by="arm"),
            "test of shares": lambda s: s.design.test("level", by="arm"),
            "classic test": lambda s: s.build(intervals="classic").test("level", by="arm"),
            "table of levels": lambda s: s.design.table("level", by="arm"),
            "calibrate": lambda s: s.design.calibrate(s.margins).weight_summary(),
            "adjust_nonresponse": lambda s: sv.adjust_nonresponse(
                s.design, "treated", s.predictors
            ),
        },
        "levels",
    ),
    *jobs({"table": lambda s: str(s.design.table(s.x, by=pl.col("group") // 4))}, "columns groups"),
    *jobs(
        {"covariance": lambda s: s.design.covariance(**{x: stats.mean(x) for x in s.x})}, "columns"
    ),
    *jobs({"trim": lambda s: s.design.trim(1.3).mean("y")}),
    *jobs(
        {
            "calibrate, published": lambda s: s.published.calibrate(s.margins).mean("y"),
            "replicate_weights": lambda s: s.design.bootstrap(s.replicates).replicate_weights(),
            "gini, bootstrap": lambda s: s.design.bootstrap(s.replicates).estimate(
                g=stats.gini("income")
            ),
            "fit_glm, published": lambda s: sv.fit_glm(s.published, "event", s.x),
        },
        "replicates",
    ),
    *jobs(
        {
            "fit_tree": lambda s: refit(sv.fit_tree, s),
            "fit_tree and leaves": lambda s: refit(sv.fit_tree, s).leaves,
            "honest tree": lambda s: refit(sv.fit_tree, s, honest=True).leaves,
            "prune": lambda s: refit(sv.fit_tree, s).prune(),
            "tree predict": lambda s: s.tree.predict(s.frame),
            "tree save and load": lambda s: save_and_load(s.tree),
            "fit_forest": lambda s: refit(sv.fit_forest, s, trees=20),
            "forest predict": lambda s: s.forest.predict(s.frame),
            "forest predict_interval": lambda s: s.forest.predict_interval(s.frame),
            "partial_dependence": lambda s: sv.partial_dependence(s.forest, s.design, "x0"),
            "fit_glm": lambda s: refit(sv.fit_glm, s, y="event"),
            "fit_glm, raked": lambda s: sv.fit_glm(s.raked, "event", s.predictors),
            "multinomial": lambda s: refit(sv.fit_glm, s, y="label"),
            "ordinal": lambda s: sv.fit_glm(
                s.design,
                pl.col("label").cast(pl.Enum(list("abcd"))),
                s.predictors,
                family="ordinal",
            ),
            "spline and interaction": lambda s: sv.fit_glm(
                s.design, "y", [sv.spline("x0"), *s.predictors[1:], sv.interaction("x1", "level")]
            ),
            "fit_cox": lambda s: refit(sv.fit_cox, s, y="time", status="event"),
            "margins": lambda s: s.glm.margins("level"),
            "Glm.test": lambda s: s.glm.test("level"),
            "predict_mean": lambda s: s.glm.predict_mean(s.frame),
            "fit_penalized": lambda s: refit(sv.fit_penalized, s, y="event"),
            "inference": lambda s: refit(sv.fit_penalized, s, y="event").inference(),
            "refit": lambda s: refit(sv.fit_penalized, s, y="event", keep="x3").refit(),
            "cross_validate": lambda s: refit(sv.cross_validate, s, learner="glm"),
        },
        "columns levels",
    ),
    *jobs(
        {
            "margins by group": lambda s: s.glm.margins("x0", at=[0, 1], by="group"),
            "margins by group, raked": lambda s: s.raked_glm.margins("x0", at=[0, 1], by="group"),
        },
        "groups",
    ),
    *jobs(
        {"stability": lambda s: s.penalized.stability(s.replicates)}, "columns replicates", 10_000
    ),
    *jobs(
        {
            "importance": lambda s: refit(sv.importance, s, learner="tree"),
            "model_assisted": lambda s: s.assist().mean(),
            "mass_impute": lambda s: sv.mass_impute(
                s.volunteers, s.design, "y", s.predictors
            ).mean(),
            "pseudo_weights": lambda s: sv.pseudo_weights(
                s.volunteers, s.design, s.predictors
            ).mean("y"),
            "doubly_robust": lambda s: sv.doubly_robust(
                s.volunteers, s.design, "y", s.predictors
            ).mean(),
            "matches": lambda s: s.matched.matches(),
            "sensitivity": lambda s: s.robust.sensitivity("y"),
            "impute": lambda s: sv.impute(s.design, "gappy", s.predictors, copies=2),
            "effect": lambda s: sv.effect(s.design, "y", "treated", s.predictors).mean(),
        },
        "columns levels",
        10_000,
    ),
    *estimates("pseudo-weights", lambda s: s.weighted, rows=10_000),
    *jobs(
        {
            "mean, matched": lambda s: s.matched.mean("y", by="group"),
            "quantile, matched": lambda s: s.matched.quantile("y", 0.5, by="group"),
            "mean, doubly robust": lambda s: s.robust.mean("y", by="group"),
            "pooled small areas": lambda s: s.robust.mean("y", by="group", pool=True),
            "mean, imputed": lambda s: s.imputed.mean("gappy", by="group"),
            "effect by group": lambda s: s.effect.mean(by="group"),
        },
        "groups",
    ),
]

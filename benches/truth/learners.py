"""Cross-validation and model-assisted estimates.

A cross-validated score is judged against what the model that was fitted to the whole sample scores
on the population. The model-assisted estimates are of the schools' scores, from five predictors.
"""

import numpy as np
import polars as pl
import survey_rs as sv

from .populations import (
    ORDINARY_SCHOOLS,
    SCHOOLS,
    UNEVEN,
    districts,
    noise_names,
    stratified_schools,
    with_noise,
)
from .rows import Band, Study, average, covers, happens

NOISE = noise_names(10)
X = ["meals", "ell", "full", "mobility", "stype"]
LEARNERS = {"linear model": "glm", "tree": "tree", "forest": sv.learners.Forest(trees=20)}


def metric(scores, name):
    return scores.filter(metric=name)


def auc_of_noise(learner, runs):
    return Study(
        f'`cross_validate` of `"{learner}"` on 10 noise predictors, 15 strata of 2 uneven clusters',
        lambda seed: with_noise(UNEVEN.draw(seed), seed, len(NOISE)),
        [
            average("mean AUC", lambda s: metric(s, "auc")["estimate"].item(), Band(0.49, 0.51)),
            covers("AUC", lambda s: metric(s, "auc"), truth=0.5),
        ],
        runs=runs,
        fit=lambda design: sv.cross_validate(design, "common", NOISE, learner=learner),
    )


def scored(design):
    """The cross-validated scores of a line, with those on the population in `truth`."""
    people = UNEVEN.frame.gather_every(5)
    y, weights = people["score"].to_numpy(), people["w"].to_numpy()
    errors = y - sv.fit_glm(design, "score", "x").predict(people).to_numpy()
    mse, mae = (np.average(loss, weights=weights) for loss in (errors**2, np.abs(errors)))
    truths = {"mse": mse, "mae": mae, "r2": 1 - mse / np.cov(y, aweights=weights)}
    scores = sv.cross_validate(design, "score", "x", learner="glm")
    return scores.with_columns(truth=pl.col("metric").replace_strict(truths, return_dtype=float))


def score(name):
    return covers(f"`{name}`", lambda s: metric(s, name), truth=lambda s: metric(s, name)["truth"])


def noise_matters(design):
    table = sv.importance(design, "score", ["x", "noise0"], learner="glm")
    return table.filter(variable="noise0")["lower"].item() > 0


def assisted(condition, draw, population):
    def rows(name, learner):
        def mean(design):
            return sv.model_assisted(design, population, "api00", X, learner=learner).mean()

        return covers(f"mean, {name}", mean, truth=population["api00"].mean())

    def by_type(design):
        return sv.model_assisted(design, population, "api00", X, learner="glm").mean(by="stype")

    means = population.group_by("stype").agg(pl.mean("api00")).sort("stype")["api00"]
    domains = covers("means by type of school, linear model", by_type, truth=means)
    every = [*(rows(*each) for each in LEARNERS.items()), domains]
    return Study(f"`model_assisted`, {condition}", draw, every, runs=600)


STUDIES = [
    auc_of_noise("glm", 600),
    auc_of_noise("tree", 400),
    Study(
        "`cross_validate` of a line with a real slope, in the same design",
        UNEVEN.draw,
        [score("mse"), score("mae"), score("r2")],
        runs=600,
        fit=scored,
    ),
    Study(
        "`importance` of a noise predictor, which is zero but for the cost of fitting it",
        lambda seed: with_noise(UNEVEN.draw(seed), seed, 1),
        [happens("its interval lies above zero", noise_matters, Band(0, 0.035))],
        runs=300,
    ),
    assisted("200 schools in 3 strata", stratified_schools, SCHOOLS),
    assisted("150 districts of 5 schools", districts(ORDINARY_SCHOOLS), ORDINARY_SCHOOLS),
]

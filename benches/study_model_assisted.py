"""The error and coverage of model-assisted means on the schools census, beside the plain mean."""

from functools import partial

import polars as pl
import survey_rs as sv

RUNS = 3000
X = ["meals", "ell", "avg.ed", "full", "stype"]
CENSUS = sv.datasets.load("apipop").select("api00", "enroll", "dnum", *X).drop_nulls("enroll")
ORDINARY = CENSUS.filter(pl.len().over("dnum") <= 40)
LEARNERS = {"tree": "tree", "linear model": "glm", "forest": sv.learners.Forest(trees=20)}
DESIGNS = {
    "stratified, 200": partial(
        sv.sampling.stratified, CENSUS, "stype", {"E": 100, "H": 50, "M": 50}
    ),
    "PPS, 800": partial(sv.sampling.pps, CENSUS, "enroll", 800),
    "150 districts, 5 each": partial(sv.sampling.two_stage, ORDINARY, "dnum", 150, 5),
}


def estimates(population, sample):
    tables = {"weighted mean": sample.mean("api00")}
    for name, learner in LEARNERS.items():
        tables[name] = sv.model_assisted(sample, population, "api00", X, learner=learner).mean()
    return pl.concat(t.select(pl.lit(name).alias("method"), pl.all()) for name, t in tables.items())


if __name__ == "__main__":
    for design, draw in DESIGNS.items():
        population = draw.args[0]
        truth = population["api00"].mean()
        result = sv.simulate(draw, partial(estimates, population), truth, runs=RUNS)
        for method, bias, rmse, coverage in result["method", "bias", "rmse", "coverage"].rows():
            print(f"| {design} | {method} | {bias:.2f} | {rmse:.2f} | {coverage:.1%} |")

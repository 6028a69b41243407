"""How often a leaf's 95% interval holds the census mean of that leaf.

"Fresh" takes the same leaves as domains of a second sample, which removes the effect of selection.
"""

import warnings

import polars as pl
import survey_rs as sv

SAMPLES = 300
Y, X = "api00", ["meals", "ell", "mobility", "stype"]
CENSUS = sv.datasets.load("apipop").drop_nulls("enroll").select(Y, *X, "enroll", "dnum")
DESIGNS = {
    "stratified, 400": lambda seed: sv.sampling.stratified(CENSUS, "stype", 400, seed=seed),
    "stratified, 1,600": lambda seed: sv.sampling.stratified(CENSUS, "stype", 1600, seed=seed),
    "PPS, 800": lambda seed: sv.sampling.pps(CENSUS, "enroll", 800, seed=seed),
    "200 districts, 5 schools": lambda seed: sv.sampling.two_stage(
        CENSUS, "dnum", 200, 5, seed=seed
    ),
}


def coverage(estimates, truth):
    joined = estimates.join(truth, on="leaf")
    return joined.select(pl.col(Y).is_between("lower", "upper").fill_null(False)).to_series()


def measure(design, seed):
    tree = sv.fit_tree(DESIGNS[design](seed), Y, X)
    second = DESIGNS[design](SAMPLES + seed)
    for name, fit in (("default", tree), ("pruned", tree.prune()), ("4 leaves", tree.prune(4))):
        truth = CENSUS.group_by(leaf=fit.apply(CENSUS)).agg(pl.col(Y).mean())
        fresh = second.with_columns(leaf=fit.apply(second)).mean(Y, by="leaf")
        covered = [coverage(estimates, truth).mean() for estimates in (fit.leaves, fresh)]
        yield design, name, truth.height, *covered


if __name__ == "__main__":
    # A leaf that has no interval counts as a miss.
    warnings.simplefilter("ignore", sv.SurveyWarning)
    rows = [row for design in DESIGNS for seed in range(SAMPLES) for row in measure(design, seed)]
    results = pl.DataFrame(rows, ["design", "tree", "leaves", "selected", "fresh"], orient="row")
    with pl.Config(tbl_rows=-1, float_precision=3):
        print(results.group_by("design", "tree", maintain_order=True).mean())

"""Analyses whose outputs are kept in tests/data/pinned.json, so that none changes by accident.

The other tests show that the numbers are right. After a change that is meant to move some, run
`python tests/pinned.py PREFIX...` to write those analyses again, and read the diff.
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import polars as pl
import survey_rs as sv
from design.designs import CLUSTERED, DESIGNS, NESTED, STRATIFIED, classic
from nonprob.pairs import FRAME, REFERENCE, SAMPLE, X

FILE = Path(__file__).parent / "data" / "pinned.json"
SCHOOL_X = ["meals", "ell", "stype", "avg.ed"]
CENSUS = sv.datasets.load("apipop")


def estimates(design):
    yield design.mean(["acs.core", "awards"], by="yr.rnd")
    yield design.total("enroll", by="stype")
    yield design.ratio("api.stu", "enroll", by="awards")
    yield design.quantile("api00", [0.1, 0.5, 1], by="awards")
    yield design.cdf("api00", [300, 650])
    yield design.subset(pl.col("meals") > 70).mean("api00", by="stype")


def models(design):
    yield sv.fit_glm(design, "sch.wide", ["meals", "stype"]).coefficients
    yield sv.fit_glm(design, "api00", ["ell", "acs.core"], missing="indicator").test()
    tree = sv.fit_tree(design, "api00", SCHOOL_X)
    yield tree.prune(leaves=3).leaves
    yield tree.prune().pruning
    for tune in ("design_bic", "cv"):
        selection = sv.fit_penalized(design, "api00", SCHOOL_X, n_lambdas=6, tune=tune, folds=3)
        yield selection.path
    yield sv.cross_validate(design, "sch.wide", SCHOOL_X, learner="glm")


def stability(design):
    yield sv.fit_penalized(design, "api00", SCHOOL_X, n_lambdas=20).stability(20).coefficients


def assisted(learner):
    result = sv.model_assisted(STRATIFIED, CENSUS, "api00", SCHOOL_X, learner=learner)
    yield from (result.mean(), result.total(by="stype"), result.weights.head(3).to_frame())


def volunteers(fit):
    result = fit()
    yield result.mean(["spend", "votes", "party"])
    yield result.mean("spend", by="side")
    yield result.total("votes", by="group")
    yield result.quantile("spend", [0.25, 0.9], by="side")
    yield result.cdf("spend", 40)
    yield result.balance.select("weighted")


def pseudo_design():
    yield sv.pseudo_weights(SAMPLE, REFERENCE, X, learner="splines").design(10).mean("spend")


def _imputing(function, sample=SAMPLE, reference=REFERENCE, **options):
    return partial(function, sample, reference, ["spend", "votes", "party"], X, **options)


def _weighting(reference=REFERENCE, **options):
    return partial(sv.pseudo_weights, SAMPLE, reference, X, **options)


_ROW = pl.int_range(pl.len())
_HOUSEHOLDS = sv.Design(
    SAMPLE.with_columns(home=_ROW // 4, own=1 + _ROW % 3), weights="own", clusters="home"
)
_RESAMPLED = sv.Design(FRAME.with_columns(c=_ROW % 25), weights="w", clusters="c").jackknife()
_FITS = {
    "mass glm": _imputing(sv.mass_impute, learner="glm"),
    "mass tree": _imputing(sv.mass_impute, _HOUSEHOLDS, _RESAMPLED, learner="tree"),
    "mass donors": _imputing(sv.mass_impute, learner="tree", donors=3, match_on="spend"),
    "mass bootstrap": _imputing(sv.mass_impute, learner="glm", variance="bootstrap", replicates=9),
    "robust glm": _imputing(sv.doubly_robust, learner="glm", propensity="glm"),
    "robust tree": _imputing(sv.doubly_robust, _HOUSEHOLDS, learner="tree", population_size=5e4),
    "pseudo glm": _weighting(_RESAMPLED, learner="glm"),
    "pseudo calibrated": _weighting(learner="glm", calibrate=True),
    "pseudo splines": _weighting(learner="splines", trim=0.9),
    "pseudo tree": _weighting(learner="tree", calibrate=True, population_size=5e4),
}
_ESTIMATED = ("stratified", "two_stage", "lonely_adjust", "nested_jackknife", "sdr", "raked")
_MODELLED = ("stratified", "nested_jackknife", "fay", "raked")

ANALYSES = {
    **{f"estimates {name}": partial(estimates, classic(DESIGNS[name])) for name in _ESTIMATED},
    "estimates bootstrap": partial(estimates, classic(CLUSTERED).bootstrap(20, seed=3)),
    **{f"models {name}": partial(models, classic(DESIGNS[name])) for name in _MODELLED},
    "adjusted estimates": partial(estimates, DESIGNS["two_stage"]),
    "adjusted models": partial(models, DESIGNS["raked"]),
    "stability nested": partial(stability, NESTED),
    "stability fay": partial(stability, DESIGNS["fay"]),
    **{f"assisted {name}": partial(assisted, name) for name in ("glm", "tree")},
    **{f"volunteers {name}": partial(volunteers, fit) for name, fit in _FITS.items()},
    "volunteers design": pseudo_design,
}


def run(name):
    """The numeric columns of each table, to ten digits."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sv.SurveyWarning)
        tables = list(ANALYSES[name]())
    rounded = pl.selectors.numeric().cast(float).round_sig_figs(10)
    return [table.select(rounded).to_dict(as_series=False) for table in tables]


if __name__ == "__main__":
    kept = json.loads(FILE.read_text()) if FILE.exists() else {}
    kept |= {name: run(name) for name in ANALYSES if name.startswith(tuple(sys.argv[1:]))}
    lines = (f"{json.dumps(name)}:{json.dumps(kept[name])}" for name in ANALYSES)
    FILE.write_text("{\n" + ",\n".join(lines).replace(" [", "[").replace(", ", ",") + "\n}\n")

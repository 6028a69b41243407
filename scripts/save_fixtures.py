"""Saves every kind of model and design into a folder, with what each gives once loaded.

Run it with the build of a release, from the root: `python scripts/save_fixtures.py FOLDER`.
Files of a released format never change, so it writes only those that the folder lacks.
"""

import inspect
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv

sys.path.append("tests")
from production.saved_outputs import outputs, schools

X = ["meals", "ell", "stype"]
COUNTS = {"stype": {"E": 4421, "H": 755, "M": 1018}}
POPULATION = schools().drop_nulls(["enroll", "api.stu"])
ROW = pl.int_range(pl.len())
SAMPLE = POPULATION.gather_every(103).with_columns(
    w=80.0 + ROW % 7 * 8, stratum=ROW % 3, cluster=ROW % 15, districts=40
)


def clustered(frame=SAMPLE, **options):
    return sv.Design(frame, weights="w", strata="stratum", clusters="cluster", **options)


def published(method, clusters=None, **options):
    factors = np.random.default_rng(0).choice([0.5, 1.5], (6, SAMPLE.height))
    frame = SAMPLE.with_columns(**{f"rep{r}": SAMPLE["w"] * f for r, f in enumerate(factors)})
    replicates = sv.Replicates(cs.matches(r"^rep\d$"), method, **options)
    return sv.Design(frame, weights="w", clusters=clusters, replicates=replicates)


def designs():
    """Each is saved under a penalized model, whose `refit` and `stability` use all of it."""
    plain = clustered(fpc="districts")
    chained = plain.calibrate(COUNTS).calibrate({"meals": 300_000}, "linear")
    lone = SAMPLE.with_columns(stratum=pl.when(cluster=0).then(9).otherwise("stratum"))
    pps = sv.sampling.pps(POPULATION.gather_every(60), "enroll", 50)
    return {
        "published": published("fay", rho=0.5),
        "published_raked": published("bootstrap", "cluster", df=4, center="mean").calibrate(COUNTS),
        "chained": chained,
        "chained_subset": chained.subset(pl.col("meals") > 10),
        "bootstrap": plain.bootstrap(8, seed=2**63 + 5),
        "bootstrap_chained_subset": chained.bootstrap(8, seed=1).subset(pl.col("meals") > 10),
        "bootstrap_lone": clustered(lone, single_cluster="adjust").bootstrap(8),
        "jackknife_lone": clustered(lone, single_cluster="average").jackknife(),
        "two_stage": sv.sampling.two_stage(POPULATION, "dnum", 20, 4),
        "pps": pps,
        "pps_bootstrap": pps.bootstrap(8),
        "pps_jackknife": pps.jackknife(),
    }


def first_models():
    x = ["meals", "avg.ed", "stype"]
    design = sv.Design(sv.datasets.load("apiclus1"), weights="pw", clusters="dnum", fpc="fpc")
    design = design.calibrate(COUNTS)
    return {
        "tree": sv.fit_tree(design, "api00", x),
        "forest": sv.fit_forest(design.jackknife(), "api00", x, trees=3),
        "glm": sv.fit_glm(design.bootstrap(10), "api00", ["meals", "stype"]),
        "penalized": sv.fit_penalized(design, "api00", x, missing="indicator", n_lambdas=10),
    }


def models():
    design, nulls = clustered(), ["gaps", "same_gaps", "band"]
    times = ["opened", "lesson", "bell", "poor"]
    odd = clustered(SAMPLE.with_columns(rare=ROW == 7, twin=pl.col("flag") ^ (ROW == 7)))
    lone = clustered(SAMPLE.with_columns(stratum="cluster"))
    counts = {"family": "poisson", "offset": "tested"}
    short = {"n_lambdas": 5}
    on_designs = {
        f"design_{name}": sv.fit_penalized(each, "api00", ["meals", "ell"], keep="meals", **short)
        for name, each in designs().items()
    }
    return on_designs | {
        "tree_pruned": sv.fit_tree(design, "api00", X, min_leaf=6).prune(folds=3),
        "tree_two_leaves": sv.fit_tree(published("sdr"), "api00", X).prune(leaves=2),
        "tree_clipped": sv.fit_tree(design.bootstrap(8), "growth", X, clip=40, max_depth=2),
        "tree_dates": sv.fit_tree(design, "api00", times, fallback="stop", max_depth=2),
        "tree_nulls": sv.fit_tree(design, "api00", [*nulls, "grade"], ordinal="grade", max_depth=2),
        "tree_event_no": sv.fit_tree(design, "won", X, max_depth=1),
        "tree_no_variance": sv.fit_tree(lone, pl.col("api00") > 650, X, max_depth=1),
        "tree_small_leaf": sv.fit_tree(SAMPLE.head(5), "api00", "meals", min_leaf=1),
        "forest_event_no": sv.fit_forest(design, "won", [*nulls, "opened"], trees=2),
        "forest_small_leaf": sv.fit_forest(SAMPLE.head(9), "api00", "meals", trees=2, min_leaf=1),
        "glm_poisson": sv.fit_glm(design, "absent", ["meals", "stype"], **counts),
        "glm_dates": sv.fit_glm(design, "api00", times, confidence=0.9),
        "glm_nulls": sv.fit_glm(design, "api00", nulls, missing="indicator"),
        "glm_dropped": sv.fit_glm(design.jackknife(), "api00", "gaps"),
        "glm_event_yes": sv.fit_glm(published("fay", rho=0.5), "awards", "meals"),
        "glm_event_no": sv.fit_glm(design, "won", "meals"),
        "glm_event_small": sv.fit_glm(design, "size", "meals"),
        "glm_census": sv.fit_glm(sv.Design(SAMPLE.with_columns(f=1), fpc="f"), "api00", "meals"),
        "glm_small_level": sv.fit_glm(odd, "api00", ["meals", "rare"], categorical="rare"),
        "glm_small_contrast": sv.fit_glm(odd, "api00", ["flag", "twin"]),
        "penalized_cv": sv.fit_penalized(design, "api00", X, tune="cv", folds=3, seed=4, **short),
        "penalized_poisson": sv.fit_penalized(
            design, "absent", X, penalty="lasso", tune="bic", **counts, **short
        ),
        "penalized_event_no": sv.fit_penalized(design, "won", X, penalty="mcp", a=4, **short),
        "penalized_bridge": sv.fit_penalized(
            design, "api00", nulls, penalty="bridge", missing="indicator", lambdas=[300, 30]
        ).at(100),
        "penalized_hidden": sv.fit_penalized(odd, "api00", ["meals", "rare"], **short),
        "penalized_small_level": sv.fit_penalized(
            odd, "api00", ["meals", "rare"], keep="rare", **short
        ),
    }


warnings.simplefilter("ignore", sv.SurveyWarning)
folder = Path(sys.argv[1])
(folder / "outputs").mkdir(parents=True, exist_ok=True)
for name, model in (first_models() | models()).items():
    # Release 0.1.0 saves small groups unasked.
    asks = "small_groups" in inspect.signature(model.save).parameters
    options = {"small_groups": True} if asks and "_small_" in name else {}
    found = {}
    for suffix, microdata in (("", False), ("_microdata", True)):
        if not (path := folder / f"{name}{suffix}.json").exists():
            model.save(path, microdata=microdata, **options)
        found[path.name] = outputs(sv.load(path))
    if not (path := folder / "outputs" / f"{name}.json").exists():
        path.write_text(json.dumps(found, separators=(",", ":")) + "\n")

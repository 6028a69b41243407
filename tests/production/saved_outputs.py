"""What a loaded model gives, through the public interface alone, as plain JSON values.

`scripts/save_fixtures.py` records these with the release that wrote a file. Every later release
must give them again.
"""

import warnings
from dataclasses import replace
from pathlib import Path

import polars as pl
import survey_rs as sv
from survey_rs.regression.glm import solve_glm

FORMAT_1 = Path(__file__).parents[1] / "data" / "format_1"


def schools():
    """The population, with a column of every kind that a model can read."""
    return sv.datasets.load("apipop").with_columns(
        opened=pl.date(2000, 1, 1) + pl.duration(days=pl.col("api99")),
        lesson=pl.duration(minutes=pl.col("ell")),
        bell=pl.time(7 + pl.col("meals") // 20, pl.col("snum") % 60),
        poor=pl.col("meals") > 50,
        gaps=pl.when(pl.col("snum") % 4 > 0).then("ell"),
        same_gaps=pl.when(pl.col("snum") % 4 > 0).then("meals"),
        band=pl.when(pl.col("snum") % 5 > 0).then("stype"),
        grade=pl.col("stype").cast(pl.Enum(["E", "M", "H"])),
        tested=pl.col("api.stu").log(),
        absent=pl.col("api.stu") // 40 + pl.col("snum") % 3,
        # The last level is the event, so here it is "no".
        won=pl.col("awards").cast(pl.String).str.to_lowercase().cast(pl.Enum(["yes", "no"])),
        size=pl.when(pl.col("snum") % 3 > 0).then(pl.lit("large")).otherwise(pl.lit("small")),
        rare=pl.col("snum") == 0,
        flag=pl.col("snum") % 2 == 0,
        twin=pl.col("snum") % 2 == 0,
    )


NEW = schools().gather_every(997)


def _tree(tree):
    yield "leaves", lambda: tree.leaves
    yield "nodes", lambda: tree.nodes
    yield "pruning", lambda: tree.pruning
    yield "importance", lambda: tree.importance
    yield "apply", lambda: tree.apply(NEW)
    yield "dense_share", lambda: tree.diagnostics().dense_share
    yield "norms", lambda: tree.diagnostics().norms
    yield "leaf_weights", lambda: tree.diagnostics().leaves
    yield "quantiles", lambda: tree.predict_quantile(NEW, 0.5)
    yield "two_leaves", lambda: tree.prune(leaves=2).leaves
    yield "pruned", lambda: tree.prune(folds=3).pruning


def _forest(forest):
    yield "importance", lambda: forest.importance
    yield "out_of_bag", lambda: [forest.oob_error, forest.oob_r2]
    yield "quantiles", lambda: forest.predict_quantile(NEW, 0.5)
    yield "cdf", lambda: forest.predict_cdf(NEW, 650)


def _glm(glm):
    yield "coefficients", lambda: glm.coefficients
    yield "covariance", lambda: glm.covariance.tolist()
    yield "degrees_of_freedom", lambda: glm.degrees_of_freedom
    yield "test", lambda: glm.test()
    yield "ratios", lambda: glm.ratios()


def _plain_refit(model):
    """What `refit` gave in 0.1.0. It shows that the file's rows and design are whole."""
    rows = model._rows("refit")
    rows = replace(rows, predictors=rows.predictors.select(model._used))
    return solve_glm(rows, family=model.family, missing=model.missing)


def _penalized(model):
    yield "coefficients", lambda: model.coefficients
    yield "path", lambda: model.path
    yield "lambda", lambda: model.lambda_
    yield "selected", lambda: model.selected
    yield "last_point", lambda: model.at(model.path["lambda"][-1]).predict(NEW)
    yield "new_point", lambda: model.at(0.7 * model.lambda_).predict(NEW)
    yield "refit", lambda: _plain_refit(model).coefficients
    yield "stability", lambda: model.stability(replicates=8, seed=3).coefficients


def outputs(model):
    """By name; those that the model refuses to give are left out."""
    calls = {"tree": _tree, "forest": _forest, "glm": _glm, "penalized": _penalized}[model.kind]
    found = {"title": repr(model).splitlines()[0], "predict": model.predict(NEW).to_list()}
    for name, call in calls(model):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", sv.SurveyWarning)
                value = call()
        except sv.SurveyError:
            continue
        if isinstance(value, pl.DataFrame):
            value = value.to_dict(as_series=False)
        found[name] = value.to_list() if isinstance(value, pl.Series) else value
    return found

"""Weighted error on the consumer survey, cross-validated by cluster, beside scikit-learn.

Usage: python benches/study_tree_accuracy.py --data DIR
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import survey_rs as sv
from harness import survey
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.tree import DecisionTreeRegressor
from tree_data import CONSUMER_PREDICTORS as X
from tree_data import as_matrix

Y, FOLDS = "TOTEXPCQ", 5


def ours(design):
    tree = sv.fit_tree(design, Y, X)
    yield "fit_tree", tree
    yield "fit_tree, prune()", tree.prune()
    yield "fit_tree, min_gain=0", sv.fit_tree(design, Y, X, min_gain=0)
    yield "fit_forest", sv.fit_forest(design, Y, X)


def theirs(design):
    arrays = as_matrix(design.data.select(X)), design.data[Y].to_numpy()
    weights = design.weights.to_numpy()
    grid = {"min_samples_leaf": [25, 50, 100, 200, 400, 800]}
    inner = PredefinedSplit(design.folds(3).to_numpy())
    peer = DecisionTreeRegressor(random_state=0)
    search = GridSearchCV(peer, grid, cv=inner, scoring="neg_mean_squared_error")
    yield "scikit-learn tree, tuned", search.fit(*arrays, sample_weight=weights)
    tunings = {
        "defaults": {},
        "leaves of 5, 7 variables": {"min_samples_leaf": 5, "max_features": 7},
    }
    for name, options in tunings.items():
        forest = RandomForestRegressor(n_jobs=-1, random_state=0, **options)
        yield f"scikit-learn forest, {name}", forest.fit(*arrays, weights)


def main(frame):
    design = sv.Design(frame, weights="FINLWT21", clusters="CID")
    design, squares = design.with_columns(fold=design.folds(FOLDS)), {}
    for fold in range(FOLDS):
        kept = design.subset(pl.col("fold") != fold)
        held = design.data.filter(fold=fold)
        x, y, w = as_matrix(held.select(X)), held[Y].to_numpy(), held["FINLWT21"].to_numpy()
        predictions = {name: fit.predict(held, "average").to_numpy() for name, fit in ours(kept)}
        predictions |= {name: fit.predict(x) for name, fit in theirs(kept)}
        for name, predicted in predictions.items():
            squares[name] = squares.get(name, 0) + np.sum(w * (y - predicted) ** 2)
    for name, total in squares.items():
        error = total / design.weights.sum()
        ratio = total / squares["scikit-learn forest, defaults"]
        print(
            f"{name:50} RMSE {error**0.5:8,.0f}   MSE {ratio:.3f} times the default peer forest's"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds ce_2015.parquet")
    if (consumers := survey(parser.parse_args().data, "ce_2015")) is None:
        parser.error("that folder has no ce_2015.parquet")
    main(consumers)

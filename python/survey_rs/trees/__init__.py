"""Regression trees and forests for complex samples."""

from survey_rs.trees.diagnostics import Diagnostics
from survey_rs.trees.fitting import fit_forest, fit_tree
from survey_rs.trees.forest import Forest, ForestOptions
from survey_rs.trees.tree import Tree, TreeOptions

__all__ = [
    "Diagnostics",
    "Forest",
    "ForestOptions",
    "Tree",
    "TreeOptions",
    "fit_forest",
    "fit_tree",
]

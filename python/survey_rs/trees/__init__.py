"""Regression trees and forests for complex samples."""

from survey_rs.trees.diagnostics import Diagnostics
from survey_rs.trees.fitting import fit_forest, fit_tree
from survey_rs.trees.forest import Forest, grow_forest
from survey_rs.trees.tree import Tree, grow_tree

__all__ = ["Diagnostics", "Forest", "Tree", "fit_forest", "fit_tree", "grow_forest", "grow_tree"]

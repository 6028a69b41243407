"""Statistical learning that respects the survey design, on Polars frames."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from survey_rs import datasets, learners, sampling, stats
    from survey_rs._core import __version__
    from survey_rs._errors import SurveyError, SurveyWarning
    from survey_rs._frames.formula import interaction, spline
    from survey_rs._load import load
    from survey_rs.design import Design, Replicates
    from survey_rs.effects import Effect, effect
    from survey_rs.imputation import impute
    from survey_rs.learners import (
        ModelAssisted,
        adjust_nonresponse,
        cross_validate,
        importance,
        model_assisted,
        partial_dependence,
    )
    from survey_rs.nonprob import (
        DoublyRobust,
        MassImputation,
        PseudoWeights,
        doubly_robust,
        mass_impute,
        pseudo_weights,
    )
    from survey_rs.plots.estimates import plot
    from survey_rs.pooling import Imputed
    from survey_rs.regression import Glm, Penalized, Stability, fit_cox, fit_glm, fit_penalized
    from survey_rs.simulation import simulate
    from survey_rs.stats.table import Table
    from survey_rs.trees import Forest, Tree, fit_forest, fit_tree

__all__ = [
    "Design",
    "DoublyRobust",
    "Effect",
    "Forest",
    "Glm",
    "Imputed",
    "MassImputation",
    "ModelAssisted",
    "Penalized",
    "PseudoWeights",
    "Replicates",
    "Stability",
    "SurveyError",
    "SurveyWarning",
    "Table",
    "Tree",
    "__version__",
    "adjust_nonresponse",
    "cross_validate",
    "datasets",
    "doubly_robust",
    "effect",
    "fit_cox",
    "fit_forest",
    "fit_glm",
    "fit_penalized",
    "fit_tree",
    "importance",
    "impute",
    "interaction",
    "learners",
    "load",
    "mass_impute",
    "model_assisted",
    "partial_dependence",
    "plot",
    "pseudo_weights",
    "sampling",
    "simulate",
    "spline",
    "stats",
]

# Each part loads on first use, so that importing the package costs next to nothing.
_SUBMODULES = ("datasets", "learners", "sampling", "sklearn", "stats")
_HOMES = {
    "_core": ("__version__",),
    "_errors": ("SurveyError", "SurveyWarning"),
    "_frames.formula": ("interaction", "spline"),
    "_load": ("load",),
    "design": ("Design", "Replicates"),
    "imputation": ("impute",),
    "pooling": ("Imputed",),
    "effects": ("Effect", "effect"),
    "plots.estimates": ("plot",),
    "simulation": ("simulate",),
    "stats.table": ("Table",),
    "trees": ("Forest", "Tree", "fit_forest", "fit_tree"),
    "regression": ("Glm", "Penalized", "Stability", "fit_cox", "fit_glm", "fit_penalized"),
    "learners": (
        "ModelAssisted",
        "adjust_nonresponse",
        "cross_validate",
        "importance",
        "model_assisted",
        "partial_dependence",
    ),
    "nonprob": (
        "DoublyRobust",
        "MassImputation",
        "PseudoWeights",
        "doubly_robust",
        "mass_impute",
        "pseudo_weights",
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

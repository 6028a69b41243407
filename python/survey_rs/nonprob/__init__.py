"""Estimates from samples without a design, adjusted to a probability sample."""

from survey_rs.nonprob.imputation import DoublyRobust, MassImputation
from survey_rs.nonprob.methods import doubly_robust, mass_impute
from survey_rs.nonprob.pseudo import PseudoWeights, pseudo_weights

__all__ = [
    "DoublyRobust",
    "MassImputation",
    "PseudoWeights",
    "doubly_robust",
    "mass_impute",
    "pseudo_weights",
]

"""From what a user asks for to a fitted propensity."""

from survey_rs._errors import check_choice
from survey_rs._models.learner import Learner, RunOptions
from survey_rs.learners.shorthands import SHORTHANDS, LearnerLike, resolve
from survey_rs.nonprob.logistic import main_effects
from survey_rs.nonprob.odds import Odds
from survey_rs.nonprob.raking import balanced, raked, scaled
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.splines import splines_of
from survey_rs.nonprob.weighting import Weighting
from survey_rs.regression import GlmOptions


def resolve_propensity(learner: LearnerLike | None, role: str) -> Learner | None:
    """The learner, or None for the splines."""
    if isinstance(learner, str):
        check_choice(role, learner, ("splines", *SHORTHANDS))
    splines = learner is None or (isinstance(learner, str) and learner == "splines")
    return None if splines else resolve(learner, role)


def fit_propensity(
    samples: Samples, learner: Learner | None, run: RunOptions, calibrate: bool | None = None
) -> Weighting:
    if isinstance(learner, GlmOptions):
        logistic = main_effects(samples, bool(calibrate))
        return logistic if calibrate or logistic.loss.floor else scaled(logistic)
    odds = splines_of(samples) if learner is None else Odds.fit(samples, learner, run)
    if calibrate is None:
        return balanced(odds)
    return raked(odds) if calibrate else scaled(odds)

"""From a design with missing answers to its imputed copies."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor

import numpy as np

from survey_rs._errors import SurveyError, check_count
from survey_rs._frames import Columns, FrameLike, Outcome
from survey_rs._jobs import using_threads
from survey_rs._models.learner import Learner, RunOptions
from survey_rs._models.training import as_design
from survey_rs.design import Design
from survey_rs.imputation.chain import Chain, training_of
from survey_rs.imputation.checks import FEW_DONORS
from survey_rs.imputation.plan import Plan, Target
from survey_rs.learners.shorthands import LearnerLike, resolve
from survey_rs.pooling import Imputed
from survey_rs.trees import ForestOptions

MAX_COPIES, MAX_ROUNDS = 1_000, 100
#: In each fold's forest. The copies average its noise further.
TREES = 15


def impute(
    design: Design | FrameLike,
    y: Columns,
    x: Columns | None = None,
    *,
    learner: LearnerLike = "forest",
    copies: int = 10,
    where: Mapping[str, Outcome] | None = None,
    seed: int = 0,
    rounds: int = 4,
    weights: str | None = None,
    categorical: Columns = (),
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Imputed:
    """Fills missing answers with real donors' values, several times over, for pooled estimates.

    It assumes that answers are missing at random: given the predictors and the design, those who
    skipped a question are like those who answered it. Each copy refits the learner on a bootstrap
    of the clusters, adds a draw of each cluster's effect to its predictions, and draws by weight
    among the donors whose prediction is nearest. Rows of zero weight stay as they are.

    Args:
        design: A `Design`, or a frame with an optional `weights` column.
        y: The columns to fill: numbers, dates, Booleans, or up to 64 labels. They predict each
            other.
        x: Further predictors, which may have nulls. Include every variable of the later analyses,
            or its relation to `y` is weakened. By default, every other column but identifiers.
        learner: `"forest"`, another shorthand, a learner from `sv.learners`, or a scikit-learn
            estimator.
        copies: How many to make. With over 30% of the information missing, take 20 or more.
        where: Maps a routed column to the condition under which it was asked. Other rows are
            neither filled nor donors. The condition may read other columns of `y`.
        seed: Fixes every draw.
        rounds: How often to go through the columns, if there are several.
        weights: For a frame, its column of weights.
        categorical: Columns of numbers that are codes.
        threads: By default, every core. The result is the same at any count.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the copies over its workers.

    Raises:
        SurveyError: If a column has no donors.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apiclus2"), weights="pw", clusters="dnum")
        >>> imputed = sv.impute(design, "enroll", ["api.stu", "stype"])
        >>> design.mean("enroll")["n"].item(), imputed.mean("enroll")["n"].item()
        (120, 126)
    """
    if isinstance(design, Imputed):
        raise SurveyError(
            "This is already an Imputed. Impute all the columns in one call on the Design, so that "
            "each can predict the others."
        )
    copies = check_count("copies", copies, 2, MAX_COPIES)
    rounds = check_count("rounds", rounds, 1, MAX_ROUNDS)
    run, resolved = RunOptions(seed, progress, executor, threads), resolve(learner)
    with using_threads(threads):
        design = as_design(design, weights)
        plan = Plan.read(design, y, x, where, categorical)
        is_default = isinstance(learner, str) and learner == "forest"
        learners = {
            target.name: _small_forest(target)
            if is_default
            else _tuned(resolved, plan, target, run)
            for target in plan.targets
        }
        chain = Chain(plan, learners, rounds, seed)
        sources = run.repeat(Chain.run, chain, range(copies), "Copies")

    frame, own_rows = design._data.read(sources[0]), np.arange(len(plan.rows))
    filled = {name: np.zeros(len(design.scheme.sample_weights), bool) for name in plan.wanted}
    designs = []
    for by_name in sources:
        columns = []
        for name, source in by_name.items():
            places = np.arange(frame.height)
            places[plan.rows] = plan.rows[source]
            columns.append(frame[name].alias("").gather(places).alias(name))
            filled[name][plan.scheme.row_numbers[source != own_rows]] = True
        designs.append(design.with_columns(*columns) if columns else design)
    made = f"Donors matched by {resolved._label}, with seed {seed}."
    return Imputed._assemble(designs, filled, [made, *plan.notes()])


def _small_forest(target: Target) -> Learner:
    """Noise in a prediction blurs the match, so the leaves are larger than a plain forest's."""
    return ForestOptions(trees=TREES, min_leaf=max(5, math.ceil(target.is_known.sum() ** 0.5 / 4)))


def _tuned(learner: Learner, plan: Plan, target: Target, run: RunOptions) -> Learner:
    """Open settings are chosen once, on the observed answers or their commonest label."""
    known = target.is_known & plan.asked(target, plan.frame)
    weights = plan.scheme.weights * known
    rows = training_of(plan, target, plan.columns.select(target.predictors), weights).where(known)
    outcome = max(rows.by_label(), key=lambda each: each.y.sum())
    if outcome.height < FEW_DONORS or np.ptp(outcome.y) == 0:
        return learner
    return learner._tuned(outcome, run)

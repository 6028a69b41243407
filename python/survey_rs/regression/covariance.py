"""The design covariance of regression coefficients, by linearization or from replicates."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._errors import SurveyError, counted, listing, warn
from survey_rs._frames import Bools, Floats
from survey_rs._jobs import repeat, thread_count
from survey_rs._linalg import congruence
from survey_rs._variance import Scheme, batches
from survey_rs._variance.expansion import Columns
from survey_rs.regression.defects import ALIASED_SHARE, SEPARATED_SHARE, Aliasing, sizes_along
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.single_cluster import SingleClusterTerms, is_one_unit
from survey_rs.terms.labels import LabelLayout, MultinomialLayout
from survey_rs.terms.layout import Layout

#: Replicates are handed out in about this many batches, to balance the workers.
BATCHES = 8
#: Scores that must pass through weight steps are stored up to this many (16 MB), and beyond it if
#: the steps have this many columns for each score.
MAX_STORED_SCORES, PASSES_PER_SCORE = 1 << 21, 5


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A⁻¹ and V at a fit, in the core's orthonormal coordinates, for weights of sum one."""

    bread: Floats
    meat: Floats
    #: From coordinates to coefficients.
    to_coefficients: Floats
    #: The number of coordinates of the intercept, then of each variable.
    sizes: list[int]
    pearson: float

    @classmethod
    def of(cls, fitted: GlmInputs, scheme: Scheme) -> Self:
        """`fitted` has the fit as its offset. V is the variance of the score under `scheme`."""
        plain = None if scheme.replication or scheme.steps else scheme
        with scheme.structure.naming_strata():
            bread, meat, to_coefficients, sizes, pearson = _core.glm_sandwich(
                fitted, plain, thread_count()
            )
        if meat is None and scheme.replication:
            meat = _replicated(fitted, scheme)
        elif meat is None:
            meat = _through_steps(fitted, scheme, len(bread))
        return cls(bread, meat, to_coefficients, sizes, pearson)

    @cached_property
    def robust(self) -> Floats:
        return congruence(self.bread, self.meat)


def influence_steps(fitted: GlmInputs, aliasing: Aliasing) -> Floats:
    """A row per coefficient: the step in the core's coordinates whose score errs as it does."""
    bread, _, to_coefficients, *_ = _core.glm_sandwich(fitted, None, thread_count())
    mapping = aliasing.resolve(to_coefficients.T).T
    return np.vstack([mapping[rows] @ bread for rows in batches(len(mapping), 8 * len(bread))])


def scores_along(fitted: GlmInputs, steps: Floats) -> list[Floats]:
    """Per row of `steps` in the core's coordinates, values whose weighted total is the score."""
    scores = _core.glm_scores(fitted, np.ascontiguousarray(steps), thread_count())
    for column in scores:
        column /= fitted.weights
    return scores


def _through_steps(fitted: GlmInputs, scheme: Scheme, width: int) -> Floats:
    """Where the scores would be large, their products with the steps' columns stand in."""
    size = len(fitted.y) * width
    expansions = scheme.expansions() if size > MAX_STORED_SCORES else []
    if len(expansions) != 1 or len(expansions[0].sizes) > PASSES_PER_SCORE * width:
        return scheme.covariance(scores_along(fitted, np.eye(width)))

    def products(columns: Columns) -> Floats:
        totals = []
        for batch in batches(columns.x.shape[1], len(scheme.sample_weights) * 8):
            sets = [fitted.weights * columns.column(j).take(scheme.row_numbers) for j in batch]
            totals += _core.glm_score_totals(fitted, sets, thread_count())
        return np.transpose(totals)

    plain, _ = scheme.before(expansions[0], [])
    return expansions[0].covariance(Sandwich.of(fitted, plain).meat, products)


def _replicated(fitted: GlmInputs, scheme: Scheme) -> Floats:
    sets = chain([[fitted.weights]], map(scheme.replicate_weights, scheme.replicate_batches()))
    totals = np.concatenate([_core.glm_score_totals(fitted, b, thread_count()) for b in sets])
    roots = scheme.replicates.deviations(totals[1:], totals[0])
    return roots.T @ roots


def design_covariance(
    fitted: GlmInputs,
    layout: Layout,
    aliasing: Aliasing,
    single_cluster: Bools,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Floats:
    """The covariance of the coefficients of the fit that `fitted` has as its offset.

    The `single_cluster` columns get no standard error, so some replicates may not estimate them.
    """
    scheme = fitted.training.scheme
    if scheme.replication is None:
        parts = Sandwich.of(fitted, scheme)
        mapping = aliasing.resolve(parts.to_coefficients.T)
        return congruence(mapping.T, parts.robust)
    refits = repeat(
        _refit,
        (fitted, layout, aliasing),
        batches_of(scheme),
        label="replicates",
        progress=progress,
        executor=executor,
    )
    stacked = np.concatenate([np.empty((0, layout.width)), *(changes for changes, _ in refits)])
    if failed := [replicate + 1 for _, unconverged in refits for replicate in unconverged]:
        raise SurveyError(
            f"The fit did not converge in {counted(len(failed), 'replicate')} (the first is number "
            f"{failed[0]}). Check their weights, and the predictors for extreme codes."
        )
    stacked[:, single_cluster & (np.isfinite(stacked).sum(0) < 2)] = 0
    _report_failures(layout, np.where(single_cluster, 0, stacked))
    roots = scheme.replicates.deviations(stacked, np.zeros(layout.width))
    return roots.T @ roots


def single_cluster_coefficients(
    layout: Layout, inputs: GlmInputs, units: np.ndarray
) -> SingleClusterTerms:
    """Those whose column rests on one of the `units`, or whose own label or events do."""
    found = SingleClusterTerms.find(layout.plain, inputs.training.predictors, units)
    single = found.in_one_cluster[layout.columns]
    if isinstance(layout, MultinomialLayout):
        by_label = (units[inputs.y == label] for label in range(inputs.label_count))
        single |= layout.needing(np.array(list(map(is_one_unit, by_label))))
    if inputs.training.events is not None:
        single |= is_one_unit(units[inputs.training.events])
    return SingleClusterTerms(single, found.reference_in_one_cluster[layout.columns])


def batches_of(scheme: Scheme, wanted: int = BATCHES) -> list[range]:
    """The replicates in about `wanted` runs, or more if their weights would not fit in memory."""
    size = max(1, -(-scheme.replicate_count // wanted))
    return [b[at : at + size] for b in scheme.replicate_batches() for at in range(0, len(b), size)]


def _refit(
    shared: tuple[GlmInputs, Layout, Aliasing], replicates: range
) -> tuple[Floats, list[int]]:
    """Each replicate's change in the coefficients, and the replicates that did not converge.

    A coefficient that a replicate cannot estimate is NaN.
    """
    fitted, layout, aliasing = shared
    weights = fitted.training.scheme.replicate_weights(replicates)
    changes = np.full((len(replicates), layout.width), np.nan)
    solutions, unconverged = _core.refit_glm(fitted, weights, thread_count()), []
    for replicate, own, change, solution in zip(
        replicates, weights, changes, solutions, strict=True
    ):
        if fitted.family == "cox" and own.min() < 0:
            change[:] = aliasing.resolve(_linear_change(fitted, own))
            continue
        if solution is None:
            continue
        estimates, aliased, status, separated = solution
        if status == "not converged":
            unconverged.append(replicate)
            continue
        change[:] = aliasing.resolve(np.array(estimates))
        if isinstance(layout, LabelLayout):
            change[layout.needing(fitted.label_totals(own) <= 0)] = np.nan
        flaws = [(np.array(direction), ALIASED_SHARE) for direction in aliased]
        flaws += [(np.array(separated), SEPARATED_SHARE)] if separated else []
        for direction, share in flaws:
            floor = share * sizes_along(layout, direction)[layout.owners >= 0].max(initial=0)
            change[sizes_along(layout, aliasing.resolve(direction)) > floor] = np.nan
    return changes, unconverged


def _linear_change(fitted: GlmInputs, weights: Floats) -> Floats:
    """One Newton step, for negative weights. A risk set's sum can then be 0, which has no log."""
    bread, _, to_coefficients, *_ = _core.glm_sandwich(fitted, None, thread_count())
    (score,) = _core.glm_score_totals(fitted, [weights], thread_count())
    return to_coefficients @ (bread @ np.array(score))


def _report_failures(layout: Layout, changes: Floats) -> None:
    failed = np.isnan(changes)
    if not failed.any():
        return
    cause = "a level has no rows there, or the outcome is separated"
    if (hopeless := (~failed).sum(0) < 2).any():
        raise SurveyError(
            f"Fewer than two replicates can estimate {listing(layout.terms(hopeless))}: {cause}. "
            "Merge rare levels, or leave the variable out."
        )
    warn(
        f"{counted(int(failed.any(1).sum()), 'replicate')} of {len(changes):,} cannot estimate "
        f"{listing(layout.terms(failed.sum(0) > 0))}: {cause}. Those standard errors come from the "
        "other replicates, and may be too small. Merge rare levels."
    )

"""One imputed copy: a bootstrap of the design, on which the columns are filled in turn."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Floats, Indices, Predictors, Variable, inputs_of
from survey_rs._jobs import check_cancelled
from survey_rs._models import Training
from survey_rs._models.learner import Learner, RunOptions
from survey_rs._variance import Scheme, Structure, resampled
from survey_rs.imputation.donors import bridged, draw_donors
from survey_rs.imputation.plan import Plan, Target
from survey_rs.imputation.scores import DONORS_PER_COEFFICIENT, cluster_effects, recalibrated
from survey_rs.learners.crossfit import held_out_by_label
from survey_rs.terms.response import Response, is_zero_one

FOLDS = 3
#: A bootstrap that keeps less than this share of a column's donors has missed their clusters.
LEAST_KEPT = 0.1
#: In one sum with random signs, a jackknife's two replicates of a stratum cancel half of the time.
MIXTURES = 6
#: If more of a follow-up's answers than this are from rows not asked, an answer proves nothing.
STRAY_ANSWERS = 0.05


@dataclass(frozen=True, eq=False)
class Chain:
    """What all the copies share."""

    plan: Plan
    #: By the column's name.
    learners: Mapping[str, Learner]
    rounds: int
    seed: int

    def run(self, copy: int) -> dict[str, Indices]:
        """For each wanted column, the row that each row takes its value from."""
        plan, random = self.plan, np.random.default_rng([self.seed, copy])
        drawn = bootstrap_weights(plan.scheme, random)
        columns, frame, sources = plan.columns, plan.frame, {}
        unfilled = {target.position for target in plan.targets}
        for _ in range(self.rounds if len(plan.targets) > 1 else 1):
            for target in plan.targets:
                check_cancelled()
                # At first a column has only those before it, and so starts from a sound draw.
                usable = [at for at in target.predictors if at not in unfilled]
                asked = plan.asked(target, frame)
                visit = _Visit(plan, target, columns.select(usable), asked, drawn, random)
                source = visit.sources(self.learners[target.name])
                source = sources[target.name] = _true_to_follow_ups(
                    plan, target, frame, source, random
                )
                columns = _refilled(columns, target.position, plan.columns, source)
                unfilled.discard(target.position)
                if target.name in frame.columns:
                    frame = frame.with_columns(plan.frame[target.name].gather(source))
        return {name: source for name, source in sources.items() if name in plan.wanted}


def _true_to_follow_ups(
    plan: Plan, target: Target, frame: pl.DataFrame, source: Indices, random: np.random.Generator
) -> Indices:
    """The donors of a routing column, such that whoever answered a follow-up was asked it.

    A recipient whose draw says otherwise trades donors with one who answered no follow-up, so that
    the column's shares stay as drawn. Once those run out, it takes a donor who answered too.
    """
    follow_ups = [
        each
        for each in plan.targets
        if each.where is not None and target.name in inputs_of(each.where, frame, "where")
    ]
    if not follow_ups:
        return source
    is_recipient, source = source != np.arange(len(source)), source.copy()
    is_free = is_recipient & ~np.any([each.is_known for each in follow_ups], axis=0)

    def asked_under(donors: Indices, follow_up: Target) -> Bools:
        return plan.asked(follow_up, frame.with_columns(plan.frame[target.name].gather(donors)))

    for follow_up in follow_ups:
        asked, answered = asked_under(source, follow_up), target.is_known & follow_up.is_known
        wrong = random.permutation(np.flatnonzero(is_recipient & follow_up.is_known & ~asked))
        if not len(wrong) or (answered & ~asked).sum() >= STRAY_ANSWERS * answered.sum():
            continue
        partners = random.permutation(np.flatnonzero(is_free & asked))[: len(wrong)]
        spare = random.choice(np.flatnonzero(answered & asked), len(wrong) - len(partners))
        offered = source.copy()
        offered[wrong] = np.append(source[partners], spare)
        # The condition may fail for another of its columns, and a trade is then of no use.
        helps = asked_under(offered, follow_up)[wrong]
        trades = np.flatnonzero(helps[: len(partners)])
        source[partners[trades]] = source[wrong[trades]]
        source[wrong[helps]] = offered[wrong[helps]]
    return source


def training_of(plan: Plan, target: Target, predictors: Predictors, weights: Floats) -> Training:
    """All the plan's rows, as independent ones. Those that are not to be fitted have no weight."""
    variable = plan.columns.variables[target.position]
    y = np.where(target.is_known, plan.columns.columns[target.position], 0).astype(np.float64)
    if len(variable.levels) > 2:
        response = Response(variable, "labels")
    else:
        response = Response(
            Variable(target.name), "binary" if is_zero_one(pl.Series(y)) else "number"
        )
    return Training(response, y, predictors, _independent(weights))


def _independent(weights: Floats) -> Scheme:
    return Scheme(weights, Structure.of_clusters(len(weights)))


@dataclass(frozen=True, eq=False)
class _Visit:
    """One turn at one column."""

    plan: Plan
    target: Target
    predictors: Predictors
    asked: Bools
    #: The bootstrap's weights.
    drawn: Floats
    random: np.random.Generator

    def sources(self, learner: Learner) -> Indices:
        """A donor for each recipient. Every other row is its own source."""
        known = self.asked & self.target.is_known
        waiting = np.flatnonzero(self.asked & ~known)
        sources = np.arange(len(known), dtype=np.uint32)
        if not len(waiting):
            return sources
        weights = self.drawn * known
        if np.count_nonzero(weights) < max(LEAST_KEPT * known.sum(), DONORS_PER_COEFFICIENT):
            weights = self.plan.scheme.weights * known * self.random.exponential(size=len(known))
        rows = training_of(self.plan, self.target, self.predictors, weights)
        learned = self._held_out(learner, rows)
        if not rows.labels:
            sources[waiting] = self._match(rows, learned[0], known, waiting)
            return sources
        # Label by label, rarest first, those who are left are matched on its chance among the rest.
        counts = np.bincount(rows.y[weights > 0].astype(np.intp), minlength=len(rows.labels))
        order = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :]
        for step, label in enumerate(order[: max(len(order) - 1, 1)]):
            has_label = rows.y == label
            rest = replace(
                rows, y=has_label.astype(np.float64), scheme=_independent(weights * known)
            )
            chances = learned[label] / learned[order[step:]].sum(0).clip(1e-12)
            donors = sources[waiting] = self._match(rest, chances, known, waiting)
            known, waiting = known & ~has_label, waiting[~has_label[donors]]
        return sources

    def _held_out(self, learner: Learner, rows: Training) -> Floats:
        """Donors and recipients alike are predicted by a fit that lacked their cluster."""
        is_donor = rows.weights > 0
        if is_donor.sum() < DONORS_PER_COEFFICIENT:
            return np.ones((len(rows.labels) or 1, rows.height))
        units = self.plan.scheme.clusters
        if np.count_nonzero(np.bincount(units[is_donor])) < 2 * FOLDS:
            units = np.arange(rows.height, dtype=np.uint32)
        # The donors' clusters are dealt first, so that every fold has some.
        has_donors = np.bincount(units, is_donor) > 0
        deal = np.argsort(self.random.random(len(has_donors)) - has_donors)
        folds = (np.argsort(deal) % FOLDS).astype(np.uint32).take(units)
        run = RunOptions(int(self.random.integers(2**31)), progress=False)
        return held_out_by_label(learner, rows, folds, run)

    def _match(
        self, rows: Training, learned: Floats, known: Bools, waiting: np.ndarray
    ) -> np.ndarray:
        scheme = self.plan.scheme
        scores = recalibrated(rows, learned)
        groups = scheme.clusters
        if not scheme.is_clustered:
            groups = scheme.structure.first.strata.take(groups)
        scores = scores + cluster_effects(
            rows.y - scores, scheme.weights * known, groups, self.random
        )
        donors = np.flatnonzero(rows.weights > 0)
        drawn = donors[
            draw_donors(scores[donors], rows.weights[donors], scores[waiting], self.random)
        ]
        if rows.response.is_share:
            return drawn
        everyone = np.flatnonzero(known)
        gaps = scores[waiting] - scores[drawn]
        return everyone[bridged(rows.y[everyone], known.cumsum()[drawn] - 1, gaps)]


def bootstrap_weights(scheme: Scheme, random: np.random.Generator) -> Floats:
    """One replicate, with no finite population correction: a census too estimates its model."""
    seed = int(random.integers(2**63))
    if scheme.hides_clusters:
        # A random sum of the replicates' deviations raises half of the clusters that they hide.
        mixed = resampled(scheme, MIXTURES, seed, signed=True).replicate_weights(range(MIXTURES))
        change = random.normal(size=MIXTURES) @ (np.array(mixed) / scheme.weights - 1)
        return scheme.weights * (1 + np.sign(change.round(9)))
    plain = replace(scheme.superpopulation(), steps=())
    return plain.bootstrap(2, seed).replicate_weights([0])[0]


def _refilled(columns: Predictors, position: int, given: Predictors, source: Indices) -> Predictors:
    values = list(columns.columns)
    values[position] = given.columns[position].take(source)
    filled, has_nulls = replace(columns, columns=tuple(values)), list(columns.has_nulls)
    has_nulls[position] = bool(filled.is_null(position).any())
    return replace(filled, has_nulls=tuple(has_nulls))

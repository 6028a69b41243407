"""An estimated effect, and its diagnostics."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_choice, check_number, counted, listing, warn
from survey_rs._frames import Columns, Outcome, Predictors, Variable, frame_of, inputs_of, to_series
from survey_rs._frames.columns import expand, inputs_of_all, names_among
from survey_rs._frames.formula import Formula
from survey_rs._inference import Labelled, tidy
from survey_rs._inference.tables import free_name
from survey_rs._jobs import using_threads
from survey_rs._models import Summarized, Summary
from survey_rs._models.training import predictors_of
from survey_rs._variance.kish import effective_size
from survey_rs.design import Design
from survey_rs.effects.scores import Scores
from survey_rs.effects.tree import EffectTree
from survey_rs.plots.effects import Chances, plot_effect
from survey_rs.terms.moments import known_moments, table_by_column
from survey_rs.terms.response import Response
from survey_rs.terms.term import learn_terms
from survey_rs.trees import Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PRUNING_FOLDS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Summarized):
    """A treatment's effect, from `effect`. It holds only if `x` has every confounder."""

    _design: Design
    #: The rows of the design that were used.
    _positions: np.ndarray
    _scores: Scores
    #: With the control's label first.
    _treatment: Variable
    _columns: tuple[Outcome, Outcome]
    _learners: tuple[str, ...]
    _seed: int
    _threads: int | None

    def mean(
        self,
        by: Columns | None = None,
        scale: Literal["difference", "ratio"] = "difference",
        *,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """The mean outcome if all were treated, against that if none were.

        Args:
            by: As in `Design.mean`. The treatment must not affect these columns.
            scale: `"difference"`, or `"ratio"`, whose interval and test are on the log scale.
            confidence: The level of the intervals.

        Returns:
            The table of `Design.compare`, with those two means in `treated` and `control`, the
            comparison without adjustment in `naive`, and in `extrapolated` the share of the weight
            that is out of one arm's reach.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> won = sv.effect(design, "api00", "awards", ["api99", "stype"], learner="glm")
            >>> won.mean(by="stype", scale="ratio")["estimate"].round(2).to_list()
            [1.05, 1.05, 1.05]
        """
        check_choice("scale", scale, ("difference", "ratio"))
        check_number("confidence", confidence, 0, 1)
        with using_threads(self._threads):
            domains = self._design._domains(by)
            groups = replace(domains.groups, codes=domains.groups.codes.take(self._positions))
            estimate, figures = self._scores.effect(groups, as_ratio=scale == "ratio")
        outcome = self._scores.training.outcome
        result = Labelled(
            outcome.name, estimate, figures, outcome.levels[-1] if outcome.levels else None
        )
        control, treated = self._treatment.levels
        taken = [*figures, "against"]
        keys = [key.alias(free_name(key.name, taken, domains.keys.columns)) for key in domains.keys]
        name = free_name(
            self._treatment.name, [*taken, *domains.keys.columns], domains.keys.columns
        )
        keys += [
            pl.Series(name, [treated] * groups.count),
            pl.Series("against", [control] * groups.count),
        ]
        table, gaps = tidy(frame_of(keys), [result], confidence, tested=True)
        if gaps:
            warn(f"{gaps} A group needs both arms, each in two clusters or more.")
        # The test belongs with the interval, before the figures that explain them.
        return table.insert_column(table.get_column_index("n") + 1, table.drop_in_place("p_value"))

    @property
    def overlap(self) -> pl.DataFrame:
        """Per `arm`: how well its rows can stand for everyone.

        It has `n` rows and a `share` of the weight, and once they are divided by their chances they
        are worth `effective_n`. No chance counts as less than `floor`. `extrapolated` is the share
        of everyone's weight that is out of its reach, and for which the intervals are widened.
        """
        scores, weights = self._scores, self._scores.training.weights
        rows = [
            {
                "arm": label,
                "n": int(arm.members.sum()),
                "share": np.average(arm.members, weights=weights),
                "effective_n": effective_size(weights * arm.factors),
                "least_chance": arm.chances.min(),
                "floor": arm.floor,
                "extrapolated": np.average(arm.unreached, weights=weights),
            }
            for label, arm in zip(
                self._treatment.levels, (scores.control, scores.treated), strict=True
            )
        ]
        return pl.DataFrame(rows[::-1])

    @property
    def balance(self) -> pl.DataFrame:
        """Per `variable` and `level` of `x`: its mean among the `treated` and in the `control`.

        `before` is their gap in the population's standard deviations, and `after` is the gap once
        each row's weight is divided by the chance of its arm.
        """
        scores, training = self._scores, self._scores.training
        arms = scores.treated, scores.control
        factors: list[Any] = [1.0, *(arm.members for arm in arms), *(arm.factors for arm in arms)]
        learned = [
            learn_terms(training.predictors, training.weights * f, baseline=False) for f in factors
        ]
        (_, sd), (treated, _), (control, _), (first, _), (second, _) = map(known_moments, learned)
        sd = np.where(sd > 0, sd, 1)
        columns = {
            "treated": treated,
            "control": control,
            "before": (treated - control) / sd,
            "after": (first - second) / sd,
        }
        return table_by_column(learned[0], columns)

    @property
    def scores(self) -> pl.DataFrame:
        """For each row of the data: its `propensity`, predictions `treated` and `control`, `score`
        and whether it is `extrapolated`. They are null in a row that was left out.
        """
        scores = self._scores
        used = {
            "propensity": scores.treated.chances,
            "treated": scores.treated.predictions,
            "control": scores.control.predictions,
            "score": scores.differences,
            "extrapolated": scores.unreached,
        }
        places = np.full(self._design._data.height, np.nan)
        places[self._positions] = np.arange(len(self._positions))
        rows = to_series("", places).cast(pl.UInt32)
        return frame_of(pl.Series(name, values).gather(rows) for name, values in used.items())

    def tree(
        self,
        x: Columns | None = None,
        *,
        leaves: int | None = None,
        min_leaf: int | None = None,
        categorical: Columns = (),
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> Tree:
        """For whom the effect differs: an honest tree, whose leaves estimate differences.

        It is grown and pruned on half the clusters, and estimated on the rest. A single leaf says
        that this sample cannot show a difference, and not that there is none.

        Args:
            x: The columns to split on, which the treatment must not affect; by default the
                confounders.
            leaves: The most leaves; by default, cross-validation chooses.
            min_leaf: The fewest rows in a leaf of the growing half; by default, enough to expect 25
                of the smaller arm.
            categorical: Further columns of numbers that are codes.
            progress: Whether to show a bar; by default, only for a long interactive job.
            executor: Spreads the repeated fits over its workers.

        Examples:
            >>> schools = sv.datasets.load("apipop")
            >>> won = sv.effect(schools, "api00", "awards", ["api99", "stype"], learner="glm")
            >>> won.tree("api99", leaves=2).leaves.select("rule", pl.col("estimate").round()).rows()
            [('api99 <= 677', 37.0), ('api99 > 677', 31.0)]
        """
        training = self._scores.training
        with using_threads(self._threads):
            predictors = training.predictors if x is None else self._read(x, categorical)
            response = Response(Variable(self._title), "number")
            rows = replace(
                training, response=response, y=self._scores.differences, predictors=predictors
            )
            tree = EffectTree.grow(self._scores, rows, min_leaf, self._seed)
            folds = int(np.clip(len(np.unique(training.scheme.clusters)) // 2, 2, PRUNING_FOLDS))
            return tree.prune(leaves, folds, self._seed, progress=progress, executor=executor)

    def plot(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """The effect beside the naive comparison, the arms' overlap, and their balance.

        Args:
            ax: The matplotlib axes for the first of those panels, or a list for two or all three.
            labels: The text to show for the name of a column.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> figure = sv.effect(design, "api00", "awards", "api99", learner="glm").plot()
        """
        scores, arm = self._scores, self._scores.treated
        chances = Chances(arm.chances, arm.members, scores.training.weights, scores.unreached)
        return plot_effect(self.mean(), chances, self.balance, self._treatment.name, ax, labels)

    def _read(self, x: Columns, categorical: Columns) -> Predictors:
        """Other predictors for the same rows. A confounder that was a category stays one."""
        data, variables = self._design._data, self._scores.training.predictors.variables
        items = Formula.of(covariates_of(self._design, *self._columns, x))
        declared = names_among(data.header, items, categorical, "categorical")
        declared += [variable.name for variable in variables if variable.is_category]
        return Predictors.learn(data.read(items, "x")[self._positions], items, declared)

    @property
    def _title(self) -> str:
        outcome, (control, treated) = self._scores.training.outcome, self._treatment.levels
        target = f"{outcome.name} = {outcome.levels[-1]}" if outcome.levels else outcome.name
        return f"effect of {self._treatment.name} ({treated} against {control}) on {target}"

    def _summary(self) -> Summary:
        training, share = self._scores.training, self._scores.unreached_share
        facts = (
            f"{counted(training.height, 'row')}, {int(self._scores.treated.members.sum()):,} "
            f"treated; cross-fitted {' and '.join(self._learners)}"
        )
        names = [variable.name for variable in training.predictors.variables]
        notes = [f"It is an effect only if these hold every confounder: {listing(names, 20)}."]
        if share:
            notes.append(f"The interval allows for {share:.1%} of the weight with poor overlap.")
        table = self.mean()[:, 4:].drop("n", "extrapolated")
        return Summary(f"Average {self._title}", [facts, table, "\n".join(notes)])


def covariates_of(design: Design, y: Outcome, treatment: Outcome, x: Columns) -> list[Outcome]:
    """The names, expressions and terms of `x`. A selector passes over y and the treatment."""
    frame = design._data.header
    of_y, of_treatment = inputs_of(y, frame), inputs_of(treatment, frame, "treatment")
    if len(of_y) == 1 and of_y == of_treatment:
        raise SurveyError(f"The outcome and the treatment are both made from {of_y[0]!r} alone.")
    items = expand(frame, x, "x", {*of_y, *of_treatment, *design.design_columns})
    plain = predictors_of(frame, items, [of_y], ())
    if len(of_treatment) == 1 and of_treatment[0] in inputs_of_all(plain, frame):
        raise SurveyError(f"x includes the treatment's column {of_treatment[0]!r}. Leave it out.")
    return items

"""A penalized path, and the model at one point of it."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_number, counted, warn
from survey_rs._jobs import using_threads
from survey_rs._models import Summary
from survey_rs._models.learner import RunOptions
from survey_rs._storage import Record, attributes, records
from survey_rs.regression.after_selection import AfterSelection
from survey_rs.regression.criteria import Criterion
from survey_rs.regression.disclosure import with_rare_values
from survey_rs.regression.figures import path_figure
from survey_rs.regression.glm import Glm
from survey_rs.regression.linear import paragraph, shortened
from survey_rs.regression.options import PathOptions
from survey_rs.regression.path_model import PathModel, Tuning
from survey_rs.regression.paths import Solutions, fit_path
from survey_rs.regression.review import diverging, path_notes
from survey_rs.regression.stability import Stability, assess

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = {"design_bic": "the design BIC", "bic": "BIC", "cv": "cross-validation", "fixed": "hand"}


@dataclass(frozen=True, eq=False, repr=False)
class Penalized(PathModel):
    """A path of penalized fits, standing at its chosen λ. See `fit_penalized`.

    Prediction reads the selected variables alone.
    """

    kind: ClassVar[str] = "penalized"
    #: In an estimator's model, the variables of the path that `isolating` does not speak for.
    unsearched: tuple[int, ...] = ()

    def at(self, lambda_: float) -> Self:
        """The model at this λ. One that is not on the path is fitted, which takes the rows.

        Without the rows, a λ of the path may be given to the four digits that are printed.

        Args:
            lambda_: The strength of the penalty; 0 for none.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_penalized(design, "api00", ["meals", "mobility", "snum"])
            >>> model.at(0).selected
            ['meals', 'mobility', 'snum']
        """
        value = check_number("lambda_", lambda_, 0, 1e150, ends="[]")
        lambdas, tuning = self.solutions.lambdas, replace(self.tuning, method="fixed")
        nearest = int(np.abs(lambdas - value).argmin())
        printed = self.training is None and f"{lambdas[nearest]:.4g}" == f"{value:.4g}"
        if printed or abs(lambdas[nearest] - value) <= 1e-9 * value:
            if nearest in self.solutions.partial:
                self._rows(f"at({value:g}), where a contrast may rest on one or two respondents,")
            model = replace(self, tuning=tuning, chosen=nearest)
        else:
            inputs = self._glm_inputs(f"at({value:g}), which is not on the path,")
            grid = (*(each for each in self._whole_grid() if each > value), value)
            fitted_path = fit_path(inputs, replace(self.options, lambdas=grid), None)
            notes = path_notes(fitted_path)
            if len(fitted_path.lambdas) < len(grid):
                raise SurveyError(f"There is no fit at λ = {value:g}. {notes[-1]}")
            solutions = fitted_path.solutions({})
            model = replace(
                self, tuning=tuning, solutions=solutions, chosen=len(grid) - 1, notes=notes
            )
        if self.training and (caveat := diverging(model, model._glm_inputs("at"))):
            warn(caveat)
        return model

    def _whole_grid(self) -> list[float]:
        """The path's λ, then any that a default grid left out: a long step can miss SCAD's fit."""
        lambdas = self.solutions.lambdas
        if self.options.lambdas or len(lambdas) < 2:
            return list(lambdas.tolist())
        steps = np.arange(1, self.options.n_lambdas - len(lambdas) + 1)
        return [*lambdas.tolist(), *(lambdas[-1] * (lambdas[1] / lambdas[0]) ** steps).tolist()]

    def refit(
        self,
        *,
        confidence: float = 0.95,
        progress: bool | None = None,
        executor: Executor | None = None,
        threads: int | None = None,
    ) -> Glm:
        """The unpenalized fit of the selected variables, on the same rows.

        It also has the candidates that are sides of its interactions and, with `keep`, those that
        predict a kept variable, as controls. Its intervals, p-values, tests and margins allow for
        the selection: they are those of `inference`, stretched to hold its own estimates.
        `fit_glm` on `selected` is the plain fit.

        Args:
            confidence: The level of the intervals.
            progress: Whether to show a bar; by default, only for a long interactive job.
            executor: Spreads the repeated fits over its workers.
            threads: By default, every core. The result is the same at any count.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_penalized(design, "api00", ["meals", "mobility", "snum"])
            >>> model.refit().coefficients["term"].to_list()
            ['(Intercept)', 'meals']
        """
        self._rows("refit")
        with using_threads(threads):
            return AfterSelection(self, confidence).refit(RunOptions(0, progress, executor))

    def inference(
        self,
        *,
        confidence: float = 0.95,
        progress: bool | None = None,
        executor: Executor | None = None,
        threads: int | None = None,
    ) -> pl.DataFrame:
        """An estimate, interval and p-value for every candidate, valid after the selection.

        Each coefficient is the one adjusted for all candidates. Where they are too many to fit at
        once, it is adjusted for those selected and those that predict it (double selection). The
        s variables that were picked among p take the level 1 − α·s/p, so that on average α of
        their intervals miss, and their p-values are multiplied by p/s.

        Args:
            confidence: The level of the intervals.
            progress: Whether to show a bar; by default, only for a long interactive job.
            executor: Spreads the repeated fits over its workers.
            threads: By default, every core. The result is the same at any count.

        Returns:
            The columns of `Glm.coefficients`, with no intercept, and whether each is `selected`.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_penalized(design, "api00", ["meals", "mobility", "snum"])
            >>> model.inference().filter(pl.col("p_value") < 0.01)["term"].to_list()
            ['meals']
        """
        self._rows("inference")
        with using_threads(threads):
            return AfterSelection(self, confidence).table(RunOptions(0, progress, executor))

    def stability(
        self,
        replicates: int = 500,
        seed: int = 0,
        *,
        confidence: float = 0.95,
        progress: bool | None = None,
        executor: Executor | None = None,
        threads: int | None = None,
    ) -> Stability:
        """Repeats the path and the choice of λ on bootstrap weights of the design.

        A design with published bootstrap weights uses those, up to `replicates` of them.

        Args:
            replicates: How many sets of weights to select on.
            seed: Fixes the bootstrap.
            confidence: The level of the intervals.
            progress: Whether to show a bar; by default, only for a long interactive job.
            executor: Spreads the repeated fits over its workers.
            threads: By default, every core. The result is the same at any count.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_penalized(design, "api00", ["meals", "mobility", "snum"])
            >>> model.stability(replicates=50).rates.row(0)
            ('meals', 1.0)
        """
        return assess(self, replicates, confidence, RunOptions(seed, progress, executor, threads))

    def plot(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """The solution path above the criterion, with the chosen λ marked.

        It stops where the coefficients no longer visibly move.

        Args:
            ax: Two matplotlib axes to draw on, or one for the path alone.
            labels: The text to show for the name of a predictor or of the outcome.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_penalized(design, "api00", ["meals", "mobility", "snum"])
            >>> figure = model.plot()
        """
        return path_figure(self, ax, labels)

    def _without_rows(self, small_groups: bool = False) -> Self:
        """The path keeps the other variables, in their order of entry, until one isolates a row."""
        if self.training is None:
            return self._searched_part(small_groups) if self.unsearched else self
        used, others = self._used, self._others_by_entry()
        isolating = self._find_isolating(used + others)
        if isolating != () and others and not small_groups:
            isolating = self._find_isolating(used)

            def is_unsafe(last: int) -> bool:
                return isolating != () or self._find_isolating(used + others[: last + 1]) != ()

            others = others[: bisect_left(range(len(others) - 1), True, key=is_unsafe)]
        return self._holding(used + others, isolating)

    def _for_estimator(self) -> Self:
        """To search a whole path can take longer than to fit it, so only this point is searched."""
        others = self._others_by_entry()
        rare = with_rare_values(self._rows("This").predictors.select(others))
        unsearched = [variable for at, variable in enumerate(others) if at not in rare]
        return self._holding(self._used + unsearched, self._find_isolating(self._used), unsearched)

    def _searched_part(self, small_groups: bool) -> Self:
        held = self._used + self._others_by_entry()
        if small_groups or set(self._used) & set(self.unsearched):
            return self._holding(held, self.isolating or None)
        return self._holding(list(set(held) - set(self.unsearched)), self.isolating)

    def _holding(
        self, held: list[int], isolating: tuple[str, ...] | None, unsearched: Sequence[int] = ()
    ) -> Self:
        """Without the rows, and with the means and coefficients of these variables alone."""
        hidden = ~self.layout.columns_of(held)
        return replace(
            self,
            training=None,
            layout=self.layout.withholding(hidden),
            solutions=self.solutions.without(hidden),
            isolating=isolating,
            unsearched=tuple(unsearched),
        )

    def _others_by_entry(self) -> list[int]:
        """The variables that are on the path but not in this model, the earliest first."""
        entries = (np.abs(self.solutions.values) > 0).argmax(0)
        columns = self.solutions.columns[np.argsort(entries, kind="stable")]
        skipped = {-1, *self._used}
        return [v for v in dict.fromkeys(self.layout.owners[columns].tolist()) if v not in skipped]

    def _record(self) -> Record:
        return super()._record() | {
            "options": attributes(self.options, records.PATH_OPTIONS),
            "tuning": attributes(self.tuning, records.TUNING),
            "criterion": attributes(self.tuning.criterion, records.CRITERION),
            "path": attributes(self.solutions, records.PATH),
            "unit": self.unit,
            "chosen": self.chosen,
            "notes": self.notes,
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        criterion = record["criterion"]
        return cls(
            **cls._shared_fields(record),
            options=PathOptions(**record["options"]),
            tuning=Tuning(**record["tuning"], criterion=criterion and Criterion(**criterion)),
            solutions=Solutions(**record["path"]),
            unit=record["unit"],
            chosen=record["chosen"],
            notes=record["notes"],
        )

    def _summary(self) -> Summary:
        tuning, chosen = self.tuning, set(self._used)
        facts = [
            f"{self._row_counts()}; {len(chosen):,} of "
            f"{counted(len(self.variables), 'variable')} selected",
            f"λ = {self.lambda_:.4g}, chosen by {METHODS[tuning.method]}",
        ]
        if tuning.method == "design_bic" and tuning.design_effects is not None:
            facts[1] += f" (mean design effect {tuning.design_effects.mean():.3g})"
        table = self.coefficients.filter(self.layout.columns_of(self._used)[self.layout.shown])
        others = [v.name for position, v in enumerate(self.variables) if position not in chosen]
        lists = {"Always kept": self.layout.names(self.options.keep), "Not selected": others}
        notes = [f"{label}: {shortened(names)}." for label, names in lists.items() if names]
        return Summary(
            f"{self.options.title} {self._subject()}",
            [
                *paragraph(facts),
                *self._table_blocks(table.drop("variable", "level")),
                *paragraph([*self._coding_notes(), *notes, *self.notes]),
            ],
        )

"""Fits whose errors hold after a selection, because they do not rest on what it left out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from survey_rs._errors import check_number, listing, warn
from survey_rs._frames import Bools, raw_columns
from survey_rs._models import Training
from survey_rs._models.learner import RunOptions
from survey_rs.regression.controls import Candidates, sides_among
from survey_rs.regression.defects import SEPARATED_SHARE, involved
from survey_rs.regression.glm import Glm, solve_glm
from survey_rs.regression.path_model import PathModel
from survey_rs.regression.refit import Refit, Selection, for_picked

#: The load of the candidates that are estimated in one fit, when they cannot all be.
BATCH_LOAD = 0.25


class WiderFit(NamedTuple):
    model: Glm
    #: Where its variables stand among the candidates.
    positions: list[int]


@dataclass(frozen=True, eq=False)
class AfterSelection:
    chosen: PathModel
    confidence: float

    def __post_init__(self) -> None:
        check_number("confidence", self.confidence, 0, 1)

    def refit(self, run: RunOptions) -> Refit:
        core, (wider, positions) = self._core, self._first_fit
        own = self._solve(core, strict=True)._with_inference(run.progress, run.executor)
        wider = own if len(positions) == len(core) else _inferred(wider, len(core), run)
        omitted = {*self._controls, *self._adjusters(core, core)} - set(positions)
        selection = Selection(
            picked=tuple(at for at, position in enumerate(core) if position in self._picked),
            controls=tuple(at for at, position in enumerate(core) if position not in self._used),
            multiplicity=self._multiplicity,
            adjusters=len(positions) - len(core),
            omitted=tuple(self.chosen.layout.names(sorted(omitted))),
        )
        return Refit.of(replace(own, dropped=self.chosen.dropped), wider, selection)

    def table(self, run: RunOptions) -> pl.DataFrame:
        """A row per coefficient of every candidate."""
        layout, (first, positions) = self.chosen.layout, self._first_fit
        count = len(positions) if self._fits_all else len(self._core)
        rest = sorted(set(range(len(layout.variables))) - set(positions[:count]))
        unrelated = [at for at in rest if self._unrelated[at]]
        batches = list(self._candidates.batches(unrelated, BATCH_LOAD))
        batches += [[at] for at in rest if not self._unrelated[at]]
        found = for_picked(
            _inferred(first, count, run),
            self._multiplicity,
            pl.col("variable").is_in(layout.names(self._picked)),
        ).filter(pl.col("variable").is_in(layout.names(positions[:count])))
        others = run.repeat(AfterSelection._estimate, self, batches, "candidates")
        labels = self.chosen.coefficients.drop("estimate").filter(layout.owners[layout.shown] >= 0)
        table = labels.join(
            pl.concat([found, *(table for tables in others for table in tables)]),
            labels.columns,
            how="left",
            nulls_equal=True,
            maintain_order="left",
        ).select(found.columns)
        varying = pl.Series(layout.sds[layout.owners >= 0] > 0)
        if (
            names := table.filter(varying, pl.col("se").is_null())["variable"]
            .unique()
            .sort()
            .to_list()
        ):
            warn(
                f"Some terms of {listing(names)} have no interval: other variables determine them, "
                "the outcome never varies in a level, or a level lies in one cluster."
            )
        selected = table["variable"].is_in(self.chosen.selected).alias("selected")
        return table.insert_column(table.get_column_index("df") + 1, selected)

    def _estimate(self, batch: list[int]) -> list[pl.DataFrame]:
        """The coefficients of those of these candidates that have any."""
        core = self._core
        needed = self._with_sides([*core, *batch])
        model, positions = self._fit([*needed, *self._adjusters(batch, needed)])
        names = self.chosen.layout.names(fitted := [at for at in batch if at in positions])
        table = _inferred(model, len(core) + len(fitted), RunOptions(progress=False)).coefficients
        tables = [table.filter(pl.col("variable").is_in(names))]
        if len(batch) > 1:
            # One may have been left out only for the sake of another.
            tables += [t for at in batch if at not in fitted for t in self._estimate([at])]
        return tables

    @property
    def _used(self) -> list[int]:
        return self.chosen._used

    @cached_property
    def _picked(self) -> list[int]:
        """The variables that are in the model because they looked strong."""
        return [at for at in self._used if at not in self.chosen.options.keep]

    @property
    def _multiplicity(self) -> float:
        """Benjamini and Yekutieli's divisor of the error rate: candidates per variable picked."""
        varying = set(self.chosen.layout.touched(self.chosen.layout.sds > 0))
        return max(len(varying - set(self.chosen.options.keep)) / max(len(self._picked), 1), 1.0)

    @cached_property
    def _rows(self) -> Training:
        return self.chosen._rows("Inference after a selection")

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates.of(self.chosen._glm_inputs("refit"), self.chosen.layout.plain)

    @cached_property
    def _fits_all(self) -> bool:
        return self._candidates.load(range(len(self.chosen.variables))) <= 1

    @cached_property
    def _varies(self) -> Bools:
        layout = self.chosen.layout
        return np.isin(np.arange(len(layout.variables)), layout.touched(layout.sds > 0))

    @cached_property
    def _reads(self) -> list[set[str]]:
        return [set(raw_columns([variable])) for variable in self.chosen.variables]

    def _apart_from(self, positions: list[int]) -> Bools:
        """The candidates that vary, and read no column that these variables do."""
        taken = {name for at in positions for name in self._reads[at]}
        return self._varies & np.array([taken.isdisjoint(read) for read in self._reads])

    @cached_property
    def _unrelated(self) -> Bools:
        """Beside its own square or interaction, a coefficient would mean something else."""
        return self._apart_from(self._core)

    def _with_sides(self, positions: list[int]) -> list[int]:
        """These variables, then the other candidates that are sides of an interaction among them.

        The widest come first, so that a spline is not left out for the sake of its own line.
        """
        sides = [
            at
            for at in sides_among(self._reads, positions)
            if self._varies[at] and at not in positions
        ]
        return [*positions, *sorted(sides, key=lambda at: -self.chosen.layout.counts[at])]

    @cached_property
    def _controls(self) -> list[int]:
        """The candidates that predict a kept variable."""
        keep, model = list(self.chosen.options.keep), self._with_sides(self._used)
        return self._candidates.predictors_of(keep, model, self._apart_from(keep))

    @cached_property
    def _core(self) -> list[int]:
        """The selected variables, the controls, and the sides of any interaction among them."""
        # What is wrong with the selected variables themselves is the user's to mend.
        self._solve(self._used, strict=True)
        wanted = self._with_sides([*self._with_sides(self._used), *self._controls])
        return sorted(self._fit(wanted, len(self._used)).positions)

    @cached_property
    def _first_fit(self) -> WiderFit:
        return self._fit([*self._core, *self._adjusters(self._core, self._core)])

    def _adjusters(self, targets: list[int], model: list[int]) -> list[int]:
        if self._fits_all:
            return sorted(set(np.flatnonzero(self._unrelated).tolist()) - set(model))
        return self._candidates.predictors_of(targets, model, self._unrelated)

    def _fit(self, positions: list[int], firm: int | None = None) -> WiderFit:
        """The fit of these variables, less any after the `firm` first that have no estimate.

        A variable goes whole. Without only some of its levels, the coefficients of a coarser
        category would be those of the levels that went.
        """
        firm = len(self._core) if firm is None else firm
        while True:
            model = self._solve(positions, strict=False)
            layout, flawed = model.layout, np.zeros(model.layout.width, bool)
            flawed[model.aliasing.pinned] = True
            flawed &= ~layout.marks_nulls
            if model.separation is not None and not flawed.any():
                flawed = involved(layout, model.separation, SEPARATED_SHARE)
            if not (leaving := {at for at in layout.touched(flawed) if at >= firm}):
                return WiderFit(model, positions)
            positions = [position for at, position in enumerate(positions) if at not in leaving]

    def _solve(self, positions: list[int], strict: bool) -> Glm:
        chosen, rows = self.chosen, self._rows
        return solve_glm(
            replace(rows, predictors=rows.predictors.select(positions)),
            family=chosen.family,
            missing=chosen.missing,
            confidence=self.confidence,
            strict=strict,
        )


def _inferred(model: Glm, count: int, run: RunOptions) -> Glm:
    """With the errors of its first `count` variables. Those of the rest are never shown."""
    inference = model._infer(run.progress, run.executor, model.layout.owners >= count)
    return replace(model, inference=inference)

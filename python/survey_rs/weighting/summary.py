"""The weights after each step, in figures and in words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from survey_rs._errors import counted
from survey_rs._frames import Bools, Floats
from survey_rs._variance import Scheme
from survey_rs._variance.steps import Step
from survey_rs.weighting.calibration import Calibration
from survey_rs.weighting.nonresponse import Nonresponse
from survey_rs.weighting.system import UNBOUNDED
from survey_rs.weighting.trimming import Trimming

SCHEMA = pl.Schema(
    {"step": pl.String, "n": pl.Int64}
    | dict.fromkeys(("sum", "min", "max", "cv", "deff", "effective_n"), pl.Float64)
    | {"worst_margin": pl.String, "worst_gap": pl.Float64}
)
#: A margin that is missed by less is met.
MET = 1e-9
#: The variables that a description names.
NAMED = 6


class Stage(NamedTuple):
    """The weights that a step left, or with no step the base weights."""

    step: Step | None
    #: Those of the whole sample, and the design's own that are positive.
    whole: Floats
    weights: Floats

    @property
    def name(self) -> str:
        names = {Nonresponse: "nonresponse", Calibration: "calibrate", Trimming: "trim"}
        return "base" if self.step is None else names[type(self.step)]

    @property
    def deff(self) -> float:
        """Kish's design effect, 1 + CV²."""
        return float(1 + (self.weights / self.weights.mean()).var())


def stages(scheme: Scheme) -> list[Stage]:
    """Before an adjustment for nonresponse the rows include all that were sampled, unless the
    design is now a subset, which cannot say which of those it holds.
    """
    rows: Bools = np.zeros(len(scheme.sample_weights), bool)
    rows[scheme.row_numbers] = True
    found, whole = [], scheme.sample_weights
    for step in reversed(scheme.steps):
        found.append(Stage(step, whole, whole[rows & (whole > 0)]))
        if isinstance(step, Nonresponse) and rows[step.status < step.count].all():
            rows = rows | (step.status <= 2 * step.count)
        whole = step.start
    return [Stage(None, whole, whole[rows & (whole > 0)]), *reversed(found)]


def weight_table(scheme: Scheme) -> pl.DataFrame:
    rows = []
    for done, stage in enumerate(stages(scheme)):
        weights, figures = stage.weights, [None] * 5
        if len(weights):
            deff = stage.deff
            figures = [weights.min(), weights.max(), (deff - 1) ** 0.5, deff, len(weights) / deff]  # type: ignore[list-item]
        gap = _worst_gap(_judged_by(scheme.steps, done), stage.whole)
        rows.append((stage.name, len(weights), weights.sum(), *figures, *gap))
    return pl.DataFrame(rows, SCHEMA, orient="row")


def _judged_by(steps: Sequence[Step], done: int) -> list[Calibration]:
    """The calibrations so far, or else the next one, if it is of the same respondents."""
    if earlier := [step for step in steps[:done] if isinstance(step, Calibration)]:
        return earlier
    following = next((step for step in steps[done:] if not isinstance(step, Trimming)), None)
    return [following] if isinstance(following, Calibration) else []


def _worst_gap(steps: Sequence[Calibration], weights: Floats) -> tuple[str | None, float | None]:
    """A level's gap is in its share of the population, and a number's is relative to its total."""
    found = [(0.0, 0.0, "")] if steps else []
    for step in steps:
        for (system, _, place), reached in zip(step.waves, step.reached(weights), strict=True):
            sizes, scale = system.sizes.copy(), 1.0
            for _, columns in system.margins:
                sizes[columns] = system.population
                scale = system.totals[columns].sum() / (reached[columns].sum() or 1)
            gaps = (scale * reached - system.totals) / sizes
            # Of a margin's two levels, which miss alike, the first is named.
            at = int(np.abs(gaps).round(12).argmax())
            found.append((abs(gaps[at]), gaps[at], step.names[at] + place))
    if not found:
        return None, None
    size, gap, name = max(found)
    return (name, gap) if size >= MET else (None, 0.0)


def response_cells(scheme: Scheme) -> pl.DataFrame | None:
    steps = (step for step in reversed(scheme.steps) if isinstance(step, Nonresponse))
    return next((step.table.clone() for step in steps), None)


def describe_step(step: Step | None, labels: Mapping[str, str]) -> str:
    """What a step did. `labels` has text for the names of columns."""

    def named(variables: Sequence[str]) -> str:
        shown = ", ".join(labels.get(name, name) for name in variables[:NAMED])
        return shown + (f" and {len(variables) - NAMED:,} more" if len(variables) > NAMED else "")

    if isinstance(step, Nonresponse):
        return f"{counted(step.count, 'cell')} of {named(step.variables)}, from {step.learner}"
    if isinstance(step, Calibration):
        text = f"{step.method} to {named(step.variables) or 'the population'}"
        if step.wave_names:
            text += f", in each of {counted(len(step.wave_names), 'wave')}"
        if step.bounds != UNBOUNDED:
            text += f", with factors {_limits(*step.bounds)}"
        return text
    if isinstance(step, Trimming):
        rows = counted(int(step.fixed.sum()), "row")
        mean = "the mean" if step.count == 1 else "its wave's mean"
        return f"{_limits(step.lower, step.upper)} times {mean}, with {rows} at a limit"
    return ""


def _limits(lower: float, upper: float) -> str:
    if lower == -np.inf:
        return f"at most {upper:g}"
    return f"at least {lower:g}" if upper == np.inf else f"from {lower:g} to {upper:g}"

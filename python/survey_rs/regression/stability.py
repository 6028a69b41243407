"""How a selection varies over bootstrap replicates of the design."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_count, check_number, counted, warn
from survey_rs._frames import Floats, Indices
from survey_rs._jobs import thread_count
from survey_rs._models import Summarized, Summary
from survey_rs._models.learner import RunOptions
from survey_rs._variance import MAX_REPLICATES, Scheme, resampled
from survey_rs.plots.canvas import read_labels
from survey_rs.plots.regression import plot_rates
from survey_rs.regression.covariance import batches_of
from survey_rs.regression.criteria import Criterion
from survey_rs.regression.figures import variable_label
from survey_rs.regression.inputs import GlmInputs
from survey_rs.regression.options import PathOptions
from survey_rs.regression.path_model import PathModel
from survey_rs.regression.paths import stack
from survey_rs.terms.layout import Layout
from survey_rs.terms.response import naming_event

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Replicates are handed out in about this many batches, which are the steps of the progress bar.
BATCHES = 64

_Tuning: TypeAlias = tuple[Criterion | None, Indices | None]


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Summarized):
    """The results of `Penalized.stability`."""

    #: The average number of variables selected, and the number of replicates.
    mean_size: float
    replicates: int
    _rates: pl.DataFrame
    _coefficients: pl.DataFrame
    #: The full sample's model, without its rows.
    _model: PathModel

    @property
    def rates(self) -> pl.DataFrame:
        """`variable`, and the `rate` at which it was selected, from the highest down."""
        return self._rates.clone()

    @property
    def coefficients(self) -> pl.DataFrame:
        """The model's coefficients, with the replicates' `se` and percentiles `lower` and `upper`.

        A replicate that leaves a variable out counts with 0, so these allow for the selection.
        Where too few replicates select it for an interval, the ends are null.
        """
        return self._coefficients.clone()

    def plot(self, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """The selection rates, with the variables of the full sample's model set apart.

        Args:
            ax: The matplotlib axes to draw on.
            labels: The text to show for the name of a predictor or of the outcome.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> model = sv.fit_penalized(design, "api00", ["meals", "mobility", "snum"])
            >>> figure = model.stability(replicates=20).plot()
        """
        labels, variables = read_labels(labels), {v.name: v for v in self._model.variables}
        names, rates = self._rates
        shown = [variable_label(variables[name], labels) for name in names]
        chosen = names.is_in(self._model.selected).to_numpy()
        return plot_rates(shown, rates.to_numpy(), chosen, self.replicates, self._title(labels), ax)

    def _title(self, labels: Mapping[str, str]) -> str:
        return f"Stability of the {self._model.options.title} {self._model._subject(labels)}"

    def _summary(self) -> Summary:
        facts = (
            f"{counted(self.replicates, 'bootstrap replicate')}; {self.mean_size:.1f} variables "
            f"selected on average, and {len(self._model.selected):,} in the full sample"
        )
        chosen = pl.when(pl.col("variable").is_in(self._model.selected)).then(pl.lit("yes"))
        return Summary(self._title({}), [facts, self._rates.with_columns(selected=chosen)])


def assess(model: PathModel, replicates: int, confidence: float, run: RunOptions) -> Stability:
    tail = (1 - check_number("confidence", confidence, 0, 1)) / 2
    inputs = model._glm_inputs("stability")
    count = check_count("replicates", replicates, 2, MAX_REPLICATES)
    scheme = resampled(inputs.training.scheme.superpopulation(), count, int(run.seed))
    shared = (inputs, *_procedure(model, inputs), scheme, model.layout)
    batches = run.repeat(_select, shared, batches_of(scheme, BATCHES), "replicates")
    fits = [fit for batch in batches for fit in batch]
    _report_failures(len(fits), sum(cut for _, cut in fits), scheme.replicate_count)
    layout = model.layout
    columns, values = stack([sparse for sparse, _ in fits], layout.width)
    values[:, 0] += inputs.shift

    rates = np.zeros(len(layout.variables))
    order = np.argsort(layout.owners[columns], kind="stable")
    owners, starts = np.unique(layout.owners[columns[order]], return_index=True)
    rates[owners[1:]] = np.logical_or.reduceat((values != 0)[:, order], starts, axis=1).mean(0)[1:]
    rates[list(model.options.keep)] = 1
    # Replicates whose scales sum to over 1 vary less than the sample does, by that factor.
    stretch, centre = np.sqrt(scheme.replicates.scales.sum()), values.mean(0)
    ends = np.quantile(values, [tail, 1 - tail], axis=0)
    ends = np.where(ends.any(0), ends + (stretch - 1) * (ends - centre), np.nan)
    figures = np.tile([[0], [np.nan], [np.nan]], layout.width)
    figures[:, columns] = stretch * values.std(0, ddof=1), *ends
    table = pl.DataFrame({"variable": [v.name for v in layout.variables], "rate": rates})
    coefficients = model.coefficients
    errors = pl.DataFrame(
        figures.T[layout.shown], ["se", "lower", "upper"], orient="row", nan_to_null=True
    )
    return Stability(
        float(rates.sum()),
        len(fits),
        table.sort("rate", descending=True, maintain_order=True),
        naming_event(coefficients.hstack(errors), model.outcome),
        replace(model, training=None),
    )


def _procedure(model: PathModel, inputs: GlmInputs) -> tuple[PathOptions, _Tuning]:
    tuning = model.tuning
    if tuning.method == "fixed":
        lambdas = tuple(model.solutions.lambdas[: model.chosen + 1].tolist())
        return replace(model.options, lambdas=lambdas), (None, None)
    if tuning.method == "cv":
        return model.options, (None, inputs.training.scheme.folds(tuning.folds, tuning.seed))
    return model.options, (tuning.criterion, None)


def _select(
    shared: tuple[GlmInputs, PathOptions, _Tuning, Scheme, Layout], replicates: range
) -> list[tuple[tuple[Indices, Floats], bool]]:
    """Per replicate that has a fit: its coefficients, and whether its path was cut short."""
    inputs, options, tuning, scheme, layout = shared
    weights = scheme.replicate_weights(replicates)
    selections = _core.repeat_selection(inputs, options, tuning, weights, thread_count())
    return [
        (_rebased(layout, *sparse, means), cut) for sparse, means, cut in filter(None, selections)
    ]


def _rebased(
    layout: Layout, columns: Indices, values: Floats, means: list[float]
) -> tuple[Indices, Floats]:
    """A replicate stands null numbers at its own mean. This measures them from the sample's."""
    for at in np.flatnonzero(layout.marks_nulls[columns[1:]] & (np.diff(columns) == 1)):
        variable = layout.variables[layout.owners[columns[at + 1]]]
        if not (variable.is_category or variable.factors):
            values[at + 1] += values[at] * (means[at] - layout.means[columns[at]])
    return columns, values


def _report_failures(fitted: int, cut_short: int, total: int) -> None:
    if fitted < 2:
        raise SurveyError(
            f"Only {fitted} of the {total:,} replicates can be fitted: the others have no rows in "
            "the domain, or a separated outcome."
        )
    if fitted < total:
        warn(
            f"{total - fitted:,} of the {total:,} replicates have no rows in the domain, or no "
            "fit. The rates come from the others."
        )
    if cut_short:
        warn(
            f"In {cut_short:,} of the {total:,} replicates the path ended at the chosen λ, through "
            "separation or for want of convergence. Their models may be too small."
        )

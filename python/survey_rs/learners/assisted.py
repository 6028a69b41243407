"""Estimates that borrow strength from predictors known for the whole population."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, counted, warn
from survey_rs._frames import (
    Columns,
    Floats,
    FrameLike,
    Outcome,
    Predictors,
    Unseen,
    Variable,
    as_frame,
    column_names,
    exact,
    inputs_of,
)
from survey_rs._frames.columns import as_list, check_row_by_row, label_of, read_condition, refers_to
from survey_rs._frames.tables import parse_csv_through
from survey_rs._inference import Domains, Estimate, GroupedRows
from survey_rs._inference.baseline import Baseline
from survey_rs._jobs import using_threads
from survey_rs._models import Summarized, Summary, Training, as_design, prepare
from survey_rs._models.learner import Fitted, RunOptions
from survey_rs._variance import NO_GROUP, Grouping, Intervals
from survey_rs._variance.leverage import Adjustment
from survey_rs.design import Design
from survey_rs.learners.crossfit import cross_fit, default_folds
from survey_rs.learners.shorthands import LearnerLike, resolve
from survey_rs.regression import Glm, GlmOptions
from survey_rs.stats.estimator import Estimator, totals_of
from survey_rs.stats.observed import Observed
from survey_rs.stats.standardize import Standard
from survey_rs.terms.matrix import Indicators, ModelMatrix
from survey_rs.terms.response import Event
from survey_rs.terms.term import column_names_of, learn_terms, model_matrix
from survey_rs.trees import Tree
from survey_rs.weighting.calibration import Calibration, check_size

#: Population rows in memory at a time.
BATCH_ROWS = 1 << 18
#: How far the sum of the weights may be from the population's size, as a fraction, unremarked.
SIZE_SLACK = 0.2


@dataclass(frozen=True, eq=False)
class Population:
    """A frame that is read in batches, so it may be larger than memory."""

    frame: pl.DataFrame | pl.LazyFrame
    training: Training
    unseen: Unseen

    def batches(self, columns: Sequence[Outcome]) -> Iterator[pl.DataFrame]:
        """The columns that these names and expressions read, a batch of rows at a time."""
        inputs = dict.fromkeys(name for item in columns for name in inputs_of(item, self.frame))
        chosen = self.frame.select(map(exact, column_names(self.frame, list(inputs), "x")))
        if isinstance(chosen, pl.LazyFrame):
            return filter(len, chosen.collect_batches(chunk_size=BATCH_ROWS))
        return chosen.iter_slices(BATCH_ROWS)

    def encoded(self, batch: pl.DataFrame) -> Predictors:
        return Predictors.read(batch, self.training.predictors.variables, self.unseen)

    def domains(self, by: Sequence[Outcome]) -> Domains:
        """The groups of `by`, over a frame of their labels."""
        keys = pl.concat(Domains.read(batch, by).keys for batch in self.batches(by))
        return replace(Domains.read(keys, keys.columns), by=by)

    def sums(
        self, fits: Sequence[Fitted], domains: Domains | None = None, where: Outcome | None = None
    ) -> tuple[Floats, Floats]:
        """Per group: its rows that meet the condition, and the sum of their mean prediction."""
        by, count = (list(domains.by), domains.groups.count) if domains else ([], 1)
        conditions = [] if where is None else [where]
        sizes, sums = np.zeros((2, count))
        for batch in self.batches([*self.training.predictors.raw_columns, *by, *conditions]):
            predictors, groups = self.encoded(batch), Domains.read(batch, by)
            predictions = sum(fit.predict(predictors) for fit in fits) / len(fits)
            codes = groups.regrouped(domains or groups).codes
            inside = (
                np.ones(batch.height) if where is None else read_condition(batch, where, "where")
            )
            sizes += np.bincount(codes, inside, count)
            sums += np.bincount(codes, inside * predictions, count)
        return sizes, sums


@dataclass(frozen=True, eq=False)
class AssistedOutcome(Observed):
    """The modelled outcome. Only its mean and its total have a model-assisted estimate."""

    training: Training
    rows: GroupedRows
    #: Per group: the population's rows, and the mean of the outcome, or None to count the rows.
    sizes: Floats
    mean: Estimate | None

    @property
    def variable(self) -> Variable:
        outcome = self.training.outcome
        return replace(outcome, levels=outcome.levels[-1:])

    @property
    def members(self) -> Mapping[str, Grouping]:
        return {"n": self.rows.groups}

    def estimates(self, *, total: bool) -> Iterator[Estimate]:
        mean = self.mean
        if mean is None:
            known = self.rows.mean(np.zeros(self.training.height))
            yield replace(known + self.sizes, values=self.sizes)
        elif total:
            yield replace(
                mean * self.sizes,
                baseline=lambda: self._baseline().times(self.sizes),
                is_of_cases=mean.is_of_cases,
            )
        else:
            yield replace(mean, baseline=self._baseline)

    def _baseline(self) -> Baseline:
        return Baseline.of_mean(self.training.y, self.training.weights, self.rows.groups)


@dataclass(frozen=True, eq=False, repr=False)
class ModelAssisted(Estimator, Summarized):
    """Means and totals from a sample and its population. See `model_assisted`."""

    _design: Design
    _y: Outcome
    _population: Population
    #: The fits that predict the population, and the residuals that correct them.
    _fits: tuple[Fitted, ...]
    _residuals: Floats
    _whole: Fitted
    _threads: int | None

    @property
    def model(self) -> object:
        """The learner's fit to the whole sample."""
        return self._whole.model

    def mean(
        self,
        by: Columns | None = None,
        *,
        standardize: Standard | None = None,
        details: bool = False,
        confidence: float = 0.95,
    ) -> pl.DataFrame:
        """The population's mean prediction plus the sample's weighted mean residual.

        Args:
            by: Names or expressions of both the sample and the population, which make the groups.
            standardize: As in `Design.mean`, by columns of both.
            details: As in `Design.mean`.
            confidence: The level of the intervals.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> census = sv.datasets.load("apipop")
            >>> assisted = sv.model_assisted(design, census, "api00", "api99", learner="glm")
            >>> assisted.mean(by="stype")["estimate"].round().to_list()
            [672.0, 629.0, 659.0]
        """
        return self._means(None, by, standardize, details, confidence)

    def total(
        self, by: Columns | None = None, *, details: bool = False, confidence: float = 0.95
    ) -> pl.DataFrame:
        """`mean` times the number of population rows.

        Args:
            by: As in `mean`.
            details: As in `mean`.
            confidence: The level of the intervals.

        Examples:
            >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
            >>> census = sv.datasets.load("apipop")
            >>> assisted = sv.model_assisted(design, census, "api00", "api99", learner="glm")
            >>> round(assisted.total()["estimate"].item() / census.height, 1)
            664.6
        """
        return self._tabulate(totals_of, None, by, confidence, details=details)

    @property
    def weights(self) -> pl.Series:
        """A weight per sample row that carries the model's known totals to any other outcome.

        For a linear model these are the GREG weights, which reproduce `total` and may be negative.
        For a tree they post-stratify on its leaves, and so differ from the cross-fitted `total`.
        """
        values = np.zeros(self._design._data.height)
        with using_threads(self._threads):
            values[self._positions] = self._implied_weights
        return pl.Series("weight", values)

    @cached_property
    def _positions(self) -> np.ndarray:
        used = self._population.training.scheme.row_numbers
        return np.searchsorted(self._design.scheme.row_numbers, used)

    @cached_property
    def _overall(self) -> tuple[Floats, Floats]:
        sizes, sums = self._population.sums(self._fits)
        if not sizes[0]:
            raise SurveyError("The population has no rows.")
        return sizes, sums

    @cached_property
    def _implied_weights(self) -> Floats:
        return self._calibration.apply(self._calibration.start)

    @cached_property
    def _calibration(self) -> Calibration:
        model, training = self.model, self._population.training
        w = training.weights * (self._overall[0][0] / training.weights.sum())
        rows = map(
            self._population.encoded, self._population.batches(training.predictors.raw_columns)
        )
        if isinstance(model, Tree):
            # Post-stratification: each leaf is a cell, with a total of its own.
            cells = model._apply(training.predictors)
            check_size(count := int(cells.max()) + 1)
            known = np.sum([np.bincount(model._apply(p), minlength=count) for p in rows], 0)
            leaves = Indicators(np.arange(count, dtype=np.uint16), count)
            matrix = ModelMatrix([leaves], count, intercept=False)
            names = [f"leaf {leaf}" for leaf in range(count)]
        elif _is_linear(model):
            cells = np.arange(training.height, dtype=np.uint32)
            terms = learn_terms(training.predictors, w)
            parts = (model_matrix(terms, p, standardized=True) for p in rows)
            known = np.sum([part.transposed(np.ones(part.height)) for part in parts], 0)
            matrix = model_matrix(terms, training.predictors, standardized=True)
            names = column_names_of(terms)
        else:
            raise SurveyError(
                'Only a tree or a linear model implies weights. Use learner="tree", or '
                'sv.learners.Glm(family="gaussian").'
            )
        step = Calibration("linear", w, cells, matrix, tuple(names), known.astype(float))
        return step.independent()[0]

    @property
    def _intervals(self) -> Intervals:
        return self._design.scheme.intervals

    def _by_items(self, by: Columns | None) -> Sequence[Outcome]:
        return self._design._by_items(by)

    def _domains(self, by: Columns | None) -> Domains:
        sample = self._design._domains(by)
        for item in sample.by:
            check_row_by_row(self._design._data.header, item, "by")
        return self._population.domains(sample.by) if sample.by else sample

    def _outcomes(self, y: Columns | None, domains: Domains) -> Sequence[Outcome]:
        return as_list(y) or [self._y]

    def _observe(
        self, columns: Sequence[Outcome], domains: Domains, where: Outcome | None
    ) -> AssistedOutcome:
        training = self._population.training
        if others := [label_of(c) for c in columns if not refers_to(c, self._y)]:
            raise SurveyError(
                f"The model is of {training.outcome.name!r}. This {others[0]!r} needs its own."
            )
        is_whole = not domains.by and where is None
        sizes, sums = (
            self._overall if is_whole else self._population.sums(self._fits, domains, where)
        )
        rows = GroupedRows.of(training.scheme, self._sample_groups(domains, where))
        if not columns:
            return AssistedOutcome(training, rows, sizes, None)
        correction = rows.mean(self._residuals)
        values = sums / np.where(sizes > 0, sizes, np.nan) + np.nan_to_num(correction.values)
        if _is_linear(self.model) and is_whole:
            # The g-weighted residuals, which also allow for the error in the coefficients.
            scaled = self._implied_weights / training.weights * self._residuals / sizes[0]
            adjustment = None
            if training.scheme.is_adjusted:
                step, weights = self._calibration, self._implied_weights
                adjustment = Adjustment(*step.leverage(training.scheme, weights))
            (correction,) = replace(rows, adjustment=adjustment).totals([lambda: scaled])
        mean = replace(correction + (values - correction.values), values=values)
        if training.is_binary:
            mean = replace(mean, values=values.clip(0, 1)).with_bounds(rows.share_bounds)
        return AssistedOutcome(training, rows, sizes, mean)

    def _sample_groups(self, population: Domains, where: Outcome | None) -> Grouping:
        """Each sample row's number among the population's groups, matched by label."""
        items = [*population.by, *as_list(where)]
        frame = self._design._data.read(items, "by")[self._positions]
        sample = Domains.read(frame, population.by)
        if (strangers := sample.place_among(population) == NO_GROUP).any():
            known = population.describe(np.ones(population.groups.count, bool))
            raise SurveyError(
                f"The sample has rows with {sample.describe(strangers, 1)}, but the population has "
                f"none. Its groups are {known}. Match the labels."
            )
        if where is None:
            return sample.regrouped(population)
        check_row_by_row(frame, where, "where")
        return sample.regrouped(population).where(read_condition(frame, where, "where"))

    def _summary(self) -> Summary:
        training = self._population.training
        facts = (
            f"{counted(training.height, 'sample row')}, whose weights sum to "
            f"{training.weights.sum():,.0f}; {counted(int(self._overall[0][0]), 'population row')}"
        )
        title = f"Model-assisted mean ({type(self.model).__name__})"
        return Summary(title, [facts, self.mean()])


def model_assisted(
    design: Design | FrameLike,
    population: FrameLike,
    y: Outcome,
    x: Columns,
    *,
    learner: LearnerLike = "tree",
    weights: str | None = None,
    categorical: Columns = (),
    event: Event = None,
    unseen: Unseen = "raise",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> ModelAssisted:
    """Estimates y's mean as Σ_population ŷ / N + Σ w (y − ŷ) / Σ w.

    The second term corrects the model, so a poor model costs precision and adds no bias; its design
    variance is the estimate's. Residuals are cross-fitted over design folds, and the population
    gets the mean of those fits. A GLM uses one fit and its ordinary residuals (GREG).

    Args:
        design: The sample: a `Design`, or a frame whose rows were drawn independently.
        population: A row for every unit, sampled or not, with the columns `x`. A lazy frame is
            streamed, so it may be larger than memory.
        y: The outcome, a name or an expression: numbers, a Boolean, or two labels.
        x: The predictors: names, selectors or expressions.
        learner: `"xgboost"`, `"glm"`, `"scad"`, `"tree"`, `"forest"`, a learner from `sv.learners`,
            or a scikit-learn estimator that takes `sample_weight`.
        weights: For a frame, its column of weights.
        categorical: Columns of numbers that are codes.
        event: Which of two labels or codes is modelled; by default "yes", else the last.
        unseen: For a level of the population that the sample lacks: `"raise"` an error, or predict
            from the other columns (`"average"`).
        seed: Fixes the folds, and the learner's own draws.
        threads: By default, every core. The result is the same at any count.
        progress: Whether to show a bar; by default, only for a long interactive job.
        executor: Spreads the repeated fits over its workers.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> census = sv.datasets.load("apipop")
        >>> assisted = sv.model_assisted(design, census, "api00", ["api99"], learner="glm")
        >>> assisted.mean().select(pl.col("estimate", "se").round(1)).row(0)
        (664.6, 1.9)
    """
    with using_threads(threads):
        design = as_design(design, weights)
        training = prepare(design, y, x, categorical=categorical, event=event)
        frame = as_frame(population)
        column_names(frame, training.predictors.raw_columns, "x")
        parse_csv_through(frame)
        run = RunOptions(seed, progress, executor)
        tuned = resolve(learner)._tuned(training, run)
        fits: tuple[Fitted, ...]
        if isinstance(tuned, GlmOptions):
            whole = tuned._fit(training, seed)
            fits, predictions = (whole,), whole.predict(training.predictors)
        else:
            crossed = cross_fit(tuned, training, default_folds(training, seed), run, whole=True)
            assert crossed.whole is not None
            whole, fits, predictions = crossed.whole, crossed.fits, crossed.predictions
        known = Population(frame.clone(), training, unseen)
        result = ModelAssisted(design, y, known, fits, training.y - predictions, whole, threads)
        _check_scope(design, result._overall[0][0])
        return result


def _check_scope(design: Design, size: float) -> None:
    """Compares the population's size with the weights' estimate of it."""
    scheme = design.scheme
    estimate, whole = scheme.weights.sum(), scheme.sample_weights.sum()
    sizes = f"The population has {size:,.0f} rows, but the sample's weights sum to {estimate:,.0f}."
    if abs(estimate / size - 1) < SIZE_SLACK:
        return
    if abs(whole / size - 1) < SIZE_SLACK / 2 and scheme.rows is not None:
        raise SurveyError(f"{sizes} The design is a subset: filter the population in the same way.")
    normalized = abs(scheme.sample_weights.mean() - 1) < SIZE_SLACK
    if not normalized and (estimate - size) ** 2 > 25 * scheme.variances(
        [np.ones(design._data.height)]
    ):
        warn(f"{sizes} The estimates hold only if both cover the same units.")


def _is_linear(model: object) -> bool:
    return isinstance(model, Glm) and model._family.is_linear

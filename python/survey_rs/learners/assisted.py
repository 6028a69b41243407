"""Estimates that borrow strength from predictors known for the whole population."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from survey_rs import _core
from survey_rs._errors import SurveyError, check_number, counted, warn
from survey_rs._frames import (
    Columns,
    Floats,
    FrameLike,
    Outcome,
    Predictors,
    Unseen,
    as_frame,
    column_names,
    exact,
)
from survey_rs._jobs import using_threads
from survey_rs._models import Summarized, Summary, Training, as_design, prepare
from survey_rs.design import Design
from survey_rs.design.estimators import Cells
from survey_rs.design.results import Domains, Estimates, interval, tidy
from survey_rs.design.scheme import Grouping
from survey_rs.learners import own
from survey_rs.learners.crossfit import cross_fit, default_folds
from survey_rs.learners.protocol import Fitted, Plan
from survey_rs.learners.shorthands import LearnerLike, resolve
from survey_rs.regression import Glm
from survey_rs.terms.matrix import Indicators, ModelMatrix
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

    def batches(self, by: Sequence[str] = ()) -> Iterator[tuple[pl.DataFrame, Predictors]]:
        predictors = self.training.predictors
        names = column_names(self.frame, list(dict.fromkeys([*predictors.names, *by])), "x")
        chosen = self.frame.select(map(exact, names))
        parts: Iterator[pl.DataFrame]
        if isinstance(chosen, pl.LazyFrame):
            parts = chosen.collect_batches(chunk_size=BATCH_ROWS)
        else:
            parts = chosen.iter_slices(BATCH_ROWS)
        for part in parts:
            if part.height:
                yield part, Predictors.read(part, predictors.variables, self.unseen)

    def sums(self, fits: Sequence[Fitted], by: Sequence[str]) -> tuple[Domains, Floats, Floats]:
        """The groups of `by`, and in each the rows and the sum of the fits' mean prediction."""
        keys, counts, sums = [], [], []
        for part, predictors in self.batches(by):
            domains = Domains.read(part, by)
            predictions = sum(fit.predict(predictors) for fit in fits) / len(fits)
            keys.append(domains.keys if by else pl.DataFrame({"": [0]}))
            counts.append(np.bincount(domains.groups.codes))
            sums.append(np.bincount(domains.groups.codes, predictions))
        if not keys:
            raise SurveyError("The population has no rows.")
        domains = Domains.read(pl.concat(keys), by)
        size, total = (np.bincount(domains.groups.codes, np.concatenate(v)) for v in (counts, sums))
        return domains, size.astype(np.float64), total.astype(np.float64)


@dataclass(frozen=True, eq=False, repr=False)
class ModelAssisted(Summarized):
    """Means and totals from a sample and its population. See `model_assisted`."""

    _design: Design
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

    def mean(self, by: Columns | None = None, *, confidence: float = 0.95) -> pl.DataFrame:
        """The population's mean prediction plus the sample's weighted mean residual."""
        return self._estimate(by, confidence, total=False)

    def total(self, by: Columns | None = None, *, confidence: float = 0.95) -> pl.DataFrame:
        """`mean` times the number of population rows."""
        return self._estimate(by, confidence, total=True)

    @property
    def weights(self) -> pl.Series:
        """A weight per sample row that carries the model's known totals to any other outcome.

        For a linear model these are the GREG weights, which reproduce `total` and may be negative.
        For a tree they post-stratify on its leaves, and so differ from the cross-fitted `total`.
        """
        values = np.zeros(self._design.data.height)
        with using_threads(self._threads):
            values[self._positions] = self._implied_weights
        return pl.Series("weight", values)

    @cached_property
    def _positions(self) -> np.ndarray:
        used = self._population.training.scheme.row_numbers
        return np.searchsorted(self._design.scheme.row_numbers, used)

    @cached_property
    def _overall(self) -> tuple[Domains, Floats, Floats]:
        return self._population.sums(self._fits, ())

    @cached_property
    def _implied_weights(self) -> Floats:
        model, training = self.model, self._population.training
        w = training.weights * (self._overall[1][0] / training.weights.sum())
        rows = (predictors for _, predictors in self._population.batches())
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
        return step.independent()[0].apply(w)

    def _estimate(self, by: Columns | None, confidence: float, *, total: bool) -> pl.DataFrame:
        check_number("confidence", confidence, 0, 1)
        training = self._population.training
        names = column_names(self._design.data, by, "by", self._design.design_columns)
        with using_threads(self._threads):
            domains, sizes, sums = (
                self._population.sums(self._fits, names) if names else self._overall
            )
            cells = Cells.of(training.scheme, self._sample_groups(domains))
            correction, se = cells.means([self._residuals])
            if _is_linear(self.model) and not names:
                # The g-weighted residuals, which also allow for the error in the coefficients.
                scaled = self._implied_weights / training.weights * self._residuals / sizes[0]
                se = np.where(np.isnan(se), se, np.sqrt(training.scheme.variances([scaled])))
        n, _, df = cells.sizes
        mean = (sums / sizes)[:, None] + np.nan_to_num(correction)
        mean = mean.clip(0, 1) if training.is_binary else mean
        bounds = interval(mean, se, df[:, None], confidence, share=training.is_binary)
        scale = sizes[:, None] if total else 1.0
        estimate, se, lower, upper = (values * scale for values in (mean, se, *bounds))
        outcome = training.outcome
        result = Estimates(outcome.name, estimate, se, lower, upper, df, n, outcome.levels[-1:])
        return tidy(domains, [result])

    def _sample_groups(self, population: Domains) -> Grouping:
        """Each sample row's number among the population's groups, matched by label."""
        sample = Domains.read(self._design.data[self._positions], population.keys.columns)
        places = sample.place_among(population)
        if (strangers := places == _core.NO_GROUP).any():
            known = population.describe(np.ones(population.groups.count, bool))
            raise SurveyError(
                f"The sample has rows with {sample.describe(strangers, 1)}, but the population has "
                f"none. Its groups are {known}. Match the labels."
            )
        return Grouping(places.take(sample.groups.codes), population.groups.count)

    def _summary(self) -> Summary:
        training = self._population.training
        facts = (
            f"{counted(training.height, 'sample row')}, whose weights sum to "
            f"{training.weights.sum():,.0f}; {counted(int(self._overall[1][0]), 'population row')}"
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
        population: A row for every unit, sampled or not, with the columns `x`. A lazy frame is
            streamed, so it may be larger than memory.

    Examples:
        >>> design = sv.Design(sv.datasets.load("apistrat"), weights="pw", strata="stype")
        >>> census = sv.datasets.load("apipop")
        >>> assisted = sv.model_assisted(design, census, "api00", ["api99"], learner="glm")
        >>> assisted.mean().select(pl.col("estimate", "se").round(1)).row(0)
        (664.6, 1.9)
    """
    with using_threads(threads):
        design = as_design(design, weights)
        training = prepare(design, y, x, categorical=categorical)
        frame = as_frame(population)
        column_names(frame, training.predictors.names, "x")
        plan = Plan(seed, progress, executor)
        tuned = resolve(learner).tuned(training, plan)
        fits: tuple[Fitted, ...]
        if isinstance(tuned, own.Glm):
            whole = tuned.fit(training, seed)
            fits, predictions = (whole,), whole.predict(training.predictors)
        else:
            crossed = cross_fit(tuned, training, default_folds(training, seed), plan, whole=True)
            assert crossed.whole is not None
            whole, fits, predictions = crossed.whole, crossed.fits, crossed.predictions
        known = Population(frame.clone(), training, unseen)
        result = ModelAssisted(design, known, fits, training.y - predictions, whole, threads)
        _check_scope(design, result._overall[1][0])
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
        [np.ones(design.data.height)]
    ):
        warn(f"{sizes} The estimates hold only if both cover the same units.")


def _is_linear(model: object) -> bool:
    return isinstance(model, Glm) and model.family == "gaussian"

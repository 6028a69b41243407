"""What every learner offers: fit to weighted rows, then predict a mean for any row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from survey_rs._errors import check_seed
from survey_rs._frames import Floats, Predictors
from survey_rs._jobs import repeat
from survey_rs._models.training import Training

Shared = TypeVar("Shared")
Output = TypeVar("Output")


@dataclass(frozen=True)
class RunOptions:
    """The seed for folds and fits, and where and how visibly repeated fits run."""

    seed: int = 0
    progress: bool | None = None
    executor: Executor | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)

    def repeat(
        self, task: Callable[[Shared, Any], Output], shared: Shared, items: Any, label: str
    ) -> list[Output]:
        where: dict[str, Any] = {"executor": self.executor, "threads": self.threads}
        return repeat(task, shared, items, label=label, progress=self.progress, **where)

    def local(self) -> Self:
        """The options to keep with a result, which must pickle and may outlive the executor."""
        return replace(self, executor=None)


class Fitted(ABC):
    """A learner's fit."""

    #: What was fitted: one of this package's models, a booster or a scikit-learn estimator.
    model: Any

    @abstractmethod
    def predict(self, predictors: Predictors) -> Floats:
        """E[y | x] for every row, nulls and unseen levels included: never NaN.

        For a binary outcome this is the probability of the event.
        """


#: Fits the same rows again under other weights; a row of weight zero is left out.
Refit: TypeAlias = Callable[[Floats], Fitted]


class Learner(ABC):
    """An unfitted model of a numeric or binary outcome. Immutable, and picklable."""

    #: Whether it also fits three or more labels, and then predicts a share for each.
    _fits_labels: ClassVar[bool] = False

    @property
    def _label(self) -> str:
        """A short name, for summaries."""
        return type(self).__name__.removesuffix("Options")

    @property
    def _ordinal(self) -> tuple[str, ...]:
        """The categories whose order of levels this learner relies on."""
        return ()

    @abstractmethod
    def _fit_varying(self, training: Training, seed: int) -> Fitted:
        """The fit to an outcome that varies."""

    def _fit(self, training: Training, seed: int = 0) -> Fitted:
        """Fits these rows, first choosing any settings that were left open."""
        if not training.labels and training.y.min() == training.y.max():
            return Constant(float(training.y[0]))
        return self._fit_varying(training, seed)

    def _tuned(self, training: Training, run: RunOptions, *, low_bias: bool = False) -> "Learner":
        """This learner with its open settings chosen on these rows, for fits that are to repeat.

        Averaging predictions cancels their noise but not their bias: for that, ask for `low_bias`.
        """
        return self

    def _refitter(self, training: Training, seed: int = 0) -> Refit:
        """A picklable `_fit` for folds and replicates, which may share work between its calls."""
        return partial(_fit_reweighted, self, training, seed)


@dataclass(frozen=True)
class Constant(Fitted):
    """The fit to an outcome with one value, as a rare event has in some folds."""

    model: float

    def predict(self, predictors: Predictors) -> Floats:
        return np.full(predictors.height, self.model)


def _fit_reweighted(learner: Learner, training: Training, seed: int, weights: Floats) -> Fitted:
    return learner._fit(training.reweighted(weights), seed)

"""This package's own models, as learners."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from survey_rs._errors import SurveyError, check_choice, check_count, listing
from survey_rs._frames import Floats, Predictors
from survey_rs._models import FittedModel, Training
from survey_rs.learners.protocol import Fitted, Learner
from survey_rs.regression import fit_glm, fit_penalized, solve_glm, solve_penalized
from survey_rs.trees import fit_forest, fit_tree, grow_forest, grow_tree

#: Arguments of a `fit_*` function that belong to the function that the learner is passed to.
_CALLERS = {
    "weights",
    "categorical",
    "event",
    "threads",
    "seed",
    "progress",
    "executor",
    "offset",
    "confidence",
}


@dataclass(frozen=True, eq=False)
class OwnFit(Fitted):
    model: FittedModel

    def predict(self, predictors: Predictors) -> Floats:
        return self.model._predict(predictors)


class _Own(Learner):
    """Holds keyword options for `function`."""

    function: ClassVar[Callable[..., FittedModel]]
    extra_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **options: Any) -> None:
        parameters = inspect.signature(type(self).function).parameters.values()
        names = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in _CALLERS]
        names += self.extra_options
        if unknown := [name for name in options if name not in names]:
            raise SurveyError(
                f"learners.{self.label} has no option {listing(unknown)}. It takes "
                f"{listing(names, 20)}."
            )
        if "missing" in options:
            # A learner must predict every row.
            check_choice("A learner's missing", options.pop("missing"), ("indicator",))
        self._options = options

    @property
    def ordinal(self) -> tuple[str, ...]:
        names = self._options.get("ordinal", ())
        if not isinstance(names, str | list | tuple):
            raise SurveyError("A learner's ordinal takes column names, not a selector.")
        return (names,) if isinstance(names, str) else tuple(names)

    def __repr__(self) -> str:
        return f"{self.label}({', '.join(f'{k}={v!r}' for k, v in self._options.items())})"


class Glm(_Own):
    """A generalized linear model, as `fit_glm` fits it with `missing="indicator"`.

    Examples:
        >>> sv.learners.Glm(family="poisson")
        Glm(family='poisson')
    """

    function = fit_glm

    def _fit(self, training: Training, seed: int) -> Fitted:
        return OwnFit(solve_glm(training, missing="indicator", strict=False, **self._options))


class Penalized(_Own):
    """A SCAD or other penalized regression, with the options of `fit_penalized`.

    Each fit chooses its own λ. Nulls get indicators.

    Examples:
        >>> sv.learners.Penalized(penalty="lasso", tune="cv")
        Penalized(penalty='lasso', tune='cv')
    """

    function = fit_penalized

    def _fit(self, training: Training, seed: int) -> Fitted:
        return OwnFit(
            solve_penalized(training, missing="indicator", seed=seed, strict=False, **self._options)
        )


class Tree(_Own):
    """A survey tree, with the options of `fit_tree`; `leaves` prunes it to that size.

    Examples:
        >>> sv.learners.Tree(min_leaf=50, leaves=8)
        Tree(min_leaf=50, leaves=8)
    """

    function = fit_tree
    extra_options = ("leaves",)

    def _fit(self, training: Training, seed: int) -> Fitted:
        options: dict[str, Any] = self._options | {"ordinal": self.ordinal}
        leaves = options.pop("leaves", None)
        tree = grow_tree(training, **options)
        return OwnFit(tree if leaves is None else tree.prune(check_count("leaves", leaves)))


class Forest(_Own):
    """A survey forest, with the options of `fit_forest`.

    Examples:
        >>> sv.learners.Forest(trees=100)
        Forest(trees=100)
    """

    function = fit_forest

    def _fit(self, training: Training, seed: int) -> Fitted:
        options: dict[str, Any] = self._options | {"ordinal": self.ordinal}
        return OwnFit(grow_forest(training, seed=seed, **options))

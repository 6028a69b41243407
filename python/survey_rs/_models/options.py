"""The options of one of this package's models, which are also its learner."""

from dataclasses import dataclass, fields
from typing import Any, Self

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Floats, Predictors
from survey_rs._models.base import FittedModel
from survey_rs._models.learner import Fitted, Learner


@dataclass(frozen=True, eq=False, repr=False)
class ModelOptions(Learner):
    """A frozen dataclass that refuses an unknown option by name, and prints those it was given."""

    def __new__(cls, **given: Any) -> Self:
        options, names = super().__new__(cls), [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in names]:
            raise SurveyError(
                f"learners.{options._label} has no option {listing(unknown)}. It takes "
                f"{listing(names, 20)}."
            )
        vars(options)["_given"] = tuple(given)
        return options

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in vars(self)["_given"])
        return f"{self._label}({', '.join(shown)})"


@dataclass(frozen=True, eq=False)
class ModelFit(Fitted):
    model: FittedModel

    def predict(self, predictors: Predictors) -> Floats:
        return self.model._predict(predictors.arranged(self.model.variables))

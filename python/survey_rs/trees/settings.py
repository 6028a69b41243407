"""The rules that a tree is grown by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from survey_rs._errors import SurveyError, check_count, listing
from survey_rs._frames import Codes, Floats
from survey_rs._frames.arrays import StoredNumbers
from survey_rs._models import Training
from survey_rs._models.options import ModelOptions

Fallback: TypeAlias = Literal["median", "stop"]
Clip: TypeAlias = float | Literal["log"] | None


@dataclass(frozen=True)
class Settings:
    """What the core grows a tree by, and a file keeps: the options, checked and worked out."""

    min_leaf: int
    max_depth: int | None
    ordinal: tuple[str, ...]
    min_gain: float = 0.0
    fallback: Fallback = "stop"
    clip: float | None = None

    def for_core(
        self, training: Training
    ) -> tuple[list[StoredNumbers | tuple[Codes, int]], list[bool], Floats, Floats, int]:
        ordinal = set(self.ordinal)
        ordered = [name in ordinal for name in training.predictors.names]
        columns = training.predictors.for_core()
        return columns, ordered, training.y, training.weights, len(training.labels)

    def clipped(self, y: Floats) -> Floats:
        return y if self.clip is None else y.clip(-self.clip, self.clip)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GrowthOptions(ModelOptions):
    """The options that a tree and a forest share."""

    _fits_labels = True

    min_leaf: int | None = None
    max_depth: int | None = None
    ordinal: str | Sequence[str] = ()

    @property
    def _ordinal(self) -> tuple[str, ...]:
        if not isinstance(self.ordinal, str | list | tuple):
            raise SurveyError("A learner's ordinal takes column names, not a selector.")
        return (self.ordinal,) if isinstance(self.ordinal, str) else tuple(self.ordinal)

    def _settings(self, training: Training, default_min_leaf: int) -> Settings:
        if strangers := [name for name in self._ordinal if name not in training.predictors.names]:
            raise SurveyError(f"ordinal names {listing(strangers)}, which x does not include.")
        return Settings(
            default_min_leaf if self.min_leaf is None else check_count("min_leaf", self.min_leaf),
            None if self.max_depth is None else check_count("max_depth", self.max_depth, 0),
            self._ordinal,
        )

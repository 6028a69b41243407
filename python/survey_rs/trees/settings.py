"""The rules that a tree is grown by."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from survey_rs._errors import SurveyError, check_choice, check_count, check_number, listing
from survey_rs._frames import Codes, Floats
from survey_rs._models import Training

Fallback: TypeAlias = Literal["median", "stop"]
Clip: TypeAlias = float | Literal["log"] | None


@dataclass(frozen=True)
class Settings:
    """The options of a fit, with every default worked out."""

    min_leaf: int
    min_gain: float
    fallback: Fallback
    max_depth: int | None
    clip: float | None
    ordinal: tuple[str, ...]

    @classmethod
    def read(
        cls,
        training: Training,
        min_leaf: int,
        max_depth: int | None,
        ordinal: Collection[str],
        min_gain: float = 0.0,
        fallback: Fallback = "stop",
        clip: Clip = None,
    ) -> Self:
        check_choice("fallback", fallback, ("median", "stop"))
        names = (ordinal,) if isinstance(ordinal, str) else tuple(ordinal)
        if strangers := [name for name in names if name not in training.predictors.names]:
            raise SurveyError(f"ordinal names {listing(strangers)}, which x does not include.")
        return cls(
            check_count("min_leaf", min_leaf),
            check_number("min_gain", min_gain, 0, 1, ends="[]"),
            fallback,
            None if max_depth is None else check_count("max_depth", max_depth, 0),
            _read_clip(clip, training.height),
            names,
        )

    def for_core(
        self, training: Training
    ) -> tuple[list[Floats | tuple[Codes, int]], list[bool], Floats, Floats]:
        ordinal = set(self.ordinal)
        ordered = [name in ordinal for name in training.predictors.names]
        return training.predictors.for_core(), ordered, training.y, training.weights

    def clipped(self, y: Floats) -> Floats:
        return y if self.clip is None else y.clip(-self.clip, self.clip)


def _read_clip(clip: Clip, height: int) -> float | None:
    if isinstance(clip, str):
        check_choice("clip, unless a number,", clip, ("log",))
        return math.log(height)
    return None if clip is None else check_number("clip", clip, 0)

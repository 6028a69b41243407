"""Factors d that carry the volunteers to the population, and how a weighted sum then varies."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs.nonprob.local import Local
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.scores import Scores
from survey_rs.terms.matrix import ModelMatrix

#: A leverage is taken to be in step with the row's weight, up to this.
MAX_LEVERAGE = 0.5

#: Scores u on the volunteers and v on the reference: to first order, a statistic's error is that
#: of Σ s·u + Σ w·v, where s and w are the two samples' own weights.
Influence: TypeAlias = tuple[Scores, Scores]


class Weighting(ABC):
    """A fitted propensity. A volunteer's pseudo-weight is its own weight s times its factor d."""

    samples: Samples
    #: What the summary calls it.
    name: str

    @property
    @abstractmethod
    def factors(self) -> Floats: ...

    @property
    @abstractmethod
    def log_odds(self) -> tuple[Floats, Floats]:
        """The log odds of volunteering, up to a constant, for the sample and the reference."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of its coefficients."""

    @property
    def margins(self) -> ModelMatrix | None:
        """Over the distinct rows, the columns whose totals it was raked to, if any."""
        return None

    @abstractmethod
    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        """The pseudo-weights under one replicate of both samples."""

    @abstractmethod
    def pull_back(self, scores: Scores) -> Influence:
        """From scores that take the factors as known, to those that allow for their fit."""

    @cached_property
    def weights(self) -> Floats:
        return self.samples.weights * self.factors

    @cached_property
    def corrections(self) -> Floats:
        """Each volunteer's 1 − p, the finite population correction on its variance."""
        if self.samples.population_size is None:
            return np.ones(self.samples.height)
        return np.where(self.weights > 0, 1 - 1 / np.maximum(self.weights, 1), 1)

    def influence(self, z: Local) -> Influence:
        """That of each group's Σ s·d·z."""
        sample, reference = self.pull_back(Scores(z.scaled(self.factors)))
        # Each coefficient takes a row's worth of variation out of the scores, most from heavy rows.
        leverages = np.minimum(self.width * self.weights / self.weights.sum(), MAX_LEVERAGE)
        return sample.scaled(1 / np.sqrt(1 - leverages)), reference

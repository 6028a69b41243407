"""Factors d that carry the volunteers to the population, and how a weighted sum then varies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from survey_rs._frames import Floats
from survey_rs.nonprob.samples import Samples

#: Scores u on the volunteers and v on the reference: to first order, a statistic's error is that
#: of Σ s·u + Σ w·v, where s and w are the two samples' own weights.
Influence: TypeAlias = tuple[Floats, Floats]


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

    @abstractmethod
    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        """The pseudo-weights under one replicate of both samples."""

    @abstractmethod
    def influence(self, z: Floats, slopes: Floats | None = None) -> Influence:
        """That of Σ s·d·z. If only part of z moves with the propensity, `slopes` is that part."""

    @cached_property
    def weights(self) -> Floats:
        return self.samples.weights * self.factors

    def total_influence(self, z: Floats) -> Influence:
        """`influence` for a z whose weighted sum is not zero, so the weights' scale matters."""
        mean = np.average(z, weights=self.weights)
        (sample, reference), size = self.influence(z - mean), self._size_influence()
        return sample + mean * size[0], reference + mean * size[1]

    def _size_influence(self) -> Influence:
        """That of the weights' sum, which as a rule is set to the reference's."""
        return np.zeros(self.samples.height), np.ones(len(self.samples.reference_weights))


@dataclass(frozen=True, eq=False)
class Trimmed(Weighting):
    """Caps the weights at one of their quantiles, and spreads what is cut over the others."""

    inner: Weighting
    quantile: float

    @property
    def samples(self) -> Samples:  # type: ignore[override]
        return self.inner.samples

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.inner.name}, capped at the {self.quantile:g} quantile"

    @cached_property
    def factors(self) -> Floats:
        return self._capped_factors(self.inner.weights, np.ones(self.samples.height))

    @property
    def log_odds(self) -> tuple[Floats, Floats]:
        return self.inner.log_odds

    def refit(self, weights: Floats, reference_weights: Floats) -> Floats:
        pseudo = self.inner.refit(weights, reference_weights)
        return weights * self._capped_factors(pseudo, weights / self.samples.weights)

    def _capped_factors(self, pseudo: Floats, copies: Floats) -> Floats:
        """The factors after capping, where each row stands for `copies` volunteers."""
        used = np.flatnonzero(pseudo > 0)
        capped = np.zeros(len(pseudo))
        capped[used] = cap(pseudo[used] / copies[used], copies[used], self.quantile)
        return capped / self.samples.weights

    def influence(self, z: Floats, slopes: Floats | None = None) -> Influence:
        before = self.inner.factors
        scaled = z * np.divide(self.factors, before, out=np.zeros(len(z)), where=before > 0)
        free = self.weights < self.weights.max() * (1 - 1e-12)
        return self.inner.influence(scaled, scaled * free)

    def _size_influence(self) -> Influence:
        return self.inner.total_influence(np.ones(self.samples.height))


def cap(weights: Floats, copies: Floats, quantile: float) -> Floats:
    """min(c·weight, limit), with the c that keeps the total; equal weights if none can."""
    order = np.argsort(weights)
    ordered, counts = weights[order], copies[order]
    ends, total = np.cumsum(counts), float((weights * copies).sum())
    limit = ordered.take(ends.searchsorted(quantile * ends[-1] * (1 - 1e-12)), mode="clip")
    if limit * ends[-1] <= total:
        return np.full(len(weights), total / ends[-1])
    # Each choice of the last uncapped row gives a line in c; the capped total is the least of them.
    stretches = (total - limit * (ends[-1] - ends)) / np.cumsum(ordered * counts)
    return np.minimum(weights * stretches.max(), limit)


def effective_size(weights: Floats) -> float:
    """Kish's (Σ w)² / Σ w²."""
    shares = weights / weights.sum()
    return float(1 / np.square(shares).sum())

"""Any design as a bootstrap: replicates that vary about the sample as it does about the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from survey_rs._errors import SurveyError
from survey_rs._frames import Floats, Indices
from survey_rs._variance.published import Published
from survey_rs._variance.replication import Replication
from survey_rs._variance.scheme import Scheme

#: A weight within this share of its main weight from zero is a rounded zero.
ROUNDING = 1e-3


def resampled(scheme: Scheme, count: int, seed: int, *, signed: bool = False) -> Scheme:
    """The scheme with up to `count` replicates of equal scale.

    With `signed` weights there always are `count` of them. The scales sum to 1, unless the rule
    for a stratum with one cluster raises them.
    """
    published = scheme.replication
    if not isinstance(published, Published):
        return scheme.bootstrap(count, seed)
    if signed:
        mixture = _Mixture(scheme, np.full(count, 1 / count), seed)
        return replace(scheme, replication=mixture, steps=())
    if scheme.is_clustered and published.method != "bootstrap":
        return scheme.bootstrap(count, seed)
    return replace(scheme, replication=_stretched(published, scheme.base_weights, count))


def _stretched(published: Published, main: Floats, count: int) -> Published:
    """Undoes any shrinkage towards the main weights, as in Fay's method and the mean bootstrap."""
    total, columns = len(published.scales), []
    for column, scale in zip(published.columns[:count], published.scales, strict=False):
        # A bootstrap's scale is 1/R or 1/(R − 1), and its zeros must stay zeros under either.
        if abs(scale * total - 1) > 1.5 / (total - 1):
            column = main + np.sqrt(scale * total) * (column - main)
        if (column < -ROUNDING * main).any():
            raise SurveyError(
                f"This needs bootstrap or half-sample weights, and these {published.method!r} "
                "weights would turn negative if used as such. Build the Design from its strata and "
                "clusters instead."
            )
        columns.append(
            column if column.min() >= 0 else np.where(column > ROUNDING * main, column, 0)
        )
    scales = np.full(len(columns), 1 / len(columns))
    return replace(published, columns=tuple(columns), scales=scales)


@dataclass(frozen=True, eq=False)
class _Mixture(Replication):
    """Sums of all a scheme's deviations with random signs, which have their covariance."""

    is_published, method = True, "bootstrap"
    source: Scheme
    scales: Floats
    seed: int

    def weights(self, chosen: Sequence[int], start: Floats, rows: Indices | None) -> list[Floats]:
        source = replace(self.source, rows=rows)
        roots, sets = np.sqrt(source.replicates.scales), []
        for replicate in chosen:
            signs = np.random.default_rng([self.seed, replicate]).choice([-1, 1], len(roots))
            drawn = start.copy()
            for batch in source.replicate_batches():
                for position, weights in zip(batch, source.replicate_weights(batch), strict=True):
                    drawn += signs[position] * roots[position] * (weights - start)
            sets.append(drawn)
        return sets

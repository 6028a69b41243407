"""Which candidates a coefficient must be adjusted for, judged without looking at the outcome.

Leaving a candidate out moves a coefficient, in standard errors, by the candidate's own t statistic
times the partial correlation of the two. The selection keeps those with a large t; this finds
those with a large correlation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from survey_rs._frames import Bools, Floats
from survey_rs.regression.design_bic import rarer_class_size
from survey_rs.regression.inputs import GlmInputs
from survey_rs.terms.layout import Layout
from survey_rs.terms.matrix import dense

#: A fit's errors can be trusted with this many effective rows for each column, and this many of a
#: binary outcome's rarer class, so long as it leaves the clusters half their degrees of freedom.
ROWS_PER_COLUMN, EVENTS_PER_COLUMN, SHARE_OF_DF = 5, 10, 0.5
#: Beyond this many columns, leverage and replicates take minutes.
MAX_COLUMNS = 400
#: A candidate that was not selected has a t under about 4, so this moves a coefficient by 0.2 se.
NEGLIGIBLE_CORRELATION = 0.05
#: Correlations are measured on about this many values, but on enough rows to see that one.
MAX_VALUES, MIN_ROWS = 4_000_000, 5_000
#: A column with less than this share of its variance left is determined by those in the model.
DETERMINED = 1e-8


@dataclass(frozen=True, eq=False)
class Candidates:
    """The candidates' columns, centred and scaled so that their products are correlations."""

    columns: Floats
    #: Each column's variable.
    owners: np.ndarray
    effective_rows: float
    #: Per column, the share of its variance that lies between clusters, beyond that of chance.
    between: Floats
    df: float
    #: Per variable, the shares that it takes of the columns and of the degrees of freedom that a
    #: fit can spare.
    costs: Floats

    @classmethod
    def of(cls, inputs: GlmInputs, layout: Layout) -> Self:
        training, owners = inputs.training, layout.owners[1:]
        count = min(max(MAX_VALUES // layout.width, MIN_ROWS), training.height)
        drawn = np.random.default_rng(0).choice(training.height, count, replace=False)
        rows = np.sort(drawn).astype(np.uint32)
        shares = training.weights.take(rows) / training.weights.take(rows).sum()
        columns = dense(layout.matrix(training.predictors.take(rows)).blocks, count)
        # The first row is taken off too, so that a constant column is exactly zero.
        columns -= columns[0].copy()
        columns -= shares @ columns
        columns *= np.sqrt(shares)[:, None]
        norms = np.linalg.norm(columns, axis=0)
        columns /= np.where(norms > 0, norms, np.inf)

        between = _between_shares(columns, shares, training.scheme.clusters.take(rows))
        df = max(float(training.scheme.superpopulation().degrees_of_freedom), 1)
        weights = training.weights / training.weights.sum()
        room = min(
            1 / np.square(weights).sum() / ROWS_PER_COLUMN,
            rarer_class_size(inputs) / EVENTS_PER_COLUMN,
            MAX_COLUMNS,
        )
        taken = np.bincount(owners, between, len(layout.variables)) / (SHARE_OF_DF * df)
        costs = np.column_stack([layout.counts / max(room, 1), taken])
        return cls(columns, owners, 1 / np.square(shares).sum(), between, df, costs)

    def load(self, positions: Sequence[int]) -> float:
        """How much of what a fit can spare these variables take."""
        return float(self.costs[list(positions)].sum(0).max())

    def batches(self, positions: Sequence[int], most: float) -> Iterator[list[int]]:
        """These variables in runs, each of which has one variable or a load of at most `most`."""
        batch: list[int] = []
        for position in positions:
            if batch and self.load([*batch, position]) > most:
                yield batch
                batch = []
            batch.append(position)
        if batch:
            yield batch

    def predictors_of(self, targets: list[int], model: list[int], allowed: Bools) -> list[int]:
        """The `allowed` variables that predict any of the `targets` in `model`, given the rest.

        Each round adds every target column's best predictor. They may have a load of 1 in all.
        """
        added: list[int] = []
        allowed = allowed & ~np.isin(np.arange(len(allowed)), model)
        inside, products = np.zeros(0, np.intp), np.zeros((0, len(self.owners)))
        joining = model if targets else []
        while joining and allowed.any():
            columns = np.flatnonzero(np.isin(self.owners, joining))
            inside = np.append(inside, columns)
            products = np.vstack([products, self.columns[:, columns].T @ self.columns])
            strengths = self._strengths(inside, products, targets) * allowed
            joining = []
            for row in np.argsort(-strengths.max(1), kind="stable"):
                best = int(strengths[row].argmax())
                if strengths[row, best] > 1 and allowed[best]:
                    allowed[best] = False
                    if self.load([*added, best]) <= 1:
                        added.append(best)
                        joining.append(best)
        return added

    def _strengths(self, inside: np.ndarray, products: Floats, targets: list[int]) -> Floats:
        """Per target column and variable, the squared partial correlation over what matters.

        `products` holds the correlations of the columns `inside` the model with all.
        """
        from scipy.special import chdtrc, chdtri

        inverse = np.linalg.pinv(products[:, inside], DETERMINED, hermitian=True)
        slopes = inverse @ products
        left = 1 - (slopes * products).sum(0)
        is_target = np.isin(self.owners[inside], targets) & (inverse.diagonal() > 0)
        squares = slopes[is_target] ** 2 / inverse.diagonal()[is_target, None]
        squares /= np.where(left > DETERMINED, left, np.inf)
        shared = np.outer(self.between[inside[is_target]], self.between)
        chance = 1 / self.effective_rows + shared / self.df

        variables, starts, counts = np.unique(self.owners, return_index=True, return_counts=True)
        # The best of p variables of noise passes this about one time in four.
        bars = chdtri(counts, chdtrc(1, 2 * np.log(max(len(variables), 2)))) / counts
        bars = np.maximum(bars * np.add.reduceat(chance, starts, 1), NEGLIGIBLE_CORRELATION**2)
        strengths = np.zeros((len(squares), len(self.costs)))
        strengths[:, variables] = np.add.reduceat(squares, starts, 1) / bars
        return strengths


def sides_among(reads: Sequence[set[str]], positions: Sequence[int]) -> list[int]:
    """The variables that read some, but not all, of the columns of one at these `positions`.

    An interaction stands in for any side that it is not adjusted for.
    """
    products = [reads[at] for at in positions if len(reads[at]) > 1]
    return [at for at, read in enumerate(reads) if any(read < whole for whole in products)]


def _between_shares(columns: Floats, shares: Floats, clusters: np.ndarray) -> Floats:
    order = np.argsort(clusters, kind="stable")
    starts = np.unique(clusters[order], return_index=True)[1]
    if 2 * len(starts) > len(clusters):
        return np.zeros(columns.shape[1])
    totals = np.add.reduceat((columns * np.sqrt(shares)[:, None])[order], starts)
    sizes, squares = (np.add.reduceat(each[order], starts) for each in (shares, shares**2))
    by_chance = (squares / sizes).sum()
    return np.clip(((totals**2).T @ (1 / sizes) - by_chance) / (1 - by_chance), 0, 1)

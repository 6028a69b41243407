"""The calls into the XGBoost library. Rows that share a pattern of bins train as one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from survey_rs._errors import SurveyError, import_extra
from survey_rs._frames import Bools, Floats, Predictors
from survey_rs._jobs import check_cancelled
from survey_rs._models import Training
from survey_rs._models.learner import Constant, Fitted
from survey_rs.learners.bins import Bins, Positions

#: How many training rows stand in, in turn, for a value that the fit has not seen.
#: Their mean approximates that over all rows, and each costs one more prediction.
STAND_INS = 32
#: Rows are predicted this many at a time, with a look for Ctrl-C in between.
PREDICTION_ROWS = 16_384

Codes = NDArray[np.uint16]

#: The tuning, the folds and the models of other outcomes all read the same predictors.
_BINNED: WeakKeyDictionary[Predictors, tuple[Bins, Codes, Positions]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Table:
    """Training rows in XGBoost's terms.

    γ and λ are in the units of the weights and of y. So weights are divided by the `unit` that
    gives them mean 1, and a numeric y is standardized by `centre` and `sd`.
    """

    bins: Bins
    patterns: Codes
    places: Positions
    y: Floats
    binary: bool
    centre: float
    sd: float
    unit: float

    @classmethod
    def of(cls, training: Training, *, by_row: bool = False) -> Self:
        """With `by_row` each row is a pattern of its own, for XGBoost to draw from."""
        y, weights, binary = training.y, training.weights, training.is_binary
        centre = 0.0 if binary else float(np.average(y, weights=weights))
        sd = 1.0 if binary else float(np.sqrt(np.average((y - centre) ** 2, weights=weights)))
        bins, patterns, places = _binned(training.predictors)
        if by_row:
            # Sorted, so that the draws do not depend on the order of the rows.
            order = np.lexsort((weights, y, places))
            patterns, places = patterns.take(places.take(order), 0), np.argsort(order)
        scaled = (y - centre) / (sd or 1)
        return cls(bins, patterns, places, scaled, binary, centre, sd, float(weights.mean()))

    def collapse(self, weights: Floats) -> tuple[Codes, Floats, Floats]:
        """The patterns with weight, their weights and their mean y.

        Both losses have gradients linear in y, so these rows give the trees that all rows would.
        """
        totals = np.bincount(self.places, weights, len(self.patterns))
        sums = np.bincount(self.places, weights * self.y, len(self.patterns))
        kept = np.flatnonzero(totals)
        return self.patterns.take(kept, 0), totals[kept] / self.unit, sums[kept] / totals[kept]

    def fit(self, params: Mapping[str, Any], rounds: int, weights: Floats) -> Fitted:
        codes, totals, means = self.collapse(weights)
        if means.min() == means.max():
            return Constant(self.centre + self.sd * float(means[0]))
        booster = next(self._boost(params, codes, totals, means, [rounds]))
        seen = tuple(
            np.bincount(column, minlength=size + 2) > 0
            if cuts is None
            else np.append(np.ones(size, bool), (column == size).any())
            for column, size, cuts in zip(codes.T, self.bins.sizes, self.bins.cuts, strict=True)
        )
        ends = np.cumsum(totals)
        picks = ends.searchsorted((np.arange(STAND_INS) + 0.5) / STAND_INS * ends[-1])
        return Boosted(booster, self.bins, seen, codes[picks], self.centre, self.sd)

    def losses(
        self, params: Mapping[str, Any], stops: Sequence[int], weights: Floats, held: Bools
    ) -> Iterator[float]:
        """The weighted loss of the `held` rows, up to a constant, after each count of rounds."""
        codes, totals, means = self.collapse(np.where(held, weights, 0.0))
        matrix = _matrix(self.bins, codes)
        rest = self.collapse(np.where(held, 0.0, weights))
        for booster in self._boost(params, *rest, stops, [matrix]):
            # XGBoost caches this matrix's margins, so only the newest trees are evaluated.
            margin = booster.predict(matrix, output_margin=True, validate_features=False)
            margin = margin.astype(np.float64)
            partition = np.logaddexp(0, margin) if self.binary else margin**2 / 2
            yield 2 * float((totals * (partition - means * margin)).sum())

    def _boost(
        self,
        params: Mapping[str, Any],
        codes: Codes,
        totals: Floats,
        means: Floats,
        stops: Sequence[int],
        cached: Sequence[Any] = (),
    ) -> Iterator[Any]:
        """Yields one booster again and again, as it reaches each count of rounds."""
        xgboost = import_extra("xgboost", "xgboost")
        labels = np.clip(means, 0, 1) if self.binary else means
        start = float(np.average(labels, weights=totals))
        if self.binary:
            # The library refuses a start whose log odds are infinite.
            start = min(max(start, 1e-6), 1 - 1e-6)
        # XGBoost's sums depend on its thread count. Fits run side by side, with one thread each.
        fixed = {
            "objective": "binary:logistic" if self.binary else "reg:squarederror",
            "base_score": start,
            "nthread": 1,
        }
        matrix = _matrix(self.bins, codes, label=labels, weight=totals)
        try:
            booster = xgboost.Booster({**params, **fixed}, [matrix, *cached])
            for done in range(stops[-1]):
                check_cancelled()
                booster.update(matrix, done)
                if done + 1 in stops:
                    yield booster
        except xgboost.core.XGBoostError as error:
            raise SurveyError(f"XGBoost refused to fit: {str(error).splitlines()[0]}") from error


@dataclass(frozen=True, eq=False)
class Boosted(Fitted):
    """A booster over bin numbers, whose output is in units of `sd` about `centre`."""

    model: Any
    bins: Bins
    #: Per variable and code, whether the fit can place it.
    seen: tuple[Bools, ...]
    stand_ins: Codes
    centre: float
    sd: float

    def predict(self, predictors: Predictors) -> Floats:
        codes, places = self.bins.patterns(predictors)
        values = self._predict(codes)
        # XGBoost would send an unknown code down one fixed branch, as if it were a certain level.
        known = np.column_stack([s.take(c) for s, c in zip(self.seen, codes.T, strict=True)])
        strange = np.flatnonzero(~known.all(1))
        for start in range(0, len(strange), PREDICTION_ROWS):
            rows = strange[start : start + PREDICTION_ROWS]
            filled = np.where(known[rows, None], codes[rows, None], self.stand_ins)
            values[rows] = self._predict(np.concatenate(filled)).reshape(len(rows), -1).mean(1)
        return (self.centre + self.sd * values).take(places)

    def _predict(self, codes: Codes) -> Floats:
        values = np.empty(len(codes))
        for start in range(0, len(codes), PREDICTION_ROWS):
            check_cancelled()
            rows = slice(start, start + PREDICTION_ROWS)
            features = _features(self.bins, codes[rows])
            values[rows] = self.model.inplace_predict(features, validate_features=False)
        return values


def _binned(predictors: Predictors) -> tuple[Bins, Codes, Positions]:
    if predictors not in _BINNED:
        bins = Bins.learn(predictors)
        _BINNED[predictors] = bins, *bins.patterns(predictors)
    return _BINNED[predictors]


def _features(bins: Bins, codes: Codes) -> NDArray[np.float32]:
    return np.where(codes < np.array(bins.sizes), codes, np.float32(np.nan))


def _matrix(bins: Bins, codes: Codes, **columns: Floats) -> Any:
    types = ["c" if cuts is None else "q" for cuts in bins.cuts]
    return import_extra("xgboost", "xgboost").DMatrix(
        _features(bins, codes),
        # The library reads any types back into Python in every round.
        feature_types=types if "c" in types else None,
        enable_categorical=True,
        nthread=1,
        **columns,
    )

"""The XGBoost learner, and the cross-validation that chooses its settings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, check_count, check_number, listing
from survey_rs._frames import Floats, Indices
from survey_rs._models import Training
from survey_rs._models.learner import Fitted, Learner, Refit, RunOptions
from survey_rs._variance.kish import effective_size
from survey_rs.learners.booster import Table
from survey_rs.learners.constraints import by_position
from survey_rs.learners.crossfit import DEFAULT_FOLDS, default_folds

#: The values tried for a setting that is left open, in the order of the search.
CANDIDATES: dict[str, tuple[float, ...]] = {
    "max_depth": (2, 4, 6),
    "reg_lambda": (10.0, 100.0),
    "gamma": (0.0, 1.0),
    "rounds": (5, 10, 15, 20, 30, 40, 55, 75, 100, 130, 170, 220, 300, 400),
}
#: Boosting ends after this many counts of rounds in a row bring no better held-out loss.
#: One such count may be noise.
PATIENCE = 2
#: What a round must take off the mean loss, so that a flat curve does not run to its end.
LEAST_GAIN = 2e-6
#: The search uses as many of the five folds as it takes to hold out this many rows,
#: which rank the settings well enough; a large sample then pays for one fold alone.
HELD_OUT_ROWS = 1000
#: For low bias, boosting runs this many times as long as is best for single predictions.
LOW_BIAS_STRETCH = 3
#: A larger γ would prune those further trees away.
LOW_BIAS_GAMMAS = (0.0, 0.1)
#: A sample is large from so many effective rows in so many clusters. Its leaves then hold so many
#: rows that λ and γ hardly matter, and longer steps reach the same mean in half the rounds.
LARGE_ROWS, LARGE_CLUSTERS = 50_000, 100
LEARNING_RATE, LARGE_LEARNING_RATE = 0.25, 0.5

_OURS = {
    *CANDIDATES,
    *("min_split_loss", "lambda", "eta", "learning_rate", "n_estimators", "num_boost_round"),
    *("objective", "base_score", "scale_pos_weight", "nthread", "n_jobs", "seed", "random_state"),
}


@dataclass(frozen=True)
class XGBoost(Learner):
    """Boosted trees from the XGBoost library, which minimize Σ w·deviance + Σ_trees (γ T + λ‖ω‖²).

    T counts a tree's leaves and ω holds their scores. The deviance is squared error, or twice the
    log loss for a binary outcome. Weights are scaled to mean 1 and a numeric outcome to variance 1,
    so γ and λ mean the same in any units. Each of the first four settings is one value, a list to
    choose from by cross-validation, or None for a standard list.

    Args:
        gamma: γ, the least fall in the penalized deviance, to second order, for which a leaf is
            split. That is twice the gain as XGBoost's paper defines it.
        reg_lambda: λ, the ridge penalty on the leaves' scores.
        max_depth: The most cuts on the way to a leaf.
        rounds: The number of trees.
        learning_rate: The share of each tree's scores that is added to the model. By default
            0.25, or 0.5 where `rounds` is chosen for a mean from 50,000 rows or more.
        params: Further parameters for the library, such as `{"subsample": 0.8}`, which draws rows.
            Constraints name the predictors, or go by their order in `x`:
            `{"monotone_constraints": {"age": 1}, "interaction_constraints": [["age", "sex"]]}`.
            A category cannot be monotone.

    Examples:
        >>> sv.learners.XGBoost(gamma=0, reg_lambda=[1, 10], max_depth=3)
        XGBoost(max_depth=3, reg_lambda=(1, 10), gamma=0)
    """

    _: KW_ONLY
    gamma: float | Sequence[float] | None = None
    reg_lambda: float | Sequence[float] | None = None
    max_depth: int | Sequence[int] | None = None
    rounds: int | Sequence[int] | None = None
    learning_rate: float | None = None
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)
    #: After tuning: a row per setting tried, with its held-out loss above the best one's.
    trials: pl.DataFrame | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        for name in CANDIDATES:
            if isinstance(given := getattr(self, name), Iterable):
                object.__setattr__(self, name, tuple(given))
            if not self._candidates(name):
                raise SurveyError(f"{name} is an empty list. Give a value, or leave it out.")
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate, 0, 1, ends="(]")
        if not isinstance(self.params, Mapping):
            raise SurveyError(f"params must be a dict; got {type(self.params).__name__}.")
        object.__setattr__(self, "params", dict(self.params))
        if taken := sorted(_OURS & set(self.params)):
            raise SurveyError(
                f"params cannot set {listing(taken)}. Use this learner's own arguments, and the "
                "threads= and seed= of the function that it is passed to."
            )

    def _tuned(self, training: Training, run: RunOptions, *, low_bias: bool = False) -> "XGBoost":
        """Searches one setting at a time, keeping the best so far for the others."""
        if not self._is_open:
            return self
        options = {name: self._candidates(name) for name in CANDIDATES}
        if low_bias and self.gamma is None:
            options["gamma"] = list(LOW_BIAS_GAMMAS)
        rate = self.learning_rate or LEARNING_RATE
        if low_bias and self.rounds is None and is_large(training):
            if self.learning_rate is None:
                rate = LARGE_LEARNING_RATE
                options["rounds"] = [math.ceil(n * LEARNING_RATE / rate) for n in options["rounds"]]
            unset = [name for name in ("reg_lambda", "gamma") if getattr(self, name) is None]
            options |= {name: options[name][:1] for name in unset}
        stops = sorted(set(options.pop("rounds")))
        folds = default_folds(training, run.seed)
        needed = math.ceil(HELD_OUT_ROWS * DEFAULT_FOLDS / training.height)
        used = range(min(int(folds.max()) + 1, needed))
        search = _Search(self._table(training), training.weights, folds, stops)
        first = {name: values[0] for name, values in options.items()}
        best = replace(self, rounds=None, learning_rate=rate, **first)
        curves: dict[XGBoost, Floats] = {}
        for name, values in options.items():
            fresh = [c for c in (replace(best, **{name: v}) for v in values) if c not in curves]
            items = [(c._params(training, run.seed), fold) for c in fresh for fold in used]
            found = iter(run.repeat(_Search.curve, search, items, f"Tuning {name}"))
            curves |= {c: np.sum([next(found) for _ in used], 0) for c in fresh}
            best = min(curves, key=lambda candidate: curves[candidate].min())
        stretch = LOW_BIAS_STRETCH if low_bias and self.rounds is None else 1
        chosen = replace(best, rounds=stretch * stops[curves[best].argmin()])
        held = training.weights[folds < len(used)].sum() / search.table.unit
        object.__setattr__(chosen, "trials", _trials(curves, stops, held))
        return chosen

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in (*CANDIDATES, "learning_rate")}
        given["params"] = self.params or None
        return f"XGBoost({', '.join(f'{k}={v!r}' for k, v in given.items() if v is not None)})"

    def _refitter(self, training: Training, seed: int = 0) -> Refit:
        if self._is_open:
            return super()._refitter(training, seed)
        params, rounds = self._params(training, seed), self._candidates("rounds")[0]
        return partial(self._table(training).fit, params, rounds)

    def _fit_varying(self, training: Training, seed: int) -> Fitted:
        return self._tuned(training, RunOptions(seed))._refitter(training, seed)(training.weights)

    @property
    def _is_open(self) -> bool:
        return any(len(self._candidates(name)) > 1 for name in CANDIDATES)

    def _candidates(self, name: str) -> list[Any]:
        given = getattr(self, name)
        values = CANDIDATES[name] if given is None else given
        values = values if isinstance(values, tuple) else (values,)
        if name in ("max_depth", "rounds"):
            return [check_count(name, v, 1, 30 if name == "max_depth" else 100_000) for v in values]
        return [check_number(name, value, 0, 1e30, ends="[]") for value in values]

    def _table(self, training: Training) -> Table:
        return Table.of(training, by_row=self.params.get("subsample", 1) != 1)

    def _params(self, training: Training, seed: int) -> dict[str, Any]:
        searched = {
            name: self._candidates(name)[0] for name in ("gamma", "reg_lambda", "max_depth")
        }
        given = by_position(self.params, training.predictors.variables)
        return {
            **given,
            **searched,
            "eta": self.learning_rate or LEARNING_RATE,
            "seed": seed % 2**31,
        }


def is_large(training: Training) -> bool:
    """A binary outcome's rows count by its variance, so that a rare one needs more of them."""
    rows = effective_size(training.weights)
    if training.is_binary:
        share = float(np.average(training.y, weights=training.weights))
        rows *= 4 * share * (1 - share)
    clusters = np.count_nonzero(np.bincount(training.scheme.clusters))
    return bool(rows >= LARGE_ROWS and clusters >= LARGE_CLUSTERS)


@dataclass(frozen=True, eq=False)
class _Search:
    table: Table
    weights: Floats
    folds: Indices
    stops: list[int]

    def curve(self, item: tuple[dict[str, Any], int]) -> Floats:
        """One fold's loss at each count of rounds; past an early end, the last one seen."""
        params, fold = item
        losses: list[float] = []
        held = self.folds == fold
        price = LEAST_GAIN * self.weights[held].sum() / self.table.unit
        for loss in self.table.losses(params, self.stops, self.weights, held):
            losses.append(loss + price * self.stops[len(losses)])
            if len(losses) - 1 - np.argmin(losses) >= PATIENCE:
                break
        return np.array(losses + losses[-1:] * (len(self.stops) - len(losses)))


def _trials(curves: Mapping[XGBoost, Floats], stops: list[int], weight: float) -> pl.DataFrame:
    least = min(curve.min() for curve in curves.values())
    rows = [
        {name: getattr(candidate, name) for name in CANDIDATES}
        | {"rounds": stops[curve.argmin()], "excess_loss": (curve.min() - least) / weight}
        for candidate, curve in curves.items()
    ]
    return pl.DataFrame(rows)

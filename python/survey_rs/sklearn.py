"""scikit-learn estimators over our models, for pipelines and searches.

`fit` takes the design as arrays: `sample_weight`, `strata` and `clusters`. The fitted `model_`
keeps none of the respondents' rows. A Polars or pandas `X` may hold categories and nulls.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, import_extra
from survey_rs._frames import Floats, Unseen, collect
from survey_rs._jobs import using_threads
from survey_rs._models import FittedModel, prepare
from survey_rs.design import Design
from survey_rs.regression import PenalizedOptions
from survey_rs.regression.families import FamilyName, labels_taken
from survey_rs.regression.options import Penalty, Tune
from survey_rs.trees import fit_forest, fit_tree

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

__all__ = ["ForestRegressor", "PenalizedClassifier", "PenalizedRegressor", "TreeRegressor"]


@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Its fields are its parameters, which scikit-learn reads from the constructor."""

    categorical: tuple[str, ...] = ()
    unseen: Unseen = "average"
    threads: int | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, strata: Any = None, clusters: Any = None
    ) -> Self:
        """Fits `model_` under the design that the last three arguments describe.

        Args:
            X: The predictors, with a row for each respondent: an array or a frame.
            y: Each row's outcome.
            sample_weight: Each row's sampling weight.
            strata: Each row's stratum.
            clusters: Each row's first-stage cluster.

        Examples:
            >>> from survey_rs.sklearn import TreeRegressor
            >>> schools = sv.datasets.load("apistrat")
            >>> X, y = schools["meals", "ell"], schools["api00"]
            >>> estimator = TreeRegressor().fit(X, y, schools["pw"], strata=schools["stype"])
        """
        frame = self._frame(X, reset=True)
        if y is None:
            raise SurveyError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = self._target(check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None))
        given = {"weights": sample_weight, "strata": strata, "clusters": clusters}
        columns = {
            role: column_or_1d(values) for role, values in given.items() if values is not None
        }
        check_consistent_length(np.empty(frame.height), y, *columns.values())
        roles: dict[str, Any] = {role: role for role in columns}
        scheme = Design({"y": y, **columns}, **roles).scheme
        target = "y"
        while target in frame.columns:
            target += "_"
        design = Design._assemble(frame.with_columns(pl.Series(target, y)), scheme)
        options = self.get_params()
        del options["unseen"]
        with using_threads(options.pop("threads")):
            model = self._fit(design, target, frame.columns, **options)
        self.model_ = model._for_estimator()
        return self

    def _predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        frame = self._frame(X, reset=False)
        frame.columns = [variable.name for variable in self.model_.variables]
        return self.model_._predict_frame(frame, self.unseen)

    def _frame(self, X: Any, *, reset: bool) -> pl.DataFrame:
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return collect(X).clone()
        # These types stay as they are, since a cast to float64 could change a value.
        kept = [np.float64, np.float32, np.int64, np.uint64]
        values = validate_data(self, X, reset=reset, dtype=kept, ensure_all_finite="allow-nan")
        return collect({f"x{j}": column for j, column in enumerate(values.T)})

    def _target(self, y: np.ndarray) -> Floats:
        return y.astype(np.float64)

    @abstractmethod
    def _fit(self, design: Design, y: str, x: list[str], **options: Any) -> FittedModel: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        """Each row's predicted mean.

        Args:
            X: Rows with the columns that `fit` had.

        Examples:
            >>> from survey_rs.sklearn import TreeRegressor
            >>> schools = sv.datasets.load("apistrat")
            >>> X, y = schools["meals", "ell"], schools["api00"]
            >>> estimator = TreeRegressor(max_depth=0).fit(X, y, sample_weight=schools["pw"])
            >>> estimator.predict(X[:1]).round()
            array([662.])
        """
        return self._predict(X)


@dataclass(eq=False, repr=False, kw_only=True)
class TreeRegressor(_Regressor):
    """`fit_tree` as an estimator. A 0/1 outcome gives shares.

    Args:
        categorical: Columns of numbers that are codes.
        unseen: For a level that the fit did not see: `"raise"` an error, or predict from the other
            columns (`"average"`).
        threads: By default, every core. The result is the same at any count.
        min_leaf: The fewest rows in a leaf; by default ⌈n^0.55⌉.
        min_gain: As in `fit_tree`.
        fallback: As in `fit_tree`.
        max_depth: The most cuts on the way to a leaf.

    Examples:
        >>> from survey_rs.sklearn import TreeRegressor
        >>> schools = sv.datasets.load("apistrat")
        >>> X, y = schools["meals", "ell"], schools["api00"]
        >>> estimator = TreeRegressor(max_depth=1).fit(X, y, sample_weight=schools["pw"])
        >>> estimator.model_.leaves["rule"].to_list()
        ['meals <= 46', 'meals > 46']
    """

    min_leaf: int | None = None
    min_gain: float = 0.01
    fallback: str = "median"
    max_depth: int | None = None

    def _fit(self, design: Design, y: str, x: list[str], **options: Any) -> FittedModel:
        return fit_tree(design, y, x, **options)


@dataclass(eq=False, repr=False, kw_only=True)
class ForestRegressor(_Regressor):
    """`fit_forest` as an estimator. A 0/1 outcome gives shares.

    Args:
        categorical: Columns of numbers that are codes.
        unseen: For a level that the fit did not see: `"raise"` an error, or predict from the other
            columns (`"average"`).
        threads: By default, every core. The result is the same at any count.
        trees: How many trees to grow.
        min_leaf: As in `fit_forest`.
        max_features: As in `fit_forest`.
        max_depth: The most cuts on the way to a leaf.
        seed: Fixes the draws of clusters and of variables.

    Examples:
        >>> from survey_rs.sklearn import ForestRegressor
        >>> schools = sv.datasets.load("apistrat")
        >>> X, y = schools["meals", "ell"], schools["api00"]
        >>> estimator = ForestRegressor(trees=20).fit(X, y, sample_weight=schools["pw"])
        >>> estimator.model_.importance["variable"][0]
        'meals'
    """

    trees: int = 500
    min_leaf: int | None = None
    max_features: int | float | None = None
    max_depth: int | None = None
    seed: int = 0

    def _fit(self, design: Design, y: str, x: list[str], **options: Any) -> FittedModel:
        return fit_forest(design, y, x, **options)


@dataclass(eq=False, repr=False, kw_only=True)
class _Penalized(_Estimator):
    penalty: Penalty = "scad"
    lambdas: tuple[float, ...] | None = None
    tune: Tune = "design_bic"
    keep: tuple[str, ...] = ()
    seed: int = 0

    @property
    def _family(self) -> FamilyName:
        return "gaussian"

    def _fit(self, design: Design, y: str, x: list[str], **options: Any) -> FittedModel:
        """As a learner: where the classes separate, the last finite model still predicts."""
        categorical, several = options.pop("categorical"), labels_taken(self._family)
        training = prepare(design, y, x, categorical=categorical, several=several)
        seed = options.pop("seed")
        return PenalizedOptions(family=self._family, **options)._fit_varying(training, seed).model


class PenalizedRegressor(_Regressor, _Penalized):
    """Gaussian `fit_penalized` as an estimator. Nulls get indicators, so every row is predicted.

    Args:
        categorical: Columns of numbers that are codes.
        unseen: For a level that the fit did not see: `"raise"` an error, or predict from the other
            columns (`"average"`).
        threads: By default, every core. The result is the same at any count.
        penalty: `"scad"`, `"lasso"`, `"mcp"` or `"bridge"`.
        lambdas: The values to fit; by default, 100 from the empty model down.
        tune: `"design_bic"`, `"bic"` or `"cv"`, as in `fit_penalized`.
        keep: Columns that are always in the model, with no penalty.
        seed: Fixes the folds.

    Examples:
        >>> from survey_rs.sklearn import PenalizedRegressor
        >>> schools = sv.datasets.load("apistrat")
        >>> X, y = schools["meals", "ell"], schools["api00"]
        >>> estimator = PenalizedRegressor().fit(X, y, sample_weight=schools["pw"])
        >>> estimator.model_.selected
        ['meals']
    """


class PenalizedClassifier(ClassifierMixin, _Penalized):  # type: ignore[misc]
    """Logistic or multinomial `fit_penalized` as an estimator. Nulls get indicators.

    Args:
        categorical: Columns of numbers that are codes.
        unseen: For a level that the fit did not see: `"raise"` an error, or predict from the other
            columns (`"average"`).
        threads: By default, every core. The result is the same at any count.
        penalty: `"scad"`, `"lasso"`, `"mcp"` or `"bridge"`.
        lambdas: The values to fit; by default, 100 from the empty model down.
        tune: `"design_bic"`, `"bic"` or `"cv"`, as in `fit_penalized`.
        keep: Columns that are always in the model, with no penalty.
        seed: Fixes the folds.

    Examples:
        >>> from survey_rs.sklearn import PenalizedClassifier
        >>> schools = sv.datasets.load("apistrat")
        >>> X, y = schools["meals", "ell"], schools["awards"]
        >>> estimator = PenalizedClassifier().fit(X, y, sample_weight=schools["pw"])
        >>> estimator.classes_.tolist()
        ['No', 'Yes']
    """

    @property
    def _family(self) -> FamilyName:
        return "binomial" if len(self.classes_) == 2 else "multinomial"

    def predict_proba(self, X: Any) -> Floats:
        """Each row's chance of each of `classes_`.

        Args:
            X: Rows with the columns that `fit` had.

        Examples:
            >>> from survey_rs.sklearn import PenalizedClassifier
            >>> schools = sv.datasets.load("apistrat")
            >>> X, y = schools["meals", "ell"], schools["awards"]
            >>> estimator = PenalizedClassifier().fit(X, y, sample_weight=schools["pw"])
            >>> estimator.predict_proba(X[:1]).round(2)
            array([[0.36, 0.64]])
        """
        shares = self._predict(X)
        chances = np.zeros((len(shares), len(self.classes_)))
        # The model lacks any class that had no weight.
        fitted = [int(code) for code in self.model_.outcome.levels] or [0, 1]
        chances[:, fitted] = shares if shares.ndim == 2 else np.column_stack([1 - shares, shares])
        return chances

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class.

        Args:
            X: Rows with the columns that `fit` had.

        Examples:
            >>> from survey_rs.sklearn import PenalizedClassifier
            >>> schools = sv.datasets.load("apistrat")
            >>> X, y = schools["meals", "ell"], schools["awards"]
            >>> estimator = PenalizedClassifier().fit(X, y, sample_weight=schools["pw"])
            >>> estimator.predict(X[:1]).tolist()
            ['Yes']
        """
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _target(self, y: np.ndarray) -> Floats:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise SurveyError("y has one class, so there is nothing to predict.")
        return codes.astype(np.float64)

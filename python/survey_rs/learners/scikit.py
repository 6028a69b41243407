"""Any scikit-learn estimator that takes `sample_weight`, as a learner."""

import inspect
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from survey_rs._errors import SurveyError, import_extra
from survey_rs._frames import Floats, Predictors
from survey_rs._jobs import thread_count
from survey_rs._models import Training
from survey_rs._models.learner import Fitted, Learner
from survey_rs.terms.matrix import Block, Numbers, dense
from survey_rs.terms.term import Category, Number, Products, Term, with_nulls

#: The estimator gets a dense matrix, of at most this many cells (8 GB).
MAX_CELLS = 1_000_000_000


@dataclass(frozen=True, repr=False)
class Scikit(Learner):
    """Fits clones of `estimator` to a matrix with a 0/1 column per level, and weights of mean 1.

    The weights go to a pipeline's last step or, if any part asks for them by `set_fit_request`,
    to all the parts that do.
    """

    estimator: Any

    def __post_init__(self) -> None:
        _weight_argument(self.estimator)

    @property
    def _label(self) -> str:
        return type(self.estimator).__name__

    def __repr__(self) -> str:
        return repr(self.estimator)

    def _fit_varying(self, training: Training, seed: int) -> Fitted:
        base = import_extra("sklearn.base", "sklearn")
        model = base.clone(self.estimator)
        classifies = base.is_classifier(model)
        if classifies and not (training.is_binary and hasattr(model, "predict_proba")):
            raise SurveyError(
                f"{type(model).__name__} is a classifier, which needs a binary outcome and a "
                f"predict_proba method. For {training.outcome.name!r}, pass a regressor."
            )
        model.set_params(**_run_settings(model, seed))
        encoding = _Encoding.learn(training)
        routed = _requests_weights(model)
        argument = "sample_weight" if routed else _weight_argument(model)
        weights = {argument: training.weights / training.weights.mean()}
        y = training.y.astype(np.int64) if classifies else training.y.copy()
        # scikit-learn's settings are per thread, so the caller's would reach only some fits.
        routing = import_extra("sklearn", "sklearn").config_context(enable_metadata_routing=routed)
        with _our_threads(), routing:
            model.fit(encoding.matrix(training.predictors), y, **weights)
        return _FittedEstimator(model, encoding, classifies, training.is_binary)


@dataclass(frozen=True, eq=False)
class _Encoding:
    """A column per number, and per level that has rows. Any other value stands at their means.

    Splines and interactions have their own columns, as in a regression.
    A variable with nulls in the training rows has one more column, which marks them.
    """

    terms: list[Term]
    marks_nulls: tuple[bool, ...]

    @classmethod
    def learn(cls, training: Training) -> Self:
        predictors, weights = training.with_terms().predictors, training.weights
        terms: list[Term] = []
        for variable, values in zip(predictors.variables, predictors.columns, strict=True):
            if variable.is_category:
                present = np.flatnonzero(np.bincount(values, weights)[: len(variable.levels)])
                terms.append(Category.learn(variable, values, weights, present.tolist(), False))
            else:
                kind = Products if variable.factors else Number
                terms.append(kind.learn(variable, values, weights, indicated=False))
        return cls(terms, with_nulls(predictors))

    def matrix(self, predictors: Predictors) -> Floats:
        predictors = predictors.arranged([term.variable for term in self.terms])
        blocks: list[Block] = []
        for position, term in enumerate(self.terms):
            blocks += term.encode(predictors.columns[position], predictors.has_nulls[position])
            if self.marks_nulls[position]:
                blocks.append(Numbers(predictors.is_null(position).astype(float)))
        if predictors.height * (width := sum(block.width for block in blocks)) > MAX_CELLS:
            raise SurveyError(
                f"A scikit-learn estimator would need {predictors.height:,} rows by {width:,} "
                f"columns; the limit is {MAX_CELLS:,} cells. Merge levels, or use another learner."
            )
        return dense(blocks, predictors.height)


@dataclass(frozen=True, eq=False)
class _FittedEstimator(Fitted):
    model: Any
    encoding: _Encoding
    classifies: bool
    binary: bool

    def predict(self, predictors: Predictors) -> Floats:
        matrix = self.encoding.matrix(predictors)
        predict = self.model.predict_proba if self.classifies else self.model.predict
        with _our_threads():
            raw = predict(matrix)[:, 1] if self.classifies else predict(matrix)
        values = np.asarray(raw, np.float64).reshape(predictors.height)
        if not np.isfinite(values).all():
            raise SurveyError(f"{type(self.model).__name__} predicted NaN or infinity.")
        return np.clip(values, 0, 1) if self.binary else values


def _our_threads() -> Any:
    return import_extra("threadpoolctl", "sklearn").threadpool_limits(thread_count(), "openmp")


def _requests_weights(estimator: Any) -> bool:
    """Whether any part of `estimator` asks for the weights through metadata routing."""
    routing = import_extra("sklearn.utils.metadata_routing", "sklearn")
    try:
        requests = routing.get_routing_for_object(estimator)
    except NotImplementedError:  # As AdaBoost answers.
        return False
    if not requests.consumes("fit", ["sample_weight"]):
        return False
    steps = getattr(estimator, "steps", None)
    inner = steps[-1][1] if steps else getattr(estimator, "estimator", None)
    takes_weights = "sample_weight" in inspect.signature(estimator.fit).parameters
    if inner is not None and not takes_weights and not _requests_weights(inner):
        raise SurveyError(
            f"{type(inner).__name__} does not request sample_weight, so it would ignore the "
            "weights. Call its set_fit_request(sample_weight=True)."
        )
    return True


def _weight_argument(estimator: Any) -> str:
    if steps := getattr(estimator, "steps", None):
        return f"{steps[-1][0]}__{_weight_argument(steps[-1][1])}"
    # A wrapper, such as a grid search, hands its keywords to the estimator inside it.
    parameters = inspect.signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return "sample_weight"
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        inner = getattr(estimator, "estimator", None)
        return "sample_weight" if inner is None else _weight_argument(inner)
    raise SurveyError(
        f"{type(estimator).__name__}.fit takes no sample_weight, so it would ignore the weights. "
        "Use an estimator that does."
    )


def _run_settings(model: Any, seed: int) -> dict[str, int]:
    """The seed and the thread count, for each part of `model` that leaves them open."""
    ours = {"random_state": seed % 2**32, "n_jobs": 1}
    # XGBoost and LightGBM read n_jobs=None as every core; to scikit-learn's own it means one.
    if type(model).__module__.startswith("sklearn."):
        del ours["n_jobs"]
    names = {name: name.rpartition("__")[2] for name, v in model.get_params().items() if v is None}
    return {name: ours[last] for name, last in names.items() if last in ours}

"""One regression from its fits to several imputed copies, by Rubin's rules."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Columns
from survey_rs._frames.columns import as_list
from survey_rs._frames.formula import TermName
from survey_rs._inference.pooled import average, between_copies
from survey_rs._jobs import repeat
from survey_rs.pooling import Imputed
from survey_rs.regression.inference import Inference

#: A regression with the fields `estimates`, `aliasing`, `inference` and `copies`.
Model = TypeVar("Model", bound=Any)


def fit_pooled(
    fit: Callable[..., Model],
    imputed: Imputed,
    x: Columns,
    progress: bool | None,
    executor: Executor | None,
) -> Model:
    """`fit(copy, x=x)` on every copy, as one model of the same class.

    It has no rows of its own, so that nothing can take one copy for the whole.
    """
    x = as_list(x)
    if any(isinstance(item, TermName) for item in x):
        # Coefficients can be averaged only if every copy has the same knots.
        x = [variable.item for variable in _fit_copy((fit, imputed, x), 0).variables]
    where: dict[str, Any] = {"progress": progress, "executor": executor}
    fits = repeat(
        _fit_copy, (fit, imputed, x), range(len(imputed.designs)), label="Copies", **where
    )
    for number, other in enumerate(fits[1:], 2):
        _check_same_terms(fits[0], other, number)
    estimates = [each.estimates for each in fits]
    return replace(
        fits[0],
        estimates=average(estimates),
        inference=_pooled_inference([each.inference for each in fits], between_copies(estimates)),
        n=round(np.mean([each.n for each in fits])),
        dropped=round(np.mean([each.dropped for each in fits])),
        training=None,
        isolating=(),
        copies=tuple(fits),
    )


def without_copies(model: Model) -> Model:
    """A pooled model as it is saved. What gives a respondent away in any copy may do so in it."""
    found = [each._without_rows().isolating for each in model.copies]
    isolating = None if None in found else tuple(dict.fromkeys(n for each in found for n in each))
    return replace(model, copies=(), isolating=isolating)


def _fit_copy(shared: tuple[Callable[..., Model], Imputed, Columns], copy: int) -> Model:
    fit, imputed, x = shared
    try:
        return fit(imputed.designs[copy], x=x)
    except SurveyError as error:
        if copy == 0:
            raise
        raise SurveyError(f"In imputed copy {copy + 1}: {error}") from error


def _check_same_terms(first: Any, other: Any, number: int) -> None:
    def meaning(fit: Any) -> list[str]:
        """What each coefficient stands for, in order."""
        levels = (f"{v.name}={level}" for v in (fit.outcome, *fit.variables) for level in v.levels)
        idle = fit.layout.terms(~fit._estimable)
        return [fit.family, *levels, *fit.layout.labels["term"], *(f"no {term}" for term in idle)]

    own, others = meaning(first), meaning(other)
    if own != others:
        differing = listing(sorted({*own} ^ {*others})) or "in their order"
        raise SurveyError(
            f"Imputed copies 1 and {number} give different terms ({differing}), so their "
            "coefficients cannot be pooled. Merge rare levels, or give all copies one Enum."
        )


def _pooled_inference(copies: Sequence[Inference], between: np.ndarray) -> Inference:
    def combined(name: str, combine: Callable[[list[Any]], Any]) -> Any:
        """A record of arrays, from that of each copy."""
        records = [getattr(copy, name) for copy in copies]
        if None in records:
            return None
        fields = {field: [vars(each)[field] for each in records] for field in vars(records[0])}
        return replace(records[0], **{field: combine(each) for field, each in fields.items()})

    return replace(
        copies[0],
        covariance=average([copy.covariance for copy in copies]) + between.T @ between,
        df=float(average([copy.df for copy in copies])),
        single_cluster=combined("single_cluster", np.logical_or.reduce),
        adjustments=combined("adjustments", average),
        between=between,
    )

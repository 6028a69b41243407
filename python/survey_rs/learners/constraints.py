"""XGBoost's constraints, from the predictors' names to the positions that the library knows.

The library sees bin numbers. They rise with the values, so a direction carries over.
"""

import ast
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Variable


def by_position(params: Mapping[str, Any], variables: Sequence[Variable]) -> dict[str, Any]:
    """`params`, with any constraints in the text form that the library reads."""
    translated, names = dict(params), [variable.name for variable in variables]
    if (given := params.get("monotone_constraints")) is not None:
        signs = _signs(given, variables)
        translated["monotone_constraints"] = f"({','.join(map(str, signs))})"
    if (given := params.get("interaction_constraints")) is not None:
        option = "interaction_constraints"
        groups = [
            [_position(option, member, names) for member in _items(option, group)]
            for group in _items(option, given)
        ]
        translated[option] = json.dumps(groups)
    return translated


def _signs(given: Any, variables: Sequence[Variable]) -> list[int]:
    option, names = "monotone_constraints", [variable.name for variable in variables]
    signs = [0] * len(variables)
    pairs = given.items() if isinstance(given, Mapping) else enumerate(_items(option, given))
    for predictor, sign in pairs:
        position = _position(option, predictor, names)
        if sign not in (-1, 0, 1):
            raise SurveyError(f"{option} takes 1, 0 or -1; got {sign!r} for {names[position]!r}.")
        if sign and variables[position].is_category:
            raise SurveyError(
                f"{option} cannot apply to {names[position]!r}, since XGBoost gives a category's "
                "levels no order. Code them as numbers."
            )
        signs[position] = int(sign)
    return signs


def _items(option: str, given: Any) -> list[Any]:
    """The items of a list, or of its text, such as `"(1, 0)"`."""
    items = given
    if isinstance(given, str) and given.lstrip().startswith(("(", "[")):
        # The brackets make a list of `"(1)"` too.
        with suppress(SyntaxError, ValueError):
            items = ast.literal_eval(f"[{given.strip()[1:-1]}]")
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise SurveyError(f"{option} needs a list in place of {given!r}.")
    return list(items)


def _position(option: str, predictor: object, names: list[str]) -> int:
    if isinstance(predictor, str) and predictor in names:
        return names.index(predictor)
    if isinstance(predictor, Integral) and 0 <= int(predictor) < len(names):
        return int(predictor)
    raise SurveyError(
        f"{option} refers to predictor {predictor!r}. Give a name from x, or a position in it "
        f"counting from 0: {listing(names)}."
    )

"""The options that define a penalized path."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

import numpy as np

from survey_rs._errors import SurveyError, check_choice, check_count, check_number

Penalty: TypeAlias = Literal["scad", "lasso", "mcp", "bridge"]
Tune: TypeAlias = Literal["design_bic", "bic", "cv"]

MAX_LAMBDAS = 10_000
#: A few given values are wanted for their own sake, and cost little to solve this much closer.
FEW_LAMBDAS, FEW_LAMBDAS_TOLERANCE = 20, 1e-3

#: Per penalty: its name in print, the option that shapes it, the default, and the least value.
#: 3.7 is Fan and Li's choice for SCAD, and 3 the customary one for MCP.
_PENALTIES = {
    "scad": ("SCAD", "a", 3.7, 2.0),
    "mcp": ("MCP", "a", 3.0, 1.0),
    "bridge": ("Bridge", "power", 0.5, 0.0),
    "lasso": ("Lasso", None, 1.0, 0.0),
}


@dataclass(frozen=True)
class PathOptions:
    """A penalty and its grid. The core reads these fields by name."""

    penalty: Penalty
    #: `a` for SCAD and MCP, and the power for the bridge.
    shape: float
    #: The positions of the variables that are not penalized.
    keep: tuple[int, ...]
    #: In falling order, or None for `n_lambdas` values down from λ_max.
    lambdas: tuple[float, ...] | None
    n_lambdas: int
    tol: float

    def __post_init__(self) -> None:
        _, option, _, least = _PENALTIES[self.penalty]
        check_number(
            option or "shape", self.shape, least, 2 if option == "power" else 1e9, ends="(]"
        )
        check_count("n_lambdas", self.n_lambdas, 2, MAX_LAMBDAS)
        check_number("tol", self.tol, 0, 0.1, ends="(]")

    @classmethod
    def read(
        cls,
        penalty: Penalty,
        shapes: dict[str, float | None],
        keep: Iterable[int],
        lambdas: float | Iterable[float] | None,
        n_lambdas: int,
        tol: float,
    ) -> Self:
        """From the user's arguments; `shapes` holds `a` and `power`."""
        check_choice("penalty", penalty, get_args(Penalty))
        _, option, shape, _ = _PENALTIES[penalty]
        for name, value in shapes.items():
            if value is not None and name != option:
                raise SurveyError(f"penalty={penalty!r} has no {name}=. Leave it out.")
            shape = shape if value is None else check_number(name, value)
        grid = None if lambdas is None else _read_lambdas(lambdas)
        tol = check_number("tol", tol, 0, 0.1, ends="(]")
        if grid and len(grid) <= FEW_LAMBDAS:
            tol *= FEW_LAMBDAS_TOLERANCE
        count = check_count("n_lambdas", n_lambdas, 2, MAX_LAMBDAS)
        return cls(penalty, shape, tuple(sorted(keep)), grid, count, tol)

    @property
    def selects(self) -> bool:
        return self.penalty != "bridge" or self.shape <= 1

    @property
    def title(self) -> str:
        title, option, default, _ = _PENALTIES[self.penalty]
        plain = self.shape == default and option != "power"
        return title if plain else f"{title} ({option} = {self.shape:g})"


def _read_lambdas(lambdas: float | Iterable[float]) -> tuple[float, ...]:
    lambdas = lambdas.tolist() if isinstance(lambdas, np.ndarray) else lambdas
    values = list(lambdas) if isinstance(lambdas, Iterable) else [lambdas]
    if not 1 <= len(values) <= MAX_LAMBDAS:
        raise SurveyError(f"lambdas takes 1 to {MAX_LAMBDAS:,} values; got {len(values):,}.")
    checked = {check_number("each of lambdas", value, 0, 1e150, ends="[]") for value in values}
    return tuple(sorted(checked, reverse=True))

"""The options that define a penalized path."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from survey_rs._errors import check_count, check_number

Penalty: TypeAlias = Literal["scad", "lasso", "mcp", "bridge"]
Tune: TypeAlias = Literal["design_bic", "bic", "cv"]

MAX_LAMBDAS = 10_000

#: Per penalty: its name in print, the option that shapes it, the default, and the least value.
#: 3.7 is Fan and Li's choice for SCAD, and 3 the customary one for MCP.
PENALTIES = {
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
        _, option, _, least = PENALTIES[self.penalty]
        most = 2 if option == "power" else 1e9
        check_number(option or "shape", self.shape, least, most, ends="(]")
        check_count("n_lambdas", self.n_lambdas, 2, MAX_LAMBDAS)
        check_number("tol", self.tol, 0, 0.1, ends="(]")

    @property
    def selects(self) -> bool:
        return self.penalty != "bridge" or self.shape <= 1

    @property
    def levels_off(self) -> bool:
        """Whether large coefficients are free of the penalty, and so end at their refit."""
        return self.penalty in ("scad", "mcp")

    @property
    def title(self) -> str:
        title, option, default, _ = PENALTIES[self.penalty]
        plain = self.shape == default and option != "power"
        return title if plain else f"{title} ({option} = {self.shape:g})"

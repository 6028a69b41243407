"""Questions that only some were asked, and the order of filling that follows from them."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from survey_rs._errors import SurveyError, listing
from survey_rs._frames import Outcome


def read_routes(
    where: Mapping[str, Outcome] | None, wanted: Sequence[str]
) -> Mapping[str, Outcome]:
    where = {} if where is None else where
    if not isinstance(where, Mapping):
        raise SurveyError(
            "where maps a column to the rows that were asked it, as in "
            f'{{"cigarettes": pl.col("smokes")}}; got {type(where).__name__}.'
        )
    if strangers := [name for name in where if name not in wanted]:
        raise SurveyError(f"where names {listing(strangers)}, which y does not include.")
    return where


def routing_order(
    names: Sequence[str], reads: Mapping[str, Sequence[str]]
) -> tuple[list[str], dict[str, set[str]]]:
    """The columns with each after those that route it, and all that each one routes."""
    filters = {name: [n for n in reads.get(name, ()) if n in names] for name in names}
    try:
        order = list(TopologicalSorter(filters).static_order())
    except CycleError as error:
        raise SurveyError(
            f"In where, {listing(dict.fromkeys(error.args[1]))} is routed by itself. Say who was "
            "asked it by earlier questions alone."
        ) from None
    followers: dict[str, set[str]] = {name: set() for name in names}
    for name in reversed(order):
        for earlier in filters[name]:
            followers[earlier] |= {name, *followers[name]}
    return order, followers

"""The labelled groups that `by` makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from survey_rs._frames import Bools, Indices, Outcome, cross, factorize
from survey_rs._frames.columns import read_column
from survey_rs._frames.levels import key_strings
from survey_rs._variance import NO_GROUP, Grouping


@dataclass(frozen=True, eq=False)
class Domains:
    """The groups that the names and expressions `by` make, and a row of `keys` to label each."""

    by: Sequence[Outcome]
    groups: Grouping
    keys: pl.DataFrame

    @classmethod
    def read(cls, frame: pl.DataFrame, by: Sequence[Outcome]) -> Self:
        if not by:
            return cls(by, Grouping.single(frame.height), pl.DataFrame())
        codes, keys = cross([read_column(frame, item, "by") for item in by])
        return cls(by, Grouping(codes, keys.height), keys)

    def place_among(self, others: "Domains") -> Indices:
        """Each group's number among `others` with the same labels, or `NO_GROUP`."""
        numbers = {key: number for number, key in enumerate(others._labels())}
        return np.array([numbers.get(key, NO_GROUP) for key in self._labels()], np.uint32)

    def regrouped(self, others: "Domains") -> Grouping:
        """These rows in the groups of `others`, matched by label."""
        return Grouping(self.place_among(others).take(self.groups.codes), others.groups.count)

    def describe(self, which: Bools, most: int = 5) -> str:
        return describe_groups(self.keys, which, most)

    def _labels(self) -> list[tuple[str | None, ...]]:
        columns = []
        for key in self.keys:
            codes, labels = factorize(key.cast(pl.UInt8) if key.dtype == pl.Boolean else key)
            texts = [*key_strings(labels), None]
            columns.append([texts[code] for code in codes])
        return list(zip(*columns, strict=True)) or [()]


def describe_groups(keys: pl.DataFrame, which: Bools, most: int = 5) -> str:
    """Names the groups where `which` is true, for a message."""
    if not keys.width:
        return "the whole domain"
    chosen = keys.filter(pl.Series(which))
    names = "; ".join(describe_key(key) for key in chosen.head(most).iter_rows(named=True))
    return names if chosen.height <= most else f"{names} and {chosen.height - most:,} more"


def describe_key(key: dict[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in key.items())

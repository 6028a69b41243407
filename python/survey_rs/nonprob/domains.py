"""The groups that `by` makes, in both samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from survey_rs._errors import SurveyError, listing, warn
from survey_rs._frames import Floats
from survey_rs._jobs import check_cancelled
from survey_rs.design.estimators import Cells
from survey_rs.design.results import Domains
from survey_rs.design.scheme import Grouping
from survey_rs.nonprob.samples import Samples
from survey_rs.nonprob.splines import splines_of

#: Each group takes a pass over both samples.
MAX_GROUPS = 20_000


@dataclass(frozen=True, eq=False)
class Domain:
    """One group: each volunteer's membership, from 0 to 1, and each reference row's, 0 or 1."""

    members: Floats
    inside: Floats
    #: The degrees of freedom that the volunteers' clusters leave.
    df: float


@dataclass(frozen=True, eq=False)
class Partition:
    """Groups for each sample that has the `by` columns."""

    samples: Samples
    sample: Grouping | None
    reference: Grouping

    @classmethod
    def of_reference(cls, samples: Samples, domains: Domains) -> Self:
        """The reference's groups, with the volunteers placed in them by label."""
        frame, groups = samples.sources.sample.data, domains.groups
        if not set(domains.keys.columns) <= set(frame.columns):
            return cls(samples, None, groups)
        own = Domains.read(frame, domains.keys.columns)
        codes = own.place_among(domains).take(own.groups.codes.take(samples.rows))
        return cls(samples, Grouping(codes, groups.count), groups)

    def __iter__(self) -> Iterator[Domain]:
        for group, df in enumerate(self.sample_sizes[2]):
            check_cancelled()
            inside = (self.reference.codes == group).astype(np.float64)
            if self.sample is None:
                # A volunteer then belongs by its chance of being in the group, given x.
                yield Domain(splines_of(self.samples).project(inside).clip(0, 1), inside, df)
            else:
                yield Domain((self.sample.codes == group).astype(np.float64), inside, df)

    @cached_property
    def sample_sizes(self) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Per group: volunteers, clusters and degrees of freedom; all of them if unknown."""
        scheme = self.samples.scheme
        if self.sample is not None:
            return scheme.sizes(self.sample)
        rows, clusters, df = scheme.sizes(Grouping.single(self.samples.height))
        count = self.reference.count
        return rows.repeat(count), clusters.repeat(count), df.repeat(count)

    @cached_property
    def reference_cells(self) -> Cells:
        return Cells.of(self.samples.reference_scheme, self.reference)


def read_domains(frame: pl.DataFrame, by: Sequence[str]) -> Domains:
    domains = Domains.read(frame, by)
    if domains.groups.count > MAX_GROUPS:
        raise SurveyError(
            f"by makes {domains.groups.count:,} groups; the limit is {MAX_GROUPS:,}. Merge some."
        )
    return domains


def warn_of_unknown_groups(samples: Samples, by: Sequence[str]) -> None:
    if absent := [name for name in by if name not in samples.sources.sample.data.columns]:
        warn(
            f"The volunteers have no column {listing(absent)}, so its groups can differ only "
            "through x. Any direct link to the outcome is missed, and is not in the intervals."
        )

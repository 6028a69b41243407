"""A regression's sampling error, and tests of whole variables."""

from dataclasses import asdict, dataclass
from itertools import compress
from typing import Self

import numpy as np
import polars as pl

from survey_rs._errors import listing, warn
from survey_rs._frames import Floats, to_series
from survey_rs._inference import Part
from survey_rs._inference.joint import FTest, pooled_df, rao_scott, wald
from survey_rs._storage import Record, attributes
from survey_rs.regression.hypothesis import Hypothesis
from survey_rs.regression.leverage import CoefficientAdjustments
from survey_rs.regression.single_cluster import SingleClusterTerms


@dataclass(frozen=True, eq=False)
class Inference:
    """The coefficients' design covariance (NaN if there is none), and its degrees of freedom."""

    covariance: Floats
    df: float
    #: The number of replicates behind it; 0 for linearization.
    replicates: int
    single_cluster: SingleClusterTerms
    census: bool
    #: The rule for intervals and tests, and what the adjusted one found.
    intervals: str
    adjustments: CoefficientAdjustments | None

    def check(self, width: int) -> None:
        if self.covariance.shape != (width, width) or not self.df >= 0:
            raise ValueError("the covariance does not match the columns")
        if {flags.shape for flags in vars(self.single_cluster).values()} != {(width,)}:
            raise ValueError("the terms in one cluster do not match the columns")
        if self.adjustments:
            self.adjustments.check(width)

    def part(self, measured: np.ndarray) -> Part:
        """The error of each coefficient, which is known for the `measured` ones."""
        variances = np.where(measured, self.covariance.diagonal().clip(0), np.nan)
        if self.adjustments is None:
            return Part(variances, np.full(len(variances), self.df))
        df = np.where(measured, self.adjustments.df, np.nan)
        return Part(variances, df, adjusted=variances * self.adjustments.inflations)

    def tests(self, estimates: Floats, hypotheses: dict[str, Hypothesis]) -> pl.DataFrame:
        """A row for each labelled hypothesis."""
        tests = [self._test(estimates, hypothesis) for hypothesis in hypotheses.values()]
        f, numerators, denominators = np.array(tests, np.float64).T
        singular = (
            "the design is a census, whose coefficients have no sampling error. To test the "
            "process behind the population, leave out fpc="
            if self.census
            else f"its coefficients' covariance is singular, with {self.df:g} degrees of freedom"
        )
        empty = "each coefficient rests on one cluster, or is shared with another variable"
        for cause, failed in [(singular, np.isnan(f) & (numerators > 0)), (empty, numerators == 0)]:
            if labels := list(compress(hypotheses, failed)):
                warn(f"No test of {listing(labels)}: {cause}. The result is null.")
        figures = {"f": f, "df_numerator": numerators, "df_denominator": denominators}
        figures["p_value"] = np.array([test.p_value for test in tests])
        labelled = pl.Series("variables", list(hypotheses))
        return pl.DataFrame([labelled, *map(to_series, figures, figures.values())])

    def _test(self, estimates: Floats, hypothesis: Hypothesis) -> FTest:
        values, columns, known = (
            hypothesis.contrasts(estimates),
            hypothesis.columns,
            self.adjustments,
        )
        if self.census or not len(values) or not (known.df[columns].any() if known else self.df):
            return FTest(np.nan, len(values), self.df)
        covariance = hypothesis.covariance(self.covariance)
        if known is None:
            return wald(values, covariance, self.df)
        # One coefficient has the test that its row of the table shows.
        is_alone = len(values) == 1 and hypothesis.bases[0] < 0
        inflations = known.inflations if is_alone else known.joint_inflations
        df = pooled_df((known.df if is_alone else known.joint_df)[columns])
        covariance = covariance * inflations[columns].mean()
        return rao_scott(values, covariance, hypothesis.covariance(known.working), df, self.df)

    def record(self) -> Record:
        same = attributes(self, ("covariance", "df", "replicates", "census", "intervals"))
        adjustments = self.adjustments and asdict(self.adjustments)
        return same | asdict(self.single_cluster) | {"adjustments": adjustments}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        same = dict(record)
        terms = SingleClusterTerms(same.pop("in_one_cluster"), same.pop("reference_in_one_cluster"))
        found = same.pop("adjustments")
        adjustments = found and CoefficientAdjustments(**found)
        return cls(**same, single_cluster=terms, adjustments=adjustments)

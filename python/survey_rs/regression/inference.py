"""A regression's sampling error, and tests of whole variables."""

from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from survey_rs._errors import listing, warn
from survey_rs._frames import Floats, to_series
from survey_rs._inference import Estimate, Part
from survey_rs._inference.joint import FTest, pooled_df, rao_scott, wald
from survey_rs._inference.pooled import imputation_part
from survey_rs._inference.rubin import IMPUTATION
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
    #: Of a pooled fit, a row per imputed copy. Their cross-products are a part of `covariance`.
    between: Floats | None = None

    def check(self, width: int) -> None:
        if self.covariance.shape != (width, width) or not self.df >= 0:
            raise ValueError("the covariance does not match the columns")
        if {flags.shape for flags in vars(self.single_cluster).values()} != {(width,)}:
            raise ValueError("the terms in one cluster do not match the columns")
        if self.adjustments:
            self.adjustments.check(width)
        if self.between is not None and (len(self.between) < 2 or self.between.shape[1] != width):
            raise ValueError("the imputed copies do not match the columns")

    def take(self, columns: np.ndarray) -> Self:
        """That of these coefficients, which a mask picks."""

        def taken(figures: Any) -> Any:
            arrays = vars(figures).items()
            return replace(figures, **{name: a[np.ix_(*[columns] * a.ndim)] for name, a in arrays})

        return replace(
            self,
            covariance=self.covariance[np.ix_(columns, columns)],
            single_cluster=taken(self.single_cluster),
            adjustments=self.adjustments and taken(self.adjustments),
        )

    def part(self, measured: np.ndarray) -> Part:
        """The error of each coefficient, which is known for the `measured` ones."""
        variances = np.where(measured, self.covariance.diagonal().clip(0), np.nan)
        if self.adjustments is None:
            return Part(variances, np.full(len(variances), self.df))
        df = np.where(measured, self.adjustments.df, np.nan)
        return Part(variances, df, adjusted=variances * self.adjustments.inflations)

    def parts(self, whole: Part, gradients: Floats | None = None) -> dict[str, Part]:
        """By source, the error of the coefficients, or of functions with these `gradients`."""
        if self.between is None:
            return {"sample": whole}
        between = self.between if gradients is None else self.between @ gradients.T
        added = imputation_part(between, self.intervals)
        within = (whole.variances - added.variances).clip(0)
        sample = replace(whole, variances=within, adjusted=within * whole.inflation)
        return {"sample": sample, IMPUTATION: added}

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
        if self.between is not None:
            shares = np.nan_to_num(self._errors().missing_info)  # type: ignore[arg-type]
            tested = (hypothesis.columns for hypothesis in hypotheses.values())
            figures["missing_info"] = np.array(
                [shares[c].sum() / (len(c) or np.nan) for c in tested]
            )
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
            df = self.df if self.between is None else pooled_df(self._errors().df[columns])
            return wald(values, covariance, df)
        # One coefficient has the test that its row of the table shows.
        is_alone = len(values) == 1 and hypothesis.bases[0] < 0
        inflations = known.inflations if is_alone else known.joint_inflations
        df = pooled_df(self._errors(known.df if is_alone else known.joint_df).df[columns])
        # The copies' spread has no leverage to make up for.
        between = hypothesis.contrasts(
            np.zeros((1, len(estimates))) if self.between is None else self.between
        )
        added = between.T @ between
        covariance = (covariance - added) * inflations[columns].mean() + added
        return rao_scott(values, covariance, hypothesis.covariance(known.working), df, self.df)

    def _errors(self, df: Floats | None = None) -> Estimate:
        """The errors of all the coefficients, whose sampling part has these `df`."""
        whole = self.part(np.ones(len(self.covariance), bool))
        parts = self.parts(whole if df is None else replace(whole, df=df))
        return Estimate.of(np.zeros(len(self.covariance)), parts)

    def record(self) -> Record:
        same = attributes(
            self, ("covariance", "df", "replicates", "census", "intervals", "between")
        )
        adjustments = self.adjustments and asdict(self.adjustments)
        return same | asdict(self.single_cluster) | {"adjustments": adjustments}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        same = dict(record)
        terms = SingleClusterTerms(same.pop("in_one_cluster"), same.pop("reference_in_one_cluster"))
        found = same.pop("adjustments")
        adjustments = found and CoefficientAdjustments(**found)
        return cls(**same, single_cluster=terms, adjustments=adjustments)

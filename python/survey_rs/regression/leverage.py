"""What a regression's intervals and tests allow for few or uneven clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._inference.joint import pooled_df
from survey_rs._jobs import thread_count
from survey_rs._variance import Grouping
from survey_rs._variance.leverage import Adjustment, raised_replicate_variances, usable_df
from survey_rs.regression.covariance import coefficient_scores
from survey_rs.regression.defects import Aliasing
from survey_rs.regression.hypothesis import Hypothesis
from survey_rs.regression.inputs import GlmInputs
from survey_rs.terms.layout import Layout


@dataclass(frozen=True, eq=False)
class CoefficientAdjustments:
    """Per coefficient, the factor on its variance and its effective degrees of freedom."""

    inflations: Floats
    df: Floats
    #: The same for a test of its whole variable, which must not depend on the reference level.
    joint_inflations: Floats
    joint_df: Floats
    #: Their covariance, up to a constant, were the rows independent and the family true.
    working: Floats

    @classmethod
    def of(
        cls,
        fitted: GlmInputs,
        layout: Layout,
        aliasing: Aliasing,
        factors: Sequence[Hypothesis],
        variances: Floats,
        df: float,
    ) -> Self:
        """`fitted` has the fit as its offset, and `factors` are the tests of its categories.

        `variances` and `df` are those of the classic rule.
        """
        scheme, width = fitted.training.scheme, layout.width
        levels = [_levels_against_their_mean(layout, factor) for factor in factors]
        contrasts = np.vstack([np.eye(width), *(contrasts for contrasts, _ in levels)])
        resolve = aliasing.resolve(np.eye(width)).T
        resolved = contrasts @ resolve if aliasing.pinned else contrasts
        figures, working = _core.glm_leverage(
            fitted, scheme.first_random_stage(), resolved, thread_count()
        )
        working = resolve @ working @ resolve.T if aliasing.pinned else working
        plain, adjusted, effective = figures.T
        ratios = np.divide(adjusted, plain, out=np.ones(len(plain)), where=plain > 0).clip(1)
        own, own_df = ratios[:width], effective[:width]
        joint, joint_df, start = own.copy(), own_df.copy(), width
        for factor, (_, shares) in zip(factors, levels, strict=True):
            # A level's part in the test's degrees of freedom is one less its share.
            rows, parts = slice(start, start := start + len(shares)), 1 - shares
            joint[factor.columns] = np.average(ratios[rows], weights=parts)
            joint_df[factor.columns] = pooled_df(effective[rows], parts)

        if scheme.replication:
            raised = raised_replicate_variances(variances, plain[:width], adjusted[:width])
        else:
            # The variance of later stages has no leverage to make up for.
            raised = variances + (own - 1) * np.fmin(variances, plain[:width])
        inflations = np.divide(raised, variances, out=np.ones(width), where=variances > 0)
        still_wanted = np.divide(inflations - 1, own - 1, out=np.ones(width), where=own > 1)
        joint = 1 + (joint - 1) * still_wanted

        if scheme.steps:
            steps = Adjustment.of_steps(scheme, of_ratios=True)
            (raised,) = steps.variances(
                scheme,
                lambda: coefficient_scores(fitted, aliasing),
                Grouping.single(len(fitted.y)),
                variances[None],
            )
            by_steps = np.divide(raised, variances, out=np.ones(width), where=variances > 0)
            inflations, joint = inflations * by_steps, joint * by_steps
            own_df, joint_df = steps.reduced(own_df), steps.reduced(joint_df)
        nominal = _df_of_levels(fitted, layout, df) if scheme.hides_clusters else np.full(width, df)
        own_df, joint_df = (usable_df(scheme, each, nominal) for each in (own_df, joint_df))
        return cls(inflations, own_df, joint, joint_df, working)

    def check(self, width: int) -> None:
        by_column = (self.inflations, self.df, self.joint_inflations, self.joint_df)
        if {a.shape for a in by_column} != {(width,)} or self.working.shape != (width, width):
            raise ValueError("the adjustments do not match the columns")


def _levels_against_their_mean(layout: Layout, factor: Hypothesis) -> tuple[Floats, Floats]:
    """A contrast for each level that a test compares, and the level's share of their weight."""
    columns, base = factor.columns, factor.bases[0]
    levels = np.zeros((len(columns) + 1, layout.width))
    levels[np.arange(len(columns)), columns] = 1
    if base < 0:
        base_share = 1 - layout.means[layout.owners == layout.owners[columns[0]]].sum()
    else:
        levels[-1, base], base_share = 1, layout.means[base]
    shares = np.append(layout.means[columns], base_share)
    shares /= shares.sum()
    return levels - shares @ levels, shares


def _df_of_levels(fitted: GlmInputs, layout: Layout, df: float) -> Floats:
    """Published replicates show how few clusters a level has, by their rank in its rows."""
    predictors, scheme = fitted.training.predictors, fitted.training.scheme
    found = np.full(layout.width, df)
    for position, variable in enumerate(layout.variables):
        start, count = layout.starts[position], int(layout.counts[position])
        values = predictors.columns[position]
        if not variable.is_category:
            if not ((values == 0) | (values == 1) | np.isnan(values)).all():
                continue
            values = np.nan_to_num(values, nan=2)
        codes = np.minimum(values, count).astype(np.uint32)
        reference, *levels = scheme.sizes(Grouping(codes, count + 1))[2]
        found[start : start + count] = np.minimum(levels, reference)
        if variable.is_category:
            found[0] = min(found[0], reference)
    return found

"""What a regression's intervals and tests allow for few or uneven clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from survey_rs import _core
from survey_rs._frames import Floats
from survey_rs._inference.joint import pooled_df
from survey_rs._jobs import thread_count
from survey_rs._variance import Grouping, Scheme, batches
from survey_rs._variance.expansion import Expansion
from survey_rs._variance.leverage import Adjustment, raised_replicate_variances, usable_df
from survey_rs.regression.covariance import influence_steps, scores_along
from survey_rs.regression.defects import Aliasing
from survey_rs.regression.hypothesis import Hypothesis
from survey_rs.regression.influence import PASSES_PER_COLUMN, coordinate_scores
from survey_rs.regression.inputs import GlmInputs
from survey_rs.terms.labels import MultinomialLayout
from survey_rs.terms.layout import Layout
from survey_rs.terms.products import least_in_cells

#: A class of a binary outcome is rare if it has less than this share of the rows.
RARE = 0.1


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
        """`fitted` has the fit as its offset, and `factors` are the joint tests of its variables.

        `variances` and `df` are those of the classic rule.
        """
        scheme, width = fitted.training.scheme, layout.width
        levels = [_against_their_means(layout, factor) for factor in factors]
        contrasts = np.vstack([np.eye(width), *(contrasts for contrasts, _ in levels)])
        figures, working = _core.glm_leverage(
            fitted, scheme.first_random_stage(), aliasing.contrasts(contrasts), thread_count()
        )
        working = aliasing.resolve(aliasing.resolve(working).T)
        plain, adjusted, effective = figures.T
        ratios = np.divide(adjusted, plain, out=np.ones(len(plain)), where=plain > 0).clip(1)
        own, own_df = ratios[:width], effective[:width]
        joint, joint_df, start = own.copy(), own_df.copy(), width
        for factor, (_, parts) in zip(factors, levels, strict=True):
            rows = slice(start, start := start + len(parts))
            joint[factor.columns] = np.average(ratios[rows], weights=parts)
            joint_df[factor.columns] = pooled_df(effective[rows], parts)
        if isinstance(layout, MultinomialLayout):
            own_df = np.fmin(own_df, _df_of_equations(fitted)[layout.equations])
        own_df = np.minimum(own_df, df_of_rare_class(fitted))
        if (events := fitted.training.events) is not None:
            # The score is a sum over the events, which may lie in fewer clusters than expected.
            of_events = _df_of_classes(fitted, events, 2)[1]
            own_df, joint_df = np.fmin(own_df, of_events), np.fmin(joint_df, of_events)

        if scheme.replication:
            raised = raised_replicate_variances(variances, plain[:width], adjusted[:width])
        else:
            # The variance of later stages has no leverage to make up for.
            raised = variances + (own - 1) * np.fmin(variances, plain[:width])
        inflations = np.divide(raised, variances, out=np.ones(width), where=variances > 0)
        still_wanted = np.divide(inflations - 1, own - 1, out=np.ones(width), where=own > 1)
        joint = 1 + (joint - 1) * still_wanted

        if scheme.steps:
            steps, by_steps = raised_by_steps(fitted, aliasing, np.eye(width), variances)
            inflations, joint = inflations * by_steps, joint * by_steps
            own_df, joint_df = steps.reduced(own_df), steps.reduced(joint_df)
        nominal = np.full(width, df)
        if scheme.hides_clusters:
            nominal = _df_of_levels(fitted, layout.plain, df)[layout.columns]
        own_df, joint_df = (usable_df(scheme, each, nominal) for each in (own_df, joint_df))
        return cls(inflations, own_df, joint, joint_df, working)

    def check(self, width: int) -> None:
        by_column = (self.inflations, self.df, self.joint_inflations, self.joint_df)
        if {a.shape for a in by_column} != {(width,)} or self.working.shape != (width, width):
            raise ValueError("the adjustments do not match the columns")


def raised_by_steps(
    fitted: GlmInputs, aliasing: Aliasing, contrasts: Floats, variances: Floats
) -> tuple[Adjustment, Floats]:
    """What the steps of the weights add, and their factor on each of these contrasts' variances."""
    scheme, everyone = fitted.training.scheme, Grouping.single(len(fitted.y))
    steps, raised = Adjustment.of_steps(scheme, of_ratios=True), np.empty(len(variances))
    of_coefficients = cache(partial(influence_steps, fitted, aliasing))

    def scores(batch: range) -> list[Floats]:
        return scores_along(fitted, contrasts[batch] @ of_coefficients())

    def from_covariance(on: Scheme, factors: Floats | None, pulled_back: Floats | None) -> Floats:
        multiples = contrasts @ of_coefficients()
        shared = coordinate_scores(fitted, multiples.shape[1]).times(factors)
        return np.einsum("ej,ej->e", multiples @ shared.covariance(on, pulled_back), multiples)

    if len(contrasts) > PASSES_PER_COLUMN * contrasts.shape[1] and Expansion.suits(scheme.steps):
        raised = steps.raised(scheme, from_covariance, variances)
    else:
        for batch in batches(len(contrasts), max(len(fitted.y), 8 * contrasts.shape[1])):
            own = variances[None, batch]
            raised[batch] = steps.variances(scheme, partial(scores, batch), everyone, own)[0]
    return steps, np.divide(raised, variances, out=np.ones(len(raised)), where=variances > 0)


def _against_their_means(layout: Layout, factor: Hypothesis) -> tuple[Floats, Floats]:
    """Contrasts that span a test and have no reference, and their parts in its df."""
    plain, equations = layout.plain, layout.equations[factor.columns]
    columns, base = layout.columns[factor.columns[equations == equations[0]]], factor.bases[0]
    owner = plain.owners[columns[0]]
    contrasts, parts = np.equal.outer(columns, plain.columns) * 1.0, np.ones(len(columns))
    if plain.variables[owner].is_category:
        reference = (plain.columns == layout.columns[base]) * float(base >= 0)
        share = layout.means[base] if base >= 0 else 1 - plain.means[plain.owners == owner].sum()
        levels = np.vstack([contrasts, reference])
        contrasts, parts = _centred(levels, np.append(plain.means[columns], share))
    contrasts = contrasts[:, layout.columns]
    if not isinstance(layout, MultinomialLayout):
        return contrasts, parts
    tested = np.append(0, np.unique(equations) + 1)
    labels = np.equal.outer(tested, layout.equations + 1) * 1.0
    of_labels, label_parts = _centred(labels, layout.shares[tested])
    both = of_labels[:, None] * contrasts
    return both.reshape(-1, layout.width), np.outer(label_parts, parts).ravel()


def _centred(levels: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Each level against their mean. Its part in their degrees of freedom is one less its share."""
    shares = shares / shares.sum()
    return levels - shares @ levels, 1 - shares


def _df_of_equations(fitted: GlmInputs) -> Floats:
    """An equation is known no better than a mean in its own label, or in the first.

    The working model spreads a label over every cluster, but a rare one has its rows in a few.
    """
    df = _df_of_classes(fitted, fitted.y, fitted.label_count)
    return np.fmin(df[1:], df[0])


def df_of_rare_class(fitted: GlmInputs) -> float:
    """The most that a contrast has if a binary outcome is rare, or nearly certain; else infinity.

    The working model spreads both classes over every cluster, but a rare one has its rows in a few.
    Only the unsteadiness that a mean has in that class beyond the other counts.
    """
    y = fitted.training.y
    if not fitted.training.is_binary or RARE <= (share := y.mean()) <= 1 - RARE:
        return np.inf
    common, rare = _df_of_classes(fitted, y if share < RARE else 1 - y, 2)
    return float(1 / (1 / rare - 1 / common)) if rare < common else np.inf


def _df_of_classes(fitted: GlmInputs, classes: np.ndarray, count: int) -> Floats:
    """Those of a mean in each class of the outcome."""
    scheme, labels = fitted.training.scheme, Grouping(classes.astype(np.uint32), count)
    df = Adjustment.of_domains(scheme, labels, np.ones(len(fitted.y))).df
    if scheme.hides_clusters:
        df = np.fmin(df, scheme.sizes(labels)[2])
    return df.clip(1)


def _df_of_levels(fitted: GlmInputs, layout: Layout, df: float) -> Floats:
    """Published replicates show how few clusters a level has, by their rank in its rows."""
    predictors, scheme = fitted.training.predictors, fitted.training.scheme
    found = np.full(layout.width, df)

    def df_by_code(codes: np.ndarray, count: int) -> Floats:
        return scheme.sizes(Grouping(codes.astype(np.uint32), count))[2]

    for position, variable in enumerate(layout.variables):
        start, count = layout.starts[position], int(layout.counts[position])
        values = predictors.stored(position)
        if variable.factors:
            columns = slice(start, start + len(variable.means))
            found[columns] = least_in_cells(variable, values, df_by_code, df)
            continue
        if not variable.is_category:
            if not ((values == 0) | (values == 1) | np.isnan(values)).all():
                continue
            values = np.nan_to_num(values, nan=2)
        reference, *levels = df_by_code(np.minimum(values, count), count + 1)
        found[start : start + count] = np.minimum(levels, reference)
        if variable.is_category:
            found[0] = min(found[0], reference)
    return found

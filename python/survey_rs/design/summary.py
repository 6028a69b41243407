"""A design in print: one line, and what its weight steps did."""

import polars as pl

from survey_rs._errors import counted
from survey_rs._summary import Summary
from survey_rs._variance import Scheme
from survey_rs.weighting.nonresponse import Nonresponse
from survey_rs.weighting.summary import describe_step, stages, weight_table

#: The normal quantile of a 95% interval.
Z = 1.959964


def summarize(scheme: Scheme) -> Summary:
    if not scheme.steps or not scheme.weights.any():
        return Summary(_headline(scheme), [])
    table = weight_table(scheme)
    done = [f"{s.name}: {describe_step(s.step, {})}" for s in stages(scheme)[1:]]
    shown = table.drop("cv") if table["worst_gap"].count() else table[:, :-2].drop("cv")
    blocks: list[str | pl.DataFrame] = ["\n".join(done), shown, _precision(scheme, table)]
    for step in scheme.steps:
        if isinstance(step, Nonresponse):
            rate = step.table["rate"].dot(step.table["weight"]) / step.table["weight"].sum()  # type: ignore[operator]
            cells = step.table.select("n", "respondents", "rate", "factor", "rule")
            blocks += [f"The weighted response rate is {rate:.1%}. By cell:", cells]
    return Summary(_headline(scheme), blocks)


def _headline(scheme: Scheme) -> str:
    first, parts = scheme.structure.first, [counted(len(scheme.weights), "row")]
    if scheme.rows is not None:
        parts[0] += f" of {len(scheme.sample_weights):,}"
    if scheme.structure.stratum_labels:
        parts.append(counted(len(first.fractions), "stratum", "strata"))
    if first.units is not None:
        parts.append(counted(len(first.strata), "cluster"))
    if scheme.replication:
        parts.append(f"{scheme.replicate_count:,} {scheme.replication.method} replicates")
    if any(step.has_leverage for step in scheme.steps):
        parts.append("calibrated")
    total = f"{scheme.weights.sum():,.10g}"
    if scheme.structure.is_census:
        return f"Design({', '.join(parts)}, a census of {total})"
    df = scheme.degrees_of_freedom
    shown = f"{df:,.0f}" if df.is_integer() else f"{df:,.1f}"
    return f"Design({', '.join(parts)}, weights sum to {total}; {shown} degrees of freedom)"


def _precision(scheme: Scheme, table: pl.DataFrame) -> str:
    """The pollster's margin of error, which knows only the weights."""
    deff, size = table["deff"][-1], table["effective_n"][-1]
    text = f"The weights' design effect is {deff:.2f}"
    if scheme.structure.is_census:
        return f"{text}."
    text += (
        f", so the 95% margin of error of a 50% share is ±{100 * Z * 0.5 / size**0.5:.1f} points."
    )
    if scheme.is_clustered or scheme.is_published:
        text += "\nThat leaves out the clusters, which each estimate's own interval allows for."
    return text

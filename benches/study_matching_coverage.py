"""Bias and coverage of estimates from 2,000 volunteers and a reference of 4,000, with known truth.

Usage: python benches/study_matching_coverage.py [main] [variants] [inps] [consumers --data DIR]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import polars as pl
import survey_rs as sv
from harness import survey
from volunteers import consumers, inps_values, synthetic, to_pandas

OUTCOMES = ["amount", "event"]
LABELS = ["method", "variable", "target", "cell"]


def estimates(method, result, y, quantiles=False):
    """The overall mean, each domain's mean and, for the numeric outcome, three quantiles."""
    tables = {
        "mean": result.mean(y).with_columns(cell=pl.lit("all")),
        "domain means": result.mean(y, by="domain").rename({"domain": "cell"}),
    }
    if quantiles and y == "amount":
        tables["quantiles"] = result.quantile(y, [0.1, 0.5, 0.9]).rename({"q": "cell"})
    return pl.concat(
        table.with_columns(
            pl.col("cell").cast(str), method=pl.lit(method), target=pl.lit(target)
        ).select(*LABELS, "estimate", "se", "lower", "upper")
        for target, table in tables.items()
    )


def defaults(x, sample, reference):
    weighted = {
        kind: sv.pseudo_weights(sample, reference, x, learner=kind) for kind in ("glm", "splines")
    }
    for y in OUTCOMES:
        matched = sv.mass_impute(sample, reference, y, x)
        # The same as the default, without tuning a second time.
        robust = sv.doubly_robust(sample, reference, y, x, learner=matched.learners[y])
        yield estimates("matching", matched, y, quantiles=True)
        yield as_if_observed(matched.mean())
        yield estimates("doubly robust", robust, y, quantiles=True)
        yield estimates("matching, GLM", sv.mass_impute(sample, reference, y, x, learner="glm"), y)
        for kind, result in weighted.items():
            yield estimates(f"pseudo-weights, {kind}", result, y)


def as_if_observed(table):
    estimate, se = pl.col("estimate"), pl.col("se_reference")
    labels = pl.lit("matching, reference variance only"), "variable", pl.lit("mean"), pl.lit("all")
    return table.select(
        **dict(zip(LABELS, labels, strict=True)),
        estimate=estimate,
        se=se,
        lower=estimate - 1.96 * se,
        upper=estimate + 1.96 * se,
    )


def variants(x, sample, reference):
    match = partial(sv.mass_impute, sample, reference, "amount", x)
    weigh = partial(sv.pseudo_weights, sample, reference, x)
    tuned = match().learners["amount"]
    results = {
        "matching, 30 refits": match(learner=tuned, variance="bootstrap", replicates=30),
        "matching, 1 donor": match(learner=tuned, donors=1),
        "matching, tree": match(learner="tree"),
        "matching, tree, 5 donors": match(learner="tree", donors=5),
        "doubly robust, GLM": sv.doubly_robust(sample, reference, "amount", x, learner="glm"),
        "pseudo-weights, xgboost": weigh(learner="xgboost"),
        "pseudo-weights, splines, trim=0.98": weigh(learner="splines", trim=0.98),
        "pseudo-weights, splines, 50 replicates": weigh(learner="splines").design(50),
    }
    return (estimates(method, result, "amount") for method, result in results.items())


def peer(x, sample, reference):
    """inps, with the interval that it offers without refitting."""
    import inps

    for y, model in ("amount", "linear"), ("amount", "boosting"), ("event", "boosting"):
        own, other = to_pandas(sample, reference, y, x)
        with warnings.catch_warnings(action="ignore"):
            values = inps_values(y, x, model, own, other)
        weights = other["weight"].to_numpy()
        lower, upper = inps.confidence_interval(values, weights)
        row = (
            f"inps, {model}",
            y,
            "mean",
            "all",
            inps.estimation(values, weights),
            None,
            lower,
            upper,
        )
        yield pl.DataFrame([row], [*LABELS, "estimate", "se", "lower", "upper"], orient="row")


def study(world, methods, runs, threads):
    def estimate(pair):
        naive = [estimates("naive", sv.Design(pair[0]), y, quantiles=True) for y in OUTCOMES]
        return pl.concat([*naive, *methods(world.x, *pair)], how="vertical_relaxed")

    census = sv.Design(world.census)
    truth = pl.concat(estimates("", census, y, quantiles=True) for y in OUTCOMES)
    labels = estimate(world.draw(0)).select(LABELS)
    truth = labels.join(truth.select(*LABELS[1:], "estimate"), LABELS[1:])
    result = sv.simulate(world.draw, estimate, truth, runs=runs, threads=threads)
    naive = result.filter(method="naive").select(*LABELS[1:], naive="bias")
    coverage = pl.col("coverage")
    return (
        result.join(naive, LABELS[1:], maintain_order="left")
        .group_by("variable", "target", "method", maintain_order=True)
        .agg(
            removed=1 - pl.col("bias").abs().sum() / pl.col("naive").abs().sum(),
            rmse=pl.mean("rmse"),
            se_over_sd=(pl.col("se") / pl.col("sd")).mean(),
            coverage=coverage.mean(),
            least=coverage.min(),
            most=coverage.max(),
        )
        .sort("target", "variable", maintain_order=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["main"])
    parser.add_argument("--data", type=Path, help="the folder of public surveys")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    parts = {
        "main": (defaults, 400),
        "consumers": (defaults, 150),
        "variants": (variants, 100),
        "inps": (peer, 40),
    }
    for part in arguments.parts:
        methods, runs = parts[part]
        world = consumers(survey(arguments.data, "ce_2015")) if part == "consumers" else synthetic()
        table = study(world, methods, arguments.runs or runs, arguments.threads)
        with pl.Config(
            tbl_rows=-1,
            tbl_cols=-1,
            tbl_width_chars=160,
            fmt_str_lengths=50,
            float_precision=4,
            tbl_formatting="MARKDOWN",
        ):
            print(part, table, flush=True)


if __name__ == "__main__":
    main()

"""Every public function behind one signature, so that one suite can hold all to the input rules."""

import numpy as np
import polars as pl
import polars.selectors as cs
import survey_rs as sv
from survey_rs._frames import as_frame, exact

X = ["number", "count", "kind"]


def sample(height=400, seed=0):
    random = np.random.default_rng(seed)
    number, kind = random.normal(size=height), random.integers(0, 3, height)
    return pl.DataFrame(
        {
            "number": number,
            "count": random.integers(0, 6, height),
            "kind": np.array(["low", "mid", "top"])[kind],
            "y": 10 + 3 * number + 2 * kind + random.normal(size=height),
            "w": random.lognormal(4, 0.4, height),
        }
    )


REFERENCE = sample(300, seed=1)


def _model(fit, **fixed):
    def call(data, y, x, **options):
        return fit(data, y, x, weights="w", **fixed, **options).predict(_like(data, REFERENCE))

    return call


def _like(data, other):
    """`other`, with any further columns of `data` taken from its first rows."""
    frame = data.collect() if isinstance(data, pl.LazyFrame) else pl.DataFrame(data)
    extra = frame.select(name for name in frame if name.name not in other.columns)
    if not extra.width or not extra.height:
        return other
    return other.hstack(extra[np.arange(other.height) % extra.height])


def _volunteers(function, **fixed):
    def call(data, y, x, **options):
        reference = sv.Design(_like(data, REFERENCE).drop("y"), weights="w")
        result = function(sv.Design(data, weights="w"), reference, y, x, **fixed, **options)
        return _numbers(result.mean())

    return call


def _pseudo_weights(data, y, x, **options):
    reference = sv.Design(_like(data, REFERENCE).drop("y"), weights="w")
    # This function is not told the outcome, so a selector cannot pass over it.
    x = x - cs.by_name("y") if cs.is_selector(x) else x
    volunteers = sv.Design(data, weights="w")
    return _numbers(
        sv.pseudo_weights(volunteers, reference, x, population_size=1e6, **options).mean(y)
    )


def _assisted(data, y, x, **options):
    population = _like(data, REFERENCE)
    return _numbers(sv.model_assisted(data, population, y, x, weights="w", **options).mean())


def _validated(data, y, x, **options):
    return _numbers(sv.cross_validate(data, y, x, learner="tree", weights="w", **options))


def _importance(data, y, x, **options):
    return _numbers(sv.importance(data, y, x, learner="tree", folds=2, weights="w", **options))


def _nonresponse(data, y, x, **options):
    # This function is not told the outcome either.
    x = x - cs.by_name("y") if cs.is_selector(x) else x
    design, responded = sv.Design(data, weights="w"), (pl.col("w") > 0).cum_sum() % 4 != 1
    return _numbers(sv.adjust_nonresponse(design, responded, x, **options).mean(y))


def _impute(data, y, x, **options):
    design = sv.Design(data, weights="w")
    if not isinstance(y, str):
        design, y = design.with_columns(y=y), "y"
    if y in design.data.columns:
        answered = pl.Series([row if row % 4 != 1 else None for row in range(design.data.height)])
        design = design.with_columns(design.data[y].alias("").gather(answered).alias(y))
    return _numbers(sv.impute(design, y, x, copies=2, rounds=1, **options).mean(y))


def _effect(data, y, x, **options):
    treatment = pl.int_range(pl.len()) % 2 == 0
    return _numbers(sv.effect(data, y, treatment, x, learner="glm", weights="w", **options).mean())


def _cox(data, y, x, **options):
    time = _as_time(as_frame(data).collect_schema(), y)
    return _model(sv.fit_cox, status=pl.lit(True))(data, time, x, **options)


def _dependence(data, y, x, **options):
    model = sv.fit_tree(data, y, x, weights="w", **options)
    return sv.partial_dependence(model, data, model.variables[0].name, weights="w")["estimate"]


def _margins(data, y, x):
    model = sv.fit_glm(data, y, x, weights="w")
    return _numbers(model.margins(model.variables[0].name))


def _numbers(table):
    return pl.concat([table["estimate"], table["se"]])


MODELS = {
    "fit_tree": (sv.fit_tree, {}),
    "fit_forest": (sv.fit_forest, {"trees": 8}),
    "fit_glm": (sv.fit_glm, {}),
    "fit_penalized": (sv.fit_penalized, {}),
}
QUICK_BOOSTING = sv.learners.XGBoost(max_depth=2, rounds=10, gamma=0, reg_lambda=1)

#: Each takes `(data, y, x, **options)`, with weights in "w", and gives a Series of results.
WITH_PREDICTORS = {
    **{name: _model(fit, **fixed) for name, (fit, fixed) in MODELS.items()},
    "mass_impute": _volunteers(sv.mass_impute, learner=QUICK_BOOSTING),
    "doubly_robust": _volunteers(sv.doubly_robust, learner="glm"),
    "pseudo_weights": _pseudo_weights,
    "model_assisted": _assisted,
    "cross_validate": _validated,
    "adjust_nonresponse": _nonresponse,
    "importance": _importance,
    "impute": _impute,
    "effect": _effect,
    "fit_cox": _cox,
    "partial_dependence": _dependence,
}


def _as_time(schema, y):
    """A few of the outcomes are negative or Boolean, which a time cannot be."""
    if isinstance(y, pl.Expr):
        return y.abs()
    if schema.get(y) == pl.Boolean:
        return exact(y).cast(pl.Int8).alias(y)
    return exact(y).abs().alias(y) if y in schema and schema[y].is_float() else y


def _survival(design, y):
    return design.survival(_as_time(design.data.schema, y), status=pl.lit(True), at=12)


def _estimate(method):
    return lambda data, y, x: _numbers(method(sv.Design(data, weights="w"), y))


ALL = WITH_PREDICTORS | {
    "margins": _margins,
    "mean": _estimate(sv.Design.mean),
    "table": _estimate(lambda design, y: design.table(y).frame),
    "ratio": _estimate(lambda design, y: design.ratio(y, over=pl.lit(2))),
    "quantile": _estimate(lambda design, y: design.quantile(y, 0.5)),
    "survival": _estimate(_survival),
    "cdf": _estimate(lambda design, y: design.cdf(y, 12)),
}

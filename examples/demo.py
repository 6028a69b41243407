"""Each method on the California schools, beside the truth and a fit that ignores the design."""

import numpy as np
import polars as pl
import survey_rs as sv

census = sv.datasets.load("apipop").drop_nulls(["enroll", "mobility", "full", "avg.ed"])
truth = census["api00"].mean()

# Large schools are oversampled, as large firms are in a business survey.
sample = sv.sampling.pps(census, size="enroll", n=1000, seed=1)
ignoring = sample.data


def report(title, rows):
    print(f"\n{title}")
    for label, value in rows.items():
        print(f"  {label:<28}{value}")


def noise(height):
    columns = np.random.default_rng(height).normal(size=(20, height))
    return pl.DataFrame({f"noise{n}": column for n, column in enumerate(columns)})


def summarize(model):
    slope = model.coefficients.filter(term="meals")["estimate"].item()
    return f"{slope:.2f}  {model.predict(noisy_census).mean():.1f}"


def with_interval(table):
    estimate, lower, upper = table["estimate", "lower", "upper"].row(0)
    return f"{estimate:.1f}  (95% interval {lower:.1f} to {upper:.1f})"


print("1. A SURVEY TREE\n")
x = ["meals", "ell", "avg.ed"]
tree = sv.fit_tree(sample, "api00", x)
print(tree.prune(leaves=4))
report(
    "The mean score that the tree predicts over all schools",
    {
        "truth": f"{truth:.1f}",
        "survey tree": f"{tree.predict(census).mean():.1f}",
        "ignoring the design": f"{sv.fit_tree(ignoring, 'api00', x).predict(census).mean():.1f}",
    },
)

print("\n\n2. SCAD VARIABLE SELECTION\n")
candidates = ["meals", "ell", "avg.ed", "full", "mobility"]
noisy, noisy_census = sample.with_columns(noise(1000)), census.hstack(noise(census.height))
x = [*candidates, pl.selectors.starts_with("noise")]
scad = sv.fit_penalized(noisy, "api00", x)
print(scad)
models = {
    "truth (a fit to the census)": sv.fit_glm(census, "api00", scad.selected),
    "survey-weighted SCAD": scad,
    "ignoring the design": sv.fit_penalized(noisy.data, "api00", x, tune="bic"),
}
report(
    "The slope on meals, and the mean prediction over all schools",
    {name: summarize(m) for name, m in models.items()},
)

print("\n\n3. MATCHING WITH XGBOOST")
# Better-off schools volunteer more often. The real stratified sample lends its predictors only.
chance = 0.03 + 0.5 * (1 - census["meals"] / 100) ** 2
volunteers = census.filter(np.random.default_rng(0).random(census.height) < chance.to_numpy())
schools = sv.datasets.load("apistrat").drop("api00")
reference = sv.Design(schools, weights="pw", strata="stype", fpc="fpc")
matched = sv.mass_impute(volunteers, reference, "api00", ["meals", "ell", "avg.ed", "stype"])
report(
    f"The mean score, from {volunteers.height:,} volunteers and 200 reference schools",
    {
        "truth": f"{truth:.1f}",
        "matching": with_interval(matched.mean()),
        "the volunteers' own mean": with_interval(sv.Design(volunteers).mean("api00")),
    },
)

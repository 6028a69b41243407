"""Xu, Chen and Mantel's theorem, on two-stage samples from ever larger finite populations.

A fifth of the dwellings are drawn, and two residents of each. A large dwelling's residents are
less likely to be drawn, and its first slope is steeper, so the design is informative.
"""

import argparse

import numpy as np
import polars as pl
import survey_rs as sv

NAMES = [f"x{j}" for j in range(20)]
TRUE = NAMES[:4]


def population(dwellings):
    random = np.random.default_rng(dwellings)
    sizes = random.choice([2, 3, 4, 8], dwellings)
    dwelling = np.repeat(np.arange(dwellings), sizes)
    shared = random.normal(size=(21, dwellings))[:, dwelling]
    x = 0.7**0.5 * random.normal(size=(20, len(dwelling))) + 0.3**0.5 * shared[1:]
    steepness = np.where(sizes[dwelling] == 8, 1.4, 0.3)
    eta = steepness * x[0] + np.array([0.5, -0.6, 0.7]) @ x[1:4] + 0.5 * shared[0]
    y = eta + random.logistic(size=len(eta)) > 0.5
    return pl.DataFrame(x.T, NAMES, orient="row").with_columns(y=y, dwelling=dwelling)


def estimates(model, names=TRUE):
    return model.coefficients.filter(pl.col("term").is_in(names))["estimate"].to_numpy()


def compare(census, dwellings, seed):
    design = sv.sampling.two_stage(census, "dwelling", dwellings // 5, 2, seed=seed)
    scad, unweighted = (sv.fit_penalized(d, "y", NAMES, threads=1) for d in (design, design.data))
    gap = np.abs(estimates(scad) - estimates(sv.fit_glm(design, "y", TRUE, threads=1))).max()
    passed = any(
        scad.at(level).selected == TRUE for level in scad.path.filter(size=4)["lambda"].tail(1)
    )
    return passed, scad.selected == TRUE, gap < 1e-3, estimates(scad)[0], estimates(unweighted)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    samples = parser.parse_args().samples
    print("| n | On the path | Chosen | Oracle fit | Bias | RMSE | Unweighted bias | RMSE |")
    print("| --: | --: | --: | --: | --: | --: | --: | --: |")
    for dwellings in (625, 1_250, 2_500, 10_000, 100_000):
        census = population(dwellings)
        target = estimates(sv.fit_glm(census, "y", TRUE))[0]
        results = np.array([compare(census, dwellings, seed) for seed in range(samples)]).T
        errors = [f"{np.mean(e):+.3f} | {np.mean(e**2) ** 0.5:.3f}" for e in results[3:] - target]
        cells = [
            f"{2 * dwellings // 5:,}",
            *(f"{share:.2f}" for share in results[:3].mean(1)),
            *errors,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""A tree's error against a known smooth function, and its partition norms, as the sample grows.

The chance of selection rises with the noise in y, so a tree that ignores the weights stays biased.
x3 has no effect: only the median fallback makes the boxes shrink along it.
"""

from pathlib import Path

import numpy as np
import polars as pl
import survey_rs as sv
from survey_rs.plots.canvas import canvas

SAMPLES = {250: 200, 1000: 200, 4000: 100, 16_000: 40, 64_000: 20, 256_000: 10, 1_024_000: 4}
X = ["x1", "x2", "x3"]


def population(random, height):
    x1, x2, x3 = random.random((3, height))
    truth, noise = np.sin(2 * np.pi * x1) + 2 * x1 * x2, random.normal(size=height)
    size = 0.2 + 1 / (1 + np.exp(-2 * noise))
    return pl.DataFrame([x1, x2, x3, truth, truth + noise, size], [*X, "truth", "y", "size"])


def measure(n, seed, fresh):
    frame = population(np.random.default_rng([n, seed]), 4 * n)
    sample = sv.sampling.pps(frame, "size", n, seed=seed)
    tree = sv.fit_tree(sample, "y", X)
    stopped = sv.fit_tree(sample, "y", X, fallback="stop")
    fits = {"weighted": tree, "unweighted": sv.fit_tree(sample.data, "y", X), "stop": stopped}
    row = {name: ((fit.predict(fresh) - fresh["truth"]) ** 2).mean() for name, fit in fits.items()}
    for variable, norm, norm_left in tree.diagnostics().norms.rows():
        row |= {f"{variable} norm": norm, f"{variable} norm_left": norm_left}
    return {"n": n} | row


def draw(results, path):
    labels = {"weighted": "weighted", "unweighted": "unweighted", "stop": 'fallback="stop"'}
    with canvas(8, 3.2, columns=2) as (figure, (errors, norms)):
        for name, label in labels.items():
            errors.loglog(results["n"], results[name], "o-", markersize=4, label=label)
        for name in X:
            (line,) = norms.semilogx(results["n"], results[f"{name} norm"], label=name)
            norms.plot(results["n"], results[f"{name} norm_left"], "x", color=line.get_color())
        errors.set(xlabel="Sample size", ylabel="Mean squared error")
        norms.set(xlabel="Sample size", ylabel="norm (line) and norm_left (×)", ylim=(0, 1))
        errors.legend()
        norms.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    fresh = population(np.random.default_rng(0), 50_000)
    rows = [measure(n, seed, fresh) for n, count in SAMPLES.items() for seed in range(count)]
    results = pl.DataFrame(rows).group_by("n", maintain_order=True).mean()
    draw(results, Path(__file__).parents[1] / "docs" / "images" / "tree_consistency.png")
    with pl.Config(tbl_cols=-1, tbl_width_chars=160, float_precision=3):
        print(results)

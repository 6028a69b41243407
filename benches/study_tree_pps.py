"""Section 4.1 of Toth and Eltinge (2011), on the census of California schools.

Draws 1,000 PPS samples at each size, fits a tree with and without the weights, and compares both
with the population's tree. Prints the paper's Table 1 and draws its Figure 3.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import survey_rs as sv
from survey_rs.plots.canvas import GREY, PALETTE, canvas

SIZES, SAMPLES = (100, 200, 400, 800, 1600), 1000
Y, X = "api00", ["meals", "ell", "mobility", "col.grad"]
DESIGNS = {"enroll": "Size: enrolment", "rate": "Size: the real survey's sampling rate"}


def census():
    """As in the paper, one size measure is the unit's size and one its rate in a real survey."""
    rates = sv.datasets.load("apistrat").group_by("stype").agg(rate=1 / pl.col("pw").first())
    schools = sv.datasets.load("apipop").drop_nulls("enroll")
    schools = schools.join(rates, on="stype", maintain_order="left")
    return schools.select(Y, *X, *DESIGNS).cast(pl.Float64)


def describe(population, size, n):
    chances = sv.sampling.inclusion_probabilities(population[size], n).to_numpy()
    return {
        "size": size,
        "n": n,
        "certain": int((chances == 1).sum()),
        "min": chances.min(),
        "max": chances.max(),
        "cv": chances.std(ddof=1) / chances.mean(),
        "correlation": np.corrcoef(chances, population[Y])[0, 1],
    }


def errors(size, n):
    """Per sample and method, the mean error and the mean squared error over the population."""
    population, rows = census(), []
    target = sv.fit_tree(population, Y, X).predict(population).to_numpy()
    for seed in range(SAMPLES):
        sample = sv.sampling.pps(population, size, n, seed=seed)
        for method, data in (("weighted", sample), ("unweighted", sample.data)):
            error = sv.fit_tree(data, Y, X, threads=1).predict(population).to_numpy() - target
            rows.append((size, n, method, error.mean(), np.square(error).mean()))
    return pl.DataFrame(rows, ["size", "n", "method", "error", "squared"], orient="row")


def summarize(draws):
    root, rmse = SAMPLES**0.5, pl.col("squared").mean().sqrt()
    return draws.group_by("size", "n", "method", maintain_order=True).agg(
        bias=pl.col("error").mean(),
        bias_se=pl.col("error").std() / root,
        rmse=rmse,
        rmse_se=pl.col("squared").std() / root / (2 * rmse),
    )


def draw(results, path):
    with canvas(8, 5.6, 2, 2) as (figure, panels):
        for index, axes in enumerate(panels):
            measure, size = ("bias", "rmse")[index // 2], list(DESIGNS)[index % 2]
            for method, colour in zip(("weighted", "unweighted"), PALETTE, strict=False):
                own = results.filter(size=size, method=method)
                reach = 1.96 * own[f"{measure}_se"]
                axes.plot(SIZES, own[measure], "o-", color=colour, markersize=4, label=method)
                for bound in (own[measure] - reach, own[measure] + reach):
                    axes.plot(SIZES, bound, ":", color=colour, lw=1)
            axes.set_xscale("log")
            axes.set_xticks(SIZES, SIZES)
            axes.minorticks_off()
            if measure == "bias":
                axes.axhline(0, color=GREY, lw=0.7)
                axes.set(title=DESIGNS[size], ylabel="Bias (API points)")
            else:
                axes.set(xlabel="Sample size", ylabel="RMSE (API points)")
        panels[2].legend()
    figure.savefig(path, dpi=90)


def main():
    start, population = time.perf_counter(), census()
    cells = [(size, n) for size in DESIGNS for n in SIZES]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        results = summarize(pl.concat(pool.map(errors, *zip(*cells, strict=True))))
    draw(results, Path(__file__).parents[1] / "docs" / "images" / "tree_pps.png")
    with pl.Config(tbl_rows=-1, float_precision=4):
        print(pl.DataFrame([describe(population, *cell) for cell in cells]), results, sep="\n")
    weighted, unweighted = results.filter(size="enroll", n=SIZES[-1])["bias"]
    print(f"Bias at n = {SIZES[-1]}: {weighted:.2f} weighted, {unweighted:.2f} unweighted")
    print(f"{time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()

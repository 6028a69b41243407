"""How often a table's tests reject and its rows show a letter, on noise and on a real difference.

Each sample has 15 strata of 2 clusters, and about 1,200 rows.
"""

import warnings

import numpy as np
import polars as pl
import survey_rs as sv

RUNS = 1000
OUTCOMES = ["number", "skewed", "binary", "rare", "4 levels", "rare level"]
#: The groups, the spread of the log weights, and how the first group is drawn.
CASES = {
    "8 groups": (8, 0.4, "evenly"),
    "uneven weights": (8, 1.0, "evenly"),
    "one group in 3 clusters": (8, 0.4, "in 3 clusters"),
    "groups of whole clusters": (8, 0.4, "by cluster"),
    "3 groups, one of 8 rows": (3, 0.4, "8 rows"),
}


def draw(random, groups, unevenness, first, shift=0.0):
    """Every other group's latent outcome is `shift` standard deviations higher."""
    cluster = np.repeat(np.arange(30), random.integers(20, 60, 30))
    height = len(cluster)
    group = random.integers(first != "evenly", groups, height)
    if first == "in 3 clusters":
        group[(cluster % 10 == 0) & (random.random(height) < 0.7)] = 0
    elif first == "8 rows":
        group[random.choice(height, 8, replace=False)] = 0
    elif first == "by cluster":
        group = random.permutation(np.arange(30) % groups)[cluster]
    shared = random.normal(0, 0.3, (30, 1)) + random.normal(0, 0.15, (30, groups))
    z = shared[cluster, group] + random.normal(0, 0.94, height) + shift * (group % 2)
    labels = np.array(list("abcd"))
    return pl.DataFrame(
        {
            "w": random.lognormal(0, unevenness, height) * random.lognormal(0, 0.3, 30)[cluster],
            "stratum": cluster // 2,
            "cluster": cluster,
            "group": group,
            "number": z,
            "skewed": np.exp(z),
            "binary": z > 0.5,
            "rare": z > 2.05,
            "4 levels": labels[np.digitize(z, [-0.6, 0, 0.7])],
            "rare level": labels[np.digitize(z, [-0.4, 0.5, 2.7])],
        }
    )


def rates(case, shift, runs, intervals):
    """Per outcome: the percentage of tests that reject, and that of rows with a letter."""
    random, frames = np.random.default_rng(0), []
    for run in range(runs):
        sample = draw(random, *CASES[case], shift)
        design = sv.Design(
            sample, weights="w", strata="stratum", clusters="cluster", intervals=intervals
        )
        frames.append(design.table(OUTCOMES, "group").frame.with_columns(run=run))
    rows = (
        pl.concat(frames)
        .group_by("variable", "level", "run", maintain_order=True)
        .agg(test=(pl.col("p_value") < 0.05).any(), letter=pl.col("higher_than").count() > 0)
    )
    return rows.group_by("variable", maintain_order=True).agg(pl.col("test", "letter").mean() * 100)


if __name__ == "__main__":
    warnings.simplefilter("ignore", sv.SurveyWarning)
    for intervals, shift, runs in [
        ("adjusted", 0, RUNS),
        ("adjusted", 0.3, RUNS // 4),
        ("classic", 0, RUNS // 4),
    ]:
        print(
            f"\n{intervals}, shift {shift}, {runs} runs: % of tests, and (% of rows with letters)"
        )
        print(f"| Case | {' | '.join(OUTCOMES)} |")
        for case in CASES:
            found = rates(case, shift, runs, intervals)
            cells = (f"{test:.1f} ({letter:.1f})" for _, test, letter in found.rows())
            print(f"| {case} | {' | '.join(cells)} |", flush=True)

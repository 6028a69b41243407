"""Coverage of standardized shares in 15 strata of 2 clusters: python benches/study_rates.py

Each sample is a group of one frame. Groups share no rows, so each gets its own sample's figures.
"""

import warnings

import numpy as np
import polars as pl
import survey_rs as sv

SAMPLES, CLUSTERS = 2_000, 30
STANDARD = np.array([0.4, 0.35, 0.25])
#: The rows, each level's chance of a row, and each level's rate.
CASES = {
    "common": (1500, [0.35, 0.35, 0.3], [0.2, 0.3, 0.4]),
    "rare": (1500, [0.35, 0.35, 0.3], [0.002, 0.005, 0.015]),
    "very rare": (600, [0.35, 0.35, 0.3], [0.001, 0.002, 0.006]),
    "heavy level of 8 rows, rare": (400, [0.02, 0.49, 0.49], [0.02, 0.02, 0.02]),
    "heavy level of 8 rows, with most cases": (400, [0.02, 0.49, 0.49], [0.2, 0.01, 0.01]),
    "heavy level of 8 rows, common": (400, [0.02, 0.49, 0.49], [0.4, 0.3, 0.3]),
    "heavy level of 30 rows, with most cases": (600, [0.05, 0.475, 0.475], [0.05, 0.01, 0.01]),
}


def draw(rows, chances, rates, random):
    size = SAMPLES * rows
    sample, cluster = np.arange(size) // rows, np.arange(size) % CLUSTERS
    level = random.choice(3, size, p=chances)
    risk = random.uniform(0.5, 1.5, (SAMPLES, CLUSTERS))[sample, cluster]
    columns = {"sample": sample, "stratum": cluster // 2, "psu": cluster, "level": level}
    ill = random.random(size) < risk * np.take(rates, level)
    return pl.DataFrame(columns | {"weight": random.lognormal(0, 0.5, size), "ill": ill})


def main():
    warnings.simplefilter("ignore", sv.SurveyWarning)
    print("| Outcome | adjusted | Median `df` | classic | nchs |\n| --- | --: | --: | --: | --: |")
    for name, (rows, chances, rates) in CASES.items():
        frame, truth = draw(rows, chances, rates, np.random.default_rng(0)), STANDARD @ rates
        cells = [name]
        for rule in ("adjusted", "classic", "nchs"):
            design = sv.Design(
                frame, weights="weight", strata="stratum", clusters="psu", intervals=rule
            )
            standard = {"level": dict(enumerate(STANDARD))}
            table = design.mean("ill", by="sample", standardize=standard).drop_nulls("lower")
            cells.append(f"{((table['lower'] <= truth) & (table['upper'] >= truth)).mean():.3f}")
            if rule == "adjusted":
                cells.append(f"{table['df'].median():.1f}")
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

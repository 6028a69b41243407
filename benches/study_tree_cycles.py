"""Trees grown on one NHANES cycle, with each leaf estimated afresh on the other.

Usage: python benches/study_tree_cycles.py --data DIR
"""

import argparse
from itertools import permutations, product
from pathlib import Path

import numpy as np
import polars as pl
import survey_rs as sv
from harness import survey

X = ["Age", "Gender", "Race1", "Education", "MaritalStatus", "HHIncome", "Poverty", "HomeRooms"]
X += ["Work", "BMI"]
OUTCOMES = [
    pl.col("Diabetes") == "Yes",
    pl.col("Depressed") == "Most",
    pl.col("SleepTrouble") == "Yes",
    pl.col("TotChol"),
    pl.col("Pulse"),
]
SIZES = {"8 leaves": 8, "full": 1000}


def adults(cycle, rule):
    options = {"weights": "WTMEC2YR", "strata": "SDMVSTRA", "clusters": "SDMVPSU"}
    return sv.Design(cycle, **options, intervals=rule).subset(pl.col("Age") >= 20)


def compared(tree, other, y, centre):
    """The leaves, with whether the other cycle's mean is within both margins of error of each."""
    fresh = other.with_columns(leaf=tree.apply(other, "average")).mean(y, by="leaf")
    leaves = tree.leaves.join(fresh, on="leaf", suffix="_fresh").drop_nulls("lower_fresh")
    own, new = pl.col(centre), pl.col("estimate_fresh")
    below = (pl.col("upper") - own) ** 2 + (new - pl.col("lower_fresh")) ** 2
    above = (own - pl.col("lower")) ** 2 + (pl.col("upper_fresh") - new) ** 2
    gap = (own - new) ** 2
    return leaves.with_columns(
        agrees=gap <= pl.when(own < new).then(below).otherwise(above),
        gain=gap.mean() / ((pl.col("estimate") - new) ** 2).mean(),
    )


def main(frame):
    cycles = frame.partition_by("SurveyYr")
    print("| Tree | Intervals | Leaves | Agree | Highest leaf agrees | Squared error |")
    print("| --- | --- | --: | --: | --: | --: |")
    for (name, size), rule in product(SIZES.items(), ("classic", "adjusted")):
        centre, tables = "estimate" if rule == "classic" else "corrected", []
        for (first, second), y in product(permutations(cycles), OUTCOMES):
            tree = sv.fit_tree(adults(first, rule), y, X).prune(size)
            tables.append(compared(tree, adults(second, "adjusted"), y, centre))
        agree = np.concatenate([table["agrees"] for table in tables])
        highest = sum(table.top_k(1, by="estimate")["agrees"].item() for table in tables)
        gain = np.mean([table["gain"][0] for table in tables])
        figures = f"{len(agree)} | {agree.mean():.0%} | {highest} of {len(tables)} | {gain:.2f}"
        print(f"| {name} | {rule} | {figures} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds nhanes_2009_2012.parquet")
    if (people := survey(parser.parse_args().data, "nhanes_2009_2012")) is None:
        parser.error("that folder has no nhanes_2009_2012.parquet")
    main(people)

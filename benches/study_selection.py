"""How often each way of choosing λ finds the exact model, under clustering and unequal weights."""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
import survey_rs as sv

SLOPES = np.array([0.5, 0.6, 0.7, 0.8])
TUNES = ("design_bic", "bic", "cv")


@dataclass(frozen=True)
class Setting:
    """Clusters carry 30% of each candidate's variance, and all of it for the last `level` ones."""

    label: str
    clusters: int
    size: int
    level: int = 0
    weight_spread: float = 0.8
    cluster_effect: float = 0.5
    candidates: int = 20
    true: int = 4
    family: str = "binomial"
    #: The log odds at the candidates' means.
    intercept: float = -0.5
    mean_count: float = 1

    def draw(self, seed):
        random = np.random.default_rng([2010, seed])
        height, cluster = self.clusters * self.size, np.repeat(np.arange(self.clusters), self.size)
        shared = random.normal(size=(self.candidates + 1, self.clusters))[:, cluster]
        x = 0.7**0.5 * random.normal(size=(self.candidates, height)) + 0.3**0.5 * shared[1:]
        for j in range(self.candidates - self.level, self.candidates):
            x[j] = shared[1 + j]
        eta = SLOPES[: self.true] @ x[: self.true] + self.cluster_effect * shared[0]
        if self.family == "binomial":
            y = eta + random.logistic(size=height) > -self.intercept
        elif self.family == "poisson":
            y = random.poisson(self.mean_count * np.exp(eta / 2) / np.exp(eta / 2).mean())
        else:
            y = eta + random.normal(size=height)
        weights = random.lognormal(0, self.weight_spread, height)
        frame = pl.DataFrame(x.T, [f"x{j}" for j in range(self.candidates)], orient="row")
        frame = frame.with_columns(y=y, w=weights, cluster=cluster)
        return sv.Design(frame, weights="w", clusters="cluster")


CLUSTERED = [(3000, 2), (150, 40), (30, 200)]
ROWS = {"clusters": 2000, "size": 1, "cluster_effect": 0}
COUNTS = ROWS | {"weight_spread": 0.5, "family": "poisson"}
SETTINGS = [
    Setting("simple random sample of 6,000", 6000, 1, weight_spread=0, cluster_effect=0),
    *(Setting(f"{m:,} clusters of {k}", m, k) for m, k in CLUSTERED),
    *(Setting(f"{m:,} clusters of {k}, 4 cluster-level noise", m, k, 4) for m, k in CLUSTERED),
    Setting("30 clusters of 200, 4 cluster-level noise, gaussian", 30, 200, 4, family="gaussian"),
    Setting("30 clusters of 200, 8 cluster-level noise, cluster effect 1", 30, 200, 8, 0.8, 1),
    Setting("400 rows", 400, 1, weight_spread=0.5, cluster_effect=0),
    Setting("400 rows, pure noise", 400, 1, weight_spread=0.5, cluster_effect=0, true=0),
    Setting("300 rows, 600 candidates, gaussian", 300, 1, 0, 0.3, 0, 600, family="gaussian"),
    Setting("300 rows, 600 candidates, pure noise", 300, 1, 0, 0.3, 0, 600, true=0),
    Setting("2,000 rows, 2% outcome, pure noise", **ROWS, true=0, intercept=-3.9),
    Setting("2,000 rows, Poisson, mean 1", **COUNTS),
    Setting("2,000 rows, Poisson, mean 50", **COUNTS, mean_count=50),
]


def outcome(setting, seed, tune):
    """Whether the selection is exact, and whether it misses a true variable."""
    names = [f"x{j}" for j in range(setting.candidates)]
    options = {"family": setting.family, "tune": tune, "threads": 1}
    selected = sv.fit_penalized(setting.draw(seed), "y", names, **options).selected
    true = names[: setting.true]
    return selected == true, not set(true) <= set(selected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300, help="a third as many for cv")
    parser.add_argument("--only", default="", help="run the rows whose label holds this text")
    arguments = parser.parse_args()
    # On wide data the plain BIC runs into the cap on the model's size, and says so every time.
    warnings.filterwarnings("ignore", "These rows support")
    print("| Design | `design_bic` | `bic` | `cv` | `design_bic` misses a true variable |")
    print("| --- | --: | --: | --: | --: |")
    for setting in (s for s in SETTINGS if arguments.only in s.label):
        count = arguments.samples // (3 if setting.candidates > 100 else 1)
        shares = {
            tune: np.mean(
                [outcome(setting, s, tune) for s in range(count // (3 if tune == "cv" else 1))], 0
            )
            for tune in TUNES
        }
        cells = [*(shares[tune][0] for tune in TUNES), shares["design_bic"][1]]
        print(f"| {setting.label} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""Finite populations, whose true values are known exactly, and the samples drawn from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
import survey_rs as sv
from scipy.special import expit

SCHOOLS = (
    sv.datasets.load("apipop")
    .select("api00", "api99", "stype", "dnum", "enroll", "meals", "ell", "full", "mobility")
    .drop_nulls()
)
#: The district that holds 9% of the schools.
LARGEST_DISTRICT = SCHOOLS["dnum"].mode().item()
#: A survey would take the giant districts with certainty, and sample these.
ORDINARY_SCHOOLS = SCHOOLS.filter(pl.len().over("dnum") <= 40)


def districts(schools):
    """Draws 150 districts with equal chances, and up to 5 schools in each."""
    return lambda seed: sv.sampling.two_stage(schools, "dnum", 150, 5, seed=seed)


def stratified_schools(seed):
    return sv.sampling.stratified(SCHOOLS, "stype", {"E": 100, "H": 50, "M": 50}, seed=seed)


def under(design, rule):
    """The same design under another rule for intervals, which `sv.sampling` has no option for."""
    return design._with(design._data, replace(design.scheme, intervals=rule))


@dataclass(frozen=True)
class People:
    """Clusters of people, of which a sample takes `drawn` from each stratum, with replacement.

    A row stands for `w` people. The spreads are standard deviations of logarithms. Each outcome
    has a cluster effect; that of `y`, whose variance is 1, is 5% of it.
    """

    strata: int = 15
    drawn: int = 2
    size: int = 50
    size_spread: float = 0.6
    weight_spread: float = 0.7
    #: The population has this many times the sample's clusters.
    scale: int = 200

    @cached_property
    def frame(self):
        random = np.random.default_rng(0)
        count = self.strata * self.drawn * self.scale
        sizes = random.lognormal(-(self.size_spread**2) / 2, self.size_spread, count) * self.size
        cluster = np.repeat(np.arange(count), np.ceil(sizes).astype(int))
        height = len(cluster)

        def clustered(share):
            shared, own = random.normal(size=count)[cluster], random.normal(size=height)
            return share**0.5 * shared + (1 - share) ** 0.5 * own

        def chance(probability):
            return random.random(height) < probability

        x, y = clustered(0.2), clustered(0.05)
        effect = 0.4 * random.normal(size=count)[cluster]
        return pl.DataFrame(
            {
                "stratum": cluster // (self.drawn * self.scale),
                "cluster": cluster,
                "w": random.lognormal(0, self.weight_spread, height),
                "x": x,
                "y": y,
                "score": x + y,
                "income": np.exp(10 + 0.5 * x + 0.5 * y),
                "household": 1 + random.poisson(1.5, height),
                "rating": np.digitize(y, [-1.3, -0.8, -0.2, 0.1]) + 1,
                "visits": random.poisson(np.exp(0.3 * x + effect) * random.gamma(2, 0.5, height)),
                "common": chance(expit(-1 + 0.5 * x + effect)),
                "rare": chance(expit(-4.8 + 0.5 * x + effect)),
                "woman": chance(0.5),
                "age": np.array(["18-29", "30-44", "45-64", "65+"])[random.choice(4, height)],
                # A tenth of the people, and most of them in a tenth of the clusters.
                "minority": chance(random.beta(0.2, 1.8, count)[cluster]),
            }
        )

    @cached_property
    def _starts(self):
        cluster = self.frame["cluster"].to_numpy()
        return np.searchsorted(cluster, np.arange(cluster[-1] + 2))

    def sample(self, seed):
        """The rows, with their sampling weights in `w` and the number of their draw in `psu`."""
        random, per_stratum = np.random.default_rng(seed), self.drawn * self.scale
        strata = np.repeat(np.arange(self.strata), self.drawn)
        chosen = strata * per_stratum + random.integers(per_stratum, size=len(strata))
        rows = [np.arange(self._starts[c], self._starts[c + 1]) for c in chosen]
        psu = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
        frame = self.frame[np.concatenate(rows)]
        return frame.with_columns(w=frame["w"] * self.scale, psu=psu)

    def draw(self, seed):
        return sv.Design(self.sample(seed), weights="w", strata="stratum", clusters="psu")

    def census(self):
        return sv.Design(self.frame, weights="w")


EVEN = People(size_spread=0, weight_spread=0)
#: The shape of one cycle of a national health survey.
UNEVEN = People()
FEW = People(strata=1, drawn=8, scale=500)


def side_stream(seed):
    """Random numbers that are independent of those that drew the sample."""
    return np.random.default_rng([1, seed])


def with_noise(design, seed, count):
    """Adds the predictors `noise0`, `noise1` and so on, with 20% of their variance in clusters."""
    random, psu = side_stream(seed), design.data["psu"].to_numpy()
    shared = random.normal(size=(count, psu.max() + 1))[:, psu]
    noise = 0.2**0.5 * shared + 0.8**0.5 * random.normal(size=shared.shape)
    return design.with_columns(**dict(zip(noise_names(count), noise, strict=True)))


def noise_names(count):
    return [f"noise{index}" for index in range(count)]


WEAK_SLOPE = 0.1
CANDIDATES = ["x", *noise_names(20)]


def weak_signal(seed):
    """A sample whose outcome `weak` follows only the first of the `CANDIDATES`, and barely."""
    design = with_noise(UNEVEN.draw(seed), seed, len(CANDIDATES) - 1)
    return design.with_columns(weak=WEAK_SLOPE * pl.col("x") + pl.col("y"))

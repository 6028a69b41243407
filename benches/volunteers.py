"""Populations with known truth, from which people volunteer in a nonlinear way."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import survey_rs as sv
from scipy.optimize import brentq
from scipy.special import expit

#: What only the volunteers are asked.
UNASKED = ["amount", "event", "choice", "habit", "alike", "apart"]


@dataclass(frozen=True)
class World:
    """A census with the outcomes `amount` and `event`, a `domain`, and the log odds `lure`."""

    census: pl.DataFrame
    x: list[str]

    def draw(self, seed: int, volunteers: int = 2000, reference: int = 4000):
        """Volunteers by independent chance, and a reference drawn with unequal probabilities."""
        random, lure = np.random.default_rng(seed), self.census["lure"].to_numpy()
        shift = brentq(lambda c: expit(lure[::20] + c).mean() - volunteers / len(lure), -30, 30)
        sample = self.census.filter(random.random(len(lure)) < expit(lure + shift))
        sizes = self.census["reach"].to_numpy()
        rows = random.choice(len(lure), reference, p=sizes / sizes.sum())
        weights = pl.Series("weight", sizes.sum() / (reference * sizes[rows]))
        frame = self.census[rows].drop(UNASKED, strict=False).with_columns(weights)
        return sample, sv.Design(frame, weights="weight")


def synthetic(size: int = 200_000) -> World:
    random = np.random.default_rng(1)
    age = random.integers(18, 85, size)
    education = random.choice(4, size, p=[0.2, 0.35, 0.25, 0.2])
    region = random.choice(4, size, p=[0.4, 0.3, 0.2, 0.1])
    urban = random.random(size) < 0.75 - 0.1 * region
    wealth = 0.3 * (education - 1.5) + random.normal(size=size)
    hours = random.gamma(2, 1.2 + (age < 40), size)
    prime = np.exp(-(((age - 42) / 14) ** 2))
    graduate, online = urban * (education >= 2), np.tanh(hours / 3)
    signal = 1.2 * prime + 0.7 * graduate + online + 0.25 * np.abs(wealth) + 0.4 * prime * wealth
    census = pl.DataFrame(
        {
            "age": age,
            "education": np.array(["basic", "secondary", "college", "degree"])[education],
            "domain": np.array(["north", "south", "east", "west"])[region],
            "urban": urban,
            "income": np.round(30_000 * np.exp(0.6 * wealth), -2),
            "hours": hours.round(1),
            "amount": 100
            * (signal + 0.15 * region + (0.6 + 0.4 * prime) * random.normal(size=size)),
            "event": random.random(size) < expit(1.3 * signal - 0.2 * region - 2.6),
            "lure": 1.4 * prime
            + 0.8 * graduate
            + 1.2 * online
            + 0.3 * np.abs(wealth)
            - 0.1 * region,
            "reach": 1 + 0.5 * region + (age > 65),
        }
    )
    # Groups that go with the outcomes beyond x, a routed question, and outcomes that vary by area.
    amount, event = census["amount"].to_numpy(), census["event"].to_numpy()
    area, by_area = random.integers(0, 50, size), random.normal(size=50)
    is_asked = random.random(size) < expit((age - 40) / 15 + 0.5 * graduate)
    census = census.with_columns(
        party=np.digitize(amount / 100 + event + random.normal(size=size), [1.3, 2.8]),
        habit=amount / 100 + event + random.normal(size=size) > 2,
        choice=pl.when(pl.Series(is_asked)).then("event"),
        area=pl.Series([f"area {number:02}" for number in range(50)]).gather(area),
        alike=amount + 8 * by_area[area],
        apart=amount + 40 * by_area[area],
    )
    return World(census, ["age", "education", "domain", "urban", "income", "hours"])


def to_pandas(sample: pl.DataFrame, reference: sv.Design, y: str, x: list[str]):
    """Both samples as inps prefers them."""
    frames = sample[[*x, y]], reference.data[[*x, "weight"]]
    kinds = {name: "category" for name in x if not sample.schema[name].is_numeric()}
    return [frame.to_pandas().astype(kinds) for frame in frames]


def inps_values(y: str, x: list[str], model: str, sample, reference):
    """What inps imputes, with its `"boosting"` model or its default `"linear"` one."""
    import inps

    binary = sample[y].dtype == bool
    boosting = inps.boosting_classifier if binary else inps.boosting_regressor
    chosen = boosting() if model == "boosting" else None
    return inps.matching_values(sample, reference, y, True if binary else None, x, chosen)["p"]

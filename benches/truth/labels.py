"""Multinomial and ordinal outcomes.

Every sample has 15 strata of 2 uneven clusters unless its heading says otherwise. The outcomes have
four labels and a cluster effect, so neither model is exactly true; the truth is the census's fit. A
table of several coefficients counts by the share of them that cover.
"""

from functools import cached_property

import numpy as np
import polars as pl
import survey_rs as sv

from .populations import CANDIDATES, People, side_stream, with_noise
from .rows import Band, Study, covers, happens, rejects, term

FAMILIES = ("multinomial", "ordinal")
#: How often a selection is the true model.
EXACT = Band(0.85, 1)


class Respondents(People):
    """Each family's outcome is named after it. In `rare_`, label 2 has 1% of the people."""

    @cached_property
    def frame(self):
        frame, random = super().frame, np.random.default_rng(1)
        x, cluster = frame["x"].to_numpy(), frame["cluster"].to_numpy()
        effects = 0.4 * random.normal(size=(4, cluster.max() + 1))[:, cluster]
        logs = np.outer([0, 0.5, 0.5, -0.5], x) + effects + random.gumbel(size=effects.shape)
        latent = 0.5 * x + effects[0] + random.logistic(size=len(x))

        def likeliest(*intercepts):
            return (logs + np.array(intercepts)[:, None]).argmax(0)

        def cut(*shares):
            return np.digitize(latent, np.quantile(latent, shares))

        return frame.with_columns(
            multinomial=likeliest(0, -0.3, -0.8, -0.5),
            rare_multinomial=likeliest(0, -0.3, -3.8, -0.5),
            # As a minority that lives in a tenth of the clusters.
            clustered_multinomial=np.where(frame["minority"], 2, likeliest(0, -0.3, -99, -0.5)),
            ordinal=cut(0.2, 0.55, 0.85),
            rare_ordinal=cut(0.4, 0.8, 0.81),
            top_ordinal=cut(0.4, 0.8, 0.99),
        )


UNEVEN = Respondents()
FEW = Respondents(strata=1, drawn=8, scale=500)


def fit(design, y, x=("x", "woman")):
    return sv.fit_glm(design, y, list(x), family=y.split("_")[-1])


def intercepts(model):
    return model.coefficients.filter(variable="(Intercept)")


def of_label_2(name):
    return lambda model: model.coefficients.filter(term=name, event="2")


def study(condition, draw, y, rows, people=UNEVEN, x=("x", "woman"), **options):
    return Study(condition, draw, rows, fit=lambda d: fit(d, y, x), census=people.census, **options)


def ordinary(family, heading, draw, people=UNEVEN, **options):
    rows = [
        covers("slopes", term("x")),
        covers("thresholds" if family == "ordinal" else "intercepts", intercepts),
        rejects("size, a Boolean", lambda model: model.test("woman")),
    ]
    return study(f"{family.capitalize()}{heading}", draw, family, rows, people, **options)


def with_dealt(seed):
    """A trait of 5 whole clusters, and a factor of 4 levels, which are dealt at random."""
    design, random = UNEVEN.draw(seed), side_stream(seed)
    psu = design.data["psu"].to_numpy()
    return design.with_columns(
        trait=np.isin(psu, random.choice(30, 5, replace=False)),
        factor=pl.Series(random.integers(4, size=len(psu))).cast(str),
    )


def dealt(family):
    rows = [
        covers("trait of 5 clusters", term("trait"), truth=0),
        rejects("size, that trait", lambda model: model.test("trait")),
        rejects("size, 4 levels", lambda model: model.test("factor")),
    ]
    condition = f"{family.capitalize()}, predictors with no effect"
    return study(condition, with_dealt, family, rows, x=("trait", "factor"))


def selection(y, heading=""):
    family = y.split("_")[-1]
    return Study(
        f"{family.capitalize()} selection of one predictor among 20 of noise{heading}",
        lambda seed: with_noise(UNEVEN.draw(seed), seed, len(CANDIDATES) - 1),
        [happens("the exact model", lambda model: model.selected == ["x"], EXACT)],
        runs=300,
        fit=lambda design: sv.fit_penalized(design, y, CANDIDATES, family=family),
        classic=False,
    )


def rare_label(heading, y):
    rows = [
        covers("its slope", of_label_2("x")),
        covers("its intercept", of_label_2("(Intercept)")),
        covers("the others' slopes", lambda model: term("x")(model).filter(pl.col("event") != "2")),
        rejects("size, noise", lambda model: model.test("noise0")),
    ]
    return Study(
        f"Multinomial, {heading}",
        lambda seed: with_noise(UNEVEN.draw(seed), seed, 1),
        rows,
        fit=lambda design: fit(design, y, ("x", "noise0")),
        census=lambda: with_census_noise(UNEVEN.census()),
    )


def with_census_noise(design):
    return design.with_columns(noise0=np.random.default_rng(2).normal(size=design.data.height))


STUDIES = [
    *(ordinary(family, "", UNEVEN.draw) for family in FAMILIES),
    *(ordinary(family, ", 8 uneven clusters", FEW.draw, FEW) for family in FAMILIES),
    *(
        ordinary(family, ", by the jackknife", lambda s: UNEVEN.draw(s).jackknife(), runs=400)
        for family in FAMILIES
    ),
    *map(dealt, FAMILIES),
    rare_label("a label of 1%", "rare_multinomial"),
    rare_label("a label of 10% that few clusters hold", "clustered_multinomial"),
    study(
        "Ordinal, a middle label of 1%",
        UNEVEN.draw,
        "rare_ordinal",
        [covers("slope", term("x")), covers("thresholds", intercepts)],
    ),
    study(
        "Ordinal, a top label of 1%",
        UNEVEN.draw,
        "top_ordinal",
        [covers("slope", term("x")), covers("its threshold", term("2|3"))],
    ),
    *map(selection, FAMILIES),
    selection("rare_multinomial", ", with a label of 1%"),
]

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from scipy.optimize import brentq
from weighting.samples import AGES, SHARES, by_age, clustered, people, shares

FRAME = people()
DESIGN = clustered(FRAME)
FINAL = by_age(DESIGN).calibrate(SHARES).trim(2)


@pytest.mark.parametrize("seed", range(20))
def test_trimming_scales_the_other_weights_to_keep_the_sum(seed):
    random = np.random.default_rng(seed)
    w = random.lognormal(0, random.uniform(0.2, 3), random.integers(2, 200))
    upper, lower = 1 + random.exponential(), random.random() if seed % 2 else None

    def cut(factor):
        return (factor * w).clip((lower or 0) * w.mean(), upper * w.mean())

    expected = cut(np.exp(brentq(lambda t: cut(np.exp(t)).sum() - w.sum(), -40, 40, xtol=1e-14)))
    trimmed = sv.Design(pl.DataFrame({"w": [*w, 0.0]}), weights="w").trim(upper, lower)
    np.testing.assert_allclose(trimmed.weights, [*expected, 0], rtol=1e-9)


def test_a_subset_is_trimmed_about_its_own_mean():
    old = by_age(DESIGN).subset(pl.col("age") == "old")
    assert old.trim(1.5).weights.max() == pytest.approx(1.5 * old.weights.mean())


def test_each_wave_is_trimmed_as_it_would_be_alone():
    raked = by_age(DESIGN).calibrate(SHARES, within="wave")
    for wave in (pl.col("wave") == number for number in (1, 2, 3)):
        together, alone = raked.trim(2, within="wave").subset(wave), raked.subset(wave).trim(2)
        np.testing.assert_allclose(together.weights, alone.weights)


def test_a_trimmed_level_has_a_variance_again():
    assert FINAL.mean("age")["se"].min() > 0.002


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ((0.99,), "multiple of the mean weight, not a percentile"),
        ((1,), "not a percentile"),
        ((-3,), "upper must be"),
        ((5, 1), "lower, a multiple of the mean weight"),
        ((None,), "needs an upper limit"),
    ],
)
def test_limits_that_make_no_sense_are_refused(limits, message):
    with pytest.raises(sv.SurveyError, match=message):
        DESIGN.trim(*limits)


def test_the_summary_has_each_steps_figures():
    table = FINAL.weight_summary()
    assert table["step"].to_list() == ["base", "nonresponse", "calibrate", "trim"]
    designs = DESIGN, by_age(DESIGN), by_age(DESIGN).calibrate(SHARES), FINAL
    for row, design in zip(table[:, 1:-2].rows(), designs, strict=True):
        w = design.weights
        size = w.sum() ** 2 / (w**2).sum()
        cv = w.std(ddof=0) / w.mean()
        assert row == pytest.approx((len(w), w.sum(), w.min(), w.max(), cv, len(w) / size, size))
    gaps = {f"age={age}": share - AGES[age] for age, share in shares(FINAL, "age").items()}
    worst = max(gaps, key=lambda level: abs(gaps[level]))
    assert table["worst_margin"].to_list()[::2] == [None, None]
    assert table["worst_gap"].to_list()[::2] == [None, 0]
    assert table.row(-1)[-2:] == (worst, pytest.approx(gaps[worst] / 100))


def test_a_subsets_summary_is_of_its_own_rows():
    women = FINAL.subset(pl.col("sex") == "f")
    assert women.weight_summary()["n"].to_list() == [women.data.height] * 4


def test_a_weighted_design_prints_its_steps_and_its_margin_of_error():
    w = FINAL.weights
    margin = 98 * (w**2).sum() ** 0.5 / w.sum()
    for text in ("raking to age, sex", "at most 2 times the mean", f"±{margin:.1f} points"):
        assert text in repr(FINAL)
    assert "\n" not in repr(DESIGN)


def test_labels_stay_text():
    design = DESIGN.with_columns(**{"<b>$x$": pl.col("age")})
    adjusted = sv.adjust_nonresponse(design, "responded", "<b>$x$", learner="cells")
    assert "<b>" not in adjusted._repr_html_()
    figure = adjusted.plot_weights()
    assert r"<b>\$x\$" in figure.axes[0].get_yticklabels()[1].get_text()
    plt.close(figure)


def test_the_plot_takes_axes_and_labels():
    figure, axes = plt.subplots()
    assert FINAL.plot_weights(axes, {"age": "Age band", "trim": "Final"}) is figure
    texts = [label.get_text() for label in axes.get_yticklabels()]
    assert texts[2] == "calibrate\nraking to Age band, sex"
    assert texts[3].startswith("Final")
    plt.close(figure)

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from numpy.testing import assert_allclose
from regression.samples import fit, sample

NAME = "_cost in $ (<b>$_</b>)"
FRAME = sample("binomial", height=1500)[0].rename({"x0": NAME})
X = [NAME, "x1", "kind", "x2"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_the_path_plot_draws_standardized_coefficients_under_their_names():
    model = fit(FRAME, X)
    figure = model.plot()
    figure.canvas.draw()
    above, below = figure.axes
    labels = [text.get_text().replace("\\", "") for text in above.get_legend().get_texts()]
    assert sorted(labels) == sorted([NAME, "x1", "kind (size)"])
    spread = np.cov(FRAME["x1"], aweights=FRAME["w"], ddof=0) ** 0.5
    drawn = above.lines[labels.index("x1")].get_ydata()[model.chosen]
    assert_allclose(drawn, model.coefficients.filter(term="x1")["estimate"] * spread)
    scores = below.lines[0].get_ydata()
    assert_allclose(scores, model.path["design_bic"][: len(scores)])


def test_the_other_plots_draw_their_tables():
    model = fit(FRAME, X, lambdas=0.02)
    plain, stability = model.refit(), model.stability(10)
    figures = [
        plain.plot(),
        stability.plot(),
        model.plot(),
        model.at(0).plot(),
        model.at(5).refit().plot(),
    ]
    for figure in figures:
        figure.canvas.draw()
    assert_allclose(figures[0].axes[0].lines[-1].get_xdata(), plain.ratios()["ratio"])
    widths = sorted(bar.get_width() for bar in figures[1].axes[0].patches)
    assert widths == sorted(stability.rates["rate"])


def test_a_loaded_model_keeps_its_tables_and_asks_for_rows(tmp_path):
    model = fit(FRAME, X)
    for original in (model.refit(), model):
        original.save(tmp_path / "model.json")
        loaded = sv.load(tmp_path / "model.json")
        assert repr(loaded) == repr(original)
        assert loaded.predict(FRAME).equals(original.predict(FRAME))
        assert "<b>" not in loaded._repr_html_()
    assert (
        loaded.at(model.path["lambda"][60]).selected == model.at(model.path["lambda"][60]).selected
    )
    with pytest.raises(sv.SurveyError, match="microdata=True"):
        loaded.stability()
    model.save(tmp_path / "rows.json", microdata=True)
    assert sv.load(tmp_path / "rows.json").stability(5).rates.equals(model.stability(5).rates)


def test_prediction_needs_the_selected_variables_alone():
    model = fit(FRAME, X)
    assert "x2" not in model.selected
    assert model.predict(FRAME[model.selected]).equals(model.predict(FRAME))
    assert model.predict(FRAME.with_columns(x1=pl.lit(None))).null_count() == FRAME.height

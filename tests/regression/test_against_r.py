"""The values in tests/data come from tests/r/regression.R."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import survey_rs as sv
from design.designs import DESIGNS, SCHOOLS, classic
from numpy.testing import assert_allclose

GLM, WALD, LASSO = (
    pl.read_csv(Path(__file__).parents[1] / "data" / f"{name}.csv")
    for name in ("glm", "wald", "lasso")
)
LOG_ENROLL = {"exposure": pl.col("enroll").log()}


def fit(design, model):
    design = design.with_columns(**LOG_ENROLL)
    if model == "domain":
        return sv.fit_glm(design.subset(pl.col("meals") > 20), "api00", ["ell", "meals", "acs.k3"])
    if model == "binomial":
        return sv.fit_glm(design, "awards", ["ell", "meals", "api99"])
    y, offset = ("api00", None) if model == "gaussian" else ("api.stu", "exposure")
    return sv.fit_glm(design, y, ["ell", "meals", "stype"], family=model, offset=offset)


@pytest.mark.filterwarnings("ignore:The fit leaves out")
@pytest.mark.parametrize(
    ("design", "model"), GLM["design", "model"].unique(maintain_order=True).rows()
)
def test_glm_matches_svyglm_and_regtermtest(design, model):
    fitted = fit(classic(DESIGNS[design]), model)
    rtol = 1e-8 if model in ("gaussian", "domain") else 1e-6
    table, expected = fitted.coefficients, GLM.filter(design=design, model=model)
    assert_allclose(table["estimate", "se"], expected["estimate", "se"], rtol=rtol)
    assert (
        fit(DESIGNS[design], model).coefficients["estimate", "se"].equals(table["estimate", "se"])
    )
    if model != "domain":
        expected = WALD.filter(design=design, model=model)
        test = fitted.test(["ell", "meals"] if model == "binomial" else "stype")
        assert_allclose(test["f"], expected["f"], rtol=rtol)
        assert_allclose(test["p_value"], expected["p_value"], rtol=1e-5)
        ends = table.filter(term="meals")["lower", "upper"]
        assert_allclose(ends, expected["lower", "upper"], rtol=10 * rtol)


@pytest.mark.parametrize(
    ("family", "y"), [("gaussian", "api00"), ("binomial", "awards"), ("poisson", "api.stu")]
)
def test_lasso_matches_glmnet(family, y):
    expected, x = (
        LASSO.filter(family=family),
        ["ell", "meals", "mobility", "col.grad", "full", "emer"],
    )
    lambdas = expected["lambda"].unique(maintain_order=True)
    if family == "poisson":
        used = SCHOOLS.drop_nulls([y, *x, "enroll"])
        lambdas /= np.average(used[y], weights=used["pw"])
    model = sv.fit_penalized(
        SCHOOLS.with_columns(**LOG_ENROLL),
        y,
        x,
        weights="pw",
        family=family,
        offset="exposure" if family == "poisson" else None,
        penalty="lasso",
        lambdas=lambdas,
    )
    found = pl.concat(model.at(value).coefficients["estimate"] for value in lambdas)
    assert_allclose(found, expected["estimate"], rtol=1e-5, atol=1e-9)

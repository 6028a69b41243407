import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from survey_rs._frames import Predictors
from survey_rs._variance import NO_GROUP
from survey_rs.terms import matrix as matrices
from survey_rs.terms.term import column_names_of, learn_terms, model_matrix

FRAME = pl.DataFrame(
    {
        "size": [1.0, None, 3.0, 8.0],
        "kind": ["a", "b", None, "c"],
        "same": [0.1] * 4,
        "side": ["l", "r", "r", "r"],
    }
)
SPREAD = np.sqrt(26 / 4)


def check_products(matrix, dense):
    random = np.random.default_rng(0)
    beta, values = random.normal(size=dense.shape[1]), random.normal(size=len(dense))
    assert_allclose(matrix.times(beta), dense @ beta, atol=1e-12)
    assert_allclose(matrix.transposed(values), values @ dense, atol=1e-12)
    assert_allclose(matrix.gram(values), (dense.T * values) @ dense, atol=1e-12)
    assert_allclose(matrices.dense(matrix.blocks, matrix.height), dense[:, 1:], atol=1e-12)
    codes = np.array([1, 0, NO_GROUP, 1], np.uint32)[: len(dense)]
    expected = [(values * (codes == group)) @ dense for group in range(2)]
    assert_allclose(matrix.totals([values], codes, 2), [expected], atol=1e-12)


def test_products_equal_those_of_the_dense_matrix():
    predictors = Predictors.learn(FRAME, FRAME.columns)
    learned = learn_terms(predictors, np.ones(4))
    matrix = model_matrix(learned, predictors, standardized=True)
    terms = "(Intercept) size size=(missing) kind=b kind=c kind=(missing) same side=r"
    assert column_names_of(learned) == terms.split()
    dense = [
        [1, -3 / SPREAD, 0, 0, 0, 0, 0, 0],
        [1, 0, 1, 1, 0, 0, 0, 1],
        [1, -1 / SPREAD, 0, 0, 0, 1, 0, 1],
        [1, 4 / SPREAD, 0, 0, 1, 0, 0, 1],
    ]
    check_products(matrix, np.array(dense))


def test_unseen_levels_and_new_nulls_take_the_average():
    learned = Predictors.learn(FRAME, FRAME.columns)
    new = pl.DataFrame(
        {"size": [4.0, 4.0], "kind": ["z", None], "same": [None, 5.0], "side": [None, "z"]}
    )
    rows = Predictors.read(new, learned.variables, "average")
    matrix = model_matrix(learn_terms(learned, np.ones(4)), rows, standardized=True)
    dense = [[1, 0, 0, 0.25, 0.25, 0.25, 0, 0.75], [1, 0, 0, 0, 0, 1, 0, 0.75]]
    check_products(matrix, np.array(dense))

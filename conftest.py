"""Settings shared by the tests and by the examples in docstrings."""

import os

import polars as pl
import pytest
import survey_rs as sv

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(pl=pl, sv=sv)

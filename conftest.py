"""Settings shared by the tests and by the examples in docstrings."""

import os
import signal

import polars as pl
import pytest
import survey_rs as sv

os.environ["MPLBACKEND"] = "Agg"
# A shell starts a background job with Ctrl-C ignored, and the tests that press it would not end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(pl=pl, sv=sv)

"""The California schools data: a census, and real samples drawn from it.

The Academic Performance Index was published by the California Department of Education. These files
come from UCLA Academic Technology Services, by way of Thomas Lumley's R package survey.
"""

from importlib.resources import files

import polars as pl

from survey_rs._errors import check_choice

__all__ = ["NAMES", "load"]

NAMES = ("apipop", "apistrat", "apiclus1", "apiclus2")


def load(name: str) -> pl.DataFrame:
    """One of the bundled frames, with a row per school.

    | `name` | Rows | Design |
    | --- | --- | --- |
    | `"apipop"` | 6,194 | the census of schools with 100 or more students |
    | `"apistrat"` | 200 | `weights="pw", strata="stype", fpc="fpc"` |
    | `"apiclus1"` | 183 | `weights="pw", clusters="dnum", fpc="fpc"` |
    | `"apiclus2"` | 126 | `clusters=["dnum", "snum"], fpc=["fpc1", "fpc2"]` |

    Args:
        name: From the table above.

    Examples:
        >>> sv.datasets.load("apipop").shape
        (6194, 37)
    """
    check_choice("name", name, NAMES)
    return pl.read_parquet((files(__name__) / f"{name}.parquet").read_bytes())

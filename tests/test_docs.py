"""Runs every Python snippet of the manual, and checks the output shown after it."""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import polars as pl
import pytest

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(
    r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if SNIPPET.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_snippets(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "snippet"}
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    with pl.Config():
        for code, shown in SNIPPET.findall(page.read_text(encoding="utf-8")):
            exec(compile(code, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
            assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed
    plt.close("all")

"""Keeps each area's figures in a file, and writes the manual's page from those files."""

from math import inf
from pathlib import Path

import polars as pl

from .harness import Measured, verdict
from .rows import Band, Row, Study

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "truth.md"
#: The page's text above this line is written by hand.
MARKER = "<!-- `make truth` writes everything below. -->"
HEADER = (
    "| Row | Default | Classic | Width | Band | Samples | Verdict |\n"
    "| --- | --: | --: | --: | --: | --: | --- |"
)


def load(area: str) -> dict[tuple[str, str], Measured]:
    path = HERE / "results" / f"{area}.csv"
    rows = pl.read_csv(path, infer_schema_length=None).rows() if path.exists() else []
    return {row[:2]: Measured(*row) for row in rows}


def store(area: str, studies: list[Study], fresh: list[Measured]) -> None:
    """Keeps the stored figures of the rows that still exist and were not run again."""
    known = load(area) | {measured[:2]: measured for measured in fresh}
    keys = [(study.condition, row.name) for study in studies for row in study.rows]
    table = pl.DataFrame([known[key] for key in keys if key in known], infer_schema_length=None)
    table.write_csv(HERE / "results" / f"{area}.csv")


def write(areas: dict) -> None:
    introduction, _ = PAGE.read_text(encoding="utf-8").split(MARKER)
    blocks = [introduction + MARKER]
    for name, area in areas.items():
        title, description = area.__doc__.strip().split("\n\n", 1)
        blocks += [f"## {title.rstrip('.')}", description]
        known = load(name)
        for study in area.STUDIES:
            figures = [known.get((study.condition, row.name)) for row in study.rows]
            blocks.append(section(study, figures))
    PAGE.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def section(study: Study, figures: list[Measured | None]) -> str:
    lines = [f"**{study.condition}**", "", HEADER]
    reasons = {}
    for row, measured in zip(study.rows, figures, strict=True):
        cells = _cells(study, row, measured) if measured else [*[""] * 5, "not run"]
        lines.append(f"| {' | '.join([row.name, *cells])} |")
        if row.name in study.shortfalls and cells[-1] != "holds":
            reasons[study.shortfalls[row.name].reason] = None
    if reasons:
        lines += ["", " ".join(reasons)]
    return "\n".join(lines)


def _cells(study: Study, row: Row, measured: Measured) -> list[str]:
    found = verdict(study, row, measured)
    shown = f"**{found}**" if found in ("fails", "does not hold") else found
    if row.name in study.shortfalls and found != "holds":
        shown += f"; guard {_band(study.shortfalls[row.name].guard)}"
    samples = f"{measured.runs:,}"
    if measured.answered < measured.runs:
        samples = f"{measured.answered:,} of {samples}"
    return [
        ""
        if measured.value is None
        else f"{measured.value * 100:.1f} ± {measured.error * 100:.1f}",
        "" if measured.classic is None else f"{measured.classic * 100:.1f}",
        "" if measured.width is None else f"{measured.width:.2f}",
        _band(row.band) + (f"; width to {row.widest:g}" if row.widest < inf else ""),
        samples,
        shown,
    ]


def _band(band: Band) -> str:
    return f"{band.low * 100:g} to {band.high * 100:g}"

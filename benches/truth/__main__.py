"""Measures how often intervals cover and tests reject, and fails if a row leaves its band."""

import argparse
import importlib
import re
import sys
import time
import warnings
from dataclasses import replace

import survey_rs as sv
from survey_rs._jobs import using_threads

from . import page
from .harness import measure, verdict

AREAS = (
    "design",
    "weights",
    "rates",
    "survival",
    "glm",
    "margins",
    "labels",
    "cox",
    "tables",
    "learners",
    "trees",
    "held_out",
    "selection",
    "volunteers",
    "imputation",
    "effects",
)


def chosen(studies, pattern):
    for study in studies:
        rows = [row for row in study.rows if re.search(pattern, f"{study.condition}: {row.name}")]
        if rows:
            yield replace(study, rows=rows)


def main():
    parser = argparse.ArgumentParser(prog="python -m benches.truth", description=__doc__)
    parser.add_argument("areas", nargs="*", default=AREAS, help=f"some of: {', '.join(AREAS)}")
    parser.add_argument("--only", default="", help="a pattern that `condition: row` must match")
    parser.add_argument("--runs", type=int, help="try this many samples, and write nothing")
    parser.add_argument("--stored", action="store_true", help="judge the stored figures again")
    arguments = parser.parse_args()
    if unknown := set(arguments.areas) - set(AREAS):
        parser.error(f"no such area: {', '.join(sorted(unknown))}")
    areas = {name: importlib.import_module(f".{name}", __package__) for name in AREAS}
    # A warning does not excuse a wrong interval.
    warnings.simplefilter("ignore", sv.SurveyWarning)
    failures = []
    for name in arguments.areas:
        studies = areas[name].STUDIES
        for study in chosen(studies, arguments.only):
            start = time.process_time()
            if arguments.stored:
                figures = [page.load(name).get((study.condition, row.name)) for row in study.rows]
            else:
                figures = measure(study, arguments.runs or study.runs)
                if not arguments.runs:
                    page.store(name, studies, figures)
            seconds = time.process_time() - start
            print(page.section(study, figures), f"({seconds:.1f} s)\n", sep="\n", flush=True)
            failures += [
                f"{name}: {study.condition}: {row.name}"
                for row, measured in zip(study.rows, figures, strict=True)
                if measured is None or verdict(study, row, measured) == "fails"
            ]
    if not arguments.runs:
        page.write(areas)
    if failures:
        sys.exit("\n".join(["These rows fail:", *failures]))


if __name__ == "__main__":
    # The samples are too small to gain from more.
    with using_threads(1):
        main()

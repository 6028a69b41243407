"""Times each job beside its peers, on this machine, and prints a Markdown table."""

import argparse
import importlib
from pathlib import Path

AREAS = (
    "trees",
    "paths",
    "design",
    "estimates",
    "margins",
    "labels",
    "matching",
    "imputation",
    "survival",
    "cox",
    "effects",
    "assisted",
)


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", default=AREAS, help=f"some of: {', '.join(AREAS)}")
    parser.add_argument("--data", type=Path, help="the folder of public surveys")
    arguments = parser.parse_args()
    for area in arguments.areas:
        print(f"\n### {area.capitalize()}\n")
        print("| Job | Input | Ours | Peer | Its time | Ratio | Goal | Check |")
        print("| --- | --- | --: | --- | --: | --: | --: | --- |")
        for row in importlib.import_module(f"speed_{area}").rows(arguments.data):
            ratio = row.peer_seconds / row.seconds
            goal = f"{row.goal:g}x" + ("" if ratio >= row.goal else ", **missed**")
            ours, theirs = duration(row.seconds), duration(row.peer_seconds)
            cells = (row.job, row.inputs, ours, row.peer, theirs, f"{ratio:,.1f}x", goal, row.check)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""What the plan of a lazy query says: whether it gives the same twice, and which files it reads.

Only what is listed here counts as repeatable. Anything else, such as a step that a later Polars
prints in another way, costs memory and never a wrong row.
"""

import re

import polars as pl

_FILE = re.compile(r"^\s*(Parquet|Ipc|Csv|NDJson) SCAN \[(.*)\]", re.MULTILINE)
#: The lines of steps that keep the order of their rows. No join, sort, `unique` or `group_by` need.
_KEEPS_ORDER = re.compile(
    r"(Parquet|Ipc|Csv|NDJson) SCAN \[|DF \[|PROJECT |SELECTION: |ESTIMATED ROWS: |ROW.INDEX|SLICE"
    r"|SELECT \[|WITH_COLUMNS:$|\[|simple π |FILTER |FROM$|CACHE\[|PLAN \d+:$"
    r"|(END )?(HCONCAT|UNION|UNION\[maintain_order: true\])$|$"
)
_QUOTED = re.compile(r'"(?:(?!\)\.)[^"\n])*"')
_CALL = re.compile(r"\.?([\w.]+)\(")
_EXACT_CALL = re.compile(
    r"(str|dt|cat|struct)\.\w+|col|nth|len|alias|(strict_)?cast|when|then|otherwise|not|negate"
    r"|is_(not_)?(null|nan)|is_(in|between|finite|infinite)|fill_null|coalesce|replace(_strict)?"
    r"|abs|sign|round|floor|ceil|clip|pow|sqrt|exp|log|log1p|cut|bin_intervals|int_range|repeat"
    r"|(sum|mean|min|max|any|all)_horizontal|rechunk|Enum|Decimal|Datetime|Some"
)


def keeps_order(plan: str) -> bool:
    """Whether each step passes its rows on in the order in which they came."""
    return all(_KEEPS_ORDER.match(line.strip()) for line in plan.splitlines())


def computes_alike(plan: str) -> bool:
    """Whether its expressions give the same values in every run, as no shuffle or function need."""
    expressions = _QUOTED.sub("", _FILE.sub("", plan))
    return all(map(_EXACT_CALL.fullmatch, _CALL.findall(expressions)))


def scans_csv(plan: str) -> bool:
    return any(kind == "Csv" for kind, _ in _FILE.findall(plan))


def parses_text(plan: str) -> bool:
    """Whether reading any column takes a pass over all of them."""
    return any(kind in ("Csv", "NDJson") for kind, _ in _FILE.findall(plan))


def files_of(query: pl.LazyFrame, plan: str) -> list[str] | None:
    """The paths that it scans, if Polars will tell them."""
    listed = [paths for _, paths in _FILE.findall(plan)]
    if not any(", " in paths for paths in listed):
        return listed
    # The text names only the first of many files. This is how Polars shows plans to other engines.
    paths: list[object] = []
    try:
        walker = query._ldf.visit()
        nodes = [walker.get_node()]
        while nodes:
            walker.set_node(nodes.pop())
            paths += getattr(walker.view_current_node(), "paths", [])
            nodes += walker.get_inputs()
    except (AttributeError, NotImplementedError):
        return None
    return list(map(str, paths)) or None

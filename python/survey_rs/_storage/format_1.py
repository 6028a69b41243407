"""From format 1, which release 0.1.0 wrote, to format 2. Both sides are plain JSON values."""

from typing import Any

from survey_rs._storage.records import Record

#: The only rule that release 0.1.0 had.
_CLASSIC = {"intervals": "classic"}
#: It did not record these of a variable.
_UNKNOWN_TYPE = {"float_bits": None, "time_zone": None}
_NOT_COMPUTED: Record = {"expression": None, "inputs": [], "term": None}


def migrate(kind: str, model: Any) -> Record:
    old = _untagged(model)
    own = {"tree": _tree, "forest": _forest, "glm": _glm, "penalized": _penalized}[kind]
    new = {"outcome": old["outcome"], "microdata": _microdata(old["training"]), **own(old)}
    return new | {"variables": [variable | _NOT_COMPUTED for variable in new["variables"]]}


def _untagged(value: Any) -> Any:
    """Without the names of classes. The long lists of an array's items hold none."""
    if isinstance(value, dict) and "dtype" not in value:
        fields = {name: _untagged(item) for name, item in value.items() if name != "type"}
        return fields | _UNKNOWN_TYPE if value.get("type") == "Variable" else fields
    return [_untagged(item) for item in value] if isinstance(value, list) else value


def _take(old: Record, *same: str, **renamed: str) -> Record:
    return {name: old[name] for name in same} | {new: old[name] for new, name in renamed.items()}


def _microdata(old: Record | None) -> Record | None:
    if old is None:
        return None
    columns = old["predictors"]["columns"]
    # That release judged the outcome by the model's own rows.
    rows = {"columns": columns, "is_binary": all(y in (0, 1) for y in old["y"]["data"])}
    return _take(old, "y", "offset") | rows | {"events": None, "design": _design(old["scheme"])}


def _design(old: Record) -> Record:
    stages = [
        _take(stage, "units", "strata", "fractions", "unit_factors", earlier_fractions="reach")
        for stage in old["stages"]
    ]
    steps = [_calibration(step) for step in old["calibrations"]]
    sample = _take(old, "stratum_labels", "single_cluster", "rows", weights="sample_weights")
    variance = _variance(old["replication"])
    if variance["type"] in ("bootstrap", "jackknife"):
        # These resampled the first stage alone.
        stages = stages[:1]
    return sample | {"stages": stages, "steps": steps, "variance": variance} | _CLASSIC


def _calibration(old: Record) -> Record:
    """Each column of the dense matrix is a margin. Its last row, of zeros, is left implied."""
    (height, width), items = old["matrix"]["shape"], old["matrix"]["data"]
    if height * width != len(items) or not items:
        raise ValueError("a calibration does not match the sample")
    header = {"dtype": old["matrix"]["dtype"], "shape": [height - 1]}
    columns = (header | {"data": items[column:-width:width]} for column in range(width))
    margins = [{"type": "numbers", "values": values} for values in columns]
    same = _take(old, "method", "cells", "names", "totals", "start")
    plain = {"bounds": ["-inf", "inf"], "variables": [], "wave_names": [], "wave_starts": [0]}
    return {"type": "calibration", **same, **plain, "margins": margins}


def _variance(old: Record | None) -> Record:
    """All else that a bootstrap or a jackknife stored follows from the first stage."""
    if old is None:
        return {"type": "linearization"}
    if "seed" in old:
        return {"type": "bootstrap", "replicates": len(old["scales"]["data"]), "seed": old["seed"]}
    return {"type": "jackknife"} if "dropped" in old else {"type": "published", **old}


def _trees(old: Record) -> Record:
    structure = old["structure"]
    is_split = [column >= 0 for column in structure["columns"]["data"]]

    def part(name: str, splits: bool) -> Record:
        pairs = zip(structure[name]["data"], is_split, strict=True)
        data = [item for item, split in pairs if split == splits]
        return {"dtype": structure[name]["dtype"], "shape": [len(data)], "data": data}

    nodes = _take(structure, "columns", "levels") | {
        "thresholds": part("values", splits=True),
        "flags": part("flags", splits=True),
        "level_counts": part("level_counts", splits=True),
        "labels": 0,
        "predictions": part("values", splits=False),
    }
    return _take(old, "variables", options="settings") | {"nodes": nodes}


def _tree(old: Record) -> Record:
    return {
        **_trees(old),
        **_take(old, "is_pruned", diagnostics="kept_diagnostics"),
        "is_honest": False,
        "growing": None,
        "pruning": old["pruning_errors"] and _with_null_se(old["pruning_errors"]),
        "figures": _take(old["figures"], "rows", "weights", "estimates", "gains", "cuts"),
        "sum_of_squares": old["figures"]["spread"],
        "errors": old["kept_errors"]
        and old["kept_errors"] | _CLASSIC | dict.fromkeys(("corrected", "reliability")),
        "importance": _own_gains(old),
    }


def _with_null_se(table: list[Record]) -> list[Record]:
    return [*table, {"name": "se", "dtype": "Float64", "data": [None] * len(table[0]["data"])}]


def _own_gains(old: Record) -> Record:
    """That release measured a tree's importance on the rows that grew it."""
    totals, gains = [0.0] * len(old["variables"]), old["figures"]["gains"]
    for column, gain in zip(old["structure"]["columns"]["data"], gains["data"], strict=True):
        if 0 <= column < len(totals):
            totals[column] += gain
    return {"dtype": gains["dtype"], "shape": [len(totals)], "data": totals}


def _forest(old: Record) -> Record:
    names = ("trees", "max_features", "n", "smallest_leaf", "gains", "oob_error", "oob_r2")
    return _trees(old) | {"figures": _take(old, *names) | {"seed": None}}


def _regression(old: Record) -> Record:
    return {
        **_take(old["layout"], "variables", "indicated", "means", standard_deviations="spreads"),
        **_take(old, "family", "missing", "offset", "n", "dropped"),
        "is_binary": len(old["outcome"]["levels"]) == 2 or old["outcome"]["kind"] == "boolean",
        "isolating": None,
        "label_shares": None,
        "status": None,
        "event_count": 0,
    }


def _glm(old: Record) -> Record:
    if inference := old["inference"]:
        lone = _take(inference["lone"], in_one_cluster="own", reference_in_one_cluster="reference")
        inference = _take(inference, "covariance", "df", "replicates", "census") | lone | _CLASSIC
        inference["adjustments"] = inference["between"] = None
    fit = _take(old, "estimates", "aliasing", "confidence")
    return _regression(old) | fit | {"inference": inference}


def _penalized(old: Record) -> Record:
    """That release did not divide the Poisson loss, and scored the path's own fits."""
    criterion = old["tuning"]["criterion"]
    return {
        **_regression(old),
        **_take(old, "chosen", "notes", options="recipe", path="solutions"),
        "tuning": _take(old["tuning"], "method", "folds", "seed", "design_effects"),
        "criterion": criterion and criterion | {"refits": False},
        "unit": 1.0,
    }

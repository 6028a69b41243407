"""A design to and from its saved record."""

from dataclasses import replace

import numpy as np

from survey_rs._storage import Record, attributes, records, require
from survey_rs._variance import Bootstrap, Jackknife, Published, Scheme, Stage, Structure
from survey_rs.weighting.record import read_step, step_record


def design_record(scheme: Scheme) -> Record:
    return {
        "stages": [_stage_record(stage) for stage in scheme.structure.stages],
        "stratum_labels": scheme.structure.stratum_labels,
        "single_cluster": scheme.structure.single_cluster,
        "rows": scheme.rows,
        "weights": scheme.sample_weights,
        "steps": [step_record(step) for step in scheme.steps],
        "variance": _variance_record(scheme),
        "intervals": scheme.intervals,
    }


def read_design(record: Record) -> Scheme:
    weights, rows, labels = record["weights"], record["rows"], record["stratum_labels"]
    height = len(weights)
    require(((weights >= 0) & (weights < np.inf)).all(), "a weight is out of range")
    require(rows is None or (rows < height).all(), "a row of the domain is out of range")
    stages = tuple(_read_stage(stage, height) for stage in record["stages"])
    require(len(labels) in (0, len(stages[0].fractions)), "the labels do not match the strata")
    steps = tuple(read_step(step, height) for step in record["steps"])
    structure = Structure(stages, record["single_cluster"], labels)
    scheme = Scheme(weights, structure, rows, steps=steps, intervals=record["intervals"])
    return _with_variance(scheme, record["variance"])


def _stage_record(stage: Stage) -> Record:
    same = attributes(stage, ("units", "strata", "fractions", "unit_factors"))
    return same | {"earlier_fractions": stage.earlier_fractions}


def _read_stage(record: Record, height: int) -> Stage:
    units, strata, factors = record["units"], record["strata"], record["unit_factors"]
    fractions = np.stack([record["fractions"], record["earlier_fractions"]])
    require(
        len(strata if units is None else units) == height
        and (units is None or (units < len(strata)).all())
        and (strata < fractions.shape[1]).all()
        and ((fractions >= 0) & (fractions <= 1)).all()
        and (factors is None or (factors.shape == strata.shape and (factors >= 0).all())),
        "a stage does not match the sample",
    )
    return Stage(units, strata, fractions[0], fractions[1], factors)


def _variance_record(scheme: Scheme) -> Record:
    match method := scheme.replication:
        case Bootstrap():
            return {"type": "bootstrap", "replicates": len(method.scales), "seed": method.seed}
        case Jackknife():
            return {"type": "jackknife"}
        case Published():
            return {"type": "published", **attributes(method, records.PUBLISHED)}
    return {"type": "linearization"}


def _with_variance(scheme: Scheme, record: Record) -> Scheme:
    match record["type"]:
        case "bootstrap":
            return scheme.bootstrap(record["replicates"], record["seed"])
        case "jackknife":
            return scheme.jackknife()
        case "published":
            method = Published(**{name: record[name] for name in records.PUBLISHED})
            require(
                {len(column) for column in method.columns} == {len(scheme.sample_weights)}
                and len(method.columns) == len(method.scales)
                and all(np.isfinite(array).all() for array in (*method.columns, method.scales))
                and method.scales.min() >= 0,
                "the replicates do not match the sample",
            )
            return replace(scheme, replication=method)
    return scheme

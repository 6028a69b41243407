"""A weight step to and from its saved record."""

import numpy as np

from survey_rs._storage import Record, attributes, records, require
from survey_rs._variance.steps import Step
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, Numbers
from survey_rs.weighting.calibration import MAX_TOTALS, Calibration
from survey_rs.weighting.nonresponse import Nonresponse
from survey_rs.weighting.trimming import Trimming


def step_record(step: Step) -> Record:
    if isinstance(step, Nonresponse):
        return {"type": "nonresponse", **attributes(step, records.NONRESPONSE)}
    if isinstance(step, Trimming):
        return {"type": "trimming", **attributes(step, records.TRIMMING)}
    assert isinstance(step, Calibration)
    same = attributes(step, (name for name in records.CALIBRATION if name != "margins"))
    return {"type": "calibration", **same, "margins": [*map(_block_record, step.matrix.blocks)]}


def read_step(record: Record, height: int) -> Step:
    fields = {name: value for name, value in record.items() if name != "type"}
    start = fields["start"]
    require(
        len(start) == height and ((start >= 0) & (start < np.inf)).all(), "a weight is out of range"
    )
    if record["type"] == "nonresponse":
        return _checked_nonresponse(Nonresponse(**fields))
    if record["type"] == "trimming":
        trimming = Trimming(**fields)
        require(
            len(trimming.waves) == height
            and 0 < trimming.count <= height
            and (trimming.waves <= trimming.count).all()
            and len(np.unique(trimming.waves[trimming.rows])) == trimming.count
            and start[trimming.rows].all()
            and trimming.lower < 1 < trimming.upper,
            "a trimming does not match the sample",
        )
        return trimming
    blocks = [*map(_read_block, fields.pop("margins"))]
    matrix = ModelMatrix(blocks, len(blocks[0].values) if blocks else 0, intercept=False)
    return _checked_calibration(Calibration(**fields, matrix=matrix))


def _block_record(block: Block) -> Record:
    if not isinstance(block, Indicators):
        return {"type": "numbers", "values": block.values}
    has_nulls = block.shares is not None
    return {"type": "levels", "values": block.values, "count": block.levels, "nulls": has_nulls}


def _read_block(record: Record) -> Block:
    if record["type"] == "numbers":
        return Numbers(record["values"])
    require(0 < (count := record["count"]) <= MAX_TOTALS, "a margin has too many levels")
    return Indicators(record["values"], count, shares=np.zeros(count) if record["nulls"] else None)


def _checked_calibration(step: Calibration) -> Calibration:
    matrix, starts = step.matrix, step.wave_starts
    require(
        len(step.cells) == len(step.start)
        and {len(block.values) for block in matrix.blocks} == {matrix.height}
        and (step.cells <= matrix.height).all()
        and starts[:1] == (0,)
        and (np.diff([*starts, matrix.height]) > 0).all()
        and len(starts) == max(len(step.wave_names), 1)
        and matrix.width == len(step.names) <= MAX_TOTALS
        and len(step.totals) == matrix.width * len(starts)
        and all(np.isfinite(a).all() for a in (step.totals, *(b.values for b in matrix.blocks)))
        and len(step.bounds) == 2
        and step.bounds[0] <= 1 <= step.bounds[1],
        "a calibration does not match the sample",
    )
    return step


def _checked_nonresponse(step: Nonresponse) -> Nonresponse:
    require(
        len(step.status) == len(step.start)
        and step.count > 0
        and (step.status <= 2 * step.count + 1).all()
        and np.bincount(step.status, step.start, step.count)[: step.count].all(),
        "an adjustment for nonresponse does not match the sample",
    )
    return step

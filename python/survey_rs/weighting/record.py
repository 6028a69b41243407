"""A weight step to and from its saved record."""

import numpy as np

from survey_rs._storage import Record, attributes, require
from survey_rs.terms.matrix import Block, Indicators, ModelMatrix, Numbers
from survey_rs.weighting.calibration import MAX_TOTALS, Calibration


def step_record(step: Calibration) -> Record:
    margins = [
        {"type": "levels", "values": block.values, "count": block.levels}
        if isinstance(block, Indicators)
        else {"type": "numbers", "values": block.values}
        for block in step.matrix.blocks
    ]
    same = attributes(step, ("method", "cells", "names", "totals"))
    matrix = {"margins": margins, "dropped": step.matrix.dropped}
    return {"type": "calibration", **same, **matrix, "weights_before": step.start}


def read_step(record: Record, height: int) -> Calibration:
    before, cells, names, totals = (
        record[key] for key in ("weights_before", "cells", "names", "totals")
    )
    blocks: list[Block] = [
        Indicators(m["values"], m["count"]) if m["type"] == "levels" else Numbers(m["values"])
        for m in record["margins"]
    ]
    lengths, dropped = {len(block.values) for block in blocks}, sorted(set(record["dropped"]))
    matrix = ModelMatrix(blocks, max(lengths, default=0), intercept=False, dropped=dropped)
    require(
        len(before) == len(cells) == height
        and len(lengths) == 1
        and (cells <= matrix.height).all()
        and all(0 < block.width <= MAX_TOTALS and block.values.size for block in blocks)
        and all(0 <= column < matrix.width + len(dropped) for column in dropped)
        and matrix.width == len(names) == len(totals)
        and all(np.isfinite(a).all() for a in (before, totals, *(b.values for b in blocks))),
        "a calibration does not match the sample",
    )
    return Calibration(record["method"], before, cells, matrix, names, totals)

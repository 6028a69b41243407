"""What every benchmark shares: timing, the way to R, and the rows of the report."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Row:
    """One job beside one peer. `check` says how the two answers were compared, and the result."""

    job: str
    inputs: str
    peer: str
    seconds: float
    peer_seconds: float
    goal: float
    check: str


def timed(function: Callable, budget: float = 1.5, clock=time.perf_counter) -> tuple[float, object]:
    """The least time over as many calls as fit in `budget` seconds, and the last result."""
    times = []
    while sum(times) < budget and len(times) < 200:
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def survey(data: Path | None, name: str) -> pl.DataFrame | None:
    """A public survey from the `--data` folder, if it is there."""
    path = data and data / f"{name}.parquet"
    return pl.read_parquet(path) if path and path.exists() else None


def run_r(script: str, arrays: dict[str, np.ndarray], **settings) -> dict:
    """Runs `benches/r/<script>`, which sees `arrays` and `settings` and gives back its `result`."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.asarray(values, np.float64).T.tofile(Path(folder, name))
        shapes = {name: list(np.shape(values)) for name, values in arrays.items()}
        Path(folder, "input.json").write_text(json.dumps({"shapes": shapes, "settings": settings}))
        scripts = Path(__file__).parent / "r"
        subprocess.run(["Rscript", scripts / "harness.R", scripts / script, folder], check=True)
        return json.loads(Path(folder, "result.json").read_text())

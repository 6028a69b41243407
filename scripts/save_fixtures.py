"""Saves one model of each kind into a folder, with its predictions, for later releases to open.

Run it once per format version, into a new folder. Files of a released version never change.
"""

import sys
from pathlib import Path

import survey_rs as sv

folder = Path(sys.argv[1])
folder.mkdir(parents=True)
x = ["meals", "avg.ed", "stype"]
schools = sv.datasets.load("apiclus1")
design = sv.Design(schools, weights="pw", clusters="dnum", fpc="fpc")
design = design.calibrate({"stype": {"E": 4421, "H": 755, "M": 1018}})
models = [
    sv.fit_tree(design, "api00", x),
    sv.fit_forest(design.jackknife(), "api00", x, trees=3),
    sv.fit_glm(design.bootstrap(10), "api00", ["meals", "stype"]),
    sv.fit_penalized(design, "api00", x, missing="indicator", n_lambdas=10),
]
for model in models:
    model.save(folder / f"{model.kind}.json")
    model.save(folder / f"{model.kind}_microdata.json", microdata=True)
rows = schools[x].gather_every(9)
rows.hstack([m.predict(rows).alias(m.kind) for m in models]).write_csv(folder / "predictions.csv")

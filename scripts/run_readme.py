"""Runs the README's example on the installed package, then saves and loads the tree it makes."""

import contextlib
import io
import re
import sysconfig
import tempfile
from pathlib import Path

import survey_rs as sv

installed = Path(sysconfig.get_path("platlib")).resolve()
assert Path(sv.__file__).resolve().is_relative_to(installed), f"{sv.__file__} is not installed"

readme = (Path(__file__).resolve().parents[1] / "README.md").read_text(encoding="utf-8")
code, shown = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", readme, re.DOTALL).groups()
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    example = {}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, example)
    assert printed.getvalue() == shown, printed.getvalue()

    tree, schools = example["tree"], example["schools"]
    tree.save("tree.json")
    loaded = sv.load("tree.json")
    assert loaded.predict(schools).equals(tree.predict(schools))
    assert loaded.leaves.equals(tree.leaves)
print("The README's example runs, and its tree saves and loads.")

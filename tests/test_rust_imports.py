"""The check for circles among Rust modules, on a small crate with one planted at a time."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "check_rust_imports.py"

CRATE = {
    "lib.rs": "mod base; mod tree; pub use base::Base; pub use tree::Grower;",
    "base.rs": "pub struct Base;",
    "tree/mod.rs": "mod bins; mod grow; pub use bins::Bins; pub use grow::Grower;"
    "fn start() { grow::start() }",
    "tree/bins.rs": "use crate::Base; use std::fmt::{self, Debug};",
    "tree/grow.rs": "use super::Bins;",
}


def check(folder, file, addition):
    (folder / "tree").mkdir()
    for name, text in (CRATE | {file: f"{CRATE[file]}\n{addition}"}).items():
        (folder / name).write_text(text)
    return subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "addition", "used"),
    [
        ("tree/bins.rs", "use super::grow::Grower;", "tree/grow.rs"),
        ("tree/bins.rs", "use super::Grower;", "tree/grow.rs"),
        ("tree/bins.rs", "use super::grow::*;", "tree/grow.rs"),
        ("tree/bins.rs", "use crate::{\n  base::{self},\n  Grower as G,\n};", "tree/grow.rs"),
        ("tree/bins.rs", "fn f<'a>(x: &'a u8) { crate::tree::grow::start() }", "tree/grow.rs"),
        ("base.rs", "use crate::tree as t; fn f(x: t::Grower) {}", "tree/grow.rs"),
        ("tree/bins.rs", "mod inner { use super::super::Grower; }", "tree/grow.rs"),
        ("tree/bins.rs", "#[cfg(test)] mod t { fn f() { '{' } } use super::grow;", "tree/grow.rs"),
        ("tree/grow.rs", "use super::start;", "tree/mod.rs"),
        ("base.rs", "use crate::tree::grow::Grower;", "tree/grow.rs"),
        ("base.rs", "use crate::Grower;", "tree/grow.rs"),
    ],
)
def test_a_planted_circle_is_named(tmp_path, file, addition, used):
    result = check(tmp_path, file, addition)
    assert result.returncode == 1
    assert f"{file} uses {used}" in result.stderr


@pytest.mark.parametrize(
    "addition",
    [
        "",
        "#[cfg(test)]\nmod tests { fn f() {} use crate::tree::Grower; }",
        '/// [`super::Grower`]\nconst NAME: &str = "super::Grower";',
        "mod inner { use super::*; pub(super) fn f() {} }",
    ],
)
def test_tests_comments_and_strings_are_no_imports(tmp_path, addition):
    result = check(tmp_path, "tree/bins.rs", addition)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("file", "addition"), [("tree/mod.rs", "pub use grow::*;"), ("tree/bins.rs", "use super::*;")]
)
def test_a_glob_that_could_hide_a_circle_is_refused(tmp_path, file, addition):
    result = check(tmp_path, file, addition)
    assert result.returncode == 1
    assert "list the names" in result.stderr

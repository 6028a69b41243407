"""Fail if Rust modules import each other in a circle: `python check_rust_imports.py rust/src`.

A path counts wherever it is written, and leads through re-exports to the file that defines the
item. In each folder, the files and subfolders must then have an order; what `mod.rs` itself
defines counts as one more file. Test modules are left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from os.path import commonpath
from pathlib import Path

Names = tuple[str, ...]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \br(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
STATEMENT = re.compile(
    r"""(?P<test>\#\[cfg\(test\)\]\s*)? (?:pub\S*\s+)? \bmod\s+(?P<child>\w+)\s*(?P<end>[;{])
    | (?P<public>\bpub\S*\s+)? \buse\s+(?P<tree>[\w{][^;]*);
    | (?P<path>\w+(?:::\w+)+)
    | (?P<brace>[{}])""",
    re.VERBOSE,
)


@dataclass
class Module:
    file: Path
    parent: "Module | None"
    children: dict[str, "Module"] = field(default_factory=dict)
    #: What each name brought in by `use` stands for.
    imports: dict[str, Names] = field(default_factory=dict)
    #: Every path written here, and whether it is a re-export.
    paths: list[tuple[Names, bool]] = field(default_factory=list)


def expand(tree: str) -> Iterator[tuple[str, Names]]:
    """The names that a `use` brings in, each with its path."""
    prefixes: list[Names] = [()]
    for text, alias, mark in re.findall(r"([\w:*]*)(?:\s+as\s+(\w+))?\s*([{},])", tree + ","):
        path = prefixes[-1] + tuple(re.findall(r"[\w*]+", text))
        if mark == "{":
            prefixes.append(path)
        elif text:
            path = path[:-1] if path[-1] == "self" else path
            yield alias or path[-1], path
        if mark == "}":
            prefixes.pop()


def read(file: Path, parent: Module | None = None) -> Iterator[Module]:
    """The module in `file`, then all those under it."""
    folder = file.parent if file.stem in ("lib", "mod") else file.with_suffix("")
    # The module that each open brace is in, or None within tests.
    scopes: list[Module | None] = [top := Module(file, parent)]
    yield top
    for found in STATEMENT.finditer(COMMENT_OR_LITERAL.sub(" ", file.read_text("utf-8"))):
        module, name = scopes[-1], found["child"]
        if found["brace"] == "}":
            scopes.pop()
        elif found["brace"]:
            scopes.append(module)
        elif module is None or found["test"]:
            if found["end"] == "{":
                scopes.append(None)
        elif found["end"] == "{":
            module.children[name] = Module(file, module)
            scopes.append(module.children[name])
            yield module.children[name]
        elif name:
            flat = folder / f"{name}.rs"
            below = list(read(flat if flat.exists() else folder / name / "mod.rs", module))
            module.children[name] = below[0]
            yield from below
        elif found["tree"]:
            for name, path in expand(found["tree"]):
                module.imports[name] = path
                module.paths.append((path, bool(found["public"])))
        else:
            module.paths.append((tuple(found["path"].split("::")), False))


def follow(path: Names, module: Module, root: Module) -> Iterator[Module]:
    """The modules that re-export the item, then the one that defines it."""
    for index, name in enumerate(path):
        if name == "crate":
            module = root
        elif name == "super":
            module = module.parent or root
        elif name in module.children:
            module = module.children[name]
        elif name in module.imports and module.imports[name][0] != name:
            yield module
            yield from follow(module.imports[name] + path[index + 1 :], module, root)
            return
        elif name != "self":
            break
    yield module


def encloses(outer: Module, inner: Module | None) -> bool:
    return inner is not None and (inner is outer or encloses(outer, inner.parent))


def dependencies(source: Path) -> Iterator[tuple[Path, Path]]:
    """Pairs of a file and a file that it uses."""
    modules = list(read(source / "lib.rs"))
    for module in modules:
        for path, is_reexport in module.paths:
            *exporters, definer = follow(path, module, modules[0])
            hides_names = path[-1] == "*" and (is_reexport or definer.children)
            if hides_names and definer.file != module.file:
                sys.exit(f"{module.file}: list the names in {'::'.join(path)}")
            # A folder's list of its own contents is no dependency, in either direction.
            used = [exporter for exporter in exporters if not encloses(exporter, module)]
            for other in [*used, definer]:
                if other.file != module.file and not (is_reexport and encloses(module, other)):
                    yield module.file, other.file


def circles(source: Path) -> list[str]:
    """One circle for each folder that has any, as the imports that close it."""
    # By folder, then by the entry that imports and the entry imported: an example.
    graphs: dict[Path, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for user, used in dependencies(source):
        folder = Path(commonpath([user, used]))
        start, end = (Path(file.relative_to(folder).parts[0]).stem for file in (user, used))
        graphs[folder][start][end] = f"{user.relative_to(source)} uses {used.relative_to(source)}"
    found = []
    for graph in graphs.values():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            steps = pairwise(reversed(error.args[1]))
            found.append("; ".join(graph[start][end] for start, end in steps))
    return found


if __name__ == "__main__":
    report = [f"A circle of imports: {circle}" for circle in circles(Path(sys.argv[1]))]
    sys.exit("\n".join(report) or 0)

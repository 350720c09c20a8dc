#!/usr/bin/env python3
"""Fails if the modules of any crate in a Cargo workspace form a cycle.

    validation/cycles.py [WORKSPACE]

Module `a` uses its sibling `b` if any code within `a` has a `crate::` or `super::` path to an item that is defined
within `b`. Paths are followed through re-exports. A parent and its own children may use each other. Tests and
`compat` modules are left out. It reads paths and not types, so it does not see a call of a method.
"""

import graphlib
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

ModulePath = tuple[str, ...]

TOKEN = re.compile(
    r"""
      //[^\n]* | /\*.*?\*/                    # comments
    | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)   # raw strings
    | "(?:\\.|[^"\\])*"                       # strings
    | '(?:\\.[^']*|[^'\\])'                   # characters
    | (?P<code>\w+ | :: | \S)
    """,
    re.DOTALL | re.VERBOSE,
)
ONLY_IN_TESTS = ["#", "[", "cfg", "(", "test", ")", "]"]
DEFINES = {"const", "enum", "fn", "static", "struct", "trait", "type"}


@dataclass
class Module:
    file: Path
    defines: set[str] = field(default_factory=set)
    # These three hold paths as they are written.
    imports: dict[str, ModulePath] = field(default_factory=dict)
    globs: list[ModulePath] = field(default_factory=list)
    mentions: list[ModulePath] = field(default_factory=list)


def end_of_item(tokens: list[str], start: int) -> int:
    """The index after the item, field or statement that begins at `start`."""
    depth, is_item = 0, False
    for at in range(start, len(tokens)):
        token = tokens[at]
        is_item |= depth == 0 and token in DEFINES | {"impl"}
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            return at
        if depth == 0 and (token in "};" or token == "," and not is_item):
            return at + 1
    return len(tokens)


def use_tree(tokens: list[str]) -> Iterator[tuple[str, ModulePath]]:
    """Each name that a `use` brings in, with its path: `a::{b, c as d}` gives b = a::b and d = a::c."""
    prefixes: list[ModulePath] = [()]
    path: ModulePath = ()
    name = None
    for before, token in pairwise(["use", *tokens, ";"]):
        if token == "{":
            prefixes.append(path)
            name = None
        elif token in ",};":
            if name:
                yield name, path
            if token == "}":
                prefixes.pop()
            name, path = None, prefixes[-1]
        elif before == "as":
            name = token
        elif token == "self" and path:
            name = path[-1]
        elif token not in ("::", "as"):
            name, path = token, (*path, token)


class Crate:
    def __init__(self, root: Path) -> None:
        self.modules: dict[ModulePath, Module] = {}
        self.read_file((), root, root.parent)

    def read_file(self, path: ModulePath, file: Path, folder: Path) -> None:
        tokens = [match["code"] for match in TOKEN.finditer(file.read_text(encoding="utf-8")) if match["code"]]
        self.read(path, file, folder, tokens)

    def read(self, path: ModulePath, file: Path, folder: Path, tokens: list[str]) -> None:
        """Records one module and those within it, whose files are in `folder`."""
        module = self.modules.setdefault(path, Module(file))
        at = 0
        while at < len(tokens) - 1:
            token, following = tokens[at : at + 2]
            end = at + 1
            if tokens[at : at + len(ONLY_IN_TESTS)] == ONLY_IN_TESTS:
                end = end_of_item(tokens, at)
            elif token == "mod":
                end, inner = end_of_item(tokens, at), folder / following
                if tokens[at + 2] == "{":
                    self.read((*path, following), file, inner, tokens[at + 3 : end - 1])
                else:
                    flat = inner.with_suffix(".rs")
                    self.read_file((*path, following), flat if flat.exists() else inner / "mod.rs", inner)
            elif token == "use" and following != "<":
                end = tokens.index(";", at)
                for name, target in use_tree(tokens[at + 1 : end]):
                    module.mentions.append(target)
                    if name == "*":
                        module.globs.append(target[:-1])
                    else:
                        module.imports[name] = target
            elif token in ("crate", "super") and following == "::":
                while tokens[end : end + 1] == ["::"]:
                    end += 2
                module.mentions.append(tuple(tokens[at:end:2]))
            elif token in DEFINES:
                module.defines.add(following)
            at = end

    def owner(self, here: ModulePath, written: ModulePath, depth: int = 0) -> ModulePath | None:
        """The module that defines what a path in `here` names, or None if another crate does."""
        # `use log::log` would be followed for ever.
        if depth > 16:
            return None
        for index, name in enumerate(written):
            module = self.modules[here]
            if name == "crate":
                here = ()
            elif name == "super":
                here = here[:-1]
            elif (*here, name) in self.modules:
                here = (*here, name)
            elif name in module.imports:
                return self.owner(here, module.imports[name] + written[index + 1 :], depth + 1)
            elif name != "self":
                if index == 0:
                    return None
                sources = (self.owner(here, glob, depth + 1) for glob in module.globs)
                return next((it for it in sources if it is not None and name in self.modules[it].defines), here)
        return here

    def uses(self) -> dict[ModulePath, dict[ModulePath, str]]:
        """For each module, the siblings that it uses, each with one example."""
        uses: dict[ModulePath, dict[ModulePath, str]] = defaultdict(dict)
        for path, module in self.modules.items():
            for written in module.mentions:
                owner = self.owner(path, written)
                if owner is None or "compat" in path + owner:
                    continue
                # They part at two siblings, unless one lies within the other.
                fork = next((at for at, (a, b) in enumerate(zip(path, owner, strict=False)) if a != b), None)
                if fork is not None:
                    uses[path[: fork + 1]].setdefault(owner[: fork + 1], f"{module.file}: {'::'.join(written)}")
        return uses

    def cycles(self) -> Iterator[list[str]]:
        """Cycles that have no edge in common, each as a line for each edge."""
        uses = self.uses()
        while True:
            try:
                graphlib.TopologicalSorter(uses).prepare()
                return
            except graphlib.CycleError as error:
                edges = pairwise(reversed(error.args[1]))
                yield [f"{'::'.join(a)} -> {'::'.join(b)}  ({uses[a].pop(b)})" for a, b in edges]


def main() -> int:
    workspace = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    packages = json.loads(subprocess.check_output(command, cwd=workspace))["packages"]
    targets = [target for package in packages for target in package["targets"] if {"lib", "bin"} & set(target["kind"])]
    modules = cycles = 0
    for target in targets:
        crate = Crate(Path(target["src_path"]))
        modules += len(crate.modules)
        for cycle in crate.cycles():
            cycles += 1
            print(f"{target['name']} has a cycle:", *cycle, sep="\n    ")
    print(f"{cycles} cycles among the {modules} modules of {len(targets)} crates")
    return 1 if cycles else 0


if __name__ == "__main__":
    sys.exit(main())

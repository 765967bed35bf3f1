"""The rules on the source's shape that ruff and import-linter cannot hold."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from tests.support.cluster import ROOT

SOURCES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in ROOT.glob("steadybeat/**/*.py")}


def test_no_folder_but_the_commands_holds_more_than_fifteen_modules():
    counts = Counter(str(path.parent) for path in SOURCES if path.stem != "__init__")
    assert [folder for folder, count in counts.items() if count > 15] == ["steadybeat/cli/commands"]


def test_no_modules_import_each_other_even_inside_functions():
    trees = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): tree for path, tree in SOURCES.items()}

    def imports_of(tree):
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                yield name if (name := f"{node.module}.{alias.name}") in trees else node.module

    TopologicalSorter({name: set(imports_of(tree)) for name, tree in trees.items()}).prepare()  # Raises CycleError.


def test_each_line_has_one_assignment():
    def has_several(node):
        if not isinstance(node, ast.Assign):
            return False
        return len(node.targets) > 1 or (isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple))

    assert not [
        f"{path}:{node.lineno}" for path, tree in SOURCES.items() for node in ast.walk(tree) if has_several(node)
    ]

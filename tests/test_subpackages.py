"""No subpackages of a package import each other, directly or in a ring."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import dspherelets

ROOT = Path(dspherelets.__file__).parent
PACKAGES = {
    ".".join(path.parent.relative_to(ROOT.parent).parts): path.parent
    for path in sorted(ROOT.rglob("__init__.py"))
}
SUBPACKAGES = defaultdict(list)
for name in PACKAGES.keys() - {"dspherelets"}:
    SUBPACKAGES[name.rpartition(".")[0]].append(name)


def imported_names(folder):
    """Yield the full name of all that the files in a folder import, also inside functions."""
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", sorted(SUBPACKAGES))
def test_subpackages_import_one_way(package):
    siblings, depth = set(SUBPACKAGES[package]), package.count(".") + 2
    graph = {}
    for own in siblings:
        used = {".".join(name.split(".")[:depth]) for name in imported_names(PACKAGES[own])}
        graph[own] = used & siblings - {own}
    # A ring raises an error that names its members.
    assert set(TopologicalSorter(graph).static_order()) == siblings

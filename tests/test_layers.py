"""Imports point one way, and each layer keeps to its job."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import dspherelets

ROOT = Path(dspherelets.__file__).parent
ORDER = [
    *("exceptions", "extras", "arrays", "defaults", "notices", "checks", "keywords"),
    *("sorting", "downloads", "datasets"),
    *("geometry", "locations", "sources", "store", "engine", "model", "fitting", "methods"),
    *("report", "cli", "__main__"),
]
# Each library, and the layers that may use it.
CONFINED = {
    "numba": {"geometry"},
    "llvmlite": {"geometry"},
    "zarr": {"locations", "sources", "store"},
    "fsspec": {"locations", "sources"},
    "distributed": {"engine"},
    "dask.delayed": {"engine", "sources"},  # sources only turns a user's Dask frame into an array
    "dask.threaded": {"engine"},
    "matplotlib": {"report"},
    "click": {"cli"},
    "rich": {"cli"},
}
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imports(module):
    """Return all that a module imports, also inside functions."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else node.module for name in names}
    return found


def layer(module):
    return module.split(".")[1]


def test_no_layer_imports_a_later_one():
    upwards = [
        (module, imported)
        for module in FILES
        for imported in imports(module) & set(FILES)
        if ORDER.index(layer(imported)) > ORDER.index(layer(module))
    ]
    assert upwards == []


def test_no_modules_import_each_other():
    graph = {module: imports(module) & set(FILES) for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.parametrize("library", CONFINED)
def test_libraries_stay_in_their_layer(library):
    users = {
        layer(module)
        for module in FILES
        if any(f"{name}.".startswith(f"{library}.") for name in imports(module))
    }
    assert users == CONFINED[library]


def test_mathematics_sees_only_arrays():
    # The compiler's wrapper is no mathematics: it keeps compiled code on disk.
    modules = [m for m in FILES if layer(m) == "geometry" and not m.endswith(".jit")]
    used = {name.split(".")[0] for module in modules for name in imports(module)}
    assert not used & {"dask", "xarray", "pandas", "os", "pathlib"}

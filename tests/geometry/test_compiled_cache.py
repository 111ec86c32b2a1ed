"""Kept machine code is never stale, and no fault of its folder fails a run."""

import importlib
import os
import pkgutil
import subprocess
import sys
from types import ModuleType

import numba
import pytest

import dspherelets.geometry
from dspherelets.geometry.kernels.jit import Kernel

HEAD = "from dspherelets.geometry.kernels.jit import kernel\n"
INNER = HEAD + "@kernel\ndef inner(x):\n    return {} * x\n"
OUTER = (
    HEAD + "from dspherelets.inner import inner\n@kernel\ndef outer(x):\n    return inner(x) + 1\n"
)
CALL = """
import dspherelets
dspherelets.__path__.append(".")
from dspherelets.outer import outer
print(*(outer(x) for x in {values}), "kept" if outer.entry.stats.cache_hits else "compiled")
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
# Permissions would not stop root.
READ_ONLY = """
import pathlib, unittest.mock
pathlib.Path.mkdir = unittest.mock.Mock(side_effect=PermissionError)
"""


@pytest.fixture
def start(tmp_path):
    """Start a process that calls a kernel, which calls one in another file."""
    (tmp_path / "inner.py").write_text(INNER.format(2))
    (tmp_path / "outer.py").write_text(OUTER)

    def start(values="[10]", before=""):
        return subprocess.Popen(
            [sys.executable, "-B", "-c", before + CALL.format(values=values)],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def printed(process):
    text = process.communicate()[0].strip()
    assert process.returncode == 0, text
    return text


def test_a_change_in_a_kernel_of_another_file_is_noticed(start, tmp_path):
    assert [printed(start()) for _ in range(2)] == ["21 compiled", "21 kept"]
    file = tmp_path / "inner.py"
    before = file.stat()
    file.write_text(INNER.format(3))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # Wheels have fixed times.
    assert printed(start()) == "31 compiled"


def test_empty_and_cut_files_are_made_again(start, tmp_path):
    printed(start())
    [file] = (tmp_path / "cache").rglob("*.nbc")
    for damaged in (b"", file.read_bytes()[:-9]):
        file.write_bytes(damaged)
        assert [printed(start()) for _ in range(2)] == ["21 compiled", "21 kept"]


def test_processes_that_start_together_keep_their_signatures_apart(start):
    processes = [start(values) for values in ("[10, 0.25]", "[0.25, 10]", "[10, 0.25]")]
    assert [set(printed(each).split()[:2]) for each in processes] == 3 * [{"21", "1.5"}]
    assert printed(start("[10, 0.25]")) == "21 1.5 kept"


def test_a_full_disk_costs_one_warning(start):
    warning, result = printed(start(before=FULL_DISK)).splitlines()
    assert "NUMBA_CACHE_DIR" in warning and result == "21 compiled"


def test_kernels_work_where_no_folder_can_be_written(start):
    warning, result = printed(start(before=READ_ONLY)).splitlines()
    assert "NUMBA_CACHE_DIR" in warning and result == "21 compiled"


def test_other_functions_keep_numbas_own_cache():
    assert not numba.config.CACHE_LOCATOR_CLASSES


def test_kernels_import_by_name_what_they_use():
    """The cache follows `from module import name`, and would miss a change in `module.name`."""
    found = pkgutil.walk_packages(dspherelets.geometry.__path__, "dspherelets.geometry.")
    modules = [importlib.import_module(each.name) for each in found]
    kernels = [k for module in modules for k in vars(module).values() if isinstance(k, Kernel)]
    assert kernels
    for function in (kernel.function for kernel in kernels):
        used = [function.__globals__.get(name) for name in function.__code__.co_names]
        names = [each.__name__ for each in used if isinstance(each, ModuleType)]
        assert not any(name.startswith("dspherelets") for name in names), function

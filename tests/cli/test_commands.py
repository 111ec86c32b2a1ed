"""fit, project, info and demo, as a user types them."""

import inspect
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dspherelets
from dspherelets.cli.main import main
from tests.support import command, run, run_process

X = dspherelets.datasets.torus(2000, noise=0.02)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("in.zarr", data=X, chunks=(500, 3))
    return "in.zarr"


def test_fit_shows_the_input_the_passes_and_the_table(source):
    result = run("fit", source, "out.zarr", "-d", 1, "--max-depth", 3)
    assert result.exit_code == 0
    assert "2,000 rows of 3 features" in result.stderr
    for name in ("survey", "moments", "curvature", "errors", "write"):
        assert f"{name}: 2,000 of 2,000 rows" in result.stderr
    assert "\x1b" not in result.output
    printed = [line.split()[3:6] for line in result.stdout.splitlines()[3:7]]
    expected = dspherelets.fit(X, manifold_dim=1, max_depth=3).errors.test_mse
    assert_allclose(np.array(printed, float), expected, rtol=1e-3)
    assert result.stdout in run("info", "out.zarr").stdout


def test_json_is_strict_and_the_same_from_fit_and_info(source):
    printed = run("fit", source, "out.zarr", "-d", 2, "--holdout", 0, "--json").stdout
    assert printed == run("info", "out.zarr", "--json").stdout
    record = json.loads(printed, parse_constant=pytest.fail)
    assert record["errors"]["test_mse"][0] == [None] * 3
    assert (
        record["errors"]["train_mse"]
        == dspherelets.load("out.zarr").errors.train_mse.values.tolist()
    )
    assert record["versions"]["zarr"] == zarr.__version__


def test_project_writes_the_points_of_new_rows(source):
    run("fit", source, "model.zarr", "-d", 2, "--no-points")
    np.save("new.npy", X[:300] + 0.1)
    arguments = ("project", "model.zarr", "new.npy", "new.zarr", "--level", 2, "--kind", "pca")
    assert run(*arguments).exit_code == 0
    points = xr.open_zarr("new.zarr", group="points", consolidated=False)
    expected = dspherelets.load("model.zarr").project(X[:300] + 0.1, level=2, kind="pca")
    assert_allclose(points.approximation, expected)
    assert "nothing to do" in run(*arguments).stderr
    assert run("project", "model.zarr", "new.npy", "model.zarr", "--overwrite").exit_code == 2
    assert "not of `fit`" in run("project", "new.zarr", "new.npy", "other.zarr").stderr


def test_a_dry_run_reads_no_rows_and_writes_nothing(source, tmp_path):
    (tmp_path / source / "c/0/0").write_bytes(b"damaged")
    plan = json.loads(run("fit", source, "out.zarr", "-d", 2, "--dry-run", "--json").stdout)
    assert (plan["rows"], plan["features"]) == X.shape
    assert plan["passes"] == ["survey", "moments", "errors", "write"]
    assert "worker memory" in run("fit", source, "out.zarr", "-d", 2, "--dry-run").stdout
    assert os.listdir() == [source]  # noqa: PTH208


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("fit absent.zarr out.zarr -d 1", 1, "does not exist"),
        ("fit in.zarr out.zarr -d 3", 2, "below the number of features"),
        ("fit in.zarr in.zarr -d 1 --overwrite", 2, "both the input and the output"),
        ("fit in.zarr out.zarr -d 1 --memory-limit 4", 2, "with a unit"),
        ("info absent.zarr", 1, "no result"),
        ("info in.zarr", 1, "not a dspherelets result"),
    ],
)
def test_a_failure_is_one_line(source, tmp_path, arguments, code, message):
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (code, "")
    [line] = result.stderr.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == [source]


def test_every_keyword_of_fit_is_a_flag_with_the_same_default():
    flags = main.commands["fit"].make_context("fit", ["in", "out", "-d", "1"]).params
    for name, keyword in inspect.signature(dspherelets.fit).parameters.items():
        if keyword.kind == keyword.KEYWORD_ONLY and name != "manifold_dim":
            assert flags[name] == keyword.default, name


def test_a_terminal_gets_bars(source):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    arguments = command("fit", source, "out.zarr", "-d", 2)
    process = subprocess.Popen(arguments, stderr=terminal, stdout=subprocess.PIPE, env=environment)
    shown = b""
    while b"errors" not in shown and process.poll() is None:
        shown += os.read(screen, 4096)
    assert b"best/pca" in process.communicate()[0]
    assert "━".encode() in shown
    os.close(screen), os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        ("--help", {"numpy", "numba", "dask"}),
        (
            "fit in.zarr out.zarr -d 2",
            {"xarray", "pandas", "distributed", "dask.array", "scipy.spatial"},
        ),
    ],
)
def test_slow_imports_are_left_out(source, arguments, unused):
    script = [sys.executable, "-X", "importtime", "-m", "dspherelets", *arguments.split()]
    lines = subprocess.run(script, capture_output=True, text=True, check=True).stderr.splitlines()
    assert not unused & {line.rpartition("|")[2].strip() for line in lines}


def test_the_demo_fits_a_million_rows(tmp_path):
    assert "recommended" in run("demo", tmp_path).stdout
    model = dspherelets.load(tmp_path)
    assert model.points.leaf.shape == (1_000_000,)
    assert model.noise == pytest.approx(0.1, rel=0.05)


def test_a_dry_run_warns_of_an_output_that_the_job_would_refuse(source, tmp_path):
    def warned(output, *options):
        result = run("fit", source, output, *options, "--dry-run")
        assert result.exit_code == 0
        return result.stderr.partition("would be refused")[2]

    (tmp_path / "notes").write_text("mine")
    assert "not a dspherelets result" in warned("notes", "-d", 2)
    run("fit", source, "out.zarr", "-d", 2)
    assert "manifold_dim was 2 and is now 1" in warned("out.zarr", "-d", 1)
    assert not warned("out.zarr", "-d", 2)
    assert not warned("out.zarr", "-d", 1, "--overwrite")


def test_project_counts_the_rows_with_gaps(source):
    run("fit", source, "out.zarr", "-d", 2)
    np.save("new.npy", np.where(np.arange(2000)[:, None] % 100 == [0, 0, 1], np.nan, X))
    assert "40 of 2,000 rows lack a value" in run("project", "out.zarr", "new.npy", "a").stderr
    assert "lack a value" not in run("project", "out.zarr", source, "b").stderr


def test_a_dry_run_gives_the_notices(source, tmp_path):
    (tmp_path / "in.csv").write_text("x,y,site\n0,1,a\n1,0,b\n2,2,c\n3,1,d\n")
    notices = run("fit", "in.csv", "out.nc", "-d", 1, "--dry-run").stderr
    assert "site" in notices
    assert "out.nc is a folder in Zarr format" in notices


@pytest.mark.parametrize(
    ("limit", "remedy"),
    [("--max-depth=0", "Raise --max-depth"), ("--min-samples-leaf=1500", "--min-samples-leaf")],
)
def test_the_advice_names_what_stopped_the_tree(source, limit, remedy):
    options = "--max-depth=3", limit, "--pieces=1000000", "--no-points"
    advice = run("fit", source, "out.zarr", "-d", 2, *options).stdout
    assert remedy in " ".join(advice.split())
    assert "--pieces 1000000." in advice


def test_a_name_that_the_terminal_cannot_show_is_escaped(source):
    Path(source).rename("λ.zarr")
    assert run("fit", "λ.zarr", "out.zarr", "-d", 2, "--no-points").exit_code == 0
    latin = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert r"\u03bb.zarr" in run_process("info", "out.zarr", env=latin, encoding="latin-1").stdout

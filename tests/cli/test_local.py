import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets.cli.main import main
from dspherelets.methods.denoise import DenoiseSettings
from dspherelets.methods.embed import EmbedSettings
from tests.support import run, run_process

X = dspherelets.datasets.circle(60, noise=0.02)


def points(store):
    return xr.open_zarr(store, group="points", consolidated=False)


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame(X, columns=["x", "y"])
    frame.assign(half=np.where(X[:, 0] > 0, "east", "west")).to_csv(
        tmp_path / "in.csv", index=False
    )
    return tmp_path / "in.csv"


@pytest.mark.parametrize(
    ("name", "settings"), [("denoise", DenoiseSettings), ("embed", EmbedSettings)]
)
def test_every_setting_is_a_flag_with_the_same_default(name, settings):
    flags = main.commands[name].make_context(name, ["in", "out"]).params
    defaults = asdict(settings())
    assert {key: flags[key] for key in defaults} == defaults


def test_denoise_writes_what_the_function_returns(table, tmp_path):
    arguments = "denoise", table, tmp_path / "out.zarr", "--n-neighbors", 12, "--json"
    assert json.loads(run(*arguments, "--dry-run").stdout)["rows"] == 60
    assert not (tmp_path / "out.zarr").exists()
    record = json.loads(run(*arguments).stdout)
    assert record["rows"] == {"total": 60, "complete": 60, "reference": 60}
    assert_allclose(points(tmp_path / "out.zarr").denoised, dspherelets.denoise(X, n_neighbors=12))


def test_worker_processes_denoise_alike(tmp_path):
    rows = dspherelets.datasets.circle(20_000, noise=0.02)
    zarr.create_array(tmp_path / "in.zarr", data=rows, chunks=(3000, 2))
    options = "--n-neighbors", 8, "--n-iter", 2, "--method", "mbms", "--reference-size", 19_000
    paths = tmp_path / "in.zarr", tmp_path / "out.zarr"
    finished = run_process("denoise", *paths, *options, "--workers", 2, "--processes")
    assert finished.returncode == 0, finished.stderr
    here = dspherelets.denoise(rows, n_neighbors=8, n_iter=2, method="mbms", reference_size=19_000)
    assert_allclose(points(paths[1]).denoised, here, atol=1e-12)


@pytest.mark.parametrize(("label", "stored"), [("half", "half"), ("side e/w", "side_e_w")])
def test_embed_stores_the_label_and_colors_the_figure_by_it(table, tmp_path, label, stored):
    store, figure = tmp_path / "out.zarr", tmp_path / "out.png"
    table.write_text(table.read_text().replace("half", label))
    assert run("embed", table, store, "--label", label, "--figure", figure).exit_code == 0
    assert points(store).embedding.sizes == {"sample": 60, "component": 2}
    assert_array_equal(points(store)[stored] == "east", X[:, 0] > 0)
    pixels = np.round(imread(figure)[..., :3] * 255).reshape(-1, 3)
    for blue_or_orange in ([31, 119, 180], [255, 127, 14]):
        assert (pixels == blue_or_orange).all(axis=1).sum() > 500


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--label", "halve", "half"),
        ("--figure", "out.jpg", "ends in .png"),
        ("--figure", "notes.png", "exists"),
        ("--figure", "out.zarr/in.png", "another path"),
    ],
)
def test_embed_refuses_before_it_works(table, tmp_path, monkeypatch, option, value, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.png").write_text("notes")
    result = run("embed", table, "out.zarr", option, value)
    assert result.exit_code != 0
    assert message in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "notes.png"]

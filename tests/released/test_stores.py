"""Stores that released versions wrote still open, whole.

Each format's folder has rows.npy, and what each command made of those rows, zipped.
Never write them again: they stand for what users have on disk.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets.store.header import FORMAT_VERSION
from tests.deep import terrain
from tests.support import run

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    for archive in request.param.glob("*.zip"):
        shutil.unpack_archive(archive, tmp_path / archive.stem)
    shutil.copy(request.param / "rows.npy", tmp_path)
    return tmp_path


def stored(path):
    return xr.open_datatree(path, engine="zarr", consolidated=False).load()


def contents(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def test_every_format_has_stores():
    assert [f.name for f in FORMATS] == [f"format-{n}" for n in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("command", ["fit", "project", "study", "mixture", "denoise", "embed"])
def test_info_reads_each_kind(folder, command):
    assert json.loads(run("info", folder / command, "--json").stdout)["dspherelets"] == command
    assert command in run("info", folder / command).stdout


def test_a_fit_gives_the_answers_that_it_stored(folder):
    X, tree = np.load(folder / "rows.npy"), stored(folder / "fit")
    model, points = dspherelets.load(folder / "fit"), tree["points"]
    for name in ("errors", "nodes", "curve", "sample"):
        xr.testing.assert_equal(getattr(model, name), tree[name].to_dataset())
    assert_allclose(model.project(X), points["approximation"])
    assert_array_equal(model.assign(X), points["node"])
    assert_allclose(model.approximation(level=1), points["approximations"][1], atol=1e-5)
    planes = stored(folder / "project")["points"]["approximation"]
    assert_allclose(model.project(X, pieces=3, kind="pca"), planes)


def test_a_fit_with_branches_gives_the_answers_that_it_stored(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-2/deep.zip", tmp_path)
    X, points = terrain(3000).astype(np.float32), stored(tmp_path)["points"]
    model = dspherelets.load(tmp_path)
    assert model.nodes.sizes["node"] > stored(tmp_path)["nodes"].sizes["node"]
    assert_array_equal(model.assign(X), points["node"])
    assert_allclose(model.project(X), points["approximation"], atol=1e-6)
    assert_allclose(model.approximation(level=5), model.project(X, level=5), atol=1e-6)
    both = dspherelets.update(model, terrain(1000, 1))
    assert both.nodes.rows[0] == 4000


@pytest.mark.parametrize(
    ("name", "rows"),
    {
        "surface": "rows",
        "filled": "gappy",
        "blocks": "gappy",
        "wide": "wide",
        "updated": "later",
    }.items(),
)
def test_other_kinds_of_model_give_the_answers_that_they_stored(tmp_path, name, rows):
    shutil.unpack_archive(Path(__file__).parent / f"format-2/{name}.zip", tmp_path)
    X, tree = np.load(Path(__file__).parent / "1.1.0/rows.npz")[rows], stored(tmp_path)
    model = dspherelets.load(tmp_path)
    xr.testing.assert_equal(model.errors, tree["errors"].to_dataset())
    assert_allclose(model.project(X), tree["points"]["approximation"], atol=1e-6)
    assert_array_equal(model.assign(X), tree["points"]["node"])
    assert np.isfinite(model.fill(X)[np.isfinite(X).any(axis=1)]).all()


def test_a_study_gives_its_table(folder):
    table = stored(folder / "study")["errors"]
    printed = json.loads(run("info", folder / "study", "--json").stdout)
    assert printed["errors"]["cv_mse"] == table["cv_mse"].values.tolist()


def test_a_mixture_gives_the_densities_that_it_stored(folder):
    X, points = np.load(folder / "rows.npy"), stored(folder / "mixture")["points"]
    mixture = dspherelets.SphereletMixture.load(folder / "mixture")
    assert_allclose(mixture.score_samples(X), points["log_density"], rtol=1e-5)
    assert_array_equal(mixture.predict(X), points["label"])


@pytest.mark.parametrize(
    "lost", ["fit/errors/test_mse", "study/errors/cv_mse", "mixture/posterior/radius"]
)
def test_a_store_that_lost_a_variable_says_so(folder, lost):
    shutil.rmtree(folder / lost)
    command, _, variable = lost.split("/")
    assert f"is damaged: it lacks '{variable}'" in run("info", folder / command).stderr


def test_a_newer_format_is_refused_and_left_alone(folder):
    header = folder / "fit/zarr.json"
    root = json.loads(header.read_text())
    root["attributes"]["format_version"] = 99
    header.write_text(json.dumps(root))
    with pytest.raises(dspherelets.StoreError, match=r"format 99.*newer release"):
        dspherelets.load(folder / "fit")
    refit = run("fit", folder / "rows.npy", folder / "fit", "-d", 1, "--overwrite")
    assert (refit.exit_code, json.loads(header.read_text())) == (1, root)


@pytest.mark.parametrize("command", ["fit", "project", "study"])
def test_a_report_takes_a_store(folder, command):
    assert run("report", folder / command, folder / "old.html").exit_code == 0


@pytest.mark.parametrize("status", ["complete", "unfinished"])
def test_another_releases_store_is_changed_only_by_overwrite(folder, status):
    store = folder / "fit"
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["status"] = status
    if root["attributes"]["format_version"] == FORMAT_VERSION:
        root["attributes"]["versions"]["dspherelets"] = "99.0.0"
    (store / "zarr.json").write_text(json.dumps(root))
    if status == "unfinished":
        (store / ".work").mkdir(exist_ok=True)
        (store / ".work/job.json").write_text(json.dumps(root["attributes"]))
    command, before = ("fit", folder / "rows.npy", store, "-d", 1), contents(store)

    refused = run(*command)
    assert (refused.exit_code, contents(store)) == (1, before)
    assert f"dspherelets {root['attributes']['versions']['dspherelets']}" in refused.stderr
    assert "never changed without --overwrite" in refused.stderr

    assert "damaged" not in run(*command, "--overwrite").stderr
    assert dspherelets.load(store).attrs["versions"]["dspherelets"] == dspherelets.__version__

"""The kinds of store that release 1.1.0 added still open, and give the answers that they hold.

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
from tests.support import run

FOLDER = Path(__file__).with_name("1.1.0")
ROWS = dict(np.load(FOLDER / "rows.npz"))
MODELS = "surface", "filled", "compact", "wide", "updated", "saved"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for archive in FOLDER.glob("*.zip"):
        shutil.unpack_archive(archive, folder / archive.stem)
    return folder


def stored(path, group):
    return xr.open_zarr(path, group=group, consolidated=False).load()


@pytest.mark.parametrize("name", [*MODELS, "projected", "study"])
def test_info_reads_each_kind(folder, name):
    printed = json.loads(run("info", folder / name, "--json").stdout)
    assert printed["versions"]["dspherelets"] == "1.1.0"


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_tables(folder, name):
    model = dspherelets.load(folder / name)
    for group in ("errors", "nodes", "curve", "sample"):
        xr.testing.assert_equal(getattr(model, group), stored(folder / name, group))


@pytest.mark.parametrize(
    ("name", "rows"),
    [("surface", "rows"), ("filled", "gappy"), ("wide", "wide"), ("updated", "later")],
)
def test_a_model_projects_as_it_did(folder, name, rows):
    model, points = dspherelets.load(folder / name), stored(folder / name, "points")
    assert_allclose(model.project(ROWS[rows]), points.approximation, atol=1e-6)
    assert_array_equal(model.assign(ROWS[rows]), points.node)


def test_quadratic_pieces_give_their_points_and_normals(folder):
    model, points = dspherelets.load(folder / "surface"), stored(folder / "projected", "points")
    assert_allclose(model.project(ROWS["later"], kind="quadratic"), points.approximation, atol=1e-6)
    # Normals are measured anew, from neighbourhoods that 1.1.0 did not use.
    cosine = np.sum(model.geometry(ROWS["later"]).normal.values * points.normal.values, axis=1)
    assert cosine.min() > np.cos(np.radians(10))


def test_a_distribution_gives_its_answers(folder):
    model, points = dspherelets.load(folder / "filled"), stored(folder / "filled", "points")
    answers = {"filled": model.fill, "denoised": model.denoise, "log_density": model.score_samples}
    for name, method in answers.items():
        # Without a floor the noise is estimated anew, and more cautiously than 1.1.0 did.
        atol = 5e-3 if name == "denoised" else 1e-4
        assert_allclose(method(ROWS["gappy"]), points[name], atol=atol)


def test_compact_points_rebuild_the_rows(folder):
    model = dspherelets.load(folder / "compact")
    assert_allclose(model.approximation(), model.project(ROWS["rows"]), atol=1e-5)


def test_stored_sums_take_more_rows(folder, tmp_path):
    model = dspherelets.update(folder / "saved", ROWS["later"], tmp_path)
    xr.testing.assert_allclose(
        model.nodes.origin, stored(folder / "updated", "nodes").origin, atol=0.1
    )
    assert model.attrs["rows"]["total"] == len(ROWS["rows"]) + len(ROWS["later"])

"""Maps and the worst rows, against the stored points."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets.report import maps
from dspherelets.report.canvas import canvas_for
from dspherelets.store.exports.rows import StoredRows
from dspherelets.store.folder import Folder
from tests.report.test_page import Page
from tests.support import run


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    lat, lon = np.linspace(60, -60, 25), np.arange(0.0, 360, 10)
    t = np.radians(lon) / 2 + np.zeros((3, 25, 1))
    values = np.stack([np.cos(t), np.sin(t), 0 * t], axis=-1)
    values += np.random.default_rng(0).normal(0, 0.01, values.shape)
    values[1, 4, 7, 2], values[:, :3, :5] = 0.5, np.nan
    coords = {
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    data = xr.Dataset({"v": (("time", "lat", "lon", "band"), values)}, coords)
    data.to_zarr(folder / "in.zarr", consolidated=False)
    how = {"sample_dims": ["time", "lat", "lon"], "outputs": ["p_value"], "max_depth": 2}
    dspherelets.fit(folder / "in.zarr", folder / "fit.zarr", manifold_dim=1, **how)
    return folder


def page_of(store):
    path = store.with_suffix(".html")
    assert run("report", store, path).exit_code == 0
    return Page(path.read_text(encoding="utf-8"))


def test_a_grid_is_mapped_on_its_own_coordinates(grid):
    points, rows = dspherelets.load(grid / "fit.zarr").points, StoredRows(Folder(grid / "fit.zarr"))
    canvas = canvas_for(rows, None)
    found = maps.gather(rows, canvas)
    assert (canvas.across.label, canvas.up.label) == ("lon (°east)", "lat (°north)")
    assert_allclose(canvas.up.edges, np.linspace(62.5, -62.5, 26))
    assert_allclose(found.layers["residual"], np.sqrt((points.residual**2).mean("time")))
    assert_allclose(found.layers["p_value"], points.p_value.min("time"))
    assert_array_equal(found.worst, np.argsort(-points.residual.fillna(0).values.ravel())[:10])
    worst = {name: texts[0] for name, texts in maps.worst_table(rows, found.worst, None).items()}
    assert (worst["time"], worst["lat"], worst["lon"]) == ("1", "40", "70")


def test_the_page_leads_with_the_verdict_and_the_warnings(grid):
    texts = [text for text in page_of(grid / "fit.zarr").texts if text]
    places = [
        next(k for k, text in enumerate(texts) if part in text)
        for part in ("Verdict: ", "45 of 2,700 rows", "Maps", "The worst rows", "Error and scale")
    ]
    assert places == sorted(places)


def test_a_projection_and_an_update_have_pages(grid):
    (2 * xr.open_zarr(grid / "in.zarr", consolidated=False)).to_zarr(
        grid / "new.zarr", consolidated=False
    )
    for command in ("project", "update"):
        store = grid / f"{command}.zarr"
        assert run(command, grid / "fit.zarr", grid / "new.zarr", store).exit_code == 0
        worst = xr.open_zarr(store, group="points", consolidated=False).residual.max().values
        assert {"Maps", f"{worst:.3g}"} <= set(page_of(store).texts)


def test_a_study_has_a_page(tmp_path):
    X, store = dspherelets.datasets.torus(600, noise=0.02), tmp_path / "study.zarr"
    dspherelets.study(X, store, manifold_dim=[1, 2], folds=2, max_depth=2)
    assert "Verdicts on 2 settings, over 2 folds" in page_of(store).texts


@pytest.mark.parametrize("points", [True, "compact"])
def test_a_cloud_is_seen_from_above(tmp_path, points):
    x, y = np.random.default_rng(0).uniform(0, 100, (2, 4000))
    z = np.where(np.arange(4000) == 1234, 3.0, 0.0)
    cloud = np.column_stack([x, y, z])
    dspherelets.fit(cloud, tmp_path / "fit.zarr", manifold_dim=2, max_depth=1, points=points)
    texts = page_of(tmp_path / "fit.zarr").texts
    assert any("seen from above" in text for text in texts)
    row = [text for text in texts[texts.index("1,234") :] if text]
    assert any(abs(float(text.replace(",", "")) - x[1234]) < 0.01 for text in row[:4])

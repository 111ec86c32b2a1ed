"""Scans in any coordinate system, rasters as terrain, and coordinates as features."""

import laspy
import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import InputError, fit, load, update
from tests.support import run

GLOBE = pyproj.Geod(ellps="WGS84")
FOOT = 0.3048
SLOPE = np.array([-0.1, -0.2, 1]) / np.linalg.norm([0.1, 0.2, 1])
QUICK = {"manifold_dim": 2, "max_depth": 3}


def hillside(seed=0):
    """Return east, north and height in metres, on the plane whose normal is `SLOPE`."""
    rng = np.random.default_rng(seed)
    east, north = rng.uniform(0, 200, (2, 1500))
    return east, north, 0.1 * east + 0.2 * north + rng.normal(0, 0.02, 1500)


def write_scan(path, xyz, keys, scale=0.001):
    header = laspy.LasHeader(point_format=1, version="1.2")
    header.scales, header.offsets = np.array([scale, scale, 0.001]), np.min(xyz, axis=1).round()
    entries = [[1, 1, 0, len(keys)], *([key, 0, 1, value] for key, value in keys.items())]
    header.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", np.array(entries, "<u2").tobytes()))
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = xyz
    scan.write(path)
    return path


def in_degrees(path, seed=0):
    east, north, height = hillside(seed)
    lon, lat = pyproj.Proj(proj="aeqd", lon_0=-123, lat_0=60)(east, north, inverse=True)
    return write_scan(path, (lon, lat, height), {1024: 2, 2048: 4326}, 1e-8)


def in_feet(path, seed=0):
    east, north, height = hillside(seed)
    return write_scan(path, (east, north, height / FOOT), {1024: 1, 3072: 32610, 4099: 9002})


def degrees_off(normals, truth):
    return np.degrees(np.arccos(np.sum(np.asarray(normals) * truth, axis=-1).clip(-1, 1)))


@pytest.mark.parametrize(("write", "unit"), [(in_degrees, [2e-5, 1e-5, 1]), (in_feet, [1, 1, 3])])
def test_a_scan_is_measured_in_metres_and_given_back_in_its_own_system(tmp_path, write, unit):
    scan, store = write(tmp_path / "a.las"), tmp_path / "a.zarr"
    fit(scan, store, outputs=["normal", "signed_distance"], levels=[1], **QUICK)
    model, xyz = load(store), laspy.read(scan).xyz
    points = model.points
    assert np.median(degrees_off(points.normal, SLOPE)) < 0.3
    assert float(points.signed_distance.std()) == pytest.approx(0.02, rel=0.15)
    projected = model.project(xyz)
    assert (abs(projected - xyz) < 0.1 * np.array(unit)).all()
    for same in (
        points.approximation,
        model.approximation(),
        model.decode(*model.encode(xyz)),
        model.details(xyz, level=model.recommended_level).sum(axis=0),
    ):
        assert (abs(np.asarray(same) - projected) < 1e-3 * np.array(unit)).all()
    assert (abs(points.approximations.values[1] - xyz) < 0.1 * np.array(unit)).all()
    assert (abs(model.draw(100).mean(axis=0) - xyz.mean(axis=0)) < 50 * np.array(unit)).all()


def test_an_update_and_an_export_keep_to_the_system_of_a_scan(tmp_path):
    model = fit(in_degrees(tmp_path / "a.las"), **QUICK)
    later, store = in_degrees(tmp_path / "b.las", 1), tmp_path / "b.zarr"
    assert float(update(model, later, store).points.residual.max()) < 0.1
    done = run("export", store, tmp_path / "c.las", "--position", "approximation", "--input", later)
    assert done.exit_code == 0
    moved = laspy.read(tmp_path / "c.las").xyz - laspy.read(later).xyz
    assert (abs(moved) < [2e-6, 1e-6, 0.1]).all()


def test_scans_in_another_system_are_refused(tmp_path):
    zones = [write_scan(tmp_path / f"{c}.las", hillside(c), {3072: c}) for c in (32610, 32611)]
    model = fit(zones[0], **QUICK)
    for use in (model.project, lambda b: update(model, b), lambda b: fit([zones[0], b], **QUICK)):
        with pytest.raises(InputError, match=r"32611.las has the coordinate system EPSG:32611"):
            use(zones[1])


def relief(lon, lat, height):
    """Return a grid of `height(lon, lat)`, and its true normals by differences on the globe."""
    x, y = np.meshgrid(lon, lat)
    steps = (
        GLOBE.fwd(x, y, np.full(x.shape, bearing), np.ones(x.shape))[:2] for bearing in (90, 0)
    )
    normal = np.stack([*(height(x, y) - height(*step) for step in steps), np.ones(x.shape)], -1)
    coords = {"lat": lat, "lon": lon}
    grid = xr.DataArray(height(x, y), coords, list(coords), name="z", attrs={"units": "m"})
    return grid, normal / np.linalg.norm(normal, axis=-1, keepdims=True)


def hills():
    def height(lon, lat):
        return 80 * np.sin(200 * lon) * np.cos(300 * lat)

    return relief(np.linspace(7, 7.03, 70), np.linspace(60.02, 60, 80), height)


def test_a_raster_is_terrain_and_its_outputs_lie_on_its_grid(tmp_path):
    (grid, truth), file, store = hills(), tmp_path / "a.nc", tmp_path / "a.zarr"
    grid.to_netcdf(file)
    done = run("fit", "--use-coords", file, store, "-d", 2, "--outputs", "normal")
    assert "as terrain over lon, lat in metres" in done.stdout + done.stderr
    model = load(store)
    points = model.points
    assert points.normal.dims == ("lat", "lon", "axis")
    assert np.median(degrees_off(points.normal, truth)) < 1
    for heights in (points.approximation, model.approximation(), model.project(grid)):
        assert heights.dims == grid.dims
        assert_allclose(heights, points.approximation, atol=1e-3)
    assert float(abs(points.approximation - grid).mean()) < 0.5
    risen = model.geometry(grid.copy(data=grid.values + 2)).signed_distance
    assert np.median(risen / truth[..., 2]) == pytest.approx(2, abs=0.05)
    assert run("export", store, tmp_path / "out.nc").exit_code == 0
    assert xr.load_dataset(tmp_path / "out.nc").normal.shape == truth.shape
    assert run("report", store, tmp_path / "a.html").exit_code == 0


def test_slopes_and_curvatures_are_true_all_over_the_globe():
    def height(lon, lat):
        return 1e6 * np.sin(np.radians(lon)) * np.cos(np.radians(lat))

    grid, truth = relief(np.arange(0, 360, 3.0), np.arange(-78, 79, 3.0), height)
    model = fit(grid, manifold_dim=2, use_coords=True, kinds="all", max_depth=6)
    found = model.geometry(grid)
    assert np.quantile(degrees_off(found.normal, truth)[abs(grid.lat) > 55], 0.9) < 1
    assert_allclose(np.einsum("yxti,yxi->yxt", found.tangents, found.normal), 0, atol=1e-9)


def test_voids_in_a_raster_are_filled():
    grid = hills()[0]
    voids = grid.where(np.random.default_rng(0).random(grid.shape) > 0.2)
    filled = fit(voids, manifold_dim=2, use_coords=True, missing="fill").fill(voids)
    assert_array_equal(filled.where(voids.notnull()), voids)
    assert abs(filled - grid).where(voids.isnull()).mean() < 0.25 * abs(grid.diff("lat")).mean()


def ocean(follows_place):
    """Return two variables, of which `deep` follows either the place or `top`, and its gaps."""
    rng = np.random.default_rng(0)
    coords = {"lat": np.linspace(-60, 60, 30), "lon": np.arange(0, 360, 6.0)}
    lon, lat = np.radians(np.meshgrid(coords["lon"], coords["lat"]))
    top = rng.uniform(-1, 1, lon.shape)
    deep = np.sin(3 * lon) * np.cos(3 * lat) if follows_place else np.sin(6 * top)
    data = xr.Dataset({"top": (list(coords), top), "deep": (list(coords), deep)}, coords)
    data = data.where((data.lat < 50) | (data.lon > 30))  # land
    return data, data.assign(deep=data.deep.where(rng.random(lon.shape) > 0.3))


@pytest.mark.parametrize("follows_place", [True, False])
def test_coordinates_count_as_much_as_they_help(tmp_path, follows_place):
    truth, gappy = ocean(follows_place)
    how = {"missing": "fill", "outputs": ["filled"], "use_coords": True}
    model = fit(gappy, tmp_path / "a.zarr", variables=["top", "deep"], **QUICK, **how)
    filled = model.fill(gappy)
    assert list(filled.data_vars) == list(model.points.feature.values) == ["top", "deep"]
    assert_allclose(model.points.filled.sel(feature="deep"), filled.deep)
    assert_array_equal(filled.top, truth.top)
    assert float((filled - truth).deep.where(gappy.deep.isnull()).std()) < 0.6 * truth.deep.std()
    assert_allclose(model.approximation(), model.points.approximation, atol=1e-4)


def test_chunks_do_not_change_the_weight_of_coordinates():
    gappy = ocean(True)[1]
    how = {"variables": ["top", "deep"], "use_coords": True, **QUICK}
    whole, chunked = (dspherelets.fit(one, **how) for one in (gappy, gappy.chunk(lat=7, lon=11)))
    assert_allclose(whole.sample.observed, chunked.sample.observed)

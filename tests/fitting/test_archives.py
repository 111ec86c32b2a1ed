"""Archives and selections through `fit`, `project`, the other methods and the command line."""

import json

import fsspec
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets.exceptions import StoreError
from tests.cluster.s3 import running_s3
from tests.locations.servers import serving
from tests.sources.archive import (
    FRAME,
    PARTS,
    SERIES,
    WRITERS,
    X,
    file_of_each_row,
    write_archive,
)
from tests.support import run

SMALL = {"manifold_dim": 1, "max_depth": 2}
FLAGS = ("-d", 1, "--max-depth", 2)


def points(store):
    return xr.open_zarr(store, group="points", consolidated=False).load()


def assert_same_fit(found, expected):
    assert_allclose(found.errors.train_mse, expected.errors.train_mse, rtol=1e-7)
    assert_array_equal(found.points.node, expected.points.node)
    assert_allclose(found.points.approximation, expected.points.approximation, rtol=1e-9)


def succeeds(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_folder_gives_the_joined_files_result_and_names_each_rows_file(tmp_path, suffix):
    folder, joined = write_archive(tmp_path, suffix)
    expected = dspherelets.fit(joined, "joined-fit.zarr", **SMALL)
    found = dspherelets.fit(folder, "fit.zarr", checkpoint_rows=40, **SMALL)
    assert_same_fit(found, expected)
    assert points("fit.zarr").file.values.tolist() == file_of_each_row(suffix)
    projected = expected.project(f"parts/*.{suffix}")
    assert_allclose(projected, expected.points.approximation, rtol=1e-9)
    assert projected.file.values.tolist() == file_of_each_row(suffix)


def test_the_commands_take_several_arguments_or_a_pattern(tmp_path):
    write_archive(tmp_path, "nc")
    expected = dspherelets.fit("joined.nc", "joined.zarr", **SMALL)
    names = sorted(f"parts/{name}.nc" for name in PARTS)
    for number, inputs in enumerate([names, ["parts/*.nc"], ["parts/part1*", "parts/part2.nc"]]):
        succeeds("fit", *inputs, f"{number}.zarr", *FLAGS)
        assert_same_fit(dspherelets.load(f"{number}.zarr"), expected)
    succeeds("project", "0.zarr", *names, "new.zarr", "--select", "time=2001-02-20:")
    new = points("new.zarr")
    assert_allclose(new.residual, expected.points.residual[50:], rtol=1e-7)
    assert_array_equal(new.time, SERIES.time[50:])
    assert new.file.values.tolist() == file_of_each_row("nc")[50:]


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_a_forgotten_output_does_not_cost_the_last_file(tmp_path, suffix):
    folder, _ = write_archive(tmp_path, suffix)
    assert run("fit", *sorted(folder.iterdir()), *FLAGS, "--overwrite").exit_code != 0
    assert dspherelets.fit(folder, **SMALL).attrs["rows"]["total"] == 120


def test_a_grown_archive_is_not_taken_for_the_finished_one(tmp_path):
    folder, _ = write_archive(tmp_path, "npy")
    for _ in range(2):
        dspherelets.fit(folder, "fit.zarr", **SMALL)
    np.save(folder / "part11.npy", X)
    with pytest.raises(StoreError, match="input"):
        dspherelets.fit(folder, "fit.zarr", **SMALL)


def test_a_pattern_passes_over_the_results_that_it_matches(tmp_path):
    write_archive(tmp_path, "zarr")
    for _ in range(2):
        model = dspherelets.fit("parts/*.zarr", "parts/fit.zarr", **SMALL)
    assert_allclose(model.project("parts"), model.points.approximation, rtol=1e-9)


def test_an_archive_on_s3(tmp_path):
    folder, joined = write_archive(tmp_path, "nc")
    expected = dspherelets.fit(joined, "joined.zarr", **SMALL)
    with running_s3() as server:
        options = {"endpoint_url": server.endpoint, "skip_instance_cache": True}
        system = fsspec.filesystem("s3", **options)
        system.mkdir("archive")
        system.put(str(folder), "archive/parts", recursive=True)
        found = dspherelets.fit("s3://archive/parts", "0.zarr", storage_options=options, **SMALL)
        flags = (*FLAGS, "--storage-options", json.dumps(options))
        succeeds("fit", "s3://archive/parts/part*.nc", "1.zarr", *flags)
    for model in (found, dspherelets.load("1.zarr")):
        assert_same_fit(model, expected)
        assert model.points.file.values.tolist() == file_of_each_row("nc")


def test_signed_urls_of_a_web_server_leave_no_secret(tmp_path):
    _, joined = write_archive(tmp_path, "parquet")
    with serving(tmp_path) as server:
        urls = [f"{server.url}/parts/{name}.parquet?sig=oats" for name in PARTS]
        printed = succeeds("fit", *urls, "fit.zarr", *FLAGS).output
    found = dspherelets.load("fit.zarr")
    assert_same_fit(found, dspherelets.fit(joined, "joined.zarr", **SMALL))
    assert found.points.file.values.tolist() == file_of_each_row("parquet")
    assert "oats" not in printed + json.dumps(found.attrs)


def test_a_fit_fetches_only_the_selected_chunks(tmp_path):
    SERIES.chunk(time=30, depth=2).to_zarr("a.zarr", zarr_format=2)
    select, asked = {"time": slice("2001-03-02", None), "depth": slice(0, 30)}, set()
    with serving(tmp_path) as server:
        server.fault = lambda request: asked.add(request.path * (request.command == "GET"))
        found = dspherelets.fit(f"{server.url}/a.zarr", "fit.zarr", select=select, **SMALL)
    chunks = {path.removeprefix("/a.zarr/v/") for path in asked}
    assert {name for name in chunks if name[:1].isdigit()} == {"2.0", "2.1", "3.0", "3.1"}
    assert_same_fit(found, dspherelets.fit(SERIES.sel(select), "cut.zarr", **SMALL))
    assert_allclose(found.project(SERIES.v)[60:], found.points.approximation, rtol=1e-9)


def test_weighing_features_equals_stretching_them():
    weights = np.array([4, 1, 1, 0.25, 1, 9])
    stretched = dspherelets.fit(X * weights**0.5, "stretched.zarr", **SMALL)
    FRAME.to_csv("a.csv", index=False)
    succeeds("fit", "a.csv", "fit.zarr", *FLAGS, "--feature-weights", "a=4,d=0.25,f=9")
    found = dspherelets.load("fit.zarr")
    assert_allclose(found.errors.train_mse, stretched.errors.train_mse, rtol=1e-7)
    assert_allclose(found.project(X) * weights**0.5, stretched.points.approximation, rtol=1e-9)


@pytest.mark.parametrize(
    "given",
    [{"feature_weights": [1, 2, 3, 4, 5, 6]}, {"missing_value": -9}, {"select": "sample=9:"}],
)
def test_a_finished_result_is_not_reused_for_another_selection(given):
    for store, first, second in (("0.zarr", {}, given), ("1.zarr", given, {})):
        for _ in range(2):
            dspherelets.fit(X, store, **SMALL, **first)
        with pytest.raises(StoreError, match=next(iter(given))):
            dspherelets.fit(X, store, **SMALL, **second)


def test_whole_fields_under_a_changing_mask_are_filled(tmp_path):
    rng, place = np.random.default_rng(0), np.linspace(0, 3, 48).reshape(6, 8)
    phase = np.arange(240)[:, None, None] * 0.21
    truth = xr.DataArray(np.sin(phase + place), {"time": np.arange(240)}, ("time", "y", "x"), "v")
    truth[:, 0, 0] = np.nan
    cloudy = truth.where(rng.random(truth.shape) > 0.2)
    assert cloudy.isnull().sum(["y", "x"]).min() > 1
    for start in (0, 120):
        cloudy[start : start + 120].fillna(-9999).to_netcdf(tmp_path / f"{start}.nc")
    flags = "--sample-dims time --missing fill --missing-value -9999 --outputs filled"
    succeeds("fit", "*.nc", "fit.zarr", *FLAGS, *flags.split())
    filled = points("fit.zarr").filled
    assert_array_equal(filled.where(cloudy.notnull()), cloudy)
    assert_array_equal(filled.isnull(), truth.isnull())
    hidden = cloudy.isnull()
    error, baseline = (
        float(((guess - truth).where(hidden) ** 2).mean())
        for guess in (filled, cloudy.mean("time"))
    )
    assert error < 0.01 * baseline


BALL = dspherelets.datasets.sphere(150, noise=0.01)
STRETCH = np.array([2, 1, 0.5])
#: For each command, its output and its Python form.
METHODS = {
    "denoise": ("denoised", dspherelets.denoise),
    "embed": ("embedding", dspherelets.embed),
    "mixture": ("label", lambda X, **given: dspherelets.SphereletMixture().fit_predict(X, **given)),
    "geodesic": ("", lambda X, **given: dspherelets.geodesic_distances(X, sources=0, **given)[0]),
}


@pytest.mark.parametrize("name", METHODS)
def test_every_method_takes_files_and_a_selection(tmp_path, name):
    output, method = METHODS[name]
    marked, clean = BALL.copy(), BALL * STRETCH
    marked[40, 1], clean[40, 1] = -9999, np.nan
    np.save("1.npy", marked[:70])
    np.save("2.npy", marked[70:])
    expected = method(clean[30:]) / (STRETCH if name == "denoise" else 1)
    given = {"select": {"sample": slice(30, None)}, "feature_weights": STRETCH**2}
    assert_allclose(method(["1.npy", "2.npy"], missing_value=-9999, **given), expected, atol=1e-9)
    if output:
        flags = "--select sample=30: --feature-weights 4,1,0.25 --missing-value -9999"
        succeeds(name, "1.npy", "2.npy", "out.zarr", *flags.split())
        found = points("out.zarr")
        assert_allclose(found[output], expected, atol=1e-9)
        assert found.file.values.tolist() == ["1.npy"] * 40 + ["2.npy"] * 80

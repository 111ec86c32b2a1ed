"""Inputs through `fit`, `project` and the command line."""

import json
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from tests.sources.reading import OCEAN, PACKED, complete, curve, ocean
from tests.support import run

X = curve()
FRAME = pd.DataFrame(X, columns=list("abcdef"), index=[f"row{i}" for i in range(120)])
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def fit(data, store=None, **options):
    return dspherelets.fit(data, store, manifold_dim=1, max_depth=2, holdout=0, **options)


def assert_same_table(model, reference):
    xr.testing.assert_allclose(
        model.errors[["train_mse", "pieces"]], reference.errors[["train_mse", "pieces"]], rtol=1e-9
    )


def points(store, **options):
    return xr.open_zarr(store, group="points", consolidated=False, **options)


def never(*arguments, **options):
    raise AssertionError("a lazy result was computed")


@pytest.fixture(scope="module")
def plain():
    model = fit(X)
    # The root's plane leaves the variance that the first principal axis does not hold.
    expected = np.linalg.eigvalsh(np.cov(X.T, ddof=0))[:-1].sum()
    assert_allclose(model.errors.train_mse.sel(level=0, kind="pca"), expected)
    return model


def test_every_layout_of_the_corpus_gives_one_table(shared, tmp_path, caplog):
    subprocess.run([sys.executable, shared / "make_stores.py", tmp_path], check=True)
    reference, reported = fit(tmp_path / "points.npy"), []
    for entry in json.loads((tmp_path / "manifest.json").read_text("utf-8"))["stores"]:
        selection = {key: entry[key] or None for key in ("group", "variables", "sample_axes")}
        caplog.clear()
        if entry["expect"] != "damaged":
            assert_same_table(fit(tmp_path / entry["path"], **selection), reference)
            continue
        try:
            fit(tmp_path / entry["path"], **selection)
            reported.append(caplog.text)
        except dspherelets.InputError as error:
            reported.append(str(error))
    lost, truncated = reported
    assert "1 of 8 chunks of X are absent" in lost
    assert "Chunk X/c/3/0" in truncated


@pytest.mark.parametrize("version", [None, 2, 3])
def test_ocean_atlas_gives_a_map_of_residuals_by_month(shared, tmp_path, version):
    path = shared / "data" / "ocean_atlas_subset.nc"
    atlas = xr.load_dataset(path, decode_times=False)
    if version:
        atlas.to_zarr(path := tmp_path / "atlas.zarr", zarr_format=version)
    samples = ("TIME", "YAX_SUBSET", "XAX_SUBSET")
    options = ["-d", 2, "--max-depth", 2, "--sample-dims", ",".join(samples)]
    assert run("fit", path, tmp_path / "out", *options).exit_code == 0
    result = points(tmp_path / "out", decode_times=False).load()
    assert result.residual.dims == samples
    assert result.residual.count() == 108_972
    assert_array_equal(result.residual.notnull(), atlas.TEMP.notnull().all("ZAXLEVIT19"))
    distance = np.sqrt(((result.approximation - atlas.TEMP) ** 2).sum("ZAXLEVIT19", skipna=False))
    assert_allclose(result.residual, distance, atol=1e-4)
    xr.testing.assert_identical(result.TIME, atlas.TIME)


def test_iris_from_a_spreadsheet_gives_the_clean_table(shared, tmp_path):
    path = shared / "data" / "iris.csv"
    body = path.read_text().replace(",", ";").replace(".", ",").replace("setosa", "sétosa")
    saved = f"Mesures d’iris;;;;\n;;;;\n{body};;;;\n\n".replace("\n", "\r\n")
    (tmp_path / "iris.csv").write_bytes(saved.encode("utf-8-sig"))
    reference = fit(np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4)))
    assert_same_table(fit(path), reference)
    assert_same_table(fit(tmp_path / "iris.csv"), reference)


def test_zeros_of_a_format_2_store_stay_zeros(tmp_path, plain):
    assert (X == 0).any()
    attributes = {"_ARRAY_DIMENSIONS": ["sample", "feature"]}
    zarr.create_array(tmp_path, name="X", data=X, zarr_format=2, attributes=attributes)
    assert_same_table(fit(tmp_path), plain)


@pytest.mark.parametrize("dtype", ["f2", "u1"])
def test_narrow_types_do_not_overflow(tmp_path, plain, dtype):
    zarr.create_array(tmp_path, data=X.astype(dtype))
    assert_same_table(fit(tmp_path), plain)


@pytest.mark.parametrize("version", [2, 3])
def test_rows_appended_after_consolidation_are_fitted(tmp_path, plain, version):
    array = zarr.create_array(tmp_path, name="X", data=X[:50], zarr_format=version)
    zarr.consolidate_metadata(tmp_path, zarr_format=version)
    array.append(X[50:])
    assert_same_table(fit(tmp_path), plain)


def test_output_chunks_that_do_not_line_up_with_the_inputs_lose_no_rows(tmp_path):
    rows = curve(5000)
    zarr.create_array(tmp_path / "in", data=rows.reshape(50, 100, 6), chunks=(7, 33, 4))
    model = fit(tmp_path / "in", tmp_path / "out", sample_axes=[0, 1], checkpoint_rows=600)
    written = points(tmp_path / "out").approximation
    assert written.encoding["chunks"][:2] not in [(7, 33), (50, 100)]
    assert_allclose(written.values.reshape(-1, 6), model.project(rows), atol=1e-9)


def test_outputs_have_the_inputs_dimensions_coordinates_units_and_mask(tmp_path, plain):
    ocean().to_zarr(tmp_path / "in", encoding={"temp": PACKED, "salt": PACKED})
    fit(tmp_path / "in", tmp_path / "out", pieces=4, standardize=False, **OCEAN)
    result = points(tmp_path / "out").load()
    approximation = result.approximation
    assert approximation.dims == ("time", "level", "lat", "lon", "variable")
    assert not {"scale_factor", "add_offset"} & {*approximation.encoding, *approximation.attrs}
    assert result["units"].values.tolist() == ["K", "psu"]
    for name, coord in ocean().coords.items():
        xr.testing.assert_identical(result[name].variable, coord.variable)
    rows = approximation.transpose("time", "lat", "lon", "variable", "level").values.reshape(-1, 6)
    assert_allclose(complete(rows), plain.project(X, pieces=4), atol=1e-9)
    assert (result.leaf.isel(lon=0) == -1).all()
    assert result.residual.isel(lon=0).isnull().all()


def test_maps_as_samples_get_their_land_back_and_keep_an_odd_time_axis(tmp_path, plain):
    maps = np.insert(X, [1, 4], np.nan, axis=1).reshape(120, 2, 4)
    time = ("time", np.arange(120), {"units": "months since 1850-01-01", "calendar": "360_day"})
    given = xr.Dataset({"sst": (("time", "y", "x"), maps, {"units": "K"})}, {"time": time})
    given.to_netcdf(tmp_path / "in.nc")
    assert_same_table(fit(tmp_path / "in.nc", tmp_path / "out", sample_dims="time"), plain)
    result = points(tmp_path / "out", decode_times=False)
    assert_array_equal(result.approximation.isnull(), np.isnan(maps))
    assert result.approximation.attrs["units"] == "K"
    xr.testing.assert_identical(result.time, given.time)


def test_project_gives_back_the_callers_container(plain):
    model, expected = fit(FRAME), plain.project(X, level=2)
    shuffled = FRAME[list("fdbace")]
    framed = pd.DataFrame(expected, FRAME.index, FRAME.columns)[shuffled.columns]
    pd.testing.assert_frame_equal(model.project(shuffled, level=2), framed)
    nodes = model.assign(shuffled, level=2)
    assert nodes.to_dict() == dict(zip(FRAME.index, plain.assign(X, level=2), strict=True))
    with dask.config.set(scheduler=never):
        lazy = model.project(da.from_array(X, chunks=(50, 2)), level=2)
        array = model.project(xr.DataArray(shuffled, dims=("row", "name")).chunk(row=70), level=2)
    assert_allclose(lazy.compute(), expected)
    assert_allclose(array.sel(name=list("abcdef")), expected)


def test_project_on_a_dataset_takes_new_times_and_another_order_of_levels(plain):
    model = fit(ocean().chunk(time=3), standardize=False, **OCEAN)
    new = ocean().isel(level=[2, 0, 1], time=[3, 1]).assign_coords(time=[7, 8]).chunk(lat=2)
    with dask.config.set(scheduler=never):
        result = model.project(new, level=2)
    xr.testing.assert_identical(result.isnull(), new.isnull())
    expected = plain.project(X, level=2).reshape(4, 5, 6, 6)[3, ..., 3]
    assert_allclose(result.salt.sel(time=7, level=5)[:, 1:], expected)
    assert result.salt.attrs == {"units": "psu"}


def test_the_project_command_remembers_the_columns_and_names_a_mismatch(tmp_path, plain):
    FRAME.assign(w=1.0, other=2.0).to_csv(tmp_path / "a.csv")
    FRAME.assign(other=3.0).iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    FRAME.drop(columns="c").to_csv(tmp_path / "c.csv")
    model = tmp_path / "model"
    fit(tmp_path / "a.csv", model, variables=list("abcdef"), weights="w")
    assert (
        run("project", model, tmp_path / "b.parquet", tmp_path / "b", "--level", 1).exit_code == 0
    )
    written = points(tmp_path / "b").approximation.sel(feature=list("abcdef"))
    assert_allclose(written, plain.project(X, level=1), atol=1e-9)
    refused = run("project", model, tmp_path / "c.csv", tmp_path / "c")
    assert refused.exit_code != 0
    assert "lacks c, which the fit used" in refused.stderr
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize("form", ["memory", "lazy", "zarr-2", "zarr-3", "netcdf"])
def test_scalar_coordinates_reach_the_outputs(tmp_path, form):
    start = np.datetime64("2001-02-03", "ns")
    scalars = xr.Coordinates({"height": ((), 2.0, {"units": "m"}), "run": "a", "start": start})
    data = xr.Dataset({"wind": (("sample", "axis"), X)}, scalars)
    given = {"memory": data, "lazy": data.chunk()}.get(form, tmp_path / "in")
    if form == "netcdf":
        data.to_netcdf(given)
    elif form.startswith("zarr"):
        data.assign_coords(run=np.array("a", object)).to_zarr(given, zarr_format=int(form[-1]))
    model = fit(given, tmp_path / "out")
    for output in (points(tmp_path / "out").residual, model.approximation(), model.assign(given)):
        assert (output.height, output.run, output.start) == (2.0, "a", start)
        assert output.height.units == "m"


def test_lead_times_come_back_as_durations(tmp_path):
    steps = pd.to_timedelta(6 * np.arange(120), "h")
    data = xr.DataArray(X, {"step": steps}, ("step", "axis"), "forecast")
    data.to_zarr(tmp_path / "in")
    for given in (data, tmp_path / "in"):
        model = fit(given, tmp_path / "out", overwrite=True)
        for output in (model.points, model.approximation(), model.assign(given)):
            assert output.indexes["step"].tolist() == steps.tolist()


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_names_that_netcdf_keeps_as_characters_label_and_match(tmp_path, plain, form):
    data = xr.DataArray(FRAME.rename(columns={"a": "été"}), dims=("sample", "gas"), name="amount")
    encoding = {name: {"dtype": "S1"} for name in data.dims}
    data.to_netcdf(tmp_path / "in.nc", format=form, encoding=encoding)
    data[:, ::-1].to_netcdf(tmp_path / "turned.nc", format=form, encoding=encoding)
    model = fit(tmp_path / "in.nc", tmp_path / "out")
    assert points(tmp_path / "out").sample.values.tolist() == list(FRAME.index)
    turned = model.project(tmp_path / "turned.nc", level=2)
    assert_allclose(turned.sel(gas=data.gas.values), plain.project(X, level=2), atol=1e-9)


def test_a_file_that_xarray_opens_again_is_the_same_input(tmp_path, caplog):
    data, file, out = xr.DataArray(X, name="v"), tmp_path / "in.nc", tmp_path / "out"
    xr.DataTree.from_dict({"a": data.to_dataset(), "b": (2 * data).to_dataset()}).to_netcdf(file)

    def fit_part(group, rows):
        with xr.open_dataset(file, group=group) as opened:
            return fit(opened.isel(dim_0=rows), out)

    assert_same_table(fit_part("a", slice(60)), fit(X[:60]))
    fit_part("a", slice(60))
    assert "finished already" in caplog.text
    for other in (("a", slice(60, None)), ("b", slice(60))):
        with pytest.raises(dspherelets.StoreError, match="the input changed"):
            fit_part(*other)


def test_a_local_store_may_have_a_question_mark_in_its_path(tmp_path, plain):
    zarr.create_array(tmp_path / "final?.zarr", data=X)
    assert_same_table(fit(tmp_path / "final?.zarr"), plain)


def test_a_short_chunk_behind_a_lazy_object_stops_a_fit_and_a_projection(tmp_path, plain):
    zarr.create_array(
        tmp_path, data=X, chunks=(60, 6), compressors=zarr.codecs.BloscCodec(clevel=0)
    )
    (tmp_path / "c/1/0").write_bytes((tmp_path / "c/1/0").read_bytes()[:-1])
    for use in (fit, plain.project):
        with pytest.raises(dspherelets.InputError, match="c/1/0 of the input is damaged"):
            use(da.from_zarr(tmp_path))


def test_project_in_python_gives_notice_of_other_units_and_absent_chunks(tmp_path, caplog):
    model = fit(xr.DataArray(X, attrs={"units": "K"}))
    model.project(xr.DataArray(X, attrs={"units": "warmth"}))
    assert "The input is in warmth, but the fit was in K" in caplog.text
    zarr.create_array(tmp_path / "in", data=X, chunks=(60, 6))
    (tmp_path / "in/c/1/0").unlink()
    model.assign(tmp_path / "in")
    assert "1 of 2 chunks" in caplog.text

"""Arrays that are cut short are refused, and fingerprints follow what a lazy object reads."""

import json
import os

import dask.array as da
import fsspec
import netCDF4
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, GzipCodec
from zarr.storage import FsspecStore

from dspherelets import InputError, fit
from dspherelets.engine.job import Job
from dspherelets.sources import inventory
from tests.sources.reading import curve, opened, rows_of, write_zarr

X = curve(40)
DATA = xr.Dataset({"v": (("sample", "band"), X)})
SHARDED = {"chunks": (5, 6), "shards": (20, 6)}
STORES = {
    "blosc": ({"compressors": BloscCodec(clevel=0)}, "c/1/0"),
    "blosc, format 2": ({"compressors": numcodecs.Blosc(clevel=0), "zarr_format": 2}, "1.0"),
    "lz4": ({"compressors": numcodecs.LZ4(), "zarr_format": 2}, "1.0"),
    "zstd": ({}, "c/1/0"),
    "gzip": ({"compressors": GzipCodec()}, "c/1/0"),
    "raw": ({"compressors": None}, "c/1/0"),
    "shard": (SHARDED, "c/1/0"),
    "index first": (
        {
            "chunks": (5, 6),
            "shards": {"shape": (20, 6), "index_location": "start"},
            "compressors": BloscCodec(clevel=0),
        },
        "c/1/0",
    ),
}


def fingerprint(data, **selection):
    return opened(data, **selection).inventory().fingerprint


@pytest.mark.parametrize(("options", "key"), STORES.values(), ids=STORES)
def test_a_chunk_cut_anywhere_is_refused_by_name(tmp_path, options, key):
    write_zarr(tmp_path, X, **{"chunks": (20, 6), **options})
    content = (tmp_path / key).read_bytes()
    for end in (0, 10, len(content) // 2, -1):
        (tmp_path / key).write_bytes(content[:end])
        for given in (tmp_path, zarr.open_array(tmp_path, mode="r")):
            with pytest.raises(InputError, match=f"{key} of the input is damaged"):
                rows_of(opened(given))


@pytest.mark.parametrize("kind", ["blosc", "blosc, format 2", "index first"])
def test_a_short_chunk_behind_a_dask_array_is_refused_before_it_is_decoded(tmp_path, kind):
    options, key = STORES[kind]
    write_zarr(tmp_path, X, **{"chunks": (20, 6), **options})
    (tmp_path / key).write_bytes((tmp_path / key).read_bytes()[:-1])
    for inline in (False, True):
        with pytest.raises(InputError, match=f"{key} of the input is damaged"):
            fingerprint(da.from_zarr(tmp_path, inline_array=inline) * 2)


@pytest.mark.parametrize("chunks", [None, {}])
def test_absent_chunks_behind_a_lazy_object_are_counted(tmp_path, chunks):
    DATA.astype("i2").to_zarr(tmp_path, encoding={"v": {"chunks": (20, 6)}}, consolidated=False)
    (tmp_path / "v/c/1/0").unlink()
    source = opened(xr.open_zarr(tmp_path, consolidated=False, chunks=chunks))
    for notices in (source.inventory().notices, source.check_files()):
        assert "1 of 2 chunks of v are absent" in notices[0]


@pytest.mark.parametrize("form", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("records", [0, 1, 2])
def test_a_classic_file_that_lacks_one_byte_is_refused(tmp_path, form, records):
    path = tmp_path / "v.nc"
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{form}") as file:
        file.history = "long " * 99
        file.createDimension("sample", None if records else len(X))
        file.createDimension("band", 6)
        if records == 2:
            file.createVariable("code", "i1", ("sample",))[:] = np.arange(len(X))
        file.createVariable("v", "i2", ("sample", "band"))[:] = X
    assert_array_equal(rows_of(opened(path, variables=["v"])), X)
    os.truncate(path, path.stat().st_size - 1)
    with xr.open_dataset(path) as lazy, netCDF4.Dataset(path) as file:
        for given in (path, lazy.v, file["v"]):
            with pytest.raises(InputError, match="cut short"):
                opened(given)
    os.truncate(path, 100)
    with pytest.raises(InputError, match="cut short"):
        opened(path)


@pytest.mark.parametrize("name", ["v.nc", "v.zarr"])
def test_the_fingerprint_of_a_lazy_object_follows_its_files(tmp_path, name):
    path, found = tmp_path / name, []
    for shift in (0, None, 1):
        if shift is not None:
            data = DATA + shift
            data.to_netcdf(path) if name == "v.nc" else data.to_zarr(path, mode="w", zarr_format=2)
        with xr.open_dataset(path, chunks={}) as lazy:
            source = opened(2 * lazy.v)
            assert source.origins() == {str(path)}
            found.append(source.inventory().fingerprint["origins"])
    assert found[0] == found[1] != found[2]


@pytest.fixture
def walks(monkeypatch):
    """Stands in for the walk of a local folder, and records where one was asked for."""
    asked = []
    monkeypatch.setattr(inventory, "_scan", lambda folder, _: asked.append(folder) or iter(()))
    return asked


def reference_set(target):
    array = {"shape": X.shape, "chunks": X.shape, "dtype": "<f8", "order": "C", "zarr_format": 2}
    array |= {"compressor": None, "filters": None, "fill_value": None}
    return {
        ".zgroup": json.dumps({"zarr_format": 2}),
        "v/.zarray": json.dumps(array),
        "v/.zattrs": json.dumps({"_ARRAY_DIMENSIONS": ["sample", "band"]}),
        "v/0.0": [str(target), 0, X.nbytes],
    }


def references(target):
    refs = reference_set(target)
    system = fsspec.filesystem("reference", fo=refs, asynchronous=True, skip_instance_cache=True)
    return FsspecStore(system, read_only=True, path="")


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_reference_store_is_fingerprinted_by_its_targets(tmp_path, walks, chunks):
    X.tofile(tmp_path / "raw")
    lazy = xr.open_zarr(references(tmp_path / "raw"), consolidated=False, chunks=chunks)
    source = opened(lazy)
    assert_array_equal(rows_of(source), X)
    before = source.inventory().fingerprint
    os.utime(tmp_path / "raw", (1, 1))
    assert source.inventory().fingerprint != before
    assert not walks
    assert not source.origins()


def test_a_file_of_references_is_one_store(tmp_path, walks):
    X.tofile(tmp_path / "raw")
    (tmp_path / "refs.json").write_text(json.dumps(reference_set(tmp_path / "raw")))
    source = opened("reference://", storage_options={"fo": str(tmp_path / "refs.json")})
    assert_array_equal(rows_of(source), X)
    assert (source.layout.variables, source.inventory().notices, walks) == (("v",), [], [])


@pytest.mark.parametrize("name", [".zgroup", ".zattrs", "v/.zarray", "v/.zattrs"])
def test_garbled_metadata_is_refused(tmp_path, name):
    DATA.to_zarr(tmp_path, zarr_format=2, consolidated=False)
    (tmp_path / name).write_text("{")
    with pytest.raises(InputError, match=r"Zarr metadata.* cannot be read"):
        opened(tmp_path)


def test_a_remote_file_that_is_cut_short_is_refused(tmp_path):
    DATA.to_netcdf(tmp_path / "v.nc")
    fsspec.filesystem("memory").pipe(f"{tmp_path}/v.nc", (tmp_path / "v.nc").read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        opened(f"memory://{tmp_path}/v.nc")


WRITERS = {
    "v.npy": np.save,
    "v.nc": lambda path, rows: xr.Dataset({"v": (DATA.v.dims, rows)}).to_netcdf(path),
    "v.zarr": lambda path, rows: zarr.create_array(path, data=rows, overwrite=True),
}


@pytest.mark.parametrize("rows", [X + 1, X[:25]], ids=["other values", "fewer rows"])
@pytest.mark.parametrize(
    ("name", "opener"), [*((name, str) for name in WRITERS), ("v.zarr", da.from_zarr)]
)
def test_an_input_that_is_replaced_during_a_fit(tmp_path, monkeypatch, name, opener, rows):
    path = tmp_path / name
    WRITERS[name](path, X)
    # This is called once the job has taken its fingerprint, and before it reads any rows.
    monkeypatch.setattr(Job, "_show_notices", lambda *_: WRITERS[name](path, rows))
    with pytest.raises(InputError, match="changed while it was being read"):
        fit(opener(path), manifold_dim=1, max_depth=1)


@pytest.mark.parametrize("recorded", ["", "/", ".", "bucket/data.zarr"])
def test_the_inner_path_of_another_store_is_not_taken_for_a_local_one(walks, recorded):
    lazy = DATA.chunk()
    lazy.encoding["source"] = recorded
    source = opened(lazy)
    source.inventory()
    assert (walks, source.origins()) == ([], set())


def test_icechunk_is_fingerprinted_by_its_snapshot(tmp_path, walks):
    icechunk = pytest.importorskip("icechunk")
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path)))
    found = []
    for shift in (0, None, 1):
        if shift is not None:
            session = repository.writable_session("main")
            encoding = {"v": {"compressors": None}}  # So that both versions are equally long.
            (DATA + shift).to_zarr(session.store, mode="w", consolidated=False, encoding=encoding)
            session.commit("Write")
        store = repository.readonly_session("main").store
        group = zarr.open_group(store, mode="r")
        assert_array_equal(rows_of(opened(group)), X + (shift or 0))
        lazy = xr.open_zarr(store, consolidated=False)
        found.append((fingerprint(group), fingerprint(lazy)["origins"]))
    for first, again, changed in zip(*found, strict=True):
        assert first == again != changed
    assert not walks
    with pytest.raises(InputError, match="Icechunk repository"):
        opened(tmp_path)


@pytest.mark.parametrize("inner", ["", "v"])
def test_rectilinear_chunks_are_refused_by_name(tmp_path, inner):
    zarr.create_array(tmp_path, name=inner or None, data=X)
    file = tmp_path / inner / "zarr.json"
    sizes = {"kind": "inline", "chunk_shapes": [[10, 30], [6]]}
    grid = {"chunk_grid": {"name": "rectilinear", "configuration": sizes}}
    file.write_text(json.dumps(json.loads(file.read_text()) | grid))
    with pytest.raises(InputError, match="varying size"):
        opened(tmp_path)

import functools
import http.server
import shutil
import subprocess
import sys
import threading
import uuid
import zipfile
from collections import Counter

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import LocalStore, WrapperStore

from dspherelets import InputError
from dspherelets.locations import retries
from tests.sources.reading import (
    OCEAN,
    PACKED,
    complete,
    curve,
    ocean,
    opened,
    rows_of,
    whole,
    write_zarr,
)

X = curve()
both_formats = pytest.mark.parametrize("version", [2, 3])
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def put(path, values=X, name=None, **options):
    options.setdefault("chunks", (25, *values.shape[1:]))
    return write_zarr(path, values, name=name, **options)


@pytest.mark.parametrize(
    ("dtype", "options", "decoded"),
    [
        ("f8", {}, "f8"),
        ("f2", {}, "f4"),
        ("u1", {}, "f4"),
        ("i4", {}, "f8"),
        (">f4", {"zarr_format": 2, "order": "F"}, "f4"),
        ("f4", {"chunks": (33, 4)}, "f4"),
        ("f4", {"chunks": (1000, 6)}, "f4"),
        ("f4", {"chunks": (10, 6), "shards": (50, 6)}, "f4"),
    ],
)
def test_any_type_and_chunking_gives_the_same_rows(tmp_path, dtype, options, decoded):
    put(tmp_path / "run [1] é", X.astype(dtype), **options)
    source = opened(tmp_path / "run [1] é")
    assert_array_equal(rows_of(source), X)
    assert source.dtype == decoded
    assert source.chunk_shape == (min(120, options.get("shards", options.get("chunks", [25]))[0]),)


@both_formats
def test_packed_grid_is_unpacked_and_masked(tmp_path, version):
    ocean().to_zarr(tmp_path, zarr_format=version, encoding={"temp": PACKED, "salt": PACKED})
    source = opened(tmp_path, **OCEAN)
    rows = rows_of(source)
    assert len(rows) == 140
    assert_array_equal(complete(rows), X)
    assert source.coords()["time"].attrs["units"].startswith("days since 2001-01-01")
    assert source.coords()["units"].values.tolist() == ["K", "psu"]
    assert source.coords()["lat"].attrs == {}


@both_formats
def test_a_float_mark_of_missing_values_is_masked(tmp_path, version):
    encoding = {name: {"dtype": "f4", "_FillValue": 1e20} for name in ("temp", "salt")}
    ocean().to_zarr(tmp_path, zarr_format=version, encoding=encoding)
    assert_array_equal(complete(rows_of(opened(tmp_path, **OCEAN))), X)


def test_a_fill_value_that_may_be_a_mark_is_pointed_out(tmp_path):
    put(tmp_path, fill_value=-9999)
    assert "-9999.0 of the array is read as a number" in opened(tmp_path).notices[0]


def test_signed_storage_of_unsigned_values(tmp_path):
    stored = np.array([[200, 255], [3, 128]], "u1").view("i1")
    put(tmp_path, stored, attributes={"_Unsigned": "true", "_FillValue": -1})
    assert_array_equal(rows_of(opened(tmp_path)), [[200, np.nan], [3, 128]])


@both_formats
def test_an_object_opened_from_stale_metadata_has_every_row(tmp_path, version):
    array = put(tmp_path, X[:50], "X", zarr_format=version)
    zarr.consolidate_metadata(tmp_path, zarr_format=version)
    array.append(X[50:])
    stale = zarr.open_group(tmp_path, mode="r")
    assert stale["X"].shape == (50, 6)
    for data in (tmp_path, stale, stale["X"]):
        assert_array_equal(rows_of(opened(data)), X)
        assert opened(data).location == str(tmp_path)


@pytest.mark.parametrize(("folder", "group"), [("", None), ("a.zarr", None), ("a.zarr", "a.zarr")])
def test_zipped_store(tmp_path, folder, group):
    put(tmp_path / "top" / folder, name="X", chunks=(10, 6), shards=(50, 6))
    source = opened(shutil.make_archive(tmp_path / "z [1]", "zip", tmp_path / "top"), group=group)
    assert_array_equal(rows_of(source), X)
    assert source.inventory().notices == []


def test_groups_are_found_or_listed(tmp_path):
    put(tmp_path, name="runs/a/X")
    assert opened(tmp_path).layout.group == "runs/a"
    put(tmp_path, 2 * X, name="runs/b/X")
    with pytest.raises(InputError, match=r"runs/a, runs/b.*`group`"):
        opened(tmp_path)
    with pytest.raises(InputError, match="no group 'runs/c'"):
        opened(tmp_path, group="runs/c")
    fit = opened(tmp_path, group="/runs/b/").layout
    assert_array_equal(rows_of(opened(tmp_path, like=fit)), 2 * X)


def test_ome_image_has_pixels_as_samples(tmp_path):
    axes = [{"name": "c", "type": "channel"}, {"name": "y"}, {"name": "x"}]
    scales = [{"axes": axes, "datasets": [{"path": "0"}, {"path": "1"}]}]
    zarr.create_group(tmp_path, attributes={"ome": {"multiscales": scales}})
    image = X.T.reshape(6, 10, 12).astype("u2")
    put(tmp_path, image, "0")
    put(tmp_path, image[:, ::2, ::2], "1")
    assert_array_equal(rows_of(opened(tmp_path)), X)
    assert opened(tmp_path, variables="1").layout.sizes == {"c": 6, "y": 5, "x": 6}


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({}, "c/2/0"),
        ({"chunks": (5, 6), "shards": (25, 6)}, "c/2/0"),
        ({"zarr_format": 2, "compressors": numcodecs.GZip()}, "2.0"),
        ({"compressors": None}, "c/2/0"),
    ],
)
def test_damaged_and_absent_chunks_are_named(tmp_path, options, key):
    put(tmp_path, name="X", **options)
    chunk, source = tmp_path / "X" / key, opened(tmp_path)
    intact = source.inventory()
    assert intact.notices == []
    chunk.write_bytes(chunk.read_bytes()[3:40])
    with pytest.raises(InputError, match=f"Chunk X/{key} .* damaged"):
        source.read(whole(source))
    changed = source.inventory().fingerprint
    assert [key for key in changed if changed[key] != intact.fingerprint[key]] == ["files"]
    chunk.write_bytes(b"")
    with pytest.raises(InputError, match=f"Chunk X/{key} .* empty"):
        source.inventory()
    chunk.unlink()
    assert source.inventory().notices[0].startswith("1 of 5 chunks of X are absent")


def test_damage_inside_an_archive_is_named(tmp_path):
    put(tmp_path / "a", compressors=None)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for file in (tmp_path / "a").rglob("*"):
            archive.write(file, file.relative_to(tmp_path / "a"))
    content = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(content.replace(X[30].tobytes(), X[0].tobytes()))
    with pytest.raises(InputError, match="Chunk c/1/0"):
        rows_of(opened(tmp_path / "a.zip"))


class Watched(WrapperStore):
    gets = Counter()  # noqa: RUF012
    failures = 0

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            Watched.gets[key] += 1
            if Watched.failures:
                Watched.failures -= 1
                raise ConnectionResetError("reset")
        return await super().get(key, prototype, byte_range)


def test_aligned_boxes_fetch_each_shard_once_and_network_errors_are_retried(tmp_path, monkeypatch):
    put(tmp_path, chunks=(10, 3), shards=(40, 3))
    source = opened(zarr.open_array(Watched(LocalStore(tmp_path, read_only=True)), mode="r"))
    Watched.gets.clear()
    for start in range(0, 120, source.chunk_shape[0]):
        source.read((slice(start, start + 40),))
    assert list(Watched.gets.values()) == [1] * 6
    monkeypatch.setattr(retries, "PAUSES", (0, 0))
    Watched.failures = 1
    assert_array_equal(source.read((slice(0, 40),)).values, X[:40])
    Watched.failures = 99
    with pytest.raises(OSError, match="failed 3 times"):
        source.read((slice(0, 40),))


def test_a_huge_store_opens_from_metadata_without_heavy_imports(tmp_path):
    zarr.create_array(tmp_path, name="X", shape=(10**10, 32), chunks=(2**18, 32), dtype="f4")
    script = (
        "import sys; from dspherelets.sources import open_source\n"
        "source = open_source(sys.argv[1]); source.read((slice(0, 9),)); source.coords()\n"
        "print(source.inventory().notices[0], {'xarray', 'pandas', 'dask'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.startswith("38,147 of 38,147 chunks")
    assert printed.endswith("set()\n")


def test_long_coordinates_stay_lazy(tmp_path):
    times = ("time", np.arange(70_000), {"units": "months since 1850-01-01"})
    xr.Dataset({"X": (("time", "f"), np.ones((70_000, 2)))}, {"time": times}).to_zarr(tmp_path)
    time = opened(tmp_path).coords()["time"]
    assert not isinstance(time.values, np.ndarray)
    assert_array_equal(time.values[69_998:], [69_998, 69_999])
    assert time.attrs == times[2]


def test_fsspec_url():
    url = f"memory://{uuid.uuid4()}/a.zarr"
    put(url, name="X")
    source = opened(url)
    assert_array_equal(rows_of(source), X)
    assert (source.name, source.inventory().notices) == (url, [])


class Unlisted(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *arguments):
        pass


def test_web_server_without_listings(tmp_path):
    ocean().to_zarr(tmp_path / "a.zarr", zarr_format=2, consolidated=True)
    handler = functools.partial(Unlisted, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            source = opened(f"http://me:secret@127.0.0.1:{server.server_port}/a.zarr", **OCEAN)
            assert_array_equal(complete(rows_of(source)), X)
            assert "cannot be counted" in source.inventory().notices[0]
            assert "lat" in source.coords()
            assert "secret" not in source.name
        finally:
            server.shutdown()

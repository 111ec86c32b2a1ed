"""Credentials stay secret, and a server's passing faults change nothing."""

import base64
import itertools
import sys
import traceback
from collections import defaultdict
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from dspherelets.exceptions import MissingExtraError
from dspherelets.locations import retries
from dspherelets.locations.paths import filesystem, public_name, remote_errors
from tests.locations.servers import serving
from tests.sources.reading import curve, opened, rows_of, write_zarr

X = curve()
FRAME = pd.DataFrame(X, columns=list("abcdef"))
WRITERS = {
    "a.zarr": lambda path: zarr.create_array(path, data=X, chunks=(60, 6)),
    "b.zarr": lambda path: write_zarr(path, X, chunks=(20, 6), shards=(120, 6)),
    "a.nc": lambda path: xr.DataArray(X, dims=("sample", "f"), name="v").to_netcdf(path),
    "a.npy": lambda path: np.save(path, X),
    "a.parquet": FRAME.to_parquet,
    "a.csv": FRAME.to_csv,
}
PASSWORDS = ["sesame/barley", "ses@me/barley", "sesame:barley", "12/sesame?barley#x", "ses::ame"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))
    with serving(tmp_path) as server:
        yield server


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se@cret@bucket/a@b.zarr/", "s3://bucket/a@b.zarr"),
        ("s3://bucket/a@b/c.zarr", "s3://bucket/a@b/c.zarr"),
        ("https://example.org:8443/a@b/c.zarr", "https://example.org:8443/a@b/c.zarr"),
        ("https://token@example.org/a#token=x", "https://example.org/a"),
        ("https://u:p@example.org/a?to=me@example.org/&sig=x", "https://example.org/a"),
        ("simplecache::https://u:p@example.org/a?sig=x/y", "simplecache::https://example.org/a"),
        ("zip://a.csv::ftp://u:p/q@example.org/a.zip", "zip://a.csv::ftp://example.org/a.zip"),
        *((f"tcp://me:{password}@[::1]:8786", "tcp://[::1]:8786") for password in PASSWORDS),
        *((f"s3://me:{password}@bucket/a", "s3://bucket/a") for password in PASSWORDS),
    ],
)
def test_public_names_hold_no_credentials(url, shown):
    assert public_name(url) == shown


@pytest.mark.parametrize("chain", ["", "simplecache::"])
@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_is_sent_as_typed_and_never_shown(server, tmp_path, password, chain):
    np.save(tmp_path / "a.npy", X)
    right = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    server.fault = lambda request: None if request.headers["Authorization"] == right else 401
    for typed in (password, quote(password, safe="")):
        source = opened(chain + server.url.replace("//", f"//me:{typed}@") + "/a.npy?sig=oats")
        assert_array_equal(rows_of(source), X)
        assert source.name == f"{chain}{server.url}/a.npy"
    url = chain + server.url.replace("//", f"//you:{password}@") + "/a.npy?sig=oats"
    with pytest.raises(OSError, match=r"a\.npy") as caught:
        opened(url)
    shown = "".join(traceback.format_exception(caught.value))
    assert not any(part in shown for part in ("sesame", "barley", "oats"))


def test_a_secret_that_a_library_repeats_is_hidden():
    filesystem("memory://me:millet/quinoa@folder/a", {"token": "amaranth"})
    with pytest.raises(OSError, match=r"port '\*\*\*', \*\*\*$"), remote_errors("memory://a"):
        raise ValueError("Bad port 'millet', amaranth")


@pytest.mark.parametrize("name", WRITERS)
def test_passing_faults_change_nothing(server, tmp_path, name):
    WRITERS[name](tmp_path / name)
    faults = defaultdict(lambda: itertools.cycle([503, "cut", None, 429, "reset", None]))
    server.fault = lambda request: next(faults[request.path, request.headers["Range"]])
    source = opened(f"{server.url}/{name}")
    assert_array_equal(rows_of(source, 70), X)
    assert source.inventory() == source.inventory()


@pytest.mark.parametrize("key", ["zarr.json", "c/1/0"])
@pytest.mark.parametrize("fault", [503, "reset"])
def test_a_lasting_fault_is_no_absent_file(server, tmp_path, key, fault):
    WRITERS["a.zarr"](tmp_path / "a.zarr")
    server.fault = lambda request: fault if request.path.endswith(key) else None
    with pytest.raises(OSError, match="failed 4 times"):
        rows_of(opened(f"{server.url}/a.zarr"))


@pytest.mark.parametrize("name", ["b.zarr", "a.npy"])
def test_a_server_that_ignores_ranges(server, tmp_path, name):
    WRITERS[name](tmp_path / name)
    server.ranges = False
    assert_array_equal(rows_of(opened(f"{server.url}/{name}")), X)


def test_the_missing_web_library_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(MissingExtraError, match=r"aiohttp.*pip install.*\[http\]"):
        opened(f"{server.url}/a.zarr")

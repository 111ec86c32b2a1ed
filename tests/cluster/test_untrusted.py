"""Stores that come from elsewhere run no code, and URLs keep their secrets."""

import functools
import json
import pickle
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import zarr

import dspherelets
from dspherelets.datasets import swiss_roll
from dspherelets.exceptions import StoreError
from tests.cluster.jobs import SETTINGS
from tests.support import run


class Touching:
    """Creates a file if it is ever unpickled."""

    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def save_pickled_array(path, codecs, marker):
    zarr.create_array(path, shape=(100, 3), chunks=(100, 3), dtype="f8", zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text()) | {"compressor": None} | codecs
    (path / ".zarray").write_text(json.dumps(metadata))
    (path / "0.0").write_bytes(pickle.dumps(Touching(marker)))


@pytest.mark.parametrize(
    "codecs", [{"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}]
)
def test_a_pickle_in_an_input_or_a_result_is_never_loaded(roll, expected, tmp_path, codecs):
    marker, result = tmp_path / "marker", tmp_path / "result.zarr"
    save_pickled_array(tmp_path / "input.zarr", codecs, marker)
    assert run("fit", tmp_path / "input.zarr", result, "-d", 1).exit_code == 1
    assert not marker.exists()

    shutil.copytree(roll.with_name("expected.zarr"), result)
    shutil.rmtree(result / "nodes")
    zarr.create_group(result / "nodes", zarr_format=2)
    save_pickled_array(result / "nodes" / "rows", codecs, marker)
    with pytest.raises(StoreError, match="damaged"):
        dspherelets.load(result)
    assert not marker.exists()


class Files(SimpleHTTPRequestHandler):
    def send_head(self):
        if "forbidden" in self.path:
            return self.send_error(403)
        return super().send_head()

    def log_message(self, *_):
        """Keep quiet: the server's own log would show the token."""


@pytest.fixture
def website(tmp_path):
    """The host and port of a server of the files in `tmp_path`."""
    handler = functools.partial(Files, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["rows.csv", "absent.npy", "absent.zarr", "forbidden.zarr"])
def test_a_password_or_token_in_a_url_is_neither_shown_nor_stored(website, tmp_path, name):
    np.savetxt(tmp_path / "rows.csv", swiss_roll(200), delimiter=",", header="x,y,z", comments="")
    url, output = f"http://me:dummy-secret@{website}/{name}?token=dummy-secret", tmp_path / "out"
    result = run("fit", url, output, *SETTINGS, "--json")
    assert result.exit_code == (0 if name == "rows.csv" else 1), result.stderr
    assert name in result.stderr
    assert "dummy-secret" not in result.output
    assert not any(b"dummy-secret" in file.read_bytes() for file in output.rglob("*.json"))


def test_a_result_that_a_server_refuses_is_named_without_its_token(website):
    result = run("info", f"http://me:dummy-secret@{website}/forbidden.zarr?token=dummy-secret")
    assert result.exit_code == 1
    assert "forbidden.zarr" in result.stderr
    assert "dummy-secret" not in result.output


def test_a_server_without_byte_ranges_serves_only_small_files(website, tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", swiss_roll(200))
    assert run("fit", f"http://{website}/rows.npy", tmp_path / "small", *SETTINGS).exit_code == 0
    monkeypatch.setattr("dspherelets.locations.web._MOST_SKIPPED", -1)
    result = run("fit", f"http://{website}/rows.npy", tmp_path / "out", *SETTINGS)
    assert result.exit_code == 1
    assert "does not serve parts of a file" in result.stderr.splitlines()[-1]

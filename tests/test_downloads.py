"""Fetching real data, from a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from click.testing import CliRunner

from dspherelets import InputError, datasets
from dspherelets.cli.main import main
from dspherelets.downloads import DOWNLOADS, Download

CONTENT = b"x,y\n1,2\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Serve the only dataset, rows.csv, and yield a function that stops the server."""
    (tmp_path / "rows.csv").write_bytes(CONTENT)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/rows.csv"
    download = Download(url, hashlib.sha256(CONTENT).hexdigest(), "two numbers (public domain)")
    monkeypatch.setattr("dspherelets.downloads.DOWNLOADS", {"rows.csv": download})
    monkeypatch.setenv("DSPHERELETS_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def stop():
        server.shutdown()
        server.server_close()

    yield stop
    stop()


def command(*arguments):
    return CliRunner().invoke(main, ["fetch", *arguments], catch_exceptions=False)


def test_a_file_is_downloaded_once_and_then_needs_no_server(home, tmp_path):
    path = datasets.fetch("rows.csv")
    assert (path, path.read_bytes()) == (tmp_path / "cache/rows.csv", CONTENT)
    home()
    assert datasets.fetch("rows.csv") == path


def test_a_damaged_copy_is_replaced(home):
    datasets.fetch("rows.csv").write_bytes(CONTENT[:-1])
    assert datasets.fetch("rows.csv").read_bytes() == CONTENT


def test_another_file_at_the_home_is_refused_and_not_kept(home, tmp_path):
    (tmp_path / "rows.csv").write_bytes(b"x,y\n1,3\n")
    with pytest.raises(InputError, match="does not have the SHA-256"):
        datasets.fetch("rows.csv")
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_file_that_is_gone_is_an_error_and_no_dataset(home, tmp_path):
    (tmp_path / "rows.csv").unlink()
    with pytest.raises(OSError, match="404"):
        datasets.fetch("rows.csv")


def test_without_a_network_one_line_gives_the_cause_and_the_way_out(home, tmp_path):
    home()
    result = command("rows.csv")
    assert (result.exit_code, result.stdout) == (1, "")
    line = result.stderr.splitlines()[-1]
    assert "/rows.csv: [Errno" in line
    assert line.endswith(f"save it as {tmp_path / 'cache/rows.csv'}.")


def test_the_command_prints_only_the_path_to_stdout(home, tmp_path):
    result = command("rows.csv")
    assert result.stdout == f"{tmp_path / 'cache/rows.csv'}\n"
    assert "public domain" in result.stderr


def test_the_command_names_the_datasets(home):
    assert command().stdout == "rows.csv: two numbers (public domain)\n"
    result = command("columns.csv")
    assert result.exit_code == 2
    assert "Choose from rows.csv" in result.stderr


@pytest.mark.parametrize("name", ["autzen_trim.laz", "ocean_atlas_subset.nc"])
def test_the_hashes_are_those_of_the_files_that_the_tests_use(shared, name):
    content = (shared / "data" / name).read_bytes()
    assert hashlib.sha256(content).hexdigest() == DOWNLOADS[name].sha256

"""Zarr in and out on a local S3 server. A fit takes hundreds of requests, so few tests run one."""

import json
import socket
import uuid

import fsspec
import pytest
import zarr

import dspherelets
from dspherelets.locations import retries
from dspherelets.store.folder import Folder
from tests.cluster.gate import BRANCH_ROWS
from tests.cluster.jobs import (
    DEEP,
    RESUMABLE,
    assert_only_the_interrupted_range_was_repeated,
    assert_same_result,
)
from tests.cluster.s3 import KEY, SECRET, TOKEN, running_s3
from tests.deep import small_branches
from tests.support import run

pytestmark = pytest.mark.cluster

PASSING_ERRORS = {
    ("GET", "roll.zarr/zarr.json"): ["SlowDown"],
    ("GET", "roll.zarr/c/1/0"): ["InternalError", "SlowDown"],
    ("GET", "roll.zarr/c/6/0"): ["cut"],
    ("PUT", "result.zarr/zarr.json"): ["InternalError"],
    ("PUT", "moments.sums.npz"): ["SlowDown"],
    ("PUT", "points/residual/c/3"): ["InternalError"],
}
LASTING_ERROR = {("PUT", "points/leaf/c/7"): ["AccessDenied"] * 100}


@pytest.fixture(scope="module")
def server():
    with running_s3() as server:
        yield server


@pytest.fixture
def files(server):
    server.fail({})
    return fsspec.filesystem("s3", endpoint_url=server.endpoint, use_listings_cache=False)


@pytest.fixture
def stores(files, roll):
    """The URLs of an input and of an output, in a new bucket."""
    bucket = uuid.uuid4().hex
    files.mkdir(bucket)
    files.put(str(roll), f"{bucket}/roll.zarr", recursive=True)
    return f"s3://{bucket}/roll.zarr", f"s3://{bucket}/result.zarr"


def test_passing_errors_are_retried_and_a_lasting_one_loses_no_work(
    server, files, stores, expected, tmp_path
):
    server.fail(PASSING_ERRORS | LASTING_ERROR)
    failed = run("fit", *stores, *RESUMABLE)
    assert failed.exit_code == 1
    assert "AccessDenied" in failed.stderr.splitlines()[-1]
    assert not any(server.errors[request] for request in PASSING_ERRORS)
    assert "unfinished" in run("info", stores[1]).output

    server.fail({})
    assert run("fit", *stores, *RESUMABLE).exit_code == 0
    assert {path[-5:] for path in server.paths if "/roll.zarr/c/" in path} == {"c/6/0", "c/7/0"}
    files.get(stores[1], str(tmp_path / "copy.zarr"), recursive=True)
    assert_same_result(tmp_path / "copy.zarr", expected)


def test_branches_outlast_passing_errors_and_are_read_from_there(
    server, files, stores, roll, expected_deep, tmp_path
):
    server.fail({("PUT", "branches/origin/c/1/0/0"): ["SlowDown"], ("GET", "rows/0"): ["cut"]})
    with small_branches(BRANCH_ROWS):
        assert run("fit", *stores, *RESUMABLE, *DEEP).exit_code == 0
    assert not any(server.errors.values())
    files.get(stores[1], str(tmp_path / "copy.zarr"), recursive=True)
    assert_same_result(tmp_path / "copy.zarr", expected_deep)
    leaves = dspherelets.load(stores[1]).assign(zarr.open_array(roll)[:20], level=7)
    assert leaves.tolist() == expected_deep["points/leaf"][:20].values.tolist()


def test_a_killed_job_resumes_on_the_same_input_and_shows_no_credentials(
    server, jobs, gate, files, stores, expected, tmp_path
):
    given = {"key": "DUMMYOPTIONKEY", "secret": "dummy-other-secret", "token": "dummy-other-token"}
    options = ("--storage-options", json.dumps(given | {"endpoint_url": server.endpoint}))
    killed = jobs.start(*stores, *options)
    gate.release(killed.stop())
    assert killed.stop()
    killed.kill()
    gate.lift()
    written = list(files.cat(files.find(stores[1])).values())

    # The size stays the same, so only the ETag tells.
    chunk = f"{stores[0]}/c/3/0"
    original = files.cat_file(chunk)
    files.pipe_file(chunk, original[::-1])
    refused = run("fit", *stores, *RESUMABLE)
    assert refused.exit_code == 1
    assert "the input changed" in refused.stderr

    files.pipe_file(chunk, original)
    code, log = jobs.start(*stores, *options, "--processes", "--workers", 1, "--json").finish()
    assert code == 0, log
    assert_only_the_interrupted_range_was_repeated(gate)
    files.get(stores[1], str(tmp_path / "copy.zarr"), recursive=True)
    assert_same_result(tmp_path / "copy.zarr", expected)

    assert {KEY, given["key"]} <= {key for key, _ in server.signed}
    written += [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    shown = killed.finish()[1] + refused.output + log
    for secret in (KEY, SECRET, TOKEN, *given.values()):
        assert secret not in shown
        assert not any(secret.encode() in content for content in written)


def test_a_server_that_has_answered_is_waited_for(server, stores, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))
    folder = Folder(stores[1], {"skip_instance_cache": True})
    folder.put("note", b"first")
    server.fail({("PUT", "note"): ["InternalError"] * 7})
    with pytest.raises(OSError, match=r"result\.zarr.*failed 4 times"):
        folder.put("note", b"second")
    folder.put("note", b"third")
    assert folder.get("note") == b"third"


def test_the_input_and_the_output_have_their_own_credentials(server, stores):
    server.signed.clear()
    reader, writer = (json.dumps({"key": key, "secret": SECRET}) for key in ("READER", "WRITER"))
    options = ("--storage-options", reader, "--output-storage-options", writer)
    result = run("fit", *stores, "-d", 2, "--max-depth", 1, "--no-points", *options)
    assert result.exit_code == 0, result.output
    used = {(key, path.split("/")[2]) for key, path in server.signed if path.count("/") > 1}
    assert used == {("READER", "roll.zarr"), ("WRITER", "result.zarr")}


@pytest.mark.parametrize(
    "cause", ["bucket does not exist", "secrte", "locate credentials", "Could not connect"]
)
def test_an_output_that_cannot_be_used_is_one_line(files, roll, monkeypatch, cause):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    if cause == "locate credentials":
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.delenv(name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        options = {
            "secrte": {"secrte": SECRET},
            "Could not connect": {"endpoint_url": f"http://127.0.0.1:{closed.getsockname()[1]}"},
        }.get(cause, {})
        # A cached file system would remember the credentials of an earlier test.
        text = json.dumps(options | {"skip_instance_cache": True})
        result = run("fit", roll, "s3://absent/result.zarr", *RESUMABLE, "--storage-options", text)
    assert result.exit_code == 1
    assert "s3://absent/result.zarr" in result.stderr.splitlines()[-1]
    assert cause in result.stderr.splitlines()[-1]
    assert SECRET not in result.output

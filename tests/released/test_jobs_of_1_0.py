"""What this release says about the reports, reruns and pickles of release 1.0.0."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import xarray as xr

import dspherelets
from tests.support import run

X = dspherelets.datasets.circle(200, noise=0.01)


@pytest.mark.parametrize("command", ["fit", "project", "study"])
def test_a_report_takes_a_store(tmp_path, command):
    shutil.unpack_archive(Path(__file__).parent / f"format-1/{command}.zip", tmp_path / "old")
    assert run("report", tmp_path / "old", tmp_path / "old.html").exit_code == 0


def test_a_pickle_is_refused_with_advice():
    with pytest.raises(dspherelets.StoreError, match=r"1\.0\.0 pickled.*fit again"):
        pickle.loads(b"cdspherelets.model\nModel\n.")


@pytest.fixture
def command(tmp_path):
    xr.Dataset({"a": ("obs", X[:, 0]), "b": ("obs", X[:, 1])}).to_netcdf(tmp_path / "x.nc")
    words = "fit", tmp_path / "x.nc", tmp_path / "m.zarr", "-d", 1
    assert run(*words).exit_code == 0
    return words


def as_of_1_0(store, change=lambda header: None):
    root = json.loads((store / "zarr.json").read_text())
    header = root["attributes"]
    header["versions"]["dspherelets"] = "1.0.0"
    del header["settings"]["outliers"], header["arrays"]
    change(header)
    (store / "zarr.json").write_text(json.dumps(root))
    return header


@pytest.mark.parametrize("flags", [(), ("--outliers", "keep")])
def test_a_finished_job_is_done_and_says_who_made_it(command, flags):
    as_of_1_0(command[2], lambda header: header["fingerprint"].update(metadata="older"))
    again = run(*command, *flags)
    assert again.exit_code == 0
    assert "made by dspherelets 1.0.0, with the defaults" in again.stderr
    assert "--overwrite" in again.stderr
    assert "outliers was 'keep'" in run(*command, "--outliers", "error").stderr
    command[1].touch()
    assert "the input changed" in run(*command).stderr


def test_another_selection_is_not_blamed_on_the_input(command):
    said = run(*command, "--missing-value", 7).stderr
    assert "missing_value was" in said
    assert "input changed" not in said

    def with_a_flag(header):
        header["settings"]["variables"].append("qc")
        header["fingerprint"].update(shape="200 × 3", files="of three")

    as_of_1_0(command[2], with_a_flag)
    said = run(*command).stderr
    assert "1.0.0, whose defaults may differ" in said
    assert "input changed" not in said


def test_an_unfinished_job_is_left_to_its_release(command):
    store = command[2]
    header = as_of_1_0(store, lambda header: header.update(status="unfinished"))
    (store / ".work").mkdir(exist_ok=True)
    (store / ".work/job.json").write_text(json.dumps(header))
    for said in (run(*command).stderr, run("info", store).stderr):
        assert "Finish it with dspherelets 1.0.0" in said
        assert "--overwrite" in said
    again = run(*command, "--overwrite")
    assert again.exit_code == 0
    assert "damaged" not in again.stderr

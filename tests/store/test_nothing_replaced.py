"""No output destroys an input or a stranger's file, shows private folders, or changes hands."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dspherelets
from dspherelets.datasets import circle
from dspherelets.exceptions import SettingError, StoreError
from tests.store.test_exports import export, scratch  # noqa: F401
from tests.support import run

X = circle(200, noise=0.02)
FIT = {"manifold_dim": 1, "max_depth": 1}


@pytest.mark.parametrize("opened", [xr.open_dataset, xr.load_dataset, xr.open_mfdataset])
def test_the_file_behind_a_dataset_is_never_replaced(opened):
    xr.DataArray(X, dims=("sample", "axis"), name="v").to_netcdf("in.nc")
    with opened("in.nc") as dataset:
        dspherelets.fit(dataset, "fit.zarr", **FIT)
    with pytest.raises(SettingError, match="is the input"):
        export("fit.zarr", "in.nc", overwrite=True)


def test_an_input_that_was_read_through_a_link_is_never_replaced():
    pd.DataFrame(X, columns=["a", "b"]).to_csv("real.csv", index=False)
    Path("links").mkdir()
    Path("links/one.csv").symlink_to(Path("real.csv").resolve())
    dspherelets.fit("links", "fit.zarr", **FIT)
    with pytest.raises(SettingError, match="is the input"):
        export("fit.zarr", "real.csv", overwrite=True)


def test_what_is_handed_on_names_no_folder():
    Path("private").mkdir()
    for name in ("a", "b"):
        np.save(f"private/{name}.npy", X + (name == "b") / 100)
    dspherelets.fit("private/a.npy", "private/fit.zarr", **FIT, points=False)
    assert run("project", "private/fit.zarr", "private/*.npy", "new.zarr").exit_code == 0
    dspherelets.report.write_report("new.zarr", "new.html")
    export("new.zarr", "new.nc")
    for text in (Path("new.html").read_text("utf-8"), str(xr.load_dataset("new.nc").attrs)):
        assert "private" not in text
        assert "fit.zarr" in text


def test_lazy_points_never_give_another_fits_values():
    lazy = dspherelets.fit(X, "fit.zarr", **FIT).points
    dspherelets.fit(2 * X, "fit.zarr", **FIT, overwrite=True)
    with pytest.raises(StoreError, match="has been replaced"):
        lazy.residual.compute()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_model_is_saved_to_where_its_store_was(is_replaced):
    model = dspherelets.fit(X, "fit.zarr", **FIT)
    shutil.rmtree("fit.zarr")
    if is_replaced:
        dspherelets.fit(X[:100], "fit.zarr", **FIT)
    model.save("fit.zarr", overwrite=True)
    assert dspherelets.load("fit.zarr").attrs["rows"]["total"] == 200


def test_the_next_export_removes_what_a_killed_one_left():
    dspherelets.fit(circle(100_000), "fit.zarr", **FIT)
    Path("out").mkdir()
    command = [sys.executable, "-m", "dspherelets", "export", "fit.zarr", "out/rows.csv"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(Path("out").glob(".*/*")):
            time.sleep(0.005)
        process.kill()
    export("fit.zarr", "out/rows.csv", outputs=["node"], overwrite=True)
    assert [path.name for path in Path("out").iterdir()] == ["rows.csv"]

"""No output destroys an input or a stranger's file, shows private folders, or changes hands."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import dspherelets
from dspherelets.datasets import circle
from dspherelets.exceptions import SettingError, StoreError
from tests.store.test_exports import export, scratch  # noqa: F401

X = circle(200, noise=0.02)
FIT = {"manifold_dim": 1, "max_depth": 1}


def test_an_input_that_was_read_through_a_link_is_never_replaced():
    pd.DataFrame(X, columns=["a", "b"]).to_csv("real.csv", index=False)
    Path("links").mkdir()
    Path("links/one.csv").symlink_to(Path("real.csv").resolve())
    dspherelets.fit("links", "fit.zarr", **FIT)
    with pytest.raises(SettingError, match="is the input"):
        export("fit.zarr", "real.csv", overwrite=True)


def test_lazy_points_never_give_another_fits_values():
    lazy = dspherelets.fit(X, "fit.zarr", **FIT).points
    dspherelets.fit(2 * X, "fit.zarr", **FIT, overwrite=True)
    with pytest.raises(StoreError, match="has been replaced"):
        lazy.residual.compute()


def test_the_next_export_removes_what_a_killed_one_left():
    dspherelets.fit(circle(200_000), "fit.zarr", **FIT)
    Path("out").mkdir()
    command = [sys.executable, "-m", "dspherelets", "export", "fit.zarr", "out/rows.csv"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(Path("out").glob(".*/*")):
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    export("fit.zarr", "out/rows.csv", outputs=["node"], overwrite=True)
    assert [path.name for path in Path("out").iterdir()] == ["rows.csv"]

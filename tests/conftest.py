"""Fixtures and settings for every test."""

import os
from pathlib import Path

import dask
import pytest
from hypothesis import settings

from dspherelets.engine.workers import active_client
from tests.support import unavailable

settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference results, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared"
    folder = Path(os.environ.get("DSPHERELETS_SHARED", default))
    if not (folder / "data").is_dir():
        unavailable(f"no real data in {folder}; set DSPHERELETS_SHARED")
    return folder


@pytest.fixture
def data_cache(shared, tmp_path_factory, monkeypatch):
    """The cache of `datasets.fetch`, with the files of the guides. Any download is an error."""
    folder = tmp_path_factory.mktemp("cache")
    for name in "autzen_trim.laz", "ocean_atlas_subset.nc":
        (folder / name).symlink_to(shared / "data" / name)
    monkeypatch.setenv("DSPHERELETS_DATA", str(folder))
    # Commands in other processes heed this too. Nothing can listen on port 0.
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return folder


@pytest.fixture(autouse=True)
def scheduler_is_restored():
    """No test, and no failure of a cluster, may leave Dask with another scheduler or client."""
    before = dask.config.get("scheduler", None), active_client()
    yield
    after = dask.config.get("scheduler", None), active_client()
    dask.config.set(scheduler=before[0])
    assert after == before

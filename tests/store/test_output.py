"""What a job does with what stands at its output."""

import json
import shutil

import dask.array
import numpy as np
import pytest
import xarray as xr
import zarr

import dspherelets
from dspherelets import SettingError, StoreError, datasets
from dspherelets.store import lease
from dspherelets.store.folder import Folder
from dspherelets.store.points import PointWriter

X = datasets.torus(1200, noise=0.02)


def fit(source, store, **options):
    options = {"manifold_dim": 1, "max_depth": 3, "checkpoint_rows": 400} | options
    return dspherelets.fit(source, store, **options)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A store whose job was stopped after writing its first 400 rows."""
    write = PointWriter.__call__

    def write_some(self, box, outputs):
        if box[0].start >= 400:
            raise KeyboardInterrupt
        write(self, box, outputs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PointWriter, "__call__", write_some)
        fit(X, tmp_path)
    return tmp_path


def test_a_finished_result_is_left_as_it_is(tmp_path, caplog):
    first, before = fit(X, tmp_path), files(tmp_path)
    assert fit(X, tmp_path).errors.identical(first.errors)
    assert "finished already" in caplog.text
    assert files(tmp_path) == before


def test_another_job_needs_overwrite_and_is_told_what_changed(tmp_path):
    old = fit(X, tmp_path)
    with pytest.raises(StoreError, match=r"max_depth was 3 and is now 2.*`overwrite=True`"):
        fit(X, tmp_path, max_depth=2)
    with pytest.raises(StoreError, match=r"input changed in its .*1200 × 3, now 1000 × 3"):
        fit(X[:1000], tmp_path)
    with pytest.raises(StoreError, match="input changed"):
        fit(X + 1, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert fit(X, tmp_path, max_depth=2, points=False, overwrite=True).depth == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not (tmp_path / "points").exists()
    with pytest.raises(StoreError, match="has been replaced"):
        old.approximation()


def test_overwrite_leaves_no_group_of_a_result_whose_header_is_lost(tmp_path):
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    fit(gappy, tmp_path, missing="fill")
    (tmp_path / "zarr.json").write_text("{")
    dspherelets.study(X, tmp_path, manifold_dim=1, max_depth=1, folds=2, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"zarr.json", "errors"}


def test_overwrite_never_deletes_what_is_not_a_result(tmp_path):
    zarr.create_array(tmp_path / "other.zarr", data=X)
    (tmp_path / "file").write_text("mine")
    before = files(tmp_path)
    for target in (tmp_path, tmp_path / "other.zarr", tmp_path / "file"):
        with pytest.raises(StoreError, match="not a dspherelets result"):
            fit(X, target, overwrite=True)
    assert files(tmp_path) == before


def test_overwrite_never_deletes_the_input(tmp_path):
    store = tmp_path / "out.zarr"
    fit(X, store)
    (tmp_path / "link").symlink_to(store)
    before = files(store)
    for source in (
        store / "points/approximation",
        tmp_path / "link/points/approximation",
        zarr.open_array(store / "points/approximation"),
        xr.open_zarr(store, group="points", consolidated=False).approximation,
        dspherelets.load(store).points.approximation,
        2 * dask.array.from_zarr(str(store / "points/approximation")),
    ):
        with pytest.raises((SettingError, StoreError), match="input"):
            fit(source, store, overwrite=True)
    assert files(store) == before


def test_a_header_cannot_send_overwrite_outside_the_store(tmp_path):
    store, neighbour = tmp_path / "out.zarr", tmp_path / "mine.txt"
    fit(X, store)
    neighbour.write_text("mine")
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["groups"].append("../mine.txt")
    (store / "zarr.json").write_text(json.dumps(root))
    fit(X, store, overwrite=True)
    assert neighbour.exists()


def test_an_unfinished_store_says_so_and_its_rows_read_as_missing(interrupted):
    with pytest.raises(StoreError, match="unfinished"):
        dspherelets.load(interrupted)
    points = xr.open_zarr(interrupted, group="points", consolidated=False)
    assert (points.leaf[:400] >= 0).all()
    assert (points.leaf[400:] == -1).all()
    assert points.approximation[400:].isnull().all()
    with pytest.raises(StoreError, match=r"unfinished job.*holdout was 0\.1"):
        fit(X, interrupted, holdout=0.2)


def test_another_release_does_not_resume(interrupted, monkeypatch):
    monkeypatch.setattr(dspherelets, "__version__", "99")
    with pytest.raises(StoreError, match="another release's store is never changed"):
        fit(X, interrupted)


@pytest.mark.parametrize("checkpoint_rows", [400, 250])
def test_a_rerun_finishes_with_the_same_or_other_blocks(interrupted, checkpoint_rows):
    with pytest.raises(SettingError, match="memory"):
        fit(X, interrupted, memory_limit="20MB")
    model = fit(X, interrupted, checkpoint_rows=checkpoint_rows)
    np.testing.assert_allclose(model.points.approximation, fit(X, None).project(X))
    assert not (interrupted / ".work").exists()
    assert {"survey", "moments", "curvature", "errors", "write"} <= set(model.attrs["seconds"])


def test_damage_to_a_result_is_noticed(tmp_path):
    fit(X, tmp_path)
    chunk = tmp_path / "points/residual/c/0"
    content = bytearray(chunk.read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(RuntimeError, match=r"(?i)zstd"):
        dspherelets.load(tmp_path).points.residual.load()
    (tmp_path / "nodes/origin/c/0/0").unlink()
    with pytest.raises(StoreError, match="chunk of origin is missing"):
        dspherelets.load(tmp_path)


def test_a_live_lease_is_refused_and_a_silent_one_taken_over(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    folder = Folder(tmp_path)
    first = lease.Lease(folder, "lease")
    with pytest.raises(StoreError, match="Another job"):
        lease.Lease(folder, "lease")

    first._released.set()  # As if its machine had frozen.
    first._heart.join()
    monkeypatch.setattr(lease, "STALE_SECONDS", 0.2)
    second = lease.Lease(folder, "lease")
    with pytest.raises(StoreError, match="taken over"):
        first.claim.check()
    first.release()
    second.claim.check()
    second.release()
    assert folder.names() == []


def test_a_models_own_lazy_outputs_are_protected(tmp_path):
    model = fit(X, tmp_path)
    rebuilt = model.approximation(level=2)
    for source in (
        rebuilt,
        rebuilt.data + 1,
        model.project(tmp_path / "points/approximation").data,
    ):
        with pytest.raises((SettingError, StoreError), match="input"):
            fit(source, tmp_path, overwrite=True)
    fit(X + 1, tmp_path, overwrite=True)
    with pytest.raises(StoreError, match="has been replaced"):
        rebuilt.compute()


@pytest.mark.parametrize("store", ["memory://run[1].zarr", zarr.storage.MemoryStore()])
def test_an_output_that_cannot_be_used_safely_is_refused(store):
    with pytest.raises(SettingError, match="URL"):
        fit(X, store)


def test_a_change_behind_a_lazy_input_or_in_its_coordinates_is_noticed(tmp_path):
    data = xr.DataArray(X, {"sample": np.arange(len(X))}, ("sample", "feature"), name="x")
    path = tmp_path / "in.zarr"
    data.to_zarr(path, consolidated=False)
    fit(xr.open_zarr(path, consolidated=False), tmp_path / "a")
    zarr.open_array(path / "x", mode="r+")[:] = 10 * X
    with pytest.raises(StoreError, match="input changed"):
        fit(xr.open_zarr(path, consolidated=False), tmp_path / "a")
    fit(data, tmp_path / "b")
    with pytest.raises(StoreError, match="changed in its coordinates"):
        fit(data.assign_coords(sample=data["sample"] + 1), tmp_path / "b")


def test_a_damaged_checkpoint_is_made_again(interrupted):
    for name in ("tree", "write.sums"):
        [path] = interrupted.glob(f".work/*/{name}.npz")
        path.write_bytes(bytes(100))
    np.testing.assert_allclose(fit(X, interrupted).points.approximation, fit(X, None).project(X))


@pytest.mark.parametrize("lost", ["nodes/basis", "curve", "points/offset/c"])
def test_a_partly_copied_result_is_called_damaged(tmp_path, lost):
    fit(X, tmp_path)
    shutil.rmtree(tmp_path / lost)
    with pytest.raises(StoreError, match="damaged"):
        dspherelets.load(tmp_path).approximation().compute()


def test_awkward_names_in_the_input_reach_the_output(tmp_path):
    coords = {"wind m/s": [1, 2, 3], "Depth m": ("node", X[:, 0]), "..": ("node", X[:, 1])}
    data = xr.DataArray(X, coords, ("node", "wind m/s"))
    points = fit(data, tmp_path).points
    assert points.approximation.dims == ("input_node", "wind m_s")
    assert {"wind m_s", "Depth_m", "input_.."} <= set(points.coords)
    np.testing.assert_array_equal(points["Depth_m"], X[:, 0])


def test_rows_that_were_lost_between_two_runs_are_not_published(interrupted):
    (interrupted / "points/residual/c/0").unlink()
    with pytest.raises(StoreError, match=r"lost.*same command starts again"):
        fit(X, interrupted)
    assert fit(X, interrupted).points.residual.notnull().all()


def test_another_selection_is_not_blamed_on_the_input(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    fit(tmp_path / "rows.npy", tmp_path / "out")
    with pytest.raises(StoreError, match="missing_value was") as refusal:
        fit(tmp_path / "rows.npy", tmp_path / "out", missing_value=7)
    assert "input changed" not in str(refusal.value)

"""A result is whole at every moment of its replacement, and one that is not whole says so."""

import shutil
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import dspherelets
from dspherelets import StoreError
from dspherelets.arrays import Variable
from dspherelets.store import lease
from dspherelets.store.folder import Folder
from dspherelets.store.integrity import check_result
from dspherelets.store.output import open_output
from dspherelets.store.tables import read_table

RELEASED = Path(__file__).parents[1] / "released/format-1"
GROUPS = {"old": ["errors", "nodes"], "new": ["errors", "sample"], "third": ["curve"]}
GARBLED = [b"", b'{"job', b"[]", b'{"attributes": {"dspherelets": 1}}', b"\xff\x00"]


def write(folder, version, *, overwrite=True, stop=False):
    """Run a job whose tables all hold the word `version`."""
    header = {"dspherelets": "study", "settings": {"version": version}, "input": {}}
    header |= {"fingerprint": {}, "versions": {"dspherelets": dspherelets.__version__}}
    table = {"train_mse": Variable(("row",), np.array([version], object))}
    with open_output(folder, header, overwrite=overwrite) as output:
        if output:
            for group in GROUPS[version]:
                output.checkpoints.stage(group, lambda g=group: output.write_table(g, table))
            if stop:
                raise KeyboardInterrupt
            output.finish({})


def version_in(folder):
    """Return the one version that a result's header and tables agree on."""
    header = check_result(folder)
    found = {read_table(folder, group)["train_mse"].values[0] for group in header["groups"]}
    [version] = {header["settings"]["version"], *found}
    assert header["groups"] == GROUPS[version]
    return version


def assert_tidy(folder, version):
    assert version_in(folder) == version
    assert check_result(folder)["status"] == "complete"
    assert set(folder.names()) == {"zarr.json", *GROUPS[version]}


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)
    with suppress(KeyboardInterrupt):
        write(Folder(tmp_path), "new", stop=True)
    return Folder(tmp_path)


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_stop_at_any_write_leaves_the_old_or_the_new_result(scheme, tmp_path, monkeypatch):
    left = [np.inf]

    def stopping(method):
        def step(*arguments, **options):
            if "lease" not in str(arguments[1]):
                left[0] -= 1
                if left[0] == -1:
                    raise KeyboardInterrupt
            return method(*arguments, **options)

        return step

    steps = (Folder, "put"), (Folder, "remove"), (Path, "rename"), (MemoryFileSystem, "cp_file")
    for cls, name in steps:
        monkeypatch.setattr(cls, name, stopping(getattr(cls, name)))
    seen = []
    for allowed in count():
        folder, left[0] = Folder(f"{scheme}{tmp_path}/{uuid.uuid4().hex}"), np.inf
        write(folder, "old")
        left[0] = allowed
        with suppress(KeyboardInterrupt):
            write(folder, "new")
            break
        seen.append(version_in(folder))
        # The same job goes on, and another can take over.
        last = "third" if allowed % 2 else "new"
        write(folder, last)
        assert_tidy(folder, last)
    assert seen == sorted(seen, reverse=True)
    assert set(seen) == {"old", "new"}
    assert_tidy(folder, "new")


def test_on_a_disk_a_replacement_is_written_once(tmp_path):
    write(Folder(tmp_path), "old")
    with suppress(KeyboardInterrupt):
        write(Folder(tmp_path), "new", stop=True)
    [staged] = tmp_path.glob(".work/**/errors/train_mse/c/0")
    file = staged.stat().st_ino
    write(Folder(tmp_path), "new")
    assert (tmp_path / "errors/train_mse/c/0").stat().st_ino == file


@pytest.mark.parametrize("content", GARBLED)
@pytest.mark.parametrize("file", [".work/job.json", ".work/lease/1", "errors/train_mse/zarr.json"])
def test_a_stopped_job_with_a_garbled_file_starts_again(stopped, file, content):
    stopped.put(file, content)
    write(stopped, "new", overwrite=False)
    assert_tidy(stopped, "new")


@pytest.mark.parametrize("content", GARBLED)
@pytest.mark.parametrize("finished", [False, True])
def test_a_garbled_header_says_that_overwrite_starts_again(stopped, finished, content):
    if finished:
        write(stopped, "new")
    stopped.put("zarr.json", content)
    for use in (check_result, lambda folder: write(folder, "new", overwrite=False)):
        with pytest.raises(StoreError, match=r"damaged.*`overwrite=True`"):
            use(stopped)
    write(stopped, "old")
    assert_tidy(stopped, "old")


def test_a_garbled_store_of_another_kind_is_never_replaced(tmp_path):
    zarr.create_array(tmp_path, name="points/x", data=np.ones(3))
    (tmp_path / "zarr.json").write_text("")
    with pytest.raises(StoreError, match="not a dspherelets result"):
        write(Folder(tmp_path), "new")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    store, X = tmp_path_factory.mktemp("fitted"), dspherelets.datasets.torus(300, noise=0.02)
    dspherelets.fit(X, store, manifold_dim=2, max_depth=2, levels=[1])
    return store


def each_loss(store, pattern, spare):
    """Take away each matching file or folder in turn."""
    paths = sorted(store.glob(pattern))
    assert paths
    for path in paths:
        path.rename(spare)
        yield path
        spare.replace(path)


def test_the_loss_of_any_part_is_noticed(fitted, tmp_path):
    for pattern in ("*/", "*/zarr.json", "curve/*/", "curve/*/*", "points/**/*"):
        for _ in each_loss(fitted, pattern, tmp_path / "spare"):
            with pytest.raises(StoreError, match="damaged"):
                check_result(Folder(fitted))
    check_result(Folder(fitted))


@pytest.mark.parametrize("length", [0, 20])
def test_a_cut_chunk_is_noticed_but_an_edit_is_no_damage(fitted, tmp_path, length):
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)
    residual = zarr.open_array(tmp_path / "points/residual", mode="r+")
    residual[:], residual.attrs["units"] = 1, "m"
    assert (dspherelets.load(tmp_path).points.residual == 1).all()
    chunk = tmp_path / "points/leaf/c/0"
    chunk.write_bytes(chunk.read_bytes()[:length])
    model = dspherelets.load(tmp_path)
    for use in (lambda: model.points, model.approximation):
        with pytest.raises(StoreError, match=r"damaged.*leaf"):
            use()


@pytest.mark.parametrize("command", ["fit", "project", "mixture", "denoise", "embed"])
def test_a_loss_in_a_result_of_the_first_release_is_noticed(command, tmp_path):
    shutil.unpack_archive(RELEASED / f"{command}.zip", store := tmp_path / "result")
    check_result(Folder(store))
    for pattern in ("points/[cdelnpr]*/", "points/*/c"):
        for _ in each_loss(store, pattern, tmp_path / "spare"):
            with pytest.raises(StoreError, match="damaged"):
                check_result(Folder(store))


def test_a_damaged_result_is_not_taken_for_done(tmp_path):
    write(Folder(tmp_path), "new")
    (tmp_path / "sample/train_mse/c/0").unlink()
    with pytest.raises(StoreError, match=r"damaged.*`overwrite=True`"):
        write(Folder(tmp_path), "new", overwrite=False)

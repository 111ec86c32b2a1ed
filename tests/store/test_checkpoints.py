"""Records come back as they were saved, or not at all."""

import io
import json

import numpy as np
import pytest

from dspherelets.arrays import Variable
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.folder import Folder
from dspherelets.store.lease import Lease

RECORD = (
    Variable(("row",), np.arange(3.0), {"units": "m", "range": [0, np.inf]}),
    {"wide": np.ones((2, 0), "f4"), 7: None, (1, 2): True},
    (),
    "text",
    None,
)


@pytest.fixture
def checkpoints(tmp_path):
    lease = Lease(Folder(tmp_path), "lease")
    yield Checkpoints(lease.claim, "job")
    lease.release()


def test_a_record_needs_no_example(checkpoints):
    checkpoints.save("a", RECORD)
    assert repr(checkpoints.load("a")) == repr(RECORD)
    assert checkpoints.load("b") is None


def test_a_stage_runs_once_even_if_it_gives_nothing(checkpoints):
    runs = []
    for _ in range(2):
        assert checkpoints.stage("a", lambda: runs.append(1)) is None
    assert runs == [1]


def test_a_changed_or_cut_file_never_gives_another_record(checkpoints, tmp_path):
    checkpoints.save("a", RECORD)
    path = tmp_path / "job/a.npz"
    whole = path.read_bytes()
    for place in range(0, len(whole), 23):
        changed = whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :]
        for content in (changed, whole[:place]):
            path.write_bytes(content)
            assert repr(checkpoints.load("a")) in ("None", repr(RECORD))


def test_a_file_cannot_call_a_function(checkpoints, tmp_path):
    call = {"tuple": [str(tmp_path / "made")], "class": ["os", "mkdir"]}
    np.savez(archive := io.BytesIO(), structure=json.dumps(call))
    checkpoints.claim.folder.put("job/a.npz", archive.getvalue())
    assert checkpoints.load("a") is None
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", [b"", b'{"a', b"[1]", b'{"a": "b"}', b"\xff\x00"])
def test_garbled_times_start_from_zero(checkpoints, content):
    checkpoints.claim.folder.put("job/seconds.json", content)
    assert Checkpoints(checkpoints.claim, "job").seconds == {}

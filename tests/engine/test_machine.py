"""The memory limit is the least of those on the machine, the process and its groups."""

import subprocess
import sys

import pytest

from dspherelets.engine import machine

MIB = 2**20
UNLIMITED = {"memory.max": "max", "memory/memory.limit_in_bytes": 2**63 - 4096}


@pytest.mark.parametrize(
    ("membership", "limit", "stat"),
    [
        ("0::/", "memory.max", "anon {}\nanon_thp 77\nfile 99999"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max", "anon {}"),
        ("0::/user.slice/a:b.scope", "user.slice/a:b.scope/memory.high", "anon {}"),
        ("4:cpu:/x\n3:blkio,memory:/job/7", "memory/job/memory.limit_in_bytes", "total_rss {}"),
        ("3:memory:/docker/unseen", "memory/memory.soft_limit_in_bytes", "rss 5\ntotal_rss {}"),
    ],
)
def test_a_limit_on_any_group_above_the_process_counts(
    membership, limit, stat, tmp_path, monkeypatch
):
    files = UNLIMITED | {"other/memory.max": MIB, "membership": membership, limit: 64 * MIB}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    (tmp_path / limit).with_name("memory.stat").write_text(stat.format(24 * MIB))
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    assert (machine.usable_memory(), machine.free_memory()) == (64 * MIB, 40 * MIB)


def test_the_limit_on_resident_memory_counts():
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_RSS, (2**26, 2**26));"
        "from dspherelets.engine.machine import usable_memory; print(usable_memory())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) == 2**26

"""A process plans within its own limit on memory, and learns of it cheaply."""

import subprocess
import sys

from dspherelets.engine.machine import usable_memory

CODE = """
import resource, sys
resource.setrlimit(resource.RLIMIT_RSS, (2**29, 2**29))
from dspherelets.engine.machine import free_memory, usable_memory
before = free_memory()
held = b"x" * 2**26
print(usable_memory(), before - free_memory(), int("distributed" in sys.modules))
"""


def test_the_limit_on_resident_memory_counts():
    usable, taken, imported = map(
        int, subprocess.check_output([sys.executable, "-c", CODE]).split()
    )
    assert usable == 2**29
    assert abs(taken - 2**26) < 2**22
    assert not imported


def test_what_slurm_has_granted_counts(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "300")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert usable_memory.__wrapped__() == 600 * 2**20

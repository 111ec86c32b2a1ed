"""Fixtures for tests that use clusters, servers and processes of their own."""

import numpy as np
import pytest
import zarr

from dspherelets.datasets import swiss_roll
from tests.cluster.gate import BRANCH_ROWS, Gate
from tests.cluster.jobs import BLOCK, DEEP, GATE_ROW, ROWS, SETTINGS, Jobs, read_result
from tests.deep import small_branches
from tests.support import run


@pytest.fixture
def cluster_file(tmp_path):
    """A function that saves its text as a cluster file."""

    def save(text):
        file = tmp_path / "cluster.yaml"
        file.write_text(text)
        return file

    return save


@pytest.fixture(scope="session")
def roll(tmp_path_factory):
    """A Zarr store of a noisy Swiss roll in five dimensions."""
    path = tmp_path_factory.mktemp("roll") / "roll.zarr"
    noise = np.random.default_rng(0).normal(0, 0.05, (ROWS, 2))
    rows = np.column_stack([swiss_roll(ROWS, noise=0.05), noise])
    zarr.create_array(path, data=rows, chunks=(BLOCK, 5))
    return path


@pytest.fixture(scope="session")
def expected(roll):
    """The result of a local fit that nothing disturbed."""
    output = roll.with_name("expected.zarr")
    assert run("fit", roll, output, *SETTINGS, "--workers", 1).exit_code == 0
    return read_result(output)


@pytest.fixture(scope="session")
def expected_deep(roll):
    """The same for a tree with branches."""
    output = roll.with_name("expected-deep.zarr")
    with small_branches(BRANCH_ROWS):
        assert run("fit", roll, output, *SETTINGS, *DEEP, "--workers", 1).exit_code == 0
    result = read_result(output)
    assert "branches" in result
    return result


@pytest.fixture
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"), GATE_ROW)


@pytest.fixture
def jobs(gate):
    """Starts fits that stop at the gate, and ends whatever is left of them."""
    with Jobs(gate) as jobs:
        yield jobs

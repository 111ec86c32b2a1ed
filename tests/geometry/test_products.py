"""The kernels' own matrix products are NumPy's, at every edge of a block and either lane width."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dspherelets
from dspherelets.geometry.kernels.products import STRIP, multiply, multiply_transposed
from dspherelets.geometry.kernels.subspace import orthonormalize

SIZES = 0, 1, 3, 4, 7, 8, 9, 23, 24, 25, 50


def test_products_fill_their_output_and_nothing_else():
    rng = np.random.default_rng(0)
    for m, k, n in itertools.product(SIZES, repeat=3):
        left, right = rng.normal(size=(m, k)), rng.normal(size=(k, n))
        strip = np.full((k, STRIP), np.nan)
        for product, *factors in (
            (multiply, left, right),
            (multiply, np.asfortranarray(left), right),
            (multiply_transposed, left, right.T.copy(), strip),
        ):
            room = np.full(m * n + 16, np.nan)
            product(*factors, room[8:-8].reshape(m, n))
            assert_allclose(room[8:-8], (left @ right).ravel(), atol=1e-12)
            assert np.isnan([room[:8], room[-8:]]).all()


def test_a_processor_without_wide_lanes_gives_the_same_fit(tmp_path):
    X = dspherelets.datasets.torus(3000, noise=0.05) @ np.random.default_rng(0).normal(size=(3, 21))
    np.save(tmp_path / "X.npy", X)
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    command = [sys.executable, "-m", "dspherelets", "fit", "X.npy", "out", "-d2", "--no-points"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | plain, check=True, capture_output=True)
    there, here = dspherelets.load(tmp_path / "out"), dspherelets.fit(X, manifold_dim=2)
    assert np.array_equal(there.assign(X, level=there.depth), here.assign(X, level=here.depth))
    assert_allclose(there.errors.test_mse, here.errors.test_mse, rtol=1e-6)


@pytest.mark.parametrize("rank", [0, 3, 7])
def test_orthonormal_vectors_hold_the_span_even_of_dependent_ones(rank):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(7, rank)) @ (rng.normal(size=(rank, 20)) * np.geomspace(1, 1e-9, 20))
    basis = orthonormalize(vectors.copy())
    np.testing.assert_allclose(basis @ basis.T, np.eye(7), atol=1e-14)
    np.testing.assert_allclose(vectors @ basis.T @ basis, vectors, atol=1e-14)

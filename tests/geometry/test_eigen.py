import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dspherelets.geometry.kernels.eigen import leading_eigenpairs


def awkward_matrices(n):
    """Indefinite, singular, graded, repeated and zero eigenvalues, at very different scales."""
    rng = np.random.default_rng(n)
    spectra = [rng.normal(size=n), np.eye(n)[0], 10.0 ** -np.arange(n), np.ones(n), np.zeros(n)]
    turns = np.linalg.qr(rng.normal(size=(7, n, n)))[0]
    turns[0] = np.eye(n)
    plain = np.concatenate([turns * spectrum @ turns.mT for spectrum in spectra])
    return np.concatenate([plain * scale for scale in (1.0, 1e-200, 1e200)])


@pytest.mark.parametrize("n", [1, 2, 3, 4, 12, 13])
def test_eigenpairs_agree_with_lapack_and_rebuild_the_matrix(n):
    matrices = awkward_matrices(n)
    values, vectors = leading_eigenpairs(np.tril(matrices), n)
    size = np.abs(matrices).max(axis=(1, 2)).clip(1e-300)[:, None]
    assert_allclose(values / size, np.linalg.eigvalsh(matrices)[:, ::-1] / size, atol=1e-13)
    assert_allclose(vectors @ vectors.mT, np.broadcast_to(np.eye(n), matrices.shape), atol=1e-13)
    rebuilt = vectors.mT * (values / size)[:, None] @ vectors
    assert_allclose(rebuilt, matrices / size[:, None], atol=1e-13)


def test_no_result_depends_on_the_other_matrices():
    matrices = awkward_matrices(4)
    together = leading_eigenpairs(matrices, 2)
    alone = [leading_eigenpairs(one[None], 2) for one in matrices]
    for whole, parts in zip(together, zip(*alone, strict=True), strict=True):
        assert_array_equal(whole, np.concatenate(parts))

"""The dimension that each cell shows at its own scale."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints

#: Ratios of consecutive eigenvalues: one that an oblong cell can reach, and one that it cannot.
GAP, SURE_GAP = 4.0, 12.0
_ROUNDING = 1e-12


def local_dimensions(spectrum: Floats, variance: Floats, rows: Ints) -> Array:
    """Return each node's dimension as int16, which is 0 where all its rows are the same.

    `spectrum` (nodes, k ≥ 2) holds the leading eigenvalues of the covariance, `variance` (nodes,)
    the sum of all of them, and `rows` (nodes,) the training rows. The dimension is the number of
    eigenvalues before a gap, or without one, the number of equal ones that would spread as evenly.
    """
    varies = spectrum[:, 0] > 0
    top = np.where(varies, spectrum[:, 0], 1.0)
    values = np.maximum(spectrum / top[:, None], _ROUNDING)
    # The last eigenvalues of a few rows fall away whatever their shape.
    seen = np.arange(1, values.shape[1]) <= np.maximum(rows // 2, 1)[:, None]
    gaps = np.where(seen, values[:, :-1] / values[:, 1:], 1.0)
    # Curvature opens further gaps after the first, so the first sure one counts, not the widest.
    before_gap = np.minimum(gaps, SURE_GAP).argmax(axis=1) + 1
    rest = np.maximum(variance / top - values.sum(axis=1), 0)
    squares = np.sum(values**2, axis=1) + rest * np.minimum(rest, values[:, -1] / 2)
    even = np.clip(np.round((values.sum(axis=1) + rest) ** 2 / squares), 1, 2**15 - 1)
    return np.asarray(np.where(gaps.max(axis=1) >= GAP, before_gap, even) * varies, np.int16)

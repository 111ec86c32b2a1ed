"""Take a few rows back out of the leaves' moments, so that they can test what is left."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.sorting import places_by_key


def without_rows(moments: LeafMoments, slot: Ints, X: Array, weights: Floats) -> LeafMoments:
    """Return the moments without these rows of the leaves at `slot`, which must keep others.

    All rows of `moments` count as training rows, whatever their role was.
    """
    removed = np.bincount(slot, minlength=len(moments.weight))
    rows = np.column_stack([moments.rows.sum(axis=1) - removed, removed])
    left = LeafMoments(rows, *(np.array(field, float) for field in moments[1:]))
    for leaf, at in places_by_key(slot):
        w, offsets = weights[at], X[at] - moments.mean[leaf]
        # Beside far heavier rows, rounding may leave nothing of the others.
        left.weight[leaf] = max(left.weight[leaf] - w.sum(), 1e-6 * left.weight[leaf])
        shift = w @ offsets / left.weight[leaf]
        lost = np.vstack([np.sqrt(w)[:, None] * offsets, np.sqrt(left.weight[leaf]) * shift])
        left.mean[leaf] -= shift
        left.squares[leaf] = max(left.squares[leaf] - np.sum(lost**2), 0.0)
        if moments.factor.size:
            axes = np.linalg.qr(left.factor[leaf].T)[0]
            kept, lost = left.factor[leaf] @ axes, lost @ axes
            left.factor[leaf] = _root(kept.T @ kept - lost.T @ lost) @ axes.T
        else:
            root = _root(left.scatter[leaf] - lost.T @ lost)
            left.scatter[leaf] = root.T @ root
    return left


def _root(scatter: Floats) -> Floats:
    """Return F, longest row first, where FᵀF is the nearest scatter that rows could have."""
    values, vectors = np.linalg.eigh(scatter)
    return np.asarray(np.sqrt(values.clip(0)) * vectors).T[::-1]

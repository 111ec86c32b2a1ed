"""scikit-learn's arguments in plain form: rows as dense batches, their weights, and a seed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dspherelets import checks
from dspherelets.arrays import Array, Floats, Ints
from dspherelets.exceptions import InputError

_BATCH_VALUES = 2**22
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Examples(NamedTuple):
    """Rows with their targets and weights."""

    X: Any  # (n, p), perhaps sparse
    y: Floats  # (n, targets)
    weights: Floats
    position: Ints  # in the order in which the rows were given

    @classmethod
    def of(cls, X: Any, y: Floats, sample_weight: Any) -> "Examples":
        """Return rows with the weights that scikit-learn's `sample_weight` stands for."""
        if sample_weight is None:
            return cls(X, y, np.ones(len(y)), np.arange(len(y)))
        weights = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
        weights = np.asarray(weights, float)
        if weights.shape != (len(y),):
            raise InputError(
                f"sample_weight has the shape {weights.shape}, but X has {len(y)} rows."
            )
        if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
            raise InputError(
                "sample_weight must be finite and not negative, nor can every weight be zero."
            )
        return cls(X, y, weights, np.arange(len(y)))

    def take(self, at: Array) -> "Examples":
        """Return some of the rows, dense."""
        return Examples(dense(self.X[at]), self.y[at], self.weights[at], self.position[at])

    def joined(self, other: "Examples") -> "Examples":
        """Return these rows followed by others, dense."""
        other = other._replace(position=other.position + len(self.y))
        pairs = (dense(self.X), dense(other.X)), *zip(self[1:], other[1:], strict=True)
        return Examples._make(map(np.concatenate, pairs))

    def distinct(self, seed: int) -> tuple[Ints, Floats]:
        """Return the places of the distinct rows, shuffled, and their summed weights.

        A row's place depends on its values alone. So a weight of 2 is the same as two copies, and
        no copy of a row can be tested against another.
        """
        keys = np.concatenate([_hashes(np.hstack([X, self.y[at]]), seed) for at, X in cut(self.X)])
        _, rows, copies = np.unique(keys, return_index=True, return_inverse=True)
        weights: Array = np.bincount(copies, self.weights)
        return rows[weights > 0], weights[weights > 0]

    def shuffled(self, seed: int, first: int) -> Iterator["Examples"]:
        """Yield the distinct rows: `first` of them, and then batches."""
        rows, weights = self.distinct(seed)
        starts = np.arange(first, len(rows), batch_rows(self.X.shape[1]))
        for at, w in zip(np.split(rows, starts), np.split(weights, starts), strict=True):
            yield self.take(at)._replace(weights=w)


def seed_from(random_state: Any) -> int:
    """Return a whole number as it is. Draw one from a RandomState, or for None from NumPy's own."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    return checks.whole("random_state", random_state, 0)


def batch_rows(n_features: int) -> int:
    """Return the number of rows in a batch."""
    return max(_BATCH_VALUES // n_features, 64)


def cut(X: Any) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows of X in order, with their places."""
    size = batch_rows(X.shape[1])
    for start in range(0, X.shape[0], size):
        yield slice(start, start + size), dense(X[start : start + size])


def dense(X: Any) -> Floats:
    """Return X as an array of float64."""
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def _hashes(X: Floats, seed: int) -> Array:
    one_nan_and_zero = np.where(np.isnan(X), np.nan, X + 0.0)
    bits = one_nan_and_zero.view(np.uint64)
    bits ^= np.random.default_rng(seed).integers(2**64, size=X.shape[1], dtype=np.uint64)
    for _ in range(3):
        bits ^= bits >> np.uint64(32)
        bits *= _ODD
    return bits.sum(axis=1)

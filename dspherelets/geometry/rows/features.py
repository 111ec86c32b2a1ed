"""The map between the input's features and the space in which pieces are fitted."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats


class Features(NamedTuple):
    """Fitted coordinates are (row[used] − offset) / scale."""

    used: Array  # (input features,) bool; False for features that are missing everywhere
    offset: Floats  # (p,)
    scale: Floats  # (p,)

    @property
    def standardized(self) -> bool:
        """Whether fitted coordinates are in other units than the input."""
        return bool(np.any(self.offset != 0) or np.any(self.scale != 1))

    def prepare(self, values: Array) -> Array:
        """Return rows (n, input features) in fitted coordinates, as the kernels take them."""
        X = values if self.used.all() else values.compress(self.used, axis=1)
        if self.standardized:
            with np.errstate(over="ignore"):  # A stray value may become infinite.
                X = X - self.offset
                X /= self.scale
        return read_only(X)

    def restore(self, X: Array) -> Array:
        """Return fitted coordinates in the input's units, with NaN for unused features."""
        if self.standardized:
            X = X * self.scale + self.offset
        if self.used.all():
            return X
        values = np.full((len(X), len(self.used)), np.nan, X.dtype)
        values[:, self.used] = X
        return values


def read_only(X: Array) -> Array:
    """Return a C-ordered, read-only view. Numba would compile again for a writable array."""
    view = np.ascontiguousarray(X).view()
    view.flags.writeable = False
    return view


def complete_rows(X: Array) -> Array:
    """Return which rows of X have only finite values."""
    finite = np.isfinite(X)
    return np.ones(len(X), bool) if finite.all() else np.asarray(finite.all(axis=1))

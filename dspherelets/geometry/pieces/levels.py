"""Sums over the cut of each level, which add up over the parts of a tree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.scores import Measured

#: Even a tree whose splits leave two thirds on one side has small leaves here, from 10¹² rows.
MAX_DEPTH = 64


class LevelSums(NamedTuple):
    """The first axis of each field is the level, or before `by_level` the node."""

    measured: Measured
    pieces: Ints
    scatter: Floats  # Σ w ‖row − its cell's mean‖²
    spectrum: Floats  # the same along each cell's leading axes
    parameters: Ints  # (..., kind)

    def by_level(self, level: Ints, counted: Array, ends: Array) -> "LevelSums":
        """Sum the `counted` nodes. One that `ends` its path stands for the deeper levels too."""
        return _combined(lambda how, own: sum_by_level(own, level, counted, ends, how), self)

    def merge(self, other: "LevelSums") -> "LevelSums":
        """Return the sums over two disjoint sets of nodes."""
        return _combined(lambda how, first, second: how(first, second), self, other)

    def with_tests_of(self, earlier: "LevelSums") -> "LevelSums":
        """Return these sums with the held-out rows of `earlier` ones over the same nodes."""
        tested = earlier.measured._asdict()
        for name in ("weight", "frame_loss", "loss"):
            tested[name] = tested[name].copy()
            tested[name][:, TRAINING] = 0
        both = _combined(lambda how, a, b: how(a, b), self.measured, Measured(**tested))
        return self._replace(measured=both)


def sum_by_level(
    values: Array, level: Ints, counted: Array, ends: Array, combine: np.ufunc = np.add
) -> Array:
    """Do what `LevelSums.by_level` does, for one array of nodes in breadth-first order."""

    def of_each_level(chosen: Array) -> Array:
        at = np.flatnonzero(chosen)
        starts = np.flatnonzero(np.diff(level[at], prepend=-1))
        totals = np.zeros((MAX_DEPTH + 1, *values.shape[1:]), values.dtype)
        totals[level[at[starts]]] = combine.reduceat(values.take(at, axis=0), starts)
        return totals

    totals, ended = of_each_level(counted), combine.accumulate(of_each_level(counted & ends))
    totals[1:] = combine(totals[1:], ended[:-1])
    return totals


def _combined(function: Callable[..., Array], *sums: Any) -> Any:
    """Return `function(ufunc, *arrays)` for each field, where the ufunc is what joins two."""
    return sums[0]._make(
        _combined(function, *fields)
        if isinstance(fields[0], tuple)
        else function(np.maximum if name == "max_error" else np.add, *fields)
        for name, *fields in zip(sums[0]._fields, *sums, strict=True)
    )

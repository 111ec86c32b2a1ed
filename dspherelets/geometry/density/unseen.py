"""Rows that a model has not seen, given the gaps of the rows that they are to be compared with."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.density.conditioning import patterns_of
from dspherelets.geometry.density.tuning import observed
from dspherelets.geometry.rows.repeats import row_hashes
from dspherelets.sorting import places_by_key

_ENOUGH_ROWS, _MOST_ROWS, _MOST_VALUES = 1000, 2048, 2**20
_COMMON = 1 / 64
_ALL_PATTERNS = 6  # Up to this many features, each pattern of gaps is a kind of its own.
_COUNTS = 32  # Scattered gaps are told apart by their number, in at most so many steps.


class Unseen:
    """Rows (n, p) that each have an observed feature, and each one's `fold`.

    There is a model for each fold, made without that fold's rows. Held-out rows are all in fold 0.
    """

    def __init__(self, rows: Array, fold: Ints | None = None) -> None:
        self.rows, self.fold = rows, np.zeros(len(rows), np.int64) if fold is None else fold

    @classmethod
    def in_folds(cls, rows: Array, units: Ints | None, count: int) -> "Unseen":
        """Deal out rows, keeping each unit together. Without `units`, a row's copies are one."""
        if units is None:
            _, units, copies = np.unique(keys_of(rows), return_inverse=True, return_counts=True)
            # Values that recur by nature are not strange, and every model must know them.
            common = copies[units] > _COMMON * len(rows)
            units = np.where(common, -1 - np.arange(len(rows)), units)
        unit = np.unique(units, return_inverse=True)[1]
        rng = np.random.default_rng(0)
        fold, order = rng.permutation(unit.max() + 1)[unit] % count, rng.permutation(observed(rows))
        return cls(rows[order], fold[order])

    def without_each_fold(self) -> Iterator[Array]:
        """Yield the rows that each fold's model is made of. One unit alone cannot be spared."""
        for k in range(self.fold.max() + 1):
            yield self.rows[self.fold != k] if self.fold.any() else self.rows

    def place(self, X: Array) -> tuple[Ints, Array]:
        """Return a fold whose model has not seen each row, and whether it is one of these rows."""
        (known, first), keys = self._keys, keys_of(X)
        at = np.searchsorted(known, keys).clip(max=len(known) - 1)
        own, any_fold = known[at] == keys, (keys >> 32) % (self.fold.max() + 1)
        return np.where(own, self.fold[first[at]], any_fold), own

    def like(self, seen: Array) -> tuple[Ints, Array]:
        """Return the places of some rows, and those rows with gaps of the same kind as `seen`.

        Rows that need the least change come first. Where they run out, some have further gaps.
        """
        own = np.isfinite(self.rows)
        if _is_simple(seen):
            at = self._nearest(np.sum(own & ~seen, axis=1), np.sum(~own & seen, axis=1), seen.all())
            return at, np.where(seen, self.rows[at], np.nan)
        gaps = int(gaps_of_kind(seen))
        more = gaps - np.sum(~own, axis=1)
        at = self._nearest(more.clip(0), (-more).clip(0), False)
        keys = np.where(own[at], np.random.default_rng(gaps).random(own[at].shape), -1)
        return at, np.where(keys <= np.sort(keys, axis=1)[:, gaps - 1, None], np.nan, self.rows[at])

    def _nearest(self, hidden: Array, lacking: Array, all_of_them: bool | np.bool_) -> Ints:
        p = self.rows.shape[1]
        distance = hidden + p * lacking
        bound = np.sort(distance)[:_ENOUGH_ROWS][-1]
        most = None if all_of_them else max(min(_MOST_ROWS, _MOST_VALUES // p), _ENOUGH_ROWS)
        return np.flatnonzero(distance <= bound)[:most]

    @cached_property
    def _keys(self) -> tuple[Ints, Ints]:
        return np.unique(keys_of(self.rows), return_index=True)


def keys_of(X: Array) -> Ints:
    """Return a hash of each row, whatever its type and its way to mark a gap."""
    return row_hashes(np.where(np.isfinite(X), np.add(X, 0.0, dtype=float), np.nan)).view(np.int64)


def by_fold(functions: Sequence[Callable[[Array], Floats]], X: Array, fold: Ints) -> Floats:
    """Return what the function of each row's fold gives for it."""
    order = np.argsort(fold, kind="stable")
    parts = [function(X[fold == k]) for k, function in enumerate(functions)]
    return np.concatenate(parts)[np.argsort(order)]


def kinds_of_gaps(seen: Array) -> Iterator[tuple[Hashable, Ints]]:
    """Yield each kind of gaps in a mask (n, p) with its rows, but for those with nothing seen.

    One run of gaps, or of observed features, is a kind of its own. Other patterns are too many for
    that, and go by their number of gaps.
    """
    first, pattern = patterns_of(seen)
    kind = np.where(_is_simple(seen[first]), -1 - first, gaps_of_kind(seen[first]))[pattern]
    for own, at in places_by_key(kind):
        if seen[at[0]].any():
            yield seen[at[0]].tobytes() if own < 0 else own, at


def gaps_of_kind(seen: Array) -> Array:
    """Return the number of gaps that stands for the kind of each pattern (..., p)."""
    p, gaps = seen.shape[-1], np.sum(~seen, axis=-1)
    width = -(-p // _COUNTS)
    return np.where(_is_simple(seen), gaps, np.minimum(gaps // width * width + width // 2, p - 1))


def _is_simple(seen: Array) -> Array:
    changes = np.sum(seen[..., 1:] != seen[..., :-1], axis=-1)
    return (changes <= 2) | (seen.shape[-1] <= _ALL_PATTERNS)

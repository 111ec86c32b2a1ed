"""What one look at every row tells: counts, column statistics and uniform samples.

Whether a row is complete depends on which features are missing everywhere, known only at the
end. So a survey speaks of the features that it has seen a value of. If a merge shows it one
more, then each of its rows lacked that feature, and none of them was complete.

A row is usable if it is complete or, where gaps are to be filled, if it has any value at all.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.rows.columns import Columns, Extremes, Weights
from dspherelets.geometry.rows.features import read_only


class Quota(NamedTuple):
    """The size of a sample: `most` × the share of rows that train, but no less than `least`.

    Every partial survey has room for `least` rows, since the others may find none. Of the rest
    it holds only its share, which is what makes a large sample of wide rows affordable.
    """

    least: int
    most: int

    def size(self, training: int, total: int) -> int:
        """Return the size of the sample of `training` rows, among `total` in the input."""
        return min(max(self.least, self.most * training // total), training)

    def bound(self, total: int) -> float:
        """Return a key that, all but surely, no row in the share reaches."""
        return (self.most + 10 * self.most**0.5) / total if self.most > self.least else 0.0


class Sample(NamedTuple):
    """The rows with the smallest keys. A key of infinity marks a free place."""

    keys: Floats
    positions: Ints
    values: Array
    weights: Floats

    @classmethod
    def empty(cls, size: int, n_features: int, dtype: np.dtype) -> "Sample":
        """Return room for `size` rows."""
        values = np.zeros((size, n_features), dtype)
        return cls(np.full(size, np.inf), np.zeros(size, np.int64), values, np.zeros(size))

    def absorb(self, other: "Sample", bound: float, *, in_place: bool) -> "Sample":
        """Return the smallest keys of both: as many as fit here, and all below `bound`."""
        offered = np.flatnonzero(other.keys < max(self.keys.max(), bound))
        if in_place and not len(offered):
            return self
        keys = np.concatenate([self.keys, other.keys[offered]])
        held, size = len(self.keys), max(len(self.keys), int(np.sum(keys < bound)))
        stays = np.zeros(len(keys), bool)
        stays[np.argpartition(keys, size - 1)[:size]] = True
        places = np.append(np.flatnonzero(~stays[:held]), np.arange(held, size))
        incoming = offered[stays[held:]]
        both = self._grown(size) if in_place else self._copied(size)
        both.keys[places], both.positions[places] = other.keys[incoming], other.positions[incoming]
        both.weights[places] = other.weights[incoming]
        _copy_rows(read_only(other.values), incoming, both.values, places)
        return both

    def _grown(self, size: int) -> "Sample":
        if size > len(self.keys):
            for field in self:  # A large array grows without being copied.
                field.resize((size, *field.shape[1:]), refcheck=False)
        return self

    def _copied(self, size: int) -> "Sample":
        copy = Sample.empty(size, self.values.shape[1], self.values.dtype)
        for new, old in zip(copy, self, strict=True):
            new[: len(old)] = old
        return copy

    def first(self, size: int) -> "Sample":
        """Return the rows of the `size` smallest keys, in the input's order."""
        return self.take(self.first_places(size))

    def first_places(self, size: int, among: Array | bool = True) -> Ints:
        """Return the places of those rows. Only rows `among` a mask count."""
        chosen = np.flatnonzero(np.isfinite(self.keys) & among)
        if len(chosen) > size:
            keys = self.keys[chosen]
            # Finding the last key is several times quicker than finding the places of all.
            low = np.flatnonzero(keys <= np.partition(keys, size - 1)[size - 1])
            chosen = chosen[low if len(low) == size else low[np.argsort(keys[low])[:size]]]
        return chosen[np.argsort(self.positions[chosen], kind="stable")]

    def take(self, chosen: Ints) -> "Sample":
        """Return the rows at these places."""
        return Sample._make(field.take(chosen, axis=0) for field in self)


@kernel
def _copy_rows(source: Array, taken: Ints, target: Array, places: Ints) -> None:
    for i in range(len(taken)):
        origin, place = source[taken[i]], target[places[i]]
        for k in range(len(place)):
            place[k] = origin[k]


class Tally(NamedTuple):
    """A summary of the usable rows of positive weight."""

    training: int
    held_out: int
    extremes: Extremes
    columns: Columns  # of weight 0 unless asked for
    sample: Sample  # of the training rows
    held_sample: Sample

    @classmethod
    def empty(cls, sizes: tuple[int, int], n_features: int, dtype: np.dtype) -> "Tally":
        """Summarise no rows, with room for samples of training and of held-out rows."""
        samples = (Sample.empty(size, n_features, dtype) for size in sizes)
        return cls(0, 0, Extremes.empty(n_features), Columns.empty(n_features), *samples)

    def merge(self, other: "Tally", bound: float, *, in_place: bool) -> "Tally":
        """Summarise two disjoint sets of rows."""
        return Tally(
            self.training + other.training,
            self.held_out + other.held_out,
            self.extremes.merge(other.extremes),
            self.columns.merge(other.columns),
            self.sample.absorb(other.sample, bound, in_place=in_place),
            self.held_sample.absorb(other.held_sample, 0.0, in_place=in_place),
        )


class Survey(NamedTuple):
    """A summary of some rows."""

    seen: Array  # (input features,) bool: whether any row has a finite value there
    largest: float  # the largest absolute value, in any row
    complete: int
    blank: int  # rows with no value, or with no weight
    weights: Weights
    tally: Tally

    @classmethod
    def empty(cls, sizes: tuple[int, int], n_features: int, dtype: np.dtype) -> "Survey":
        """Return the survey of no rows."""
        tally = Tally.empty(sizes, n_features, dtype)
        return cls(np.zeros(n_features, bool), 0.0, 0, 0, Weights(), tally)

    def merge(self, other: "Survey", bound: float, *, fill: bool, in_place: bool) -> "Survey":
        """Return the survey of both sets of rows. `in_place` may write into this one's samples."""
        seen = self.seen | other.seen
        first, second = (part._among(seen, fill) for part in (self, other))
        tally = first.tally
        if fill or np.array_equal(other.seen, seen):
            tally = tally.merge(second.tally, bound, in_place=in_place)
        return Survey(
            seen,
            max(first.largest, second.largest),
            first.complete + second.complete,
            first.blank + second.blank,
            first.weights.merge(second.weights),
            tally,
        )

    def _among(self, seen: Array, fill: bool) -> "Survey":
        """Return what is left of this survey once these features are known to have values."""
        if np.array_equal(self.seen, seen):
            return self
        if fill or not self.complete:
            return self._replace(complete=0)
        sizes = len(self.tally.sample.keys), len(self.tally.held_sample.keys)
        tally = Tally.empty(sizes, len(seen), self.tally.sample.values.dtype)
        return self._replace(complete=0, weights=Weights(*self.weights[:3]), tally=tally)


def survey_rows(
    block: Sample, held_out: Array, *, weighted: bool, fill: bool, with_columns: bool
) -> Survey:
    """Survey one block. Its samples are the whole block, to be absorbed by a merge."""
    values, weights, (n, p) = block.values, block.weights, block.values.shape
    extremes = Extremes.of(values, skip_nan=False)
    seen: Array = np.ones(p, bool)
    complete: Array = np.ones(n, bool)
    observed = complete
    if not np.isfinite(extremes).all():
        extremes = Extremes.of(values)
        if extremes.largest == np.inf:
            values = np.where(np.isinf(values), np.nan, values)
            extremes = Extremes.of(values)
        seen = extremes.low <= extremes.high
        found = np.einsum("ij->i", np.isfinite(values), dtype=np.int32)
        observed = found > 0
        complete = observed & (found == seen.sum())
    largest, counted, summary = extremes.largest, observed if fill else complete, Weights()
    if weighted:
        known = np.isfinite(weights)
        complete, observed = complete & known, observed & known
        counted = counted & known & (weights > 0)
        summary = Weights.of(weights, block.positions, counted)
    training, tested = counted & ~held_out, counted & held_out
    samples = [
        block._replace(keys=np.where(rows, block.keys, np.inf), values=values)
        for rows in (training, tested)
    ]
    if not counted.all():
        values, weights = values.compress(counted, axis=0), weights[counted]
        extremes = Extremes.of(values)
    columns = Columns.empty(p)
    if with_columns and len(values):
        columns = Columns.of(values, np.ascontiguousarray(weights))
    whole, some, trained, held = (
        int(np.count_nonzero(rows)) for rows in (complete, observed, training, tested)
    )
    tally = Tally(trained, held, extremes, columns, *samples)
    return Survey(seen, largest, whole, n - some, summary, tally)

"""What one look at every row tells: counts, column statistics and a uniform sample.

Whether a row is complete depends on which features are missing everywhere, known only at the
end. So a survey speaks of the features that it has seen a value of. If a merge shows it one
more, then each of its rows lacked that feature, and none of them was complete.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.rows.features import Features, read_only

_STANDARDIZING_BITS = 36


class Columns(NamedTuple):
    """Weighted mean and scatter of each feature."""

    weight: float
    mean: Floats
    scatter: Floats

    @classmethod
    def empty(cls, n_features: int) -> "Columns":
        """Summarise no rows."""
        return cls(0.0, np.zeros(n_features), np.zeros(n_features))

    @classmethod
    def of(cls, values: Array, weights: Floats) -> "Columns":
        """Summarise rows (n ≥ 1, p) with positive weights."""
        # About a row of the data, a constant feature has a scatter of exactly 0.
        offsets = values - values[0].astype(float)
        shift = weights @ offsets / weights.sum()
        offsets -= shift
        return cls(float(weights.sum()), values[0] + shift, weights @ np.square(offsets, offsets))

    def merge(self, other: "Columns") -> "Columns":
        """Summarise two disjoint sets of rows."""
        if not self.weight or not other.weight:
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap**2 * (self.weight * other.weight / weight)
        mean = self.mean + gap * (other.weight / weight)
        return Columns(weight, mean, self.scatter + other.scatter + between)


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

    @classmethod
    def empty(cls, size: int, n_features: int, dtype: np.dtype) -> "Sample":
        """Return room for `size` rows."""
        values = np.zeros((size, n_features), dtype)
        return cls(np.full(size, np.inf), np.zeros(size, np.int64), values)

    def absorb(self, other: "Sample", bound: float, *, in_place: bool) -> "Sample":
        """Return the smallest keys of both: as many as fit here, and all below `bound`."""
        offered = np.flatnonzero(other.keys < max(self.keys.max(), bound))
        keys = np.concatenate([self.keys, other.keys[offered]])
        held, size = len(self.keys), max(len(self.keys), int(np.sum(keys < bound)))
        stays = np.zeros(len(keys), bool)
        stays[np.argpartition(keys, size - 1)[:size]] = True
        places = np.append(np.flatnonzero(~stays[:held]), np.arange(held, size))
        incoming = offered[stays[held:]]
        both = self if in_place and size == held else self._copied(size)
        both.keys[places], both.positions[places] = other.keys[incoming], other.positions[incoming]
        _copy_rows(read_only(other.values), incoming, both.values, places)
        return both

    def _copied(self, size: int) -> "Sample":
        copy = Sample.empty(size, self.values.shape[1], self.values.dtype)
        for new, old in zip(copy, self, strict=True):
            new[: len(old)] = old
        return copy

    def first(self, size: int) -> "Sample":
        """Return the rows of the `size` smallest keys, in the input's order."""
        chosen = np.flatnonzero(np.isfinite(self.keys))
        if len(chosen) > size:
            chosen = chosen[np.argpartition(self.keys[chosen], size - 1)[:size]]
        chosen = chosen[np.argsort(self.positions[chosen])]
        return Sample(self.keys[chosen], self.positions[chosen], self.values.take(chosen, axis=0))


@kernel
def _copy_rows(source: Array, taken: Ints, target: Array, places: Ints) -> None:
    for i in range(len(taken)):
        origin, place = source[taken[i]], target[places[i]]
        for k in range(len(place)):
            place[k] = origin[k]


class Survey(NamedTuple):
    """A summary of some rows. All but `seen` and `largest` speak of complete rows only."""

    seen: Array  # (input features,) bool: whether any row has a finite value there
    largest: float  # the largest absolute value
    complete: int
    training: int  # complete rows of positive weight that are not held out
    held_out: int
    columns: Columns  # of complete rows; of weight 0 unless asked for
    sample: Sample  # of the training rows

    @classmethod
    def empty(cls, sample_size: int, n_features: int, dtype: np.dtype) -> "Survey":
        """Return the survey of no rows."""
        sample = Sample.empty(sample_size, n_features, dtype)
        return cls(np.zeros(n_features, bool), 0.0, 0, 0, 0, Columns.empty(n_features), sample)

    def merge(self, other: "Survey", bound: float, *, in_place: bool) -> "Survey":
        """Return the survey of both sets of rows. `in_place` may write into this one's sample."""
        seen, largest = self.seen | other.seen, max(self.largest, other.largest)
        merged = self
        if not np.array_equal(self.seen, seen):
            merged = Survey.empty(len(self.sample.keys), len(seen), self.sample.values.dtype)
        merged = merged._replace(seen=seen, largest=largest)
        if not np.array_equal(other.seen, seen):
            return merged
        return merged._replace(
            complete=merged.complete + other.complete,
            training=merged.training + other.training,
            held_out=merged.held_out + other.held_out,
            columns=merged.columns.merge(other.columns),
            sample=merged.sample.absorb(other.sample, bound, in_place=in_place),
        )

    def features(self) -> Features:
        """Return the features to fit, standardized if column statistics were gathered."""
        p, columns = int(self.seen.sum()), self.columns
        if not columns.weight:
            return Features(self.seen, np.zeros(p), np.ones(p))
        deviation = np.sqrt(columns.scatter[self.seen] / columns.weight)
        mean, scale = columns.mean[self.seen], np.where(deviation > 0, deviation, 1.0)
        # The last bits depend on the order of merges, and would decide ties between distances.
        offset = np.where(deviation > 0, _rounded(mean, np.maximum(np.abs(mean), scale)), mean)
        return Features(self.seen, offset, _rounded(scale, scale))


def _rounded(values: Floats, size: Floats) -> Floats:
    step = np.ldexp(1.0, np.frexp(size)[1] - _STANDARDIZING_BITS)
    return np.round(values / step) * step


def survey_rows(
    block: Sample, weights: Floats | None, held_out: Array, with_columns: bool
) -> Survey:
    """Survey one block. Its sample is the whole block, to be absorbed by a merge."""
    values, (n, p) = block.values, block.values.shape
    largest = max(-float(values.min()), float(values.max()))
    seen: Array = np.ones(p, bool)
    complete: Array = np.ones(n, bool)
    if not np.isfinite(largest):
        finite = np.isfinite(values)
        seen = np.asarray(finite.any(axis=0))
        complete = (finite == seen).all(axis=1) & seen.any()
        largest = float(np.max(np.abs(values), where=finite, initial=0.0))
    counted = complete
    if weights is not None:
        complete = complete & np.isfinite(weights)
        counted = complete & (weights > 0)
    training = counted & ~held_out
    block.keys[~training] = np.inf

    columns = Columns.empty(p)
    if with_columns and counted.any():
        w = np.ones(n) if weights is None else weights
        columns = Columns.of(np.where(seen, values[counted], 0), w[counted])
    whole, trained, tested = map(
        int, map(np.count_nonzero, (complete, training, counted & held_out))
    )
    return Survey(seen, largest, whole, trained, tested, columns, block)

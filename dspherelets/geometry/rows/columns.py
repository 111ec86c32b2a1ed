"""Summaries of each feature and of the rows' weights, which merge exactly."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints

_SIDE_BY_SIDE = 512  # values
_CACHED_BYTES = 2**20
_STANDARDIZING_BITS = 36
_ROUNDINGS = 4


class Extremes(NamedTuple):
    """The least and the greatest value of each feature, not counting NaN."""

    low: Floats
    high: Floats

    @classmethod
    def empty(cls, n_features: int) -> "Extremes":
        """Summarise no rows."""
        return cls(np.full(n_features, np.inf), np.full(n_features, -np.inf))

    @classmethod
    def of(cls, values: Array, *, skip_nan: bool = True) -> "Extremes":
        """Summarise rows (n, p). Unless it is skipped, a NaN becomes both extremes."""
        n, p = values.shape
        # NumPy is quick only along long rows, so short ones are laid side by side.
        abreast = -(-_SIDE_BY_SIDE // p)
        even = n - n % abreast
        least, most = (np.fmin, np.fmax) if skip_nan else (np.minimum, np.maximum)
        low, high = np.full((2, abreast * p), [[np.inf], [-np.inf]], values.dtype)
        # A part is still in the cache when its second extreme is looked for.
        long_rows = values[:even].reshape(-1, abreast * p)
        for part in np.array_split(long_rows, 1 + long_rows.nbytes // _CACHED_BYTES):
            least(low, least.reduce(part, initial=np.inf), out=low)
            most(high, most.reduce(part, initial=-np.inf), out=high)
        low, high = (np.concatenate([few.reshape(-1, p), values[even:]]) for few in (low, high))
        return cls(least.reduce(low).astype(float), most.reduce(high).astype(float))

    def merge(self, other: "Extremes") -> "Extremes":
        """Summarise both sets of rows."""
        return Extremes(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @property
    def largest(self) -> float:
        """The largest absolute value."""
        return float(np.max([0.0, -self.low.min(), self.high.max()]))

    def constant(self, dtype: np.dtype) -> Array:
        """Return which features vary by no more than the rounding of their own type."""
        ends = np.array(self)
        # A float32 column may have been widened to stand beside others. So may one of integers.
        with np.errstate(over="ignore"):
            single = (ends.astype(np.float32) == ends).all(axis=0) & (ends % 1 != 0).any(axis=0)
        step = np.where(single, np.finfo(np.float32).eps, np.finfo(dtype).eps)
        return np.asarray(self.high - self.low <= _ROUNDINGS * step * np.abs(ends).max(axis=0))


class Columns(NamedTuple):
    """The weight, weighted mean and scatter of each feature's observed values."""

    weight: Floats
    mean: Floats
    scatter: Floats

    @classmethod
    def empty(cls, n_features: int) -> "Columns":
        """Summarise no rows."""
        return cls(*np.zeros((3, n_features)))

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # Values that overflow are refused or stray.
    def of(cls, values: Array, weights: Floats) -> "Columns":
        """Summarise rows (n ≥ 1, p) with positive weights, and NaN for what is not observed."""
        gaps, p = np.isnan(values), values.shape[1]
        holed = gaps.any()
        weight = weights @ ~gaps if holed else np.full(p, weights.sum())
        # About a value of the data, a constant feature has a scatter of exactly 0.
        origin = np.nan_to_num(values[gaps.argmin(axis=0), np.arange(p)]) if holed else values[0]
        offsets = values - origin.astype(float)
        if holed:
            offsets[gaps] = 0
        shift = weights @ offsets / np.where(weight > 0, weight, 1)
        offsets -= shift
        if holed:
            offsets[gaps] = 0
        return cls(weight, origin + shift, weights @ np.square(offsets, offsets))

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: "Columns") -> "Columns":
        """Summarise two disjoint sets of rows."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.where(weight > 0, weight, 1)
        between = gap * (self.weight * share) * gap
        return Columns(weight, self.mean + gap * share, self.scatter + other.scatter + between)

    def standardization(self, constant: Array) -> tuple[Floats, Floats]:
        """Return the offset and scale that give each feature mean 0 and variance 1."""
        deviation = np.sqrt(self.scatter / np.where(self.weight > 0, self.weight, 1))
        # In the unit of its own size, a constant feature's rounding stays negligible.
        scale = np.where(constant, np.maximum(np.abs(self.mean), 1), deviation)
        scale[deviation == 0] = 1
        # The last bits depend on the order of merges, and would decide ties between distances.
        offset = _rounded(self.mean, np.maximum(np.abs(self.mean), scale))
        return np.where(deviation > 0, offset, self.mean), _rounded(scale, scale)


def _rounded(values: Floats, size: Floats) -> Floats:
    step = np.ldexp(1.0, np.frexp(size)[1] - _STANDARDIZING_BITS)
    return np.round(values / step) * step


class Weights(NamedTuple):
    """A summary of the rows' weights."""

    least: float = 0.0  # 0 unless some weight is negative
    least_at: int = 0
    most: float = 0.0
    total: float = 0.0  # of the rows that are fitted or held out
    norm: float = 0.0  # the root of those weights' sum of squares

    @classmethod
    def of(cls, weights: Floats, positions: Ints, counted: Array) -> "Weights":
        """Summarise a block's weights, of which those that are `counted` are positive."""
        known = np.where(np.isnan(weights) | (weights == np.inf), 0.0, weights)
        worst, most = known.argmin(), float(known.max(initial=0))
        used = weights[counted]
        norm = most * float(np.linalg.norm(used / (most or 1)))
        return cls(min(float(known[worst]), 0), int(positions[worst]), most, used.sum(), norm)

    def merge(self, other: "Weights") -> "Weights":
        """Summarise two disjoint sets of rows."""
        most, total = max(self.most, other.most), self.total + other.total
        return Weights(*min(self[:2], other[:2]), most, total, np.hypot(self.norm, other.norm))

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would give as precise a mean (Kish's measure)."""
        return (self.total / self.norm) ** 2 if self.norm else 0.0

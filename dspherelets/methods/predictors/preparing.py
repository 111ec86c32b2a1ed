"""What a predictor does to its features first: it blanks stray values, and takes units away."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.choices.strays import FEWEST, place_fence
from dspherelets.geometry.rows.columns import Extremes

_MEASURED_ROWS = 4096
_ABSURD = 1e6  # times the span of all usual values
_ANY_SPAN = 1e9  # stands for that of a feature which has not varied yet


class Limits(NamedTuple):
    """Each feature's usual values, and the nearest stray ones that have been seen."""

    low: Floats  # (p,)
    high: Floats
    below: Floats
    above: Floats

    @classmethod
    def none(cls, n_features: int) -> "Limits":
        """Return the limits of no rows."""
        far = np.full(n_features, np.inf)
        return cls(far, -far, -far, far)

    def added(self, X: Floats, labels: Array | None = None) -> "Limits":
        """Return the limits with these rows. What most rows of a label have is not stray."""
        far = _far(X) if len(X) >= FEWEST else self.outside(X)
        if labels is not None:
            for label in np.unique(labels[far.any(axis=1)]):
                far[labels == label] &= far[labels == label].mean(axis=0) <= 0.5
        usual = Extremes.of(np.where(far, np.nan, X) if far.any() else X)
        low, high = np.fmin(self.low, usual.low), np.fmax(self.high, usual.high)
        strays = np.vstack([self.below, self.above, X[far.any(axis=1)]])
        below = strays.max(axis=0, where=strays < low, initial=-np.inf)
        above = strays.min(axis=0, where=strays > high, initial=np.inf)
        is_seen = low <= high
        return Limits(
            low, high, np.where(is_seen, below, -np.inf), np.where(is_seen, above, np.inf)
        )

    def outside(self, X: Floats) -> Array:
        """Return which values are as far out as a stray one was, or beyond all reason."""
        low, high = (np.where(self.low <= self.high, end, 0.0) for end in (self.low, self.high))
        reach = _ABSURD * np.where(low < high, high - low, _ANY_SPAN)
        return (np.fmax(self.below, low - reach) >= X) | (np.fmin(self.above, high + reach) <= X)


def _far(X: Floats) -> Array:
    fence = place_fence(X, np.arange(len(X), dtype=float), Extremes.of(X), len(X), None)
    return (fence.low > X) | (fence.high < X)


class Scaling(NamedTuple):
    """An origin and a unit for each feature."""

    origin: Floats  # (p,) NaN until the feature has had a value
    unit: Floats  # 0 until it has varied. So long it reads as 0, since a change in it says nothing.

    @classmethod
    def of(cls, X: Floats) -> "Scaling":
        """Return the scaling that gives each feature of shuffled rows (n, p) its own unit."""
        return cls(np.full(X.shape[1], np.nan), np.zeros(X.shape[1])).added(X)

    def added(self, X: Floats) -> "Scaling":
        """Return the scaling with a unit for the features that begin to vary in these rows.

        It is the standard deviation of a feature's distinct values. That is the plain one for
        measurements, and alike for all pixels of an image, however rarely each is lit.
        """
        origin, unit, ends = self.origin.copy(), self.unit.copy(), np.array(Extremes.of(X))
        for j in np.flatnonzero(unit == 0):
            values = np.concatenate([X[:_MEASURED_ROWS, j], ends[:, j], origin[[j]]])
            values = values[np.isfinite(values)]
            if values.size:
                origin[j] = np.median(values) if np.isnan(origin[j]) else origin[j]
                unit[j] = (np.unique(values) - origin[j]).std()
        return Scaling(origin, unit)

    def in_common(self) -> "Scaling":
        """Return the scaling that keeps the features' proportions as they were given."""
        return self._replace(unit=np.where(self.unit > 0, self.unit.max(), 0.0))

    def is_uneven(self) -> bool:
        """Say whether a quarter of the features are much narrower than the widest."""
        units = self.unit[self.unit > 0]
        return bool(units.size and 2 * np.quantile(units, 0.25, method="lower") < units.max())

    def apply(self, X: Floats) -> Floats:
        """Return rows in these units."""
        scaled = np.subtract(X, self.origin, out=np.zeros(X.shape), where=self.unit > 0)
        return np.divide(scaled, self.unit, out=scaled, where=self.unit > 0)

    def restore(self, scaled: Floats) -> Floats:
        """Return rows in the given units, with 0 for a feature that has never had a value."""
        return np.nan_to_num(self.origin) + scaled * self.unit

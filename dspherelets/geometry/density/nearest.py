"""The exact distances from rows with gaps to their nearest among a few thousand complete ones.

The kept rows lie in small balls, and a row skips those that are too far. In the others a matrix
product in single precision finds the candidates, and only those are measured exactly. Its rounding
is allowed for, so the result depends neither on BLAS nor on the other rows.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.density.samples import serial
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.tree.growth import grow_tree

_NEIGHBORS = 5
_FEWEST_IN_BALL, _MOST_LEVELS = 48, 8
_AT_ONCE_ROWS, _AT_ONCE_VALUES = 8192, 2**20
# Squares of larger values would overflow, in double and in single precision.
_FARTHEST, _FARTHEST_SINGLE = 1e100, 1e15


class Neighbors(NamedTuple):
    """Complete rows to measure distances from. All after `unit` are of (row − mean) / unit."""

    rows: Floats  # (n, p) ball after ball
    balls: Ints  # (balls, 2) the start and stop of each
    mean: Floats  # (p,)
    unit: float  # the greatest distance from the mean
    single: Array  # (n, p) float32
    lengths: Array  # (n,) float32, squared
    centers: Floats  # (balls, p)
    radii: Floats  # (balls,)

    @classmethod
    def of(cls, rows: Array) -> "Neighbors":
        """Prepare rows (n, p)."""
        rows = read_only(rows.astype(float))
        fewest = max(_FEWEST_IN_BALL, rows.shape[1] // 4)  # Wide rows need larger products to pay.
        tree = grow_tree(rows, "two-means", _MOST_LEVELS, fewest, 0, serial)
        order, balls = tree.rows_by_leaf(rows)
        rows, mean = rows[order], rows.mean(axis=0)
        unit = float(np.linalg.norm(rows - mean, axis=1).max()) or 1.0
        scaled = (rows - mean) / unit
        centers = np.array([scaled[start:stop].mean(axis=0) for start, stop in balls])
        outward = np.linalg.norm(scaled - centers.repeat(np.ptp(balls, axis=1), axis=0), axis=1)
        radii = np.array([outward[start:stop].max() for start, stop in balls])
        single = scaled.astype(np.float32)
        return cls(rows, balls, mean, unit, single, _lengths(single), centers, radii)

    def distance(self, X: Array) -> Floats:
        """Return each row's mean distance from its nearest others, for each observed feature."""
        squares = np.full((len(X), _NEIGHBORS + 1), np.inf)
        step = min(_AT_ONCE_ROWS, max(_AT_ONCE_VALUES // X.shape[1], 1))
        for start in range(0, len(X), step):
            part = slice(start, start + step)
            self._search(read_only(X[part].astype(float)), squares[part])
        # A kept row finds itself first.
        squares = np.where(squares[:, :1] > 0, squares[:, :-1], squares[:, 1:])
        found, count = np.isfinite(squares), np.count_nonzero(np.isfinite(X), axis=1).clip(1)
        return np.sqrt(squares).sum(axis=1, where=found) / found.sum(axis=1).clip(1) / count**0.5

    def _search(self, X: Floats, least: Floats) -> None:
        """Put each row's smallest squared distances in `least`, in rising order."""
        seen, most = np.isfinite(X), _FARTHEST_SINGLE * self.unit
        offsets, gappy = (X - self.mean).clip(-most, most), not seen.all()
        offsets[~seen] = 0.0
        offsets *= -2 / self.unit
        single, own = offsets.astype(np.float32), _lengths(offsets) / 4
        # ‖x − y‖² is at least this, plus −2 x · y + ‖y‖² in single precision.
        base = own - (X.shape[1] + 8) * np.finfo(np.float32).eps * (1 + 2 * np.sqrt(own))

        def look_in(chosen: Array) -> None:
            for (start, stop), wanted in zip(self.balls, chosen.T.copy(), strict=True):
                if len(at := np.flatnonzero(wanted)):
                    others = self.single[start:stop]
                    rest = single[at] @ others.T
                    rest += seen[at] @ others.T**2 if gappy else self.lengths[start:stop]
                    kept = read_only(self.rows[start:stop])
                    _keep_least(X, at, kept, base, rest, self.unit**2, least)

        away = offsets @ self.centers.T + base[:, None]
        away += seen @ self.centers.T**2 if gappy else _lengths(self.centers)
        away = np.sqrt(away.clip(0))
        nearest = away.argmin(axis=1)[:, None] == np.arange(len(self.balls))
        look_in(nearest)
        look_in(~nearest & (away - self.radii <= np.sqrt(least[:, -1:]) / self.unit))


def _lengths(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


@summing_kernel
def _keep_least(
    X: Floats, at: Ints, kept: Floats, base: Floats, rest: Array, unit: float, least: Floats
) -> None:
    """Measure the rows X[at] against those kept ones that may be among their nearest."""
    for a in range(len(at)):
        i = np.uint64(at[a])
        bound = least[i, _NEIGHBORS] / unit - base[i]
        for j in range(len(kept)):
            if rest[a, j] > bound:
                continue
            square = 0.0
            for k in range(X.shape[1]):
                gap = abs(X[i, k] - kept[j, k])
                gap = gap if gap < _FARTHEST else _FARTHEST if gap < np.inf else 0.0
                square += gap * gap
            for place in range(_NEIGHBORS + 1):
                known = least[i, place]
                least[i, place], square = min(known, square), max(known, square)
            bound = least[i, _NEIGHBORS] / unit - base[i]

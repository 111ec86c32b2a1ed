"""Tell stray values from data, with a fence around the sample.

A value is stray in one of two ways. It is a marker: one number, such as -9999, that stands apart
from the rest of its feature, in any share of the rows. Or it is far, and has no company. Far rows
lie beyond what the tail of the others would reach, even in an input of this size, or they form a
halo: a tail is densest where it begins, and a halo is nearly empty there.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.rows.columns import Extremes

#: Up to this share of rows can be far. The tail is measured just inside them.
MOST_FAR = 0.02
#: A far row, or the middle one of a halo, is this many times as far out as the rows before it.
GAP = 4.0
#: The heaviest tail that is believed: the distance grows as this power of the rows.
HEAVIEST = 1.25
#: Inside a halo, the fence leaves this factor of room for rows that were not sampled.
MARGIN = 1.5
#: The chance that a tail which goes on as it began crosses the fence anywhere in the input.
RISK = 1e-3
#: This share of the rows, if they are close together and at least this many, is a cluster.
CLUSTER, CLUSTER_ROWS = 0.0025, 8
#: A few far rows are data if each has this many others close by, and closer than chance puts them.
COMPANY = 4
#: The share of a halo's rows that can be close to one of them by chance.
CHANCE = 0.04
#: A number that is no customary marker is taken for one in at most this share of the rows.
MOST_MARKED = 0.2
#: Fewer rows than this do not show what is usual.
FEWEST = 16

_NINES = [10.0**digits - last for digits in range(3, 11) for last in (1, 0.1, 0.01, 0.001)]
_LIMITS = [2.0**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)]
_CUSTOMARY = np.array([99, 99.9, 99.99, 999.25, *_NINES, *_LIMITS], np.float32)
_HUGE = 1e15  # Fill values such as 1e20 and 9.97e36 are beyond it.
_GLANCE_ROWS, _GLANCE_VALUES = 4096, 2**19
_MOST_ASKED = 512  # far rows whose company is looked for


class Fence(NamedTuple):
    """Bounds on each feature, in the input's units. A row with a value beyond them is stray."""

    low: Floats  # (input features,)
    high: Floats
    crossed: Array  # bool: the features that have such values. Only they are looked at.

    @classmethod
    def open(cls, n_features: int) -> "Fence":
        """Return the fence that every row is inside."""
        far = np.full(n_features, np.inf)
        return cls(-far, far, np.zeros(n_features, bool))

    def facing(self, extremes: Extremes) -> "Fence":
        """Return the same bounds, for an input with these extremes."""
        return self._replace(crossed=(extremes.low < self.low) | (extremes.high > self.high))

    @property
    def active(self) -> bool:
        """Whether any row is outside."""
        return bool(self.crossed.any())

    def around(self, other: "Fence") -> "Fence":
        """Return the bounds that let in whatever either fence does."""
        return self._replace(low=np.fmin(self.low, other.low), high=np.fmax(self.high, other.high))

    def outside(self, values: Array) -> Array:
        """Return which rows (n, input features) have a stray value. Gaps are never stray."""
        crossed = self.crossed
        part = values if crossed.all() else values.compress(crossed, axis=1)
        beyond = (part < self.low[crossed]) | (part > self.high[crossed])
        rows = np.zeros(len(values), bool)
        if beyond.any():
            rows[np.flatnonzero(beyond & np.isfinite(part)) // part.shape[1]] = True
        return rows


@np.errstate(over="ignore", invalid="ignore")  # Distances to stray values may overflow.
def place_fence(
    sample: Array, keys: Floats, extremes: Extremes, n_rows: int, unit: Floats | None
) -> Fence:
    """Return the fence for an input of `n_rows`, from its extremes and a uniform sample (m, p).

    `keys` (m,) put the sample in a random order, and NaN marks its gaps. `unit` (p,) is what the
    fit divides each feature by, or None if it standardizes them.
    """
    m, p = sample.shape
    if m < FEWEST:
        return Fence.open(p)
    # A few of the rows show that most inputs are clean.
    size = min(m, _GLANCE_ROWS, max(_GLANCE_VALUES // p, 16 * FEWEST))
    glance = sample[np.sort(np.argpartition(keys, size - 1)[:size])].astype(float)
    ordered = _Ordered.of(glance)
    markers = _fence_out_markers(ordered, extremes, unit)
    if markers.active:
        ordered = _Ordered.of(np.where(_beyond(glance, markers), np.nan, glance))
    center = ordered.quantile(0.5)
    unit = _own_units(ordered) if unit is None else unit
    # A flag that is rarely set is data, however small the other features are.
    flag = (center == 0) & (ordered.quantile(0.25) == ordered.quantile(0.75))
    furthest = np.fmax(center - extremes.low, extremes.high - center) / unit
    offsets = _Offsets(glance, markers, center, unit)
    radius = offsets.radius()
    if furthest.max() > GAP * np.quantile(radius, 1 - MOST_FAR) and size < m:
        offsets = offsets._replace(rows=sample)
        radius = offsets.radius()
    rising = np.sort(radius[radius > 0])
    common = min(_tail_reach(rising, n_rows / len(radius)), _halo(rising))
    reach = np.full(p, common)
    for j in np.flatnonzero((furthest > common) & ~flag).tolist():
        reach[j] = _own_reach(offsets.feature(j), radius > common, common, n_rows)
    reach = np.where(flag, np.maximum(reach * unit, 1), reach * unit)
    # Company moves only the bounds that it crosses, and leaves room for rows that were not sampled.
    company = 2 * unit * _in_company(offsets, radius, common)
    low = np.fmax(center - reach + np.fmin.reduce(company, initial=0), markers.low)
    high = np.fmin(center + reach + np.fmax.reduce(company, initial=0), markers.high)
    return markers._replace(low=low, high=high).facing(extremes)


class _Ordered(NamedTuple):
    values: Floats  # (m, p): each feature in rising order, and then its NaN
    known: Array  # (p,) the number of the values that are not NaN

    @classmethod
    def of(cls, rows: Floats) -> "_Ordered":
        return cls(np.sort(rows.T.copy()).T, np.sum(~np.isnan(rows), axis=0))

    def quantile(self, share: float) -> Floats:
        at = np.round(share * np.maximum(self.known - 1, 0)).astype(int)
        return self.values[at, np.arange(len(at))]


def _beyond(rows: Array, fence: Fence) -> Array:
    return np.asarray((rows < fence.low) | (rows > fence.high))


def _own_units(ordered: _Ordered) -> Floats:
    """Return each feature's span, or the widest for one whose usual values do not vary."""
    span = ordered.quantile(1 - MOST_FAR) - ordered.quantile(MOST_FAR)
    varies = ordered.quantile(0.75) > ordered.quantile(0.25)
    return np.where(varies, span, np.fmax.reduce(span, initial=0) or 1.0)


def _fence_out_markers(ordered: _Ordered, extremes: Extremes, unit: Floats | None) -> Fence:
    """Return bounds just inside the markers at either end of each feature."""
    values, count = ordered
    fence = Fence.open(len(count))
    # A marker is further from the rest than they are wide, so its step is half the way at least.
    low, high = ordered.quantile(0.1), ordered.quantile(0.9)
    steps = np.fmax.reduce(np.diff(values, axis=0), initial=0)
    steps = np.fmax(steps, np.fmax(values[0] - extremes.low, extremes.high - ordered.quantile(1)))
    inner = np.minimum(high - ordered.quantile(0.5), ordered.quantile(0.5) - low)
    middle = ordered.quantile(0.75) - ordered.quantile(0.25)
    widths = np.zeros_like(middle) if unit is None else np.fmax.reduce(middle / unit) * unit
    ends = np.array(extremes)
    suspect = _is_customary(ends).any(axis=0) | (steps > np.maximum(10 * inner, GAP * widths))
    for j in np.flatnonzero(suspect & (steps > inner) & (count >= FEWEST)):
        column = values[: count[j], j]
        # With the marker in a quarter of the rows, a feature's own width says nothing.
        others = 0.0 if widths[j] <= middle[j] else widths[j]
        fence.low[j] = _bound(np.append(extremes.low[j], column), 1, others)
        fence.high[j] = -_bound(-np.append(extremes.high[j], column[::-1]), -1, others)
    return fence.facing(extremes)


def _is_customary(values: Floats) -> Array:
    # Small positive nines are too often real.
    listed = np.isin(np.abs(values).astype(np.float32), _CUSTOMARY) & (
        (values < 0) | (values > 100)
    )
    return np.asarray(listed | (np.abs(values) >= _HUGE))


def _could_be_measured(value: Floats, usual: Floats) -> Array:
    """Say whether a value could be another state of what is measured, such as 0 for off."""
    return np.asarray((value * usual >= 0) & (np.abs(value) <= GAP * np.abs(usual)))


def _bound(rising: Floats, sign: int, widest: float) -> float:
    """Return a bound just above the markers among the least of `rising`, which is sign × values."""
    m = len(rising)
    last = np.flatnonzero(np.diff(rising[: m - FEWEST // 2]))  # of each run of equal values
    value, gap = rising[last], rising[last + 1] - rising[last]
    width = rising[last + (m - last) * 3 // 4] - rising[last + 1]
    run = np.diff(last, prepend=-1)
    huge = np.abs(value) >= _HUGE
    # Negative markers are used for features that are positive, and may be close to them.
    needed = np.where(huge, 1e6, np.where(sign * value < 0, 2, 10))
    customary = _is_customary(sign * value) & (gap > needed * np.where(huge, width + widest, width))
    # Any other number must be frequent, and beside a feature that otherwise varies freely.
    frequent = (run > max(2, CLUSTER * m)) & (last < MOST_MARKED * m) & (width > 0)
    free = len(last) - np.arange(len(last)) > FEWEST
    frequent &= ~_could_be_measured(value, rising[last + 1])
    marker = customary | frequent & free & (gap > np.maximum(20 * width, 2 * GAP * widest))
    # Values that merely begin with a marker, such as 999, 1000 and 1001, are a cluster.
    marker &= 2 * np.cumsum(run * _is_customary(sign * value) + run * (marker & ~customary)) > last
    return float(np.nextafter(value[marker][-1], np.inf)) if marker.any() else -np.inf


class _Offsets(NamedTuple):
    """Rows as units from the center, with NaN for markers."""

    rows: Array
    markers: Fence
    center: Floats
    unit: Floats

    def of(self, part: Array) -> Floats:
        moved = (part - self.center) / self.unit
        marked = self.markers.active
        return np.where(_beyond(part, self.markers), np.nan, moved) if marked else moved

    def radius(self) -> Floats:
        parts = np.array_split(self.rows, 1 + self.rows.size // 2**18)
        return np.concatenate([_row_maxima(np.abs(self.of(part))) for part in parts])

    def feature(self, j: int) -> Floats:
        values = self.rows[:, j].astype(float)
        values[(values < self.markers.low[j]) | (values > self.markers.high[j])] = np.nan
        return np.asarray(np.abs(values - self.center[j]) / self.unit[j])


def _in_company(offsets: _Offsets, radius: Floats, reach: float) -> Floats:
    """Return the offsets of rows beyond `reach` in a cluster, at a site or along a curve."""
    far = np.flatnonzero(radius > reach)
    points, apart = offsets.of(offsets.rows[far]), radius[far]
    if len(far) <= COMPANY:
        return points[:0]
    cluster = max(CLUSTER * len(radius), CLUSTER_ROWS)
    width = 2 * np.quantile(radius[radius <= reach], 1 - MOST_FAR)
    found = []
    for i in range(0, len(far), -(-len(far) // _MOST_ASKED)):
        spread = _row_maxima(np.abs(points - points[i]))
        near, size = spread < apart[i] / (2 * GAP), np.nan_to_num(np.abs(points[i]))
        # Rows that share their far value exactly are marked, unless it is a state such as off.
        j = size.argmax()
        is_state = _could_be_measured(offsets.rows[far[i], j], offsets.center[j])
        marks = spread if is_state else apart
        others = len(np.unique(marks[near])) - 1
        in_cluster = near.sum() >= cluster and (others or apart[i] < 100 * reach)
        at_site = len(np.unique(marks[near & (spread <= width)])) > COMPANY
        # Wild values of a single feature lie along a line too, so a second one must follow.
        on_curve = np.sum(size > width) > 1 and others >= COMPANY + CHANCE * len(far)
        if in_cluster or at_site or on_curve:
            found.append(i)
    return points[found]


def _own_reach(distance: Floats, far: Array, common: float, n_rows: int) -> float:
    """Return the reach of a feature that crosses the common one, where wider features hid it."""
    rising, rows_for_each = np.sort(distance[distance > 0]), n_rows / len(distance)
    if len(rising) < FEWEST:
        return common
    # If far rows make a halo in a narrow feature, so do the few of them that landed nearby.
    halo = _halo(rising)
    if halo < np.inf and far[distance > halo].mean() > 0.5:
        return min(common, _tail_reach(np.sort(distance[(distance > 0) & ~far]), rows_for_each))
    return max(common, _extrapolate(rising[::-1], rows_for_each))


def _tail_reach(rising: Floats, rows_for_each: float) -> float:
    """Return the distance that the tail of these all but never reaches."""
    few = len(rising) < FEWEST
    return np.inf if few else _follow(rising, _extrapolate(rising[::-1], rows_for_each))


def _halo(rising: Floats) -> float:
    """Return a distance between the data and a halo of far rows, or infinity if there is none."""
    beyond = np.arange(1, int(MOST_FAR * len(rising)) + 1)
    edge = rising[-1 - beyond]
    apart = rising[-1 - beyond // 2] > GAP * edge
    if not apart.any():
        return np.inf
    from scipy.special import bdtr  # It is slow to import, and clean data does not come here.

    # Of the rows beyond any distance, even the heaviest tail has this share within twice that.
    close = np.searchsorted(rising, 2 * edge, "right") - (len(rising) - beyond)
    hollow = apart & (bdtr(close, beyond, 1 - 2 ** (-1 / HEAVIEST)) < RISK)
    if not hollow.any():
        return np.inf
    edge, steps = edge[hollow], (rising[-beyond] / edge)[hollow]
    return float(edge[steps.argmax()] * max(MARGIN, steps.max() ** 0.5))


def _row_maxima(rows: Floats) -> Floats:
    # NumPy is slow along short rows.
    return np.asarray(np.fmax.reduce(rows.T.copy() if rows.shape[1] < 32 else rows.T, initial=0))


def _extrapolate(falling: Floats, rows_for_each: float) -> float:
    """Return the distance that a power law through the tail all but never reaches."""
    m = len(falling)
    far = max(int(MOST_FAR * m), min(m // 16, 5))
    logs = np.log(falling[[far, 2 * far, 4 * far, 8 * far]])
    # Each halving of the rows gives one slope. The edge of a cluster can make one of them steep.
    slopes = -np.diff(logs) / np.log(2)
    slope = min(slopes.mean(), 2 * np.median(slopes)) * (1 + 1 / far**0.5)
    reach = falling[far] * max(GAP, (far * rows_for_each / RISK) ** min(slope, HEAVIEST))
    steps = np.flatnonzero(falling[:far] > GAP * falling[1 : far + 1])
    if len(steps) and m >= 4 * FEWEST:
        # Skewed data may end long before its shoulder suggests. Before a step, its end is in view.
        reach = min(reach, _end_reach(falling[steps[-1] + 1 :], max(far, FEWEST), rows_for_each))
    return float(reach)


def _end_reach(falling: Floats, n: int, rows_for_each: float) -> float:
    """Return the same from Hill's slope of the n furthest, allowing for that slope's error."""
    slope = np.log(falling[:n] / falling[n]).mean()
    rise = slope * n * ((n * rows_for_each / RISK) ** (1 / n) - 1)
    return float(max(GAP * falling[0], falling[n] * np.exp(rise)))


def _follow(rising: Floats, reach: float) -> float:
    """Move the fence outwards for as long as rows come close to it, and thin out beyond it."""
    while True:
        start, stop, ahead = np.searchsorted(rising, [reach / 2, reach, 16 * reach], "right")
        if start == stop or ahead - stop > 4 * (stop - start) or reach == np.inf:
            return reach
        reach = GAP * rising[stop - 1]

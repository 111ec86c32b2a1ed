"""How much noise a sample of rows can be shown to have, in each feature.

Detail that is taken for noise would be smoothed away, whereas noise that is missed only stays. So
the answer is a lower bound. Misfit grows at least as fast as a neighbourhood's width and noise does
not, so the line through what fits leave at two widths meets a width of 0 below the noise.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.local.leftovers import Leftovers, ladder

#: The thickness below which a neighbourhood reaches past the noise.
THIN = 0.1
#: Wider neighbourhoods show that narrow ones lie inside the noise if they are this much thinner.
THINNER = 0.75
#: Neighbourhoods inside the noise are rounder than this, and never grow thicker by that factor.
OBLONG, THICKER = 0.5, 1.1
#: A thickness within this factor of the least is as good.
NEAR = 1.25
#: A neighbourhood with more than this share of the rows shows their outline, not their detail.
OUTLINE = 0.3
#: A line is drawn through two widths that differ by this factor at least.
WIDER = 1.3
#: Denoising does harm from where it assumes this many times the true variance.
HARMFUL = 2.0
#: Rough data shows noise only if its calm places are this even.
EVEN = 0.7


class Noise(NamedTuple):
    """What a sample of rows shows of their noise."""

    variance: Floats  # (p,) all 0 if none can be shown
    share: float = 0.0  # of the rows, in a neighbourhood that reaches past it
    normals: int = 0  # the directions across the manifold in which the rows vary


def find_noise(sample: Array, manifold_dim: int, floor: float | None = None) -> Noise:
    """Return the noise of complete rows (m, p).

    `floor` is a variance that all the rows have shown. It stands unless the sample refutes it.
    """
    rows = np.random.default_rng(0).permutation(np.unique(sample.astype(float), axis=0))
    varies = np.any(rows != rows[:1], axis=0)
    scales: list[Leftovers] = []
    for scale in ladder(rows[:, varies], manifold_dim):
        scales.append(scale)
        if any(s.thickness < THIN and scale.width > WIDER * s.width for s in scales):
            break  # Whatever wider neighbourhoods leave is misfit, or folds.
        if any(s.thickness < OBLONG and scale.thickness > THICKER * s.thickness for s in scales):
            break  # They have met another sheet, and the two would pass for a thick one.
    pairs = _pairs(scales)
    if not pairs:
        return Noise(varies * (floor or 0.0))
    if not pairs[0].narrow.variance:
        return Noise(np.zeros(len(varies)))

    least = min(pair.narrow.thickness for pair in pairs)
    last = next(i for i, p in enumerate(pairs) if p.narrow.thickness <= max(NEAR * least, THIN))
    pairs, past = pairs[: last + 1], pairs[last]
    # Rows that fill a thickness are no sheet that a polynomial has missed.
    if least < THINNER * pairs[0].narrow.thickness and pairs[0].narrow.thickness > 2 * THIN:
        equal = past.narrow.variance
    else:
        equal = max(pair.bound() for pair in pairs)
    if not past.narrow.by_feature.is_white:
        equal = _beside_detail(equal, past)
    if floor is not None and (least > THIN or floor < HARMFUL * past.narrow.variance):
        equal = floor
    variance = np.zeros(len(varies))
    variance[varies] = _by_feature(past, equal)
    return Noise(variance, past.narrow.share, past.narrow.normals)


class _Pair(NamedTuple):
    narrow: Leftovers
    wide: Leftovers

    def less_misfit(self, near: Floats | float, far: Floats | float) -> Floats:
        """Follow what the two leave to a width of 0. Give 0 if most of it is misfit."""
        slope = self.narrow.width / (self.wide.width - self.narrow.width)
        rest = near - slope * np.maximum(far - near, 0)
        return np.where(HARMFUL * rest > near, rest, 0.0)

    def bound(self) -> float:
        """Return the variance of the noise, if it is the same in all features."""
        return float(self.less_misfit(self.narrow.variance, self.wide.variance))


def _beside_detail(variance: float, pair: _Pair) -> float:
    """Return a bound for rough data, whose misfit grows slowly and unsteadily with the width."""
    narrow, wide = pair
    variance = max(variance, float(pair.less_misfit(narrow.calmest, wide.calmest)))
    # Detail that is finer than the rows lie apart passes for noise, but it is not even.
    return min(variance, narrow.calmest) * min(narrow.evenness, 1) * (narrow.evenness > EVEN)


def _pairs(scales: list[Leftovers]) -> list[_Pair]:
    """Give a wider partner to each scale, up to the first that is thin."""
    pairs = []
    for narrow in scales:
        wide = next((s for s in scales if s.width > WIDER * narrow.width), scales[-1])
        if narrow.share > OUTLINE or wide.width <= narrow.width:
            break
        pairs.append(_Pair(narrow, wide))
        if narrow.thickness < THIN:
            break
    return pairs


def _by_feature(pair: _Pair, equal: float) -> Floats:
    """Return each feature's variance: one for all, unless they are shown to differ."""
    own = pair.narrow.by_feature
    most = own.variance + 3 * own.error
    least = pair.less_misfit(own.variance, pair.wide.by_feature.variance)
    least = np.maximum(least - 2 * own.error, 0)
    # Features also differ in their detail, but that is neither alike everywhere nor independent.
    if own.is_white and least.max() > HARMFUL * most.min():
        return least
    calmest = most.argmin()
    if min(equal, pair.narrow.variance) > HARMFUL * most[calmest]:
        equal = least[calmest]
    elif own.variance[calmest] < pair.narrow.variance:  # It has no detail, as an image's corner.
        equal = max(equal, least[calmest])
    return np.full(len(most), equal)

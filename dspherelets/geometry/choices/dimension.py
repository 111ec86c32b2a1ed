"""Estimate the intrinsic dimension from neighbourhoods of growing size.

Around a point of a d-dimensional manifold, the covariance has d large eigenvalues and then a gap.
Noise hides the gap in small neighbourhoods and curvature closes it in large ones, so every size
is tried, and the smallest that shows a gap decides.

Much real data has no such gap. There the answer is how fast the number of neighbours grows with
their distance. That counts noise as dimensions, so it is only the second choice.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints

#: A gap is this ratio between consecutive eigenvalues. The edge of a manifold gives up to 3.6.
GAP = 4.0
#: A typical ratio above this is more than chance, and casts doubt on any gap after it.
HINT = 1.8
#: The shares of neighbourhoods that make a dimension a candidate, and that make it clear.
SOME, MOST = 0.4, 0.75
ANCHORS = 40
#: Neighbourhoods double from the first size, and are thinned to the second.
SMALLEST, THINNED = 32, 512
#: Wider rows are reduced to this many principal axes, which can show dimensions up to half of it.
AXES = 64
#: Eigenvalues below this share of the largest are rounding, even in float32.
ROUNDING = 1e-12
#: An axis with less than this share of the first one's variance is a constraint on the features.
CONSTRAINT = 1e-6
#: A neighbourhood with more than this share of the rows shows their outline, not their detail.
OUTLINE = 1 / 16
#: White noise's largest eigenvalue is within this factor of its median, even in a square matrix.
WHITE = 10.0
#: Noise is alike everywhere. What differs by this factor between the calmest and the busiest
#: tenth of the places, and fills this many directions, is detail.
UNEVEN, SEVERAL = 8.0, 4
#: A gap after more eigenvalues than this may only mark nearly dependent features, and is checked.
FEW = 3
#: The numbers of neighbours whose distances are compared, around so many of so many rows.
NEIGHBOURS, CENTERS, SEARCHED = (4, 8, 16, 32, 64), 256, 2**14


class Dimension(NamedTuple):
    """An estimate, whether the evidence for it is clear, and that evidence in a phrase."""

    manifold_dim: int
    clear: bool
    reason: str
    others: tuple[int, ...] = ()  # what other scales, places or estimators give

    @property
    def range(self) -> tuple[int, int]:
        """The least and the greatest dimension that there is evidence for."""
        found = self.manifold_dim, *self.others
        return min(found), max(found)


def estimate_dimension(sample: Array) -> Dimension:
    """Estimate d, with 1 <= d < p, from a uniform sample of shape (m, p)."""
    rng, p = np.random.default_rng(0), sample.shape[1]
    rows = _coordinates(sample, rng)
    distinct = _distinct(rows, rng)
    rows, span = rows[distinct], rows.shape[1]
    if len(rows) < SMALLEST:
        return Dimension(1, False, f"it takes {SMALLEST} distinct rows, and there are {len(rows)}")

    flat = span < min(p, AXES, len(rows) // 4)
    in_subspace = Dimension(span, True, f"the rows fill a flat subspace of dimension {span}")
    if span == 1:
        return in_subspace

    sizes = np.minimum(SMALLEST * 2 ** np.arange(np.log2(len(rows) / SMALLEST) + 1), len(rows))
    sizes = sizes.astype(np.int64)
    spectra, largest = _spectra(rows, sizes, rng)
    gaps = _gaps(spectra, sizes)
    shares, typical = _shares(gaps >= GAP), np.median(gaps, axis=0)
    candidates = np.argwhere(shares >= SOME)
    first, column = candidates[0] if len(candidates) else _widest(typical)
    d, outline = int(column) + 1, first > 0 and sizes[first] > OUTLINE * len(rows)
    noisy = _is_noise(np.median(spectra[:, first, d : sizes[first] - 1], axis=0))
    by_gap = _weigh(d, shares, typical[: first + 1], sizes) if len(candidates) else None
    # A long, flat strip has a gap too, but only from its width upwards.
    strip = flat and outline and shares[-1, column] >= SOME
    # So has data whose variance falls off steadily, with one direction far ahead.
    trusted = by_gap if not strip and (noisy or not outline) else None
    # What hides a gap in small neighbourhoods may be detail, as textures are beside brightness.
    local = (shares[sizes <= max(OUTLINE * len(rows), SMALLEST), column] >= MOST).any()
    detailed = not local and _is_detail(largest[:, :1] * spectra[:, 0, d : SMALLEST // 2])
    if detailed:
        trusted, noisy = None, False
    if trusted and trusted.clear and d <= FEW:
        return trusted

    some = np.sort(rng.permutation(len(rows))[:SEARCHED])
    growth = _growth(rows, some, rng) if span < AXES else _growth(sample, distinct[some], rng)
    counted = [int(k) for k in np.clip(np.round(growth), 1, span if flat else p - 1)]
    middle = sorted(counted)[len(counted) // 2]
    # Too few rows make the growth fall short of the dimension, but not by half.
    fills, possible = flat and 2 * growth.max() >= span, 2 * growth.max() >= d
    if trusted and possible:
        others = *trusted.others, middle, span if fills and outline else d
        return trusted if trusted.clear else trusted._replace(others=others)
    if fills:
        return in_subspace
    no_gap = "the local spectra show no common gap"
    if noisy and possible and typical[first, column] >= HINT:
        weak = f"{no_gap}, and the widest is after eigenvalue {d}"
        return Dimension(d, False, weak, (middle,))
    cause = "has detail beneath it" if detailed else "comes from the data's outline"
    reason = f"the gap after eigenvalue {d} {cause}" if by_gap else no_gap
    others = (*counted, d) if by_gap and possible else tuple(counted)
    return Dimension(middle, False, f"{reason}, so this is from neighbours' distances", others)


def _widest(typical: Floats) -> tuple[int, int]:
    """Return the size and the place of the gap that is widest over all sizes."""
    column = int(typical.prod(axis=0).argmax())
    return int(typical[:, column].argmax()), column


def _is_noise(tail: Floats) -> bool:
    """Say whether eigenvalues are about level, up to the end or to a cliff."""
    cliffs = np.append(tail[:-1] > WHITE * tail[1:], True)
    return bool(tail[0] <= WHITE * np.median(tail[: cliffs.argmax() + 1]))


def _is_detail(tails: Floats) -> bool:
    """Say whether the eigenvalues after a gap, by (anchor, eigenvalue), depend on the place."""
    if tails.shape[1] < SEVERAL:
        return False
    calm, busy = np.quantile(np.median(tails, axis=1), [0.1, 0.9])
    return bool(busy > UNEVEN * calm)


def _weigh(d: int, shares: Floats, typical: Floats, sizes: Ints) -> Dimension:
    """Call a dimension clear if most neighbourhoods show it, at two sizes in a row."""
    before = typical[:, : d - 1].max(axis=0)
    if (before >= HINT).any():
        hint = int(before.argmax()) + 1
        weak = f"a weak one after eigenvalue {hint}, which more rows may confirm"
        return Dimension(d, False, f"there is a gap after eigenvalue {d}, but also {weak}", (hint,))
    # Once a rival dimension has shown itself, larger neighbourhoods only blend the two.
    rival = np.delete(shares, d - 1, axis=1).max(axis=1, initial=0) > 1 - MOST
    share = shares[: np.append(rival, True).argmax() + 1, d - 1]
    agreed = np.flatnonzero(share >= MOST)
    gap = f"show a gap after eigenvalue {d}"
    # The last two sizes are nearly the same rows, and do not confirm each other.
    if (np.diff(agreed) == 1).any() and agreed[0] < max(len(sizes) - 2, 1):
        low, high = sizes[agreed[[0, -1]]]
        return Dimension(d, True, f"most neighbourhoods of {low:,} to {high:,} sampled rows {gap}")
    reason = f"at most {share.max():.0%} of the small neighbourhoods {gap}"
    if len(agreed):
        reason = f"only neighbourhoods of {sizes[agreed[0]]:,} rows {gap}"
    others = np.flatnonzero(shares[len(typical) - 1] > 1 - MOST) + 1
    return Dimension(d, False, reason, tuple(map(int, others)))


def _coordinates(sample: Array, rng: np.random.Generator) -> Floats:
    """Return the rows on their leading axes, without those along which nothing varies."""
    some = sample[rng.permutation(len(sample))[: max(THINNED, 2**22 // sample.shape[1])]]
    center = some.mean(axis=0, dtype=np.float64)
    some = some - center
    some /= np.abs(some).max() or 1.0
    axes = rng.standard_normal((sample.shape[1], min(AXES, *some.shape)))
    for _ in range(2):
        axes = np.linalg.qr(some.T @ (some @ axes)).Q
    variance, rotation = np.linalg.eigh((some @ axes).T @ (some @ axes))
    axes = axes @ rotation[:, variance >= CONSTRAINT * variance[-1]]
    if 1 < axes.shape[1] < len(variance):
        # Repeated and derived features stretch the noise, and are better left out. A rotation
        # into more features does not, and must be undone. The rounder outline tells which it is.
        own = axes @ axes[_first_independent(axes)].T
        if own.shape == axes.shape and np.linalg.cond(some @ own) < np.linalg.cond(some @ axes):
            axes = own
    blocks = np.array_split(sample, 1 + sample.size // 2**20)
    return np.concatenate([(block - center) @ axes for block in blocks])


def _first_independent(vectors: Floats) -> list[int]:
    """Return the places of the vectors that are no combination of earlier ones."""
    left, chosen = vectors.copy(), []
    least = np.maximum(np.linalg.norm(vectors, axis=1) / 50, CONSTRAINT**0.5)
    while (new := np.linalg.norm(left, axis=1) > least).any():
        chosen.append(int(new.argmax()))
        axis = left[chosen[-1]] / np.linalg.norm(left[chosen[-1]])
        left -= np.outer(left @ axis, axis)
    return chosen


def _distinct(rows: Floats, rng: np.random.Generator) -> Ints:
    """Return one place for each row. Repeats would fill a neighbourhood without spanning it."""
    key = rows @ rng.standard_normal(rows.shape[1])
    key = np.round(key / (np.ptp(key) or 1.0), 12)
    return np.sort(np.unique(key, return_index=True)[1])


def _spectra(rows: Floats, sizes: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the local eigenvalues over the largest, by (anchor, size, eigenvalue), and that."""
    anchors = rows[rng.permutation(len(rows))[:ANCHORS]]
    distances = np.einsum("ij,ij->i", rows, rows) - 2 * anchors @ rows.T
    spectra = np.empty((len(anchors), len(sizes), rows.shape[1]))
    for around, nearest in zip(spectra, map(np.argsort, distances), strict=True):
        for spectrum, size in zip(around, sizes, strict=True):
            near = rows[nearest[: size : -(-size // THINNED)]]
            spectrum[:] = np.linalg.eigvalsh(np.cov(near.T))[::-1]
    return np.maximum(spectra / spectra[..., :1], ROUNDING), spectra[..., 0]


def _gaps(spectra: Floats, sizes: Ints) -> Floats:
    """Return the ratios of consecutive eigenvalues."""
    gaps = (spectra[..., :-1] / spectra[..., 1:])[..., : AXES // 2]
    # The last eigenvalues of a few rows fall away whatever their shape.
    return np.where(np.arange(gaps.shape[2]) < sizes[:, None] // 4, gaps, 1.0)


def _growth(rows: Array, chosen: Ints, rng: np.random.Generator) -> Floats:
    """Return Levina and Bickel's estimate among distinct rows, for each number of neighbours."""
    centers = rows[rng.permutation(chosen)[:CENTERS]].astype(float)
    origin = centers.mean(axis=0)
    centers -= origin
    most = min(NEIGHBOURS[-1] + 1, len(chosen) // 2)
    squares = np.empty((len(centers), 0))
    for part in np.array_split(chosen, 1 + len(chosen) * max(rows.shape[1], CENTERS) // 2**20):
        block = rows[part] - origin
        squares = np.hstack([squares, np.sum(block**2, axis=1) - 2 * centers @ block.T])
        squares = np.sort(squares)[:, : most + 1]
    squares = squares[:, 1:] - squares[:, :1]  # A center is its own nearest row.
    logs = np.log(np.maximum(squares, ROUNDING * squares.max())) / 2
    slowness = [np.mean(logs[:, k : k + 1] - logs[:, :k]) for k in NEIGHBOURS if k < most]
    return np.asarray(1 / np.maximum(slowness, ROUNDING))


def _shares(is_gap: Array) -> Floats:
    """Return the share of anchors whose first gap is at each (size, eigenvalue)."""
    return (is_gap & (is_gap.cumsum(axis=-1) == 1)).mean(axis=0)

"""Estimate the intrinsic dimension from the spectra of neighbourhoods of growing size.

Around a point of a d-dimensional manifold, the covariance has d large eigenvalues and then a gap.
Noise hides the gap in small neighbourhoods and curvature closes it in large ones, so every size
is tried, and the smallest that shows a gap decides.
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


class Dimension(NamedTuple):
    """An estimate, whether the evidence for it is clear, and that evidence in a phrase."""

    manifold_dim: int
    clear: bool
    reason: str


def estimate_dimension(sample: Array) -> Dimension:
    """Estimate d, with 1 <= d < p, from a uniform sample of shape (m, p)."""
    rng = np.random.default_rng(0)
    rows = _distinct(_principal_coordinates(sample, rng), rng)
    if len(rows) < SMALLEST:
        return Dimension(1, False, f"it takes {SMALLEST} distinct rows, and there are {len(rows)}")

    span = rows.shape[1]
    flat = span < min(sample.shape[1], AXES, len(rows) // 4)
    in_subspace = Dimension(span, True, f"the rows fill a flat subspace of dimension {span}")
    if span == 1:
        return in_subspace

    sizes = np.minimum(SMALLEST * 2 ** np.arange(np.log2(len(rows) / SMALLEST) + 1), len(rows))
    sizes = sizes.astype(np.int64)
    gaps = _gaps(rows, sizes, rng)
    shares, typical = _shares(gaps >= GAP), np.median(gaps, axis=0)
    candidates = np.argwhere(shares >= SOME)
    if len(candidates) == 0:
        widest = int(typical.prod(axis=0).argmax()) + 1
        no_gap = Dimension(widest, False, "the local spectra show no common gap at any scale")
        return in_subspace if flat else no_gap

    first, column = candidates[0]
    # A long, flat strip has a gap too, but only from its width upwards.
    if flat and first > 0 and shares[-1, column] >= SOME:
        return in_subspace
    d, before = int(column) + 1, typical[: first + 1, :column].max(axis=0)
    if (before >= HINT).any():
        weak = f"a weak one after eigenvalue {before.argmax() + 1}, which more rows may confirm"
        return Dimension(d, False, f"there is a gap after eigenvalue {d}, but also {weak}")
    return _weigh(d, shares, sizes)


def _weigh(d: int, shares: Floats, sizes: Ints) -> Dimension:
    """Call a dimension clear if most neighbourhoods show it, at two sizes in a row."""
    # Once a rival dimension has shown itself, larger neighbourhoods only blend the two.
    rival = np.delete(shares, d - 1, axis=1).max(axis=1, initial=0) > 1 - MOST
    share = shares[: np.append(rival, True).argmax() + 1, d - 1]
    agreed = np.flatnonzero(share >= MOST)
    gap = f"show a gap after eigenvalue {d}"
    if (np.diff(agreed) == 1).any():
        low, high = sizes[agreed[[0, -1]]]
        return Dimension(d, True, f"most neighbourhoods of {low:,} to {high:,} sampled rows {gap}")
    if len(agreed):
        return Dimension(d, False, f"only neighbourhoods of {sizes[agreed[0]]:,} rows {gap}")
    return Dimension(d, False, f"at most {share.max():.0%} of the small neighbourhoods {gap}")


def _principal_coordinates(sample: Array, rng: np.random.Generator) -> Floats:
    """Return the rows on their leading axes, without those along which nothing varies."""
    some = sample[rng.permutation(len(sample))[: max(THINNED, 2**22 // sample.shape[1])]]
    center = some.mean(axis=0, dtype=np.float64)
    some = some - center
    some /= np.abs(some).max() or 1.0
    axes = rng.standard_normal((sample.shape[1], min(AXES, *some.shape)))
    for _ in range(2):
        axes = np.linalg.qr(some.T @ (some @ axes)).Q
    variance, rotation = np.linalg.eigh((some @ axes).T @ (some @ axes))
    axes = axes @ rotation[:, variance >= ROUNDING * variance[-1]]
    blocks = np.array_split(sample, 1 + sample.size // 2**20)
    return np.concatenate([(block - center) @ axes for block in blocks])


def _distinct(rows: Floats, rng: np.random.Generator) -> Floats:
    """Drop repeated rows, which would fill a neighbourhood without spanning it."""
    key = rows @ rng.standard_normal(rows.shape[1])
    key = np.round(key / (np.ptp(key) or 1.0), 12)
    return rows[np.sort(np.unique(key, return_index=True)[1])]


def _gaps(rows: Floats, sizes: Ints, rng: np.random.Generator) -> Floats:
    """Return the ratios of consecutive local eigenvalues, by (anchor, size, eigenvalue)."""
    anchors = rows[rng.permutation(len(rows))[:ANCHORS]]
    distances = np.einsum("ij,ij->i", rows, rows) - 2 * anchors @ rows.T
    gaps = np.ones((len(anchors), len(sizes), min(rows.shape[1] - 1, AXES // 2)))
    for around, nearest in zip(gaps, map(np.argsort, distances), strict=True):
        for gap, size in zip(around, sizes, strict=True):
            near = rows[nearest[: size : -(-size // THINNED)]]
            spectrum = np.linalg.eigvalsh(np.cov(near.T))[::-1]
            spectrum = np.maximum(spectrum, ROUNDING * spectrum[0])
            # The last eigenvalues of a few rows fall away whatever their shape.
            seen = min(len(gap), size // 4)
            gap[:seen] = spectrum[:seen] / spectrum[1 : seen + 1]
    return gaps


def _shares(is_gap: Array) -> Floats:
    """Return the share of anchors whose first gap is at each (size, eigenvalue)."""
    return (is_gap & (is_gap.cumsum(axis=-1) == 1)).mean(axis=0)

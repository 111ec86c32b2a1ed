"""Find the floor under a tree's error, and tell it from misfit that finer pieces would remove.

Only thin cells can measure noise, since the piece of a thick one follows it. Three things show
that their error is noise: splits stop lowering it, the finer cells are all thick, or it is as low
as the flat tail of the data's spectrum.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.choices.residuals import THIN, Residuals, divide

#: A variance is at a floor if it is within this factor of it.
NEAR = 1.35
#: A split has stalled if it gains less than this share of one coordinate's variance.
STALL = 0.2
#: With fewer pieces, a shape's own folds can pass for noise: a torus is then a noisy sphere.
FEW_PIECES = 32
#: Cells have turned thick at this thickness, if it is also this many times their least.
KNEE, RISE = 0.19, 1.4
#: Stalled splits on the average row's path: enough to measure by, and enough to trust alone.
SOME_STALLS, MANY_STALLS = 0.25, 2


class Floor(NamedTuple):
    """The variance in each coordinate that may be noise, and whether the error has reached it."""

    variance: Floats  # by node
    sliced: Array  # by node: a split above it ran through the noise
    reached: bool


def find_floor(left: Residuals) -> Floor:
    """Return the floor that the cells show. It is 0 where they show none."""
    nodes, across, few = left.nodes, left.across, left.pieces[-1] < FEW_PIECES
    between = nodes.variance - left.children_mean(nodes.variance)
    gain = left.normals * (across - left.children_mean(across))
    thin, lengthwise = left.is_thin(1), between > 0.3 * left.along
    sliced = _sliced(left, thin & ~lengthwise & (gain > 0.2 * between))
    unsliced = left.mean(left.inherit(across, ~sliced))
    knee = _at_knee(left, unsliced)
    no_floor = Floor(np.zeros(len(across)), np.zeros_like(sliced), False)

    finest = left.inherit(across, thin & ~sliced)
    seen = left.is_leaf & np.isfinite(finest)
    if not (seen.any() and left.has_thin_cells()):
        if few or knee == np.inf:
            return no_floor
        return no_floor._replace(variance=np.full(len(across), knee))

    typical = _median(finest[seen], nodes.weight[seen])
    below = left.mean_upwards(np.where(seen, finest, typical))
    stalled = thin & ~sliced & lengthwise & (gain < STALL * across) & (across < NEAR * below)
    stalled &= nodes.rows > 8 * left.coefficients  # Smaller cells stall by chance.
    stalls = nodes.weight[stalled].sum() / nodes.weight[0]
    tail, is_flat = _spectrum_tail(left)
    if stalls >= SOME_STALLS:
        variance = _where_stalled(left, stalled)
    else:
        variance = np.full(len(across), min(typical, tail))
    # A brief stall can be a fold that one split fails to open, which leaves misfit in the floor.
    least_thin = unsliced[left.is_filled & (left.level_thickness < THIN)].min(initial=np.inf)
    if (ceiling := min(NEAR * least_thin, knee if stalls < MANY_STALLS else np.inf)) < variance[0]:
        variance *= ceiling / variance[0]

    noise, error = variance[0], left.level_across
    near = error <= NEAR * noise
    white = is_flat and tail < NEAR * noise and left.normals * (error.min() - tail) <= noise
    lasts = left.pieces[-1] >= 2.5 * left.pieces[near.argmax()]
    cut_short = few and left.is_stopped()
    # An error that sinks below the floor confirms it, the more so if the cells have turned thick.
    sinks = error[-1] < noise / NEAR and left.level_thickness[-1] > THIN / 2 and not cut_short
    evidence = stalls + sinks * (1 if knee < np.inf else 0.25)
    if near.any() and (white or (lasts and evidence >= (1.5 if few else 0.5))):
        return Floor(variance, sliced, True)
    if cut_short or (knee == np.inf and stalls < SOME_STALLS):
        return no_floor
    return no_floor._replace(variance=np.minimum(variance, error.min()) if few else variance)


def _where_stalled(left: Residuals, stalled: Array) -> Floats:
    """Return each node's floor. It may vary along the manifold, but a small change is chance."""
    typical = _median(left.across[stalled], left.nodes.weight[stalled])
    own = left.inherit(left.across, stalled)
    differs = (own > NEAR * typical) | (own < typical / NEAR)
    return left.mean_upwards(np.where(differs, own, typical))


def _at_knee(left: Residuals, error: Floats) -> float:
    """Return the error of the last level before the cells turn thick for good, or infinity.

    It is near the noise: coarser pieces still miss the manifold, and finer ones follow the noise.
    """
    thickness, filled = left.level_thickness, left.is_filled
    # In the plane, even cells of pure noise stay under the usual knee.
    knee = THIN if left.nodes.manifold_dim + left.normals == 2 else KNEE
    if not (filled & (thickness < knee)).any():
        return np.inf
    limit = max(knee, RISE * thickness[filled].min())
    last = np.flatnonzero(filled & (thickness < limit))[-1]
    finer = thickness[last + 1 :]
    return float(error[last]) if (finer >= limit).any() and finer.min() > THIN else np.inf


def _sliced(left: Residuals, slices: Array) -> Array:
    """Mark the nodes whose error is low only because a split above them ran through the noise.

    Such `slices` cut a thin cell across its piece, as a cube's splits can. They leave over a sixth
    of the noise, so an error that falls further was misfit.
    """
    across = left.across
    sliced, before = np.zeros(len(across), bool), across.copy()
    for level in left.levels[1:]:
        parent = left.nodes.parent[level]
        sliced[level] = (slices[parent] | sliced[parent]) & (across[level] > before[parent] / 6)
        before[level] = np.where(sliced[level], before[parent], across[level])
    return sliced


def _spectrum_tail(left: Residuals) -> tuple[float, bool]:
    """Return the mean of the data's least eigenvalues, and whether they are alike.

    Noise that is equal in all features is at most this, however much the pieces miss.
    """
    nodes = left.nodes
    p = nodes.manifold_dim + left.normals
    spectrum = nodes.spectrum[0, : max(p - 3, 0)]
    if len(spectrum) <= nodes.manifold_dim + 1:
        return np.inf, False
    size = p - np.arange(len(spectrum))
    tail = np.maximum(nodes.variance[0] - np.cumsum(spectrum) + spectrum, 0) / size
    # The largest eigenvalue that white noise gives in a sample (Marchenko and Pastur, 1967).
    excess = divide(spectrum, tail * (1 + np.sqrt(size / nodes.rows[0])) ** 2)
    first = np.argmax(excess <= max(1.02, excess.min()))
    return float(tail[first]), bool(excess[first] < NEAR)


def _median(values: Floats, weight: Floats) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() / 2)]])

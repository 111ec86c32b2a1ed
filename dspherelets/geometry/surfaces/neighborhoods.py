"""The normals of a scan, from neighbourhoods of every size around each row.

A cell is not centred on its row, and no one size suits both an edge and a noisy plain. So the
rows under a Gaussian window around the row are summed from the moments of the nearby cells, each
taken as a Gaussian that is bent along its piece. Each width of window gives a plane, and the
planes' normals are averaged with weights that fall with their predicted errors. The pieces
themselves compete too, since they follow a clean surface, and keep the faces of an edge apart.

The constants were chosen on other meshes than those that benchmarks/scans.py reports.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.kernels.jit import inlined_summing, summing_kernel
from dspherelets.geometry.kernels.simd import LANES, larger, load, root, splat, store
from dspherelets.geometry.surfaces.evidence import ELONGATED, Evidence
from dspherelets.geometry.surfaces.quadrics import Quadrics
from dspherelets.geometry.surfaces.symmetric import (
    TINY,
    Matrix,
    Vector,
    dot,
    flattest_axis,
    inner,
    leading_axis,
    normalized,
    plus,
    plus_matrix,
    plus_outer,
    times,
    zeros,
)
from dspherelets.geometry.tree.cuts import by_tolerance, covering
from dspherelets.geometry.tree.routing import Tree

_NEIGHBORS = 12
# The most rows in a scale's cells, and its window's variance over their mean squared distance.
_FINE_SCALES = [(0, 0.018), (0, 0.035), (0, 0.06), (64, 0.08)]
# Wider windows would give vegetation the level normal of a whole survey.
_COARSE_SCALES = [(4**k, 0.13) for k in range(4, 8)]
# A plane's predicted error is its thickness times 1 / rows + _BIAS + _MISFIT × share × √rows,
# where the share is that of its thickness which is no noise.
_BIAS, _MISFIT = 0.007, 0.012
# Pieces that pass through a row have this share of their usual error, but pay for any discord.
_CHOSEN, _DISCORD = 0.05, 0.3
# A piece's say falls with distance and height at these multiples of its cell's variances.
_REACH, _HEIGHT = 8.0, 20.0

_CELL = np.dtype(
    [
        ("mean", float, 3),
        ("axes", float, (3, 3)),
        ("variance", float, 3),  # along the two tangent axes, and about the piece
        ("piece", float, 6),  # its height over the mean, two slopes, and three second derivatives
        ("rows", float),
        ("noise", float),  # the variance that no smaller cell explains
        ("doubt", float),  # the predicted squared error of the piece's normals
    ]
)


class Neighborhoods(NamedTuple):
    """The cells around each leaf, at each scale."""

    cells: np.ndarray  # (nodes,) of _CELL
    around: Ints  # (nodes, scales) a leaf's place in the next two; -1 where it is too large
    members: Ints  # (neighbourhoods, count) nodes, or -1
    window: Floats  # (neighbourhoods,) a variance

    @classmethod
    def of(
        cls, tree: Tree, frames: Frames, quadrics: Quadrics, evidence: Evidence
    ) -> "Neighborhoods":
        """Return those of a surface in three dimensions."""
        divisible = np.where(evidence.divisible, evidence.rows, 0.0)
        scales = _FINE_SCALES + [one for one in _COARSE_SCALES if one[0] < 4 * evidence.rows[0]]
        cuts = {most: by_tolerance(tree.parent, divisible, most) for most, _ in scales}
        nearest = {most: _nearest(tree, frames, evidence, cut) for most, cut in cuts.items()}
        leaf_rows = evidence.rows[covering(tree.parent, tree.level, cuts[0])]
        around: list[Ints] = []
        members: list[Ints] = []
        windows: list[Floats] = []
        for most, share in scales:
            cell, others, square = nearest[most]
            repeats = (leaf_rows > most) & (len(around) >= len(_FINE_SCALES))
            around.append(np.where(repeats, -1, cell + sum(map(len, windows))))
            members.append(others)
            windows.append(share * square)
        cells = _cells(frames, quadrics, evidence)
        return cls(cells, np.column_stack(around), np.vstack(members), np.concatenate(windows))

    def normals(self, X: Floats, leaf: Ints, guess: Floats, doubt: Floats) -> Floats:
        """Return unit normals on the side of `guess`, which competes with its `doubt`.

        Rows of one leaf are measured together if they follow each other.
        """
        normals = np.empty(X.shape)
        _normals(X, leaf, guess, doubt, self, normals)
        return normals


def _nearest(
    tree: Tree, frames: Frames, evidence: Evidence, cut: Ints
) -> tuple[Ints, Ints, Floats]:
    """Return each node's cell in a cut, each cell's nearest, and their mean squared distance."""
    count = min(_NEIGHBORS, len(cut))
    distance, nearest = KDTree(frames.mean[cut]).query(frames.mean[cut], np.arange(1, count + 1))
    members = np.pad(cut[nearest], [(0, 0), (0, _NEIGHBORS - count)], constant_values=-1)
    square = np.maximum(np.mean(distance**2, axis=1), evidence.spectrum[cut].sum(axis=1))
    return np.searchsorted(cut, covering(tree.parent, tree.level, cut)), members, square


def _cells(frames: Frames, quadrics: Quadrics, evidence: Evidence) -> np.ndarray:
    """Return each piece as a graph over its cell's plane, or that plane if it is no graph."""
    _, mean, axes = frames
    offset = mean - quadrics.point
    gradient = quadrics.normal + np.einsum("nij,nj->ni", quadrics.bend, offset)
    gradient = np.einsum("nij,nj->ni", axes, gradient)
    with np.errstate(all="ignore"):
        slope = -gradient[:, :2] / gradient[:, 2:]
        second = -(axes @ quadrics.bend @ axes.mT)[:, [0, 0, 1], [0, 1, 1]] / gradient[:, 2:]
        turn = np.abs(second).sum(axis=1) * np.sqrt(evidence.spectrum[:, 0])
        height = -np.sum(second[:, ::2] * evidence.spectrum, axis=1) / 2
        is_graph = (turn < 2) & (np.abs(slope).sum(axis=1) < 1) & ~evidence.borrows
    error = np.where(is_graph, evidence.error, evidence.depth)

    cells = np.empty(len(mean), _CELL)
    cells["mean"], cells["axes"], cells["rows"] = mean, axes, np.maximum(evidence.rows, 0.5)
    cells["variance"] = np.column_stack([evidence.spectrum, np.minimum(error, evidence.depth)])
    cells["piece"] = np.where(is_graph[:, None], np.column_stack([height, slope, second]), 0.0)
    cells["noise"], cells["doubt"] = evidence.noise, evidence.doubt
    return cells


@summing_kernel
def _normals(
    X: Floats, leaf: Ints, guess: Floats, doubt: Floats, near: Neighborhoods, normals: Floats
) -> None:
    cells, around, members, window = near
    lanes, start = np.empty((7, LANES)), 0
    while start < len(X):
        count = 1
        while count < min(LANES, len(X) - start) and leaf[start + count] == leaf[start]:
            count += 1
        for k in range(LANES):
            i = start + min(k, count - 1)
            for j in range(3):
                lanes[j, k], lanes[3 + j, k] = X[i, j], guess[i, j]
            lanes[6, k] = doubt[i]
        row, side = _vector(lanes, 0), _vector(lanes, 3)

        votes = plus_outer(zeros(), _say(load(lanes, 6 * LANES)), side)
        axis, error = _by_pieces(row, cells, members, around[leaf[start], 0])
        votes = plus_matrix(votes, _say(error), axis)
        for scale in range(around.shape[1]):
            at = around[leaf[start], scale]
            if at >= 0:
                axis, error = _by_plane(row, cells, members, at, window[at])
                votes = plus_matrix(votes, _say(error), axis)

        # The guess stands where it is at right angles to the winner, which then has no side.
        normal = plus(times(leading_axis(votes), side), 1e-14, side)
        length = root(dot(normal, normal))
        for j in range(3):
            store(lanes, j * LANES, normal[j] / length)
        for k in range(count):
            for j in range(3):
                normals[start + k, j] = lanes[j, k]
        start += count


@inlined_summing
def _by_plane(row: Vector, cells: Any, members: Ints, at: int, window: float) -> tuple[Matrix, Any]:
    """Return the normal of the rows under a window, and its predicted squared error."""
    zero = splat(0.0)
    scatter, first, whole, squares, noise = zeros(), (zero, zero, zero), zero, zero, zero
    for k in range(members.shape[1]):
        if members[at, k] < 0:
            break
        cell = cells[members[at, k]]
        variance, (along, beside, up) = cell.variance, _axes(cell)
        u, v, w = _in_frame(row, cell)
        # The window keeps these shares of the cell's variances, and draws its mean to the row.
        a, b, c = (
            window / (window + variance[0]),
            window / (window + variance[1]),
            window / (window + variance[2]),
        )
        height, slope_u, slope_v = _on_piece(cell, (1 - a) * u, (1 - b) * v)
        gap = height - w
        nearness = _decay((a * u * u + b * v * v + c * gap * gap) * (0.5 / window))
        weight = nearness * (cell.rows * np.sqrt(a * b * c))

        middle = plus(plus(plus((zero, zero, zero), -a * u, along), -b * v, beside), c * gap, up)
        scatter = plus_outer(scatter, weight, middle)
        scatter = plus_outer(scatter, weight * (a * variance[0]), plus(along, slope_u, up))
        scatter = plus_outer(scatter, weight * (b * variance[1]), plus(beside, slope_v, up))
        scatter = plus_outer(scatter, weight * (c * variance[2]), up)
        first, whole = plus(first, weight, middle), whole + weight
        squares, noise = squares + weight * nearness, noise + weight * cell.noise

    scatter = plus_outer(scatter, -1.0 / whole, first)
    axis, (length, width, depth) = flattest_axis(scatter)
    rows = whole * whole / squares
    misfit = larger(1.0 - noise / larger(inner(scatter, axis), splat(TINY)), zero)
    thickness = depth / (width + 1e-12)
    error = thickness * (1.0 / rows + _BIAS + _MISFIT * misfit * root(rows))
    # One line of a scan is flat in its own plane, which says nothing of the surface.
    narrow = larger(1.0 - width / (ELONGATED * length), zero)
    return axis, error + narrow * narrow


@inlined_summing
def _by_pieces(row: Vector, cells: Any, members: Ints, at: int) -> tuple[Matrix, Any]:
    """Return the normal of the pieces that pass near the row, and its predicted squared error."""
    votes, whole, doubt = zeros(), splat(0.0), splat(0.0)
    for k in range(members.shape[1]):
        if members[at, k] < 0:
            break
        cell = cells[members[at, k]]
        variance, (along, beside, up) = cell.variance, _axes(cell)
        u, v, w = _in_frame(row, cell)
        height, slope_u, slope_v = _on_piece(cell, u, v)
        normal = plus(plus(up, -1.0 * slope_u, along), -1.0 * slope_v, beside)
        square, across = dot(normal, normal), variance[2] + 1e-6 * variance[1]
        wide = variance[1] + 0.01 * variance[0]
        # Heavy tails, since a piece's errors grow towards its border.
        off = 1.0 + (w - height) * (w - height) / (square * (_HEIGHT * across))
        nearness = _decay(u * u * (0.5 / _REACH / variance[0]) + v * v * (0.5 / _REACH / wide))
        density = cell.rows / (np.sqrt(variance[0] * wide) * across)
        weight = nearness * density / (off * off * root(off))
        votes = plus_outer(votes, weight / square, normal)
        whole, doubt = whole + weight, doubt + weight * cell.doubt
    axis = leading_axis(votes)
    discord = larger(1.0 - inner(normalized(votes), axis), splat(0.0))
    return axis, _CHOSEN * doubt / whole + _DISCORD * discord


@inlined_summing
def _say(error: Any) -> Any:
    error = error + 1e-30
    return 1.0 / (error * error * root(error))


@inlined_summing
def _decay(x: Any) -> Any:
    """Return about exp(-x), but never zero."""
    base = larger(1.0 / (1.0 + x * (1 / 16)), splat(1e-3))
    for _ in range(4):
        base = base * base
    return base


@inlined_summing
def _vector(lanes: Floats, first: int) -> Vector:
    start = first * LANES
    return load(lanes, start), load(lanes, start + LANES), load(lanes, start + 2 * LANES)


@inlined_summing
def _axes(cell: Any) -> tuple[Vector, Vector, Vector]:
    m = cell.axes
    return (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])


@inlined_summing
def _in_frame(row: Vector, cell: Any) -> Vector:
    offset = plus(row, -1.0, (cell.mean[0], cell.mean[1], cell.mean[2]))
    along, beside, up = _axes(cell)
    return dot(along, offset), dot(beside, offset), dot(up, offset)


@inlined_summing
def _on_piece(cell: Any, u: Any, v: Any) -> Vector:
    """Return the piece's height and slopes over a place in its cell's plane."""
    piece = cell.piece
    slope_u, slope_v = (
        piece[1] + piece[3] * u + piece[4] * v,
        piece[2] + piece[4] * u + piece[5] * v,
    )
    return piece[0] + 0.5 * ((piece[1] + slope_u) * u + (piece[2] + slope_v) * v), slope_u, slope_v

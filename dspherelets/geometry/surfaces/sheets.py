"""A hypersurface at one scale: the cut, where its pieces have a say, and the side of its normals.

Position, direction and curvature are each measured at a cut of their own.
Smaller cells follow the manifold better and average less noise. Each derivative amplifies the
noise, so it asks more of a split: a cell is divided only if its rows become more likely by a
price for each added coefficient. Every cell is judged by its own error, so no level of noise has
to be known, and it may differ from place to place.

Normals point upward on terrain, and otherwise outward.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.surfaces.quadrics import Quadrics, Windows, find_feet
from dspherelets.geometry.tree.cuts import by_tolerance, covering
from dspherelets.geometry.tree.routing import Tree

#: Twice the log-likelihood that a coefficient must gain. Chosen on simulated surfaces.
POSITION, DIRECTION, CURVATURE = 2.0, 4.0, 16.0
# Cells of pure noise have a thickness of 0.2 or more.
_THICK = 0.15
# The root-mean-square angle, in radians, through which one curvature can stand for a patch's.
_TURN = 0.25
_ROWS_PER_COEFFICIENT = 16

# A window's variance over its cell's. Gaussians this wide on a grid sum to nearly a constant.
WIDENING = 2.5
# Heights up to a share of the cell's width are a piece's own misfit, and not another sheet.
_MISFIT = 0.1
_MOST_NEIGHBORS = 32

# Terrain may have this share of its rows on walls and overhangs. A closed surface has half.
_OVERHANGS = 0.05
_STEEP = 3.0
# The mean normal of a surface that faces one way is longer than this.
_ONE_WAY = 0.2


class Evidence(NamedTuple):
    """What the fit measured in each node, for one kind of piece."""

    rows: Ints  # (nodes,) training rows
    spectrum: Floats  # (nodes, d) variance along each tangent axis
    error: Floats  # (nodes,) variance about the piece, for each normal coordinate
    coefficients: int

    @classmethod
    def of(
        cls, rows: Ints, spectrum: Floats, mse: Floats, normals: int, coefficients: int
    ) -> "Evidence":
        """Return the evidence in training errors, kept above rounding and so above zero."""
        variance = spectrum.sum(axis=1)
        size = variance[0] or 1.0
        error = mse / normals * rows / np.maximum(rows - coefficients, 1)
        spectrum = spectrum + 1e-12 * variance[:, None] + 1e-30 * size
        return cls(rows, spectrum, error + 1e-28 * size, coefficients)

    @property
    def thickness(self) -> Floats:
        """The variance across each piece, over the least along it."""
        return np.where(self.rows > self.coefficients, self.error / self.spectrum[:, -1], 1.0)

    @property
    def thin(self) -> np.ndarray:
        """Which cells are clearly wider than their noise."""
        return self.thickness < _THICK


def choose_cut(tree: Tree, evidence: Evidence, price: float, turn: Floats | None = None) -> Ints:
    """Return the cut of the greatest likelihood, less `price` for each coefficient.

    Given the angle by which each piece `turn`s, those that turn far are split even if they fit.
    """
    levels = [np.flatnonzero(tree.level == level) for level in range(1, tree.depth + 1)]
    # A thick cell has a small error because it is a slice of the noise, so it earns nothing.
    # Where no level is thin, the thinnest sets the standard.
    thickness, error = evidence.thickness, evidence.error.copy()
    typical = min(np.median(thickness[nodes]) for nodes in [np.zeros(1, int), *levels])
    thick = thickness >= max(_THICK, 1.5 * typical)
    for nodes in levels:
        inherited = np.maximum(error[nodes], error[tree.parent[nodes]])
        error[nodes] = np.where(thick[nodes], inherited, error[nodes])

    cost = evidence.rows * np.log(error) + price * evidence.coefficients
    gain = np.zeros(len(cost))
    for nodes in reversed(levels):
        above, child_of = np.unique(tree.parent[nodes], return_inverse=True)
        gain[above] = np.maximum(cost[above] - np.bincount(child_of, cost[nodes]), 0.0)
        cost[above] -= gain[above]
    if turn is not None:
        weak = ~evidence.thin | (evidence.rows < _ROWS_PER_COEFFICIENT * evidence.coefficients)
        weak_children = np.bincount(tree.parent[1:], weak[1:], len(gain))
        gain += (turn > _TURN) & (weak_children == 0)
    return by_tolerance(tree.parent, gain, 0.0)


class Sheet(NamedTuple):
    """The cells of a cut, numbered from 0."""

    nodes: Ints  # (cells,)
    cell_of: Ints  # (all nodes,) the cell of each leaf
    quadrics: Quadrics
    windows: Windows
    radius: Floats  # (cells,) the root-mean-square distance of a row from its cell's mean

    @classmethod
    def of(
        cls, tree: Tree, frames: Frames, quadrics: Quadrics, evidence: Evidence, cut: Ints
    ) -> "Sheet":
        """Return the sheet of a cut, from the quadrics of all nodes."""
        mean, spectrum = frames.mean[cut], evidence.spectrum[cut]
        count = min(3 ** spectrum.shape[1] + 3, _MOST_NEIGHBORS, len(cut))
        neighbors = KDTree(mean).query(mean, np.arange(1, count + 1))[1]
        neighbors[:, 0] = np.arange(len(cut))
        whiten = frames.basis[cut, :-1] / np.sqrt(WIDENING * spectrum)[:, :, None]
        across = WIDENING * (evidence.error[cut] + _MISFIT**2 * spectrum[:, -1])
        volume = np.log(spectrum).sum(axis=1) + np.log(across)
        log_weight = np.log(np.maximum(evidence.rows[cut], 1)) - volume / 2
        windows = Windows(neighbors, mean, whiten, 1 / across, log_weight)
        cell_of = np.searchsorted(cut, covering(tree.parent, tree.level, cut))
        radius = np.sqrt(spectrum.sum(axis=1) + evidence.error[cut])
        return cls(cut, cell_of, quadrics.take(cut), windows, radius)


def is_terrain(sample: Floats, node: Ints, evidence: Evidence, scale: Floats) -> bool:
    """Say whether the last feature is a function of the others, as a height is.

    Rows in thick cells, such as those of vegetation, are not asked.
    """
    thin = evidence.thin[node]
    rows, noise = sample[thin] * scale, np.sqrt(evidence.error[node[thin]]) * scale.max()
    if len(rows) < 2:
        return False
    apart, pair = KDTree(rows[:, :-1]).query(rows[:, :-1], 2)
    rise = np.abs(rows[pair[:, 0], -1] - rows[pair[:, 1], -1])
    return bool(np.mean(rise > _STEEP * (apart[:, 1] + noise[pair].sum(axis=1))) < _OVERHANGS)


def sides(sheet: Sheet, evidence: Evidence, sample: Floats, cell: Ints) -> Floats:
    """Return ±1 for each cell, so that the normals of each connected part agree.

    A part's normals point away from its middle, or else up if it mostly faces one way.
    """
    sign, part = _agreeing(sheet, evidence)
    cell = np.append(cell, np.arange(len(sign)))
    points, normals = _feet(np.vstack([sample, sheet.quadrics.point]), cell, sheet)
    normals *= sign[cell, None]
    area = np.exp(np.log(evidence.spectrum[sheet.nodes] / evidence.spectrum[0]).sum(axis=1) / 2)
    share = (area / np.bincount(cell))[cell] + np.finfo(float).tiny
    share /= np.bincount(part[cell], share)[part[cell]]

    def mean(values: Floats) -> Array:
        return np.bincount(part[cell], share * values)

    offsets = points - np.column_stack([mean(column) for column in points.T])[part[cell]]
    # Over a closed surface this flux is the enclosed volume, whatever the shape.
    flux, reach = mean(np.sum(normals * offsets, axis=1)), mean(np.linalg.norm(offsets, axis=1))
    up = mean(normals[:, -1])
    score = flux + reach * np.where(np.abs(up) > _ONE_WAY, up, 0.0)
    return sign * np.where(np.where(score == 0, up, score) < 0, -1.0, 1.0)[part]


def _agreeing(sheet: Sheet, evidence: Evidence) -> tuple[Floats, Ints]:
    """Pass a sign along the spanning tree of the surest links. Return it, and each cell's part."""
    neighbors, mean, cells = sheet.windows.neighbors, sheet.windows.mean, len(sheet.nodes)
    pairs = np.column_stack([np.arange(cells).repeat(neighbors.shape[1]), neighbors.ravel()])
    a, b = np.divmod(np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]) @ [cells, 1]), cells)
    radius, noise = sheet.radius, np.sqrt(evidence.error[sheet.nodes])

    # Two votes. Pieces that join smoothly have one normal between them. And along an arc, even
    # around a sharp edge, the normals at the ends are mirror images.
    middle = mean[a] + (mean[b] - mean[a]) * (radius[a] / (radius[a] + radius[b]))[:, None]
    (foot, first), (other_foot, second) = _feet(middle, a, sheet), _feet(middle, b, sheet)
    point, normal, _ = sheet.quadrics
    chord = point[b] - point[a]
    square = np.sum(chord**2, axis=1) + np.finfo(float).tiny
    rises = np.sum(chord * normal[a], axis=1) * np.sum(chord * normal[b], axis=1)
    votes = np.sum(first * second + normal[a] * normal[b], axis=1) - 2 * rises / square

    reach = radius[a] + radius[b]
    apart = np.linalg.norm(mean[a] - mean[b], axis=1) / reach
    gap = np.linalg.norm(foot - other_foot, axis=1) / reach
    rough = (noise[a] + noise[b]) / reach
    # Chance gaps between rows would break a curve, so pieces in line with each other link too.
    near = (apart < 2.5) | ((np.abs(votes) > 1.8) & (gap < 0.1 * apart))
    linked = (np.abs(votes) > 0.5) & near & (gap < 0.45 + 2 * rough)
    doubt = 3 - np.abs(votes) + 2 * (gap + rough) + apart / 10
    pairs = np.array([a[linked], b[linked]], np.int32)  # SciPy 1.15 takes no wider indices.
    links = coo_array((doubt[linked], tuple(pairs)), shape=(cells, cells))
    tree = minimum_spanning_tree(links).tocoo()
    ends = np.sort(np.column_stack([tree.row, tree.col]).astype(np.int64))
    flips = cells * (votes[np.searchsorted(a * cells + b, ends @ [cells, 1])] < 0)

    # With a vertex for each side of each cell, the sides that agree are the connected ones.
    starts, stops = ends[:, 0], ends[:, 1]
    both = np.append(starts, starts + cells), np.append(stops + flips, stops + cells - flips)
    sided = coo_array((np.ones(2 * len(ends)), both), shape=(2 * cells, 2 * cells))
    front, back = connected_components(sided, directed=False)[1].reshape(2, cells)
    part = np.unique(np.minimum(front, back), return_inverse=True)[1]
    return np.where(front < back, 1.0, -1.0), part


def _feet(points: Floats, cell: Ints, sheet: Sheet) -> tuple[Floats, Floats]:
    return find_feet(read_only(points), cell, sheet.quadrics, np.ones(points.shape[1]))

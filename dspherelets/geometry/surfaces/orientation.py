"""Choose the side that the normals point to: upward on terrain, and otherwise outward."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.surfaces.quadrics import find_feet
from dspherelets.geometry.surfaces.scales import Evidence
from dspherelets.geometry.surfaces.sheets import Sheet

# Terrain may have this share of its rows on walls and overhangs. A closed surface has half.
_OVERHANGS = 0.05
_STEEP = 3.0
# The mean normal of a surface that faces one way is longer than this.
_ONE_WAY = 0.2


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

"""The side that normals point to: up from terrain, and otherwise outward.

Links between cells vote on whether their pieces' normals agree. Groups of cells are joined by
the sum of all votes between them, so that one false link at an edge turns nothing over.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, triu
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.surfaces.evidence import Evidence
from dspherelets.geometry.surfaces.sheets import Sheet

# Terrain may have this share of its rows on walls and overhangs. A closed surface has half.
_OVERHANGS = 0.05
_STEEP = 3.0
# A unit normal that rises by less than this is a wall's, and "up" does not tell its side.
_WALL = 0.1
# The mean normal of a surface that faces one way is longer than this.
_ONE_WAY = 0.2
# A cell's vote for a side that is given from outside, beside 1 for a perfect link.
_GIVEN = 0.25
_TINY = np.finfo(float).tiny


class Links(NamedTuple):
    """Votes that the normals of two cells agree, or if negative that they are opposed."""

    first: Ints
    second: Ints
    vote: Floats


class Parts(NamedTuple):
    """Groups of cells whose normals agree once they are multiplied by `sign`."""

    part: Ints  # (cells,)
    sign: Floats  # (cells,)


def is_terrain(sheet: Sheet, evidence: Evidence, sample: Floats, cell: Ints, scale: Floats) -> bool:
    """Say whether the last feature is a function of the others, as a height is.

    Rows in thick cells, such as those of vegetation, are not asked.
    """
    asked = np.unique(sample, axis=0, return_index=True)[1]
    asked = asked[evidence.thin[sheet.nodes[cell[asked]]]]
    if len(asked) < 2:
        return False
    rows, normal = sample[asked] * scale, sheet.feet(sample[asked], cell[asked])[1] / scale
    noise = np.sqrt(evidence.error[sheet.nodes[cell[asked]]]) * scale.max()
    level = np.maximum(np.abs(normal[:, -1]) / np.linalg.norm(normal, axis=1), _WALL)
    apart, pair = KDTree(rows[:, :-1]).query(rows[:, :-1], 2)
    rise = np.abs(rows[pair[:, 0], -1] - rows[pair[:, 1], -1])
    explained = _STEEP * (apart[:, 1] / level + noise[pair].sum(axis=1))
    return bool(np.mean(rise > explained) < _OVERHANGS)


def dips(sheet: Sheet, evidence: Evidence) -> Floats:
    """Return how far the normals of terrain may point down: only a little, on a wall."""
    is_wall = evidence.thin[sheet.nodes] & (np.abs(middles(sheet)[1][:, -1]) < _WALL)
    return np.where(is_wall, 2 * _WALL, 0.0)


def middles(sheet: Sheet) -> tuple[Floats, Floats]:
    """Return the middle of each cell's piece, and the normal there."""
    return sheet.feet(sheet.windows.mean, np.arange(len(sheet.nodes)))


def sides_like(sheet: Sheet, evidence: Evidence, given: Floats) -> Floats:
    """Return ±1 for each cell, so that neighbours agree and on the whole face as `given` does."""
    cells, agreement = len(sheet.nodes), np.sum(middles(sheet)[1] * given, axis=1)
    outside = np.arange(cells), np.full(cells, cells), _GIVEN * agreement**3
    links = Links._make(map(np.append, _touching(sheet, evidence), outside))
    sign = _joined(Parts(np.arange(cells + 1), np.ones(cells + 1)), links).sign
    return np.asarray(sign[:-1] * sign[-1])


def sides(sheet: Sheet, evidence: Evidence, sample: Floats, cell: Ints) -> Floats:
    """Return ±1 for each cell, so that neighbours agree, and open parts with the nearest others.

    Normals then point away from their part's middle, or else up if it mostly faces one way.
    """
    cells = np.arange(len(sheet.nodes))
    cell = np.append(cell, cells)
    points, normals = sheet.feet(np.vstack([sample, sheet.quadrics.point]), cell)
    area = np.exp(np.log(evidence.spectrum[sheet.nodes] / evidence.spectrum[0]).sum(axis=1) / 2)
    area = (area / np.bincount(cell))[cell] + _TINY

    def mean(values: Floats) -> Floats:
        """Average the columns over each part's area."""
        part = parts.part[cell]
        sums = [np.bincount(part, area * column) for column in values.T]
        return np.column_stack(sums) / np.bincount(part, area)[:, None]

    parts = _joined(Parts(cells, np.ones(len(cells))), _touching(sheet, evidence))
    while parts.part.any():
        facing = mean(normals * parts.sign[cell, None])
        areas = np.bincount(parts.part[cell], area).astype(float)
        bridges = _bridges(sheet, parts, facing, areas)
        if not bridges.vote.any():
            break
        parts = _joined(parts, bridges)

    normals *= parts.sign[cell, None]
    offsets = points - mean(points)[parts.part[cell]]
    # Over a closed surface this flux is the enclosed volume, whatever the shape.
    terms = np.sum(normals * offsets, axis=1), np.linalg.norm(offsets, axis=1), normals[:, -1]
    flux, reach, up, level = mean(np.column_stack([*terms, np.abs(normals[:, -1])])).T
    score = flux + reach * np.where(np.abs(up) > _ONE_WAY, up, 0.0)
    is_ground = (level > _WALL / 2) & (np.abs(up) > (1 - 2 * _OVERHANGS) * level)
    score = np.where(is_ground | (score == 0), up, score)
    return parts.sign * np.where(score < 0, -1.0, 1.0)[parts.part]


def _touching(sheet: Sheet, evidence: Evidence) -> Links:
    """Return the links between cells whose pieces meet."""
    neighbors, mean, cells = sheet.neighbors, sheet.windows.mean, len(sheet.nodes)
    pairs = np.column_stack([np.arange(cells).repeat(neighbors.shape[1]), neighbors.ravel()])
    a, b = np.divmod(np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]) @ [cells, 1]), cells)
    radius, noise = sheet.radius, np.sqrt(evidence.error[sheet.nodes])

    # Two votes. Pieces that join smoothly have one normal between them. And along an arc, even
    # around a sharp edge, the normals at the ends are mirror images.
    between = mean[a] + (mean[b] - mean[a]) * (radius[a] / (radius[a] + radius[b]))[:, None]
    (foot, first), (other_foot, second) = sheet.feet(between, a), sheet.feet(between, b)
    point, normal = middles(sheet)
    rise_a, rise_b = _rises(point, normal, a, b)
    votes = np.sum(first * second + normal[a] * normal[b], axis=1) - 2 * rise_a * rise_b

    reach = radius[a] + radius[b]
    apart = np.linalg.norm(mean[a] - mean[b], axis=1) / reach
    gap = np.linalg.norm(foot - other_foot, axis=1) / reach
    rough = (noise[a] + noise[b]) / reach
    # Chance gaps between rows would break a curve, so pieces in line with each other link too.
    near = (apart < 2.5) | ((np.abs(votes) > 1.8) & (gap < 0.1 * apart))
    linked = (np.abs(votes) > 0.5) & near & (gap < 0.45 + 2 * rough)
    doubt = 2 - np.abs(votes) + 2 * (gap + rough) + apart / 10
    return Links(a[linked], b[linked], (np.sign(votes) * np.exp(-3 * doubt))[linked])


def _rises(point: Floats, normal: Floats, a: Ints, b: Ints) -> tuple[Floats, Floats]:
    """Return how far the unit chord from a to b goes along the normal at each end."""
    chord = point[b] - point[a]
    chord /= np.linalg.norm(chord, axis=1, keepdims=True) + _TINY
    return np.sum(chord * normal[a], axis=1), np.sum(chord * normal[b], axis=1)


def _bridges(sheet: Sheet, parts: Parts, facing: Floats, area: Floats) -> Links:
    """Link each open part with the nearest other. `facing` is each part's mean normal."""
    part, sign = parts
    point, normal = middles(sheet)
    distance, nearest = _nearest_strangers(point, part)
    order = np.lexsort((distance, part))
    a = order[np.unique(part[order], return_index=True)[1]]
    b = nearest[a]

    # A closed body knows its own side, and takes in only fragments.
    length = np.linalg.norm(facing, axis=1)
    is_open = length > _ONE_WAY
    linked = is_open & (is_open[part[b]] | (area < _OVERHANGS * area[part[b]]))
    # Parts in line continue each other. Others were seen from one side, or else form a corner.
    rise_a, rise_b = _rises(point, normal, a, b)
    in_line = np.sum(normal[a] * normal[b], axis=1) * (1 - rise_a**2) * (1 - rise_b**2)
    facing = facing / np.maximum(length, _ONE_WAY)[:, None]
    alike = sign[a] * sign[b] * np.sum(facing * facing[part[b]], axis=1)
    votes = in_line + alike / 2 - rise_a * rise_b / 4
    return Links(a[linked], b[linked], votes[linked])


def _nearest_strangers(points: Floats, part: Ints) -> tuple[Floats, Ints]:
    """Return the distance to each point's nearest in another part, and that point."""
    least, nearest = np.full(len(points), np.inf), np.zeros(len(points), np.int64)
    for bit in range(int(part.max()).bit_length()):  # Any two parts differ in some bit.
        ones, zeros = np.flatnonzero(part >> bit & 1), np.flatnonzero(~part >> bit & 1)
        for own, others in (ones, zeros), (zeros, ones):
            distance, found = KDTree(points[others]).query(points[own])
            nearest[own] = np.where(distance < least[own], others[found], nearest[own])
            least[own] = np.minimum(distance, least[own])
    return least, nearest


def _joined(parts: Parts, links: Links) -> Parts:
    """Join each part to the one that it has the clearest sum of votes with, until none is left."""
    part, sign = parts
    while True:
        count, first, second = part.max() + 1, part[links.first], part[links.second]
        votes = links.vote * sign[links.first] * sign[links.second]
        # SciPy 1.15 takes no wider indices.
        ends = np.sort(np.array([first, second], np.int32), axis=0)
        sums = triu(coo_array((votes, tuple(ends)), shape=(count, count)), 1).tocsr()
        sums.eliminate_zeros()
        if not sums.nnz:
            return Parts(part, sign)
        links = Links(*(field[first != second] for field in links))

        # Doubtful pairs wait, since their sums grow as their parts do.
        tree = minimum_spanning_tree(-abs(sums)).tocoo()
        a, b = np.sort([tree.row, tree.col], axis=0).astype(np.int64)
        best = np.zeros(count)
        np.minimum.at(best, np.append(a, b), np.tile(tree.data, 2))
        chosen = (tree.data == best[a]) | (tree.data == best[b])
        chosen &= tree.data <= np.median(tree.data[chosen])
        a, b = a[chosen], b[chosen]

        # With a vertex for each side of each part, the sides that agree are the connected ones.
        flips = count * (sums[a, b] < 0)
        both = np.append(a, a + count), np.append(b + flips, b + count - flips)
        sided = coo_array((np.ones(2 * len(a)), both), shape=(2 * count, 2 * count))
        front, back = connected_components(sided, directed=False)[1].reshape(2, count)
        sign = sign * np.where(front < back, 1.0, -1.0)[part]
        part = np.unique(np.minimum(front, back), return_inverse=True)[1][part]

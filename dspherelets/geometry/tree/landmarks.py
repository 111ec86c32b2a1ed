"""Partitions whose cells have no simple shape: METIS bisections and cover trees.

Both divide the distinct rows of a sample, which then serve as landmarks: any other row
belongs to the leaf of the landmark nearest to it.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.extras import require

#: With fewer, the graph of a randomly sampled curve breaks at the wider gaps.
GRAPH_NEIGHBORS = 16
#: Where noise fills many dimensions, a net would otherwise take in every row of its cell.
MAX_CHILDREN = 64

#: The parent of each node, the landmarks, and the leaf of each landmark.
LandmarkTree = tuple[Ints, Floats, Ints]


def grow_metis(sample: Array, max_depth: int, min_samples_leaf: int, seed: int) -> LandmarkTree:
    """Bisect the sample's neighbour graph recursively, cutting as few edges as possible."""
    require("pymetis", "metis")
    points, counts = _distinct(sample)
    divide = partial(_bisect, points, counts, _neighbor_graph(points), seed)
    return _grow(points, counts, np.arange(len(points)), divide, max_depth, min_samples_leaf)


def grow_cover_tree(
    sample: Array, max_depth: int, min_samples_leaf: int, seed: int
) -> LandmarkTree:
    """Divide each cell among a net that holds its center and has at most half its radius."""
    points, counts = _distinct(sample)
    rows = np.random.default_rng(seed).permutation(len(points))
    center = _distances(points, np.average(points, axis=0, weights=counts)).argmin()
    extent = _distances(points, points[center]).max()
    divide = partial(_cover, points, counts, extent, min_samples_leaf)
    return _grow(points, counts, _led_by(center, rows), divide, max_depth, min_samples_leaf)


def _distinct(sample: Array) -> tuple[Floats, Ints]:
    # Adding zero turns -0.0 into 0.0.
    return np.unique(sample.astype(np.float64) + 0.0, axis=0, return_counts=True)


def _distances(points: Floats, point: Floats) -> Floats:
    return cdist(point[None], points)[0]


def _grow(
    points: Floats,
    counts: Ints,
    root: Ints,
    divide: Callable[[Ints], list[Ints]],
    max_depth: int,
    min_rows: int,
) -> LandmarkTree:
    """Divide cells breadth first, while every child gets at least `min_rows` rows."""
    parent = [-1]
    leaf = np.zeros(len(points), np.int64)
    waiting = deque([(0, 0, root)])
    while waiting:
        node, level, rows = waiting.popleft()
        leaf[rows] = node
        if level == max_depth or len(rows) < 2 or counts[rows].sum() < 2 * min_rows:
            continue
        children = divide(rows)
        if len(children) > 1 and all(counts[child].sum() >= min_rows for child in children):
            for child in children:
                waiting.append((len(parent), level + 1, child))
                parent.append(node)
    return np.array(parent, np.int64), points, leaf


def _neighbor_graph(points: Floats) -> sparse.csr_array:
    """Link each point with its nearest others. A link that both ends choose weighs double."""
    size = len(points)
    ranks = np.arange(1, min(GRAPH_NEIGHBORS + 1, size) + 1)
    heads = KDTree(points).query(points, ranks)[1].ravel()
    tails = np.repeat(np.arange(size), len(ranks))
    apart = heads != tails
    weights = np.ones(apart.sum(), np.int32)
    graph = sparse.csr_array((weights, (tails[apart], heads[apart])), shape=(size, size))
    return graph + graph.T


def _bisect(
    points: Floats, counts: Ints, graph: sparse.csr_array, seed: int, rows: Ints
) -> list[Ints]:
    """Halve a cell. METIS alone would deal out its unconnected parts wherever they lie."""
    points, counts, graph = points[rows], counts[rows], graph[rows][:, rows]
    part = connected_components(graph, directed=False)[1]
    sizes = np.bincount(part, counts)
    main = part == sizes.argmax()
    if main.all():
        side = _metis_sides(graph, counts, seed)
    elif sizes.max() < 0.75 * sizes.sum() or main.sum() == 1:
        side = _sides_of_parts(points, part, sizes)[part]
    else:
        side = np.empty(len(rows), bool)
        side[main] = _metis_sides(graph[main][:, main], counts[main], seed)
        side[~main] = side[main][KDTree(points[main]).query(points[~main])[1]]
    return [rows[~side], rows[side]]


def _metis_sides(graph: sparse.csr_array, counts: Ints, seed: int) -> Array:
    metis = require("pymetis", "metis")
    starts, links, strengths, sizes = (
        np.asarray(each, np.int64) for each in (graph.indptr, graph.indices, graph.data, counts)
    )
    # Release 2025.2 brought the first form, and deprecated the second.
    adjacency = (
        {"adjacency": metis.CSRAdjacency(starts, links)}
        if hasattr(metis, "CSRAdjacency")
        else {"xadj": starts, "adjncy": links}
    )
    _, sides = metis.part_graph(
        2,
        **adjacency,
        vweights=sizes,
        eweights=strengths,
        # Halves may differ by a tenth of the cell, so that the cut can find a narrow place.
        options=metis.Options(seed=seed % 2**31, ufactor=100),
    )
    return np.asarray(sides) == 1


def _sides_of_parts(points: Floats, part: Ints, sizes: Array) -> Array:
    """Order whole parts along the cell's widest feature, and cut nearest to the middle."""
    widest = points[:, points.var(axis=0).argmax()]
    order = np.argsort(np.bincount(part, widest) / np.bincount(part), kind="stable")
    last = np.abs(np.cumsum(sizes[order])[:-1] - sizes.sum() / 2).argmin()
    return np.argsort(order) > last


def _cover(points: Floats, counts: Ints, extent: float, min_rows: int, rows: Ints) -> list[Ints]:
    """Divide a cell, whose first row is its center, by the coarsest net that can divide it."""
    points, counts = points[rows], counts[rows]
    reach = _distances(points, points[0]).max()
    if reach == 0:  # The squares of the differences underflow.
        return [rows]
    radius = extent * 0.5 ** (np.floor(np.log2(extent / reach)) + 1)
    while True:
        net = _net(points, radius)
        centers, nearest = _merge_small(points, counts, net, min_rows)
        if len(centers) > 1 or len(net) == min(len(rows), MAX_CHILDREN) or radius == 0:
            return [_led_by(rows[c], rows[nearest == i]) for i, c in enumerate(centers)]
        radius /= 2


def _net(points: Floats, radius: float) -> Ints:
    """Pick, in order, each point that is farther than `radius` from all picked before it."""
    net: list[int] = []
    uncovered = np.arange(len(points))
    while len(uncovered) and len(net) < MAX_CHILDREN:
        net.append(uncovered[0])
        uncovered = uncovered[_distances(points[uncovered], points[net[-1]]) > radius]
    return np.array(net)


def _merge_small(points: Floats, counts: Ints, net: Ints, min_rows: int) -> tuple[Ints, Ints]:
    """Drop the centers that win too few rows. Return the rest, and each point's nearest."""
    distances = cdist(points, points[net])
    nearest = distances.argmin(axis=1)
    kept = np.arange(len(net))
    while True:
        sizes = np.bincount(nearest, counts, len(net))[kept]
        if sizes.min() >= min_rows:
            return net[kept], np.searchsorted(kept, nearest)
        orphans = nearest == kept[sizes.argmin()]
        kept = np.delete(kept, sizes.argmin())
        nearest[orphans] = kept[distances[orphans][:, kept].argmin(axis=1)]


def _led_by(center: int | np.integer, rows: Ints) -> Ints:
    return np.concatenate([[center], rows[rows != center]])

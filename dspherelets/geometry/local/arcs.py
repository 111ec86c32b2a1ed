"""A neighbour graph whose edges are arcs on local spheres, and its shortest paths."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.local.neighborhoods import Frame, Neighbors, in_batches
from dspherelets.geometry.pieces.spheres import signed_distance

#: A sphere's curvature is believed if it leaves less than these shares of the variance along one
#: of its directions, and of what a plane leaves. Otherwise it may be bent by noise.
_THIN, _BETTER = 0.02, 0.5


def arc_length(chord: Floats, curvature: Floats) -> Floats:
    """Return the length of the arc over a chord. No arc turns by more than half a circle."""
    half_angle = np.arcsin(np.minimum(curvature * chord / 2, 1.0))
    return chord / np.sinc(half_angle / np.pi)


class Graph:
    """The distinct rows of a reference, each linked to its `n_neighbors` nearest others.

    Copies of a row count once: they would crowd out its true neighbours, and cut it off.
    """

    def __init__(
        self, reference: Array, manifold_dim: int, n_neighbors: int, *, spherical: bool
    ) -> None:
        self.tree = KDTree(np.unique(reference.astype(float) + 0.0, axis=0))
        self._manifold_dim, self._k = manifold_dim, min(n_neighbors + 1, self.tree.n)
        self._spherical = spherical and self.tree.n > manifold_dim + 1
        self.values_per_row = self._k * self.tree.m

        neighbors = Neighbors.of(self.tree.data, self.tree, self._k)
        self._curvature = in_batches(self._curvature_of, neighbors.indices, self.values_per_row)
        lengths = self._arcs(neighbors, self._curvature)
        starts = np.arange(0, lengths.size + 1, self._k)
        edges = sparse.csr_array((lengths.ravel(), neighbors.indices.ravel(), starts))
        self.edges = edges.maximum(edges.T)

    def vertices(self, X: Array) -> Ints:
        """Return the vertex that is nearest to each row."""
        return self.tree.query(X)[1]

    def links(self, X: Array) -> Neighbors:
        """Return the edges that would tie each row into the graph."""
        neighbors = Neighbors.of(X, self.tree, self._k)
        arcs = self._arcs(neighbors, self._curvature_of(neighbors.indices))
        return neighbors._replace(distances=arcs)

    def _arcs(self, neighbors: Neighbors, curvature: Floats) -> Floats:
        # The mean over both ends is symmetric, and right to first order where curvature varies.
        between = (curvature[:, None] + self._curvature[neighbors.indices]) / 2
        return arc_length(neighbors.distances, between)

    def _curvature_of(self, indices: Ints) -> Floats:
        if not self._spherical:
            return np.zeros(len(indices))
        rows, weights = self.tree.data.take(indices, axis=0), np.full(indices.shape, 1 / self._k)
        frame = Frame.of(rows, weights, self._manifold_dim + 1)
        sphere, y = frame.sphere(rows, weights), frame.coordinates(rows)
        outside = np.mean(np.sum((rows - frame.rows(y)) ** 2, axis=2), axis=1)
        left = outside + np.mean(signed_distance(sphere, y) ** 2, axis=1)
        along, across = np.mean(y[..., -2:] ** 2, axis=1).T
        believed = left < np.minimum(_THIN * along, _BETTER * (outside + across))
        return np.where(believed, sphere.curvature[:, 0], 0.0)


@dataclass(frozen=True)
class Paths:
    """The shortest paths from some sources to every vertex, and from there to any row."""

    graph: Graph
    lengths: Floats  # (sources, vertices)

    @classmethod
    def leaving(cls, sources: Array, graph: Graph) -> "Paths":
        """Find the paths from `sources` (s, p), which are rows of the graph's reference."""
        return cls(graph, dijkstra(graph.edges, indices=graph.vertices(sources)))

    def __call__(self, X: Array) -> Floats:
        """Return the distance of each row (n, p) from each source, as (n, sources)."""
        return in_batches(self._reach, X, self.graph.values_per_row + len(self.lengths))

    def _reach(self, X: Array) -> Floats:
        chords, nearest = self.graph.tree.query(X)
        distances, outside = self.lengths[:, nearest], np.flatnonzero(chords > 0)
        links = self.graph.links(X[outside])
        shortest = np.full((len(self.lengths), len(outside)), np.inf)
        for arcs, vertices in zip(links.distances.T, links.indices.T, strict=True):
            np.minimum(shortest, self.lengths[:, vertices] + arcs, out=shortest)
        distances[:, outside] = shortest
        return distances.T


def nearest_by_path(graph: Graph, k: int) -> Neighbors:
    """Return the k other vertices that each vertex reaches by the shortest paths."""
    size = graph.tree.n
    reach = graph.tree.query(graph.tree.data, [k + 1])[0][:, 0]
    # A batch shares one limit on its search, so it should hold vertices of like reach.
    order = np.argsort(reach, kind="stable")
    found = in_batches(partial(_nearest_by_path, graph, k, reach), order, size)
    found = found[np.argsort(order)]
    return Neighbors(found[:, :k].copy(), found[:, k:].astype(np.int64))


def _nearest_by_path(graph: Graph, k: int, reach: Floats, sources: Ints) -> Floats:
    """Return k distances and then k vertices for each source."""
    lengths = dijkstra(graph.edges, indices=sources, limit=2 * reach[sources].max())
    for i in np.flatnonzero(np.isfinite(lengths).sum(axis=1) <= k):
        paths = dijkstra(graph.edges, indices=sources[i])
        # A part with too few vertices is filled up from the others, after all of its own.
        chords = cdist(graph.tree.data[sources[i], None], graph.tree.data)[0]
        lengths[i] = np.where(np.isfinite(paths), paths, paths[np.isfinite(paths)].max() + chords)
    lengths[np.arange(len(sources)), sources] = np.inf
    nearest = np.argpartition(lengths, k - 1, axis=1)[:, :k]
    return np.hstack([np.take_along_axis(lengths, nearest, axis=1), nearest])

"""Manifold blurring mean shift, onto local planes (MBMS) or local spheres (SMBMS)."""

from dataclasses import dataclass, replace
from operator import call

import numpy as np
from scipy.spatial import KDTree

from dspherelets.arrays import Array, Floats, Spread
from dspherelets.geometry.local.neighborhoods import Frame, Neighbors, in_batches
from dspherelets.geometry.pieces.spheres import Pieces, signed_distance

#: Thickness over width. Neighbourhoods above the first hold only noise; those below the second
#: show the manifold well.
ROUND, THIN = 0.7, 0.4
_PROBES = 200


@dataclass(frozen=True)
class Step:
    """One iteration, which can move any row as it moved those of the reference."""

    reference: KDTree
    manifold_dim: int
    n_neighbors: int
    blurred: Floats | None = None  # the reference after the MBMS step; None for MBMS itself

    def __call__(self, X: Array) -> Floats:
        """Return rows (n, p) moved onto their local planes or spheres."""
        return in_batches(self._move, X, self.n_neighbors * self.reference.m)

    def _move(self, X: Array) -> Floats:
        neighbors = Neighbors.of(X, self.reference, self.n_neighbors)
        rows, weights = self.reference.data.take(neighbors.indices, axis=0), neighbors.weights()
        if self.blurred is None:
            # Mean shift with its tangential part removed is a projection on the local plane.
            plane = Frame.of(rows, weights, self.manifold_dim)
            return plane.rows(plane.coordinates(X[:, None]))[:, 0]

        # Noise would bend a sphere fitted to the rows themselves. Blurring removes the noise but
        # shrinks the shape, so the blurred rows give the center and the others give the radius.
        blurred = self.blurred.take(neighbors.indices, axis=0)
        frame = Frame.of(blurred, weights, self.manifold_dim + 1)
        sphere = frame.sphere(blurred, weights)
        growth = np.sum(weights * signed_distance(sphere, frame.coordinates(rows)), axis=1)
        return frame.rows(_project(sphere, growth[:, None], frame.coordinates(X[:, None])))[:, 0]


def _project(sphere: Pieces, growth: Floats, y: Floats) -> Floats:
    """Return the nearest point to y on the concentric sphere that is larger by `growth`."""
    outward = sphere.curvature[..., None] * (y - sphere.point) - sphere.normal
    # The center has no nearest point, so any direction will do.
    outward = np.where(outward.any(axis=-1, keepdims=True), outward, -sphere.normal)
    outward /= np.linalg.norm(outward, axis=-1, keepdims=True)
    return y + (growth - signed_distance(sphere, y))[..., None] * outward


def plan_steps(
    reference: Array,
    manifold_dim: int,
    n_neighbors: int,
    n_iter: int,
    *,
    spherical: bool,
    spread: Spread = call,
) -> list[Step]:
    """Denoise the reference (m, p), keeping what each iteration needs to move other rows."""

    def moved(step: Step) -> Floats:
        return spread(lambda rows: (step(rows),), step.reference.data)[0]

    steps: list[Step] = []
    for _ in range(n_iter):
        step = Step(KDTree(moved(steps[-1]) if steps else reference), manifold_dim, n_neighbors)
        steps.append(replace(step, blurred=moved(step)) if spherical else step)
    return steps


def denoise_rows(steps: list[Step], X: Array) -> Floats:
    """Return rows (n, p) after every iteration."""
    for step in steps:
        X = step(X)
    return X


def roundness(reference: Array, manifold_dim: int, n_neighbors: int) -> float:
    """Return a typical neighbourhood's extent along principal axis d + 1 over that along axis d."""
    tree = KDTree(reference)

    def ratios(probes: Array) -> Floats:
        rows = tree.data[Neighbors.of(probes, tree, n_neighbors).indices]
        extents = np.linalg.svd(rows - rows.mean(axis=1, keepdims=True), compute_uv=False)
        width, thickness = extents[:, manifold_dim - 1], extents[:, manifold_dim]
        return thickness / np.where(width > 0, width, 1.0)

    probes = tree.data[:: -(-tree.n // _PROBES)]
    return float(np.median(in_batches(ratios, probes, n_neighbors * tree.m)))


def size_for_thin_neighborhoods(
    reference: Array, manifold_dim: int, n_neighbors: int
) -> int | None:
    """Halve the reference until neighbourhoods reach past the noise. Return its size, if any."""
    rows = np.random.default_rng(0).permutation(reference)
    while len(rows := rows[: len(rows) // 2]) >= 4 * n_neighbors:
        if roundness(rows, manifold_dim, n_neighbors) < THIN:
            return len(rows)
    return None

"""Planes and spheres as one family, and the sums inside each node's frame that determine them.

One sweep over a tile measures them all.
"""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.frames import Cells, Frames
from dspherelets.geometry.cells.moments import Anchors, MomentSums
from dspherelets.geometry.cells.paths import (
    Path,
    add_gram,
    in_frames,
    new_path,
    symmetric,
    width_of,
)
from dspherelets.geometry.kernels.groups import (
    LEFT_OUT,
    TILE,
    TRAINING,
    Groups,
    gather_weights,
    group_rows,
)
from dspherelets.geometry.kernels.jit import summing_kernel
from dspherelets.geometry.kernels.simd import LANES, borrowed, load, root, splat, store
from dspherelets.geometry.pieces.family import Arrays, Family, GroupedRows, Solved
from dspherelets.geometry.pieces.scores import (
    FIRST_CANDIDATE,
    OFF_FRAME,
    ErrorSums,
    Measured,
    ratio,
)
from dspherelets.geometry.pieces.sphere_rows import (
    PEAKS,
    TERMS,
    add_errors,
    choose_pieces,
    decode_rows,
    encode_rows,
    project_rows,
)
from dspherelets.geometry.pieces.spheres import (
    Pieces,
    fit_spheres,
    planes,
    polynomial_of,
    side_by_side,
)
from dspherelets.geometry.tree.routing import Tree


def _pieces(arrays: Arrays) -> Pieces:
    return Pieces(*(arrays[name] for name in Pieces._fields))


def _algebraic_loss(solved: Solved) -> Floats:
    """Return about each candidate's Σ w e inside the frame, from the sums alone."""
    form = np.roll(polynomial_of(_pieces(solved.candidates)), 1, axis=-1)
    return np.einsum("nki,nij,nkj->nk", form, symmetric(solved.sums), form)


class Spheres(Family):
    """The plane, the published sphere, and the best of those and Taubin's sphere."""

    kinds = ("pca", "spca", "best")
    variables = {  # noqa: RUF012
        "point": ("kind frame_axis", "a point on the piece"),
        "normal": ("kind frame_axis", "unit normal there, towards the center"),
        "curvature": ("kind", "1 / radius, 0 for a plane"),
        "center": ("kind feature", "center, NaN for a plane"),
        "radius": ("kind", "radius"),
    }
    derived = ("center", "radius")
    has_sums_in_moments = True

    def coefficients(self, manifold_dim: int) -> int:
        return manifold_dim + 2

    def parameters(self, frames: Frames, pieces: Arrays) -> Ints:
        _, q, p = frames.basis.shape
        return (q + (pieces["curvature"] > 0)) * (p - q + 1)

    def sums_shape(self, manifold_dim: int, n_features: int) -> tuple[int, ...]:
        return manifold_dim + 3, manifold_dim + 3

    def add(self, sums: Floats, rows: GroupedRows, cells: Cells) -> None:
        path = new_path(cells.frames, with_distance=False)
        add_curvature(
            rows.X, width_of(cells.frames), rows.weights, rows.groups, cells.frames, path, sums
        )

    def sums_from_moments(
        self, tree: Tree, anchors: Anchors, moments: MomentSums, cells: Cells
    ) -> Floats:
        return curvature_from_moments(tree, anchors, moments, cells.frames)

    def turn(self, sums: Floats, old: Cells, new: Cells) -> Floats:
        # The rows are taken to lie in the old frame, and ‖y‖² to lose nothing by the turn.
        turned, nodes = np.zeros(sums.shape), np.arange(len(sums))
        _add_turned(width_of(new.frames), sums, old.frames, nodes, turned, new.frames, nodes)
        return turned

    def pool(
        self, old: ErrorSums, new: ErrorSums, before: Solved, after: Solved, exact: bool
    ) -> ErrorSums:
        sums, cells = old.merge(new), after.cells
        terms, q = sums.totals[:, TRAINING], cells.frames.basis.shape[1]
        losses = terms[:, FIRST_CANDIDATE : FIRST_CANDIDATE + len(self.kinds)]
        losses += _algebraic_loss(after) - _algebraic_loss(before)
        if exact:
            off = np.maximum(cells.variance - cells.spectrum[:, :q].sum(axis=1), 0.0) * cells.weight
            off *= q < cells.frames.mean.shape[1]
            losses += (off - terms[:, OFF_FRAME])[:, None]
            terms[:, OFF_FRAME], losses[:, 0] = off, off + cells.spectrum[:, q - 1] * cells.weight
        np.maximum(losses, terms[:, OFF_FRAME, None], out=losses)
        return sums

    def solve(self, sums: Floats, cells: Cells, spread: Spread) -> Arrays:
        return solve_spheres(sums, cells.frames, spread)._asdict()

    def no_errors(self, nodes: int, batches: int) -> ErrorSums:
        return ErrorSums.zeros(nodes, batches, TERMS, PEAKS)

    def measure(self, sums: ErrorSums, rows: GroupedRows, cells: Cells, candidates: Arrays) -> None:
        spheres = polynomial_of(Pieces(*(field[:, 1:] for field in _pieces(candidates)))).copy()
        add_errors(rows.X, rows.weights, rows.groups, cells.frames, spheres, sums)

    def settle(self, candidates: Arrays, sums: ErrorSums, cells: Cells) -> tuple[Arrays, Measured]:
        pieces, measured = choose_pieces(_pieces(candidates), sums)
        return pieces._asdict(), measured

    def derive(self, frames: Frames, pieces: Arrays) -> Arrays:
        point, normal, curvature = _pieces(pieces)
        radius = ratio(np.ones(1), curvature)
        center = frames.mean[:, None] + (point + normal * radius[..., None]) @ frames.basis
        return {"center": center, "radius": np.where(curvature <= 0, np.inf, radius)}

    def errors_from(self, terms: Floats, max_error: Floats, batches: int) -> ErrorSums:
        sums = super().errors_from(terms, max_error, batches)
        # Without the parts of the published sphere's largest error, only its plain bound holds.
        sums.peaks[:, len(self.kinds)] = np.inf
        return sums

    def project(
        self, frames: Frames, pieces: Arrays, X: Array, node: Ints, out: Array, residual: Floats
    ) -> None:
        project_rows(X, node, frames, _pieces(pieces), out, residual)

    def encode(self, frames: Frames, pieces: Arrays, X: Array, node: Ints, out: Floats) -> None:
        # A level past the last stands for the end of each row's path.
        self.encode_levels(frames, pieces, X, node, out[None], first_level=len(frames.parent))

    def encode_levels(
        self, frames: Frames, pieces: Arrays, X: Array, leaf: Ints, out: Array, first_level: int = 0
    ) -> None:
        path = new_path(frames, with_distance=False)
        groups = group_rows(leaf, np.where(leaf < 0, LEFT_OUT, TRAINING).astype(np.int8))
        encode_rows(X, width_of(frames), groups, frames, _pieces(pieces), path, first_level, out)

    def decode(self, frames: Frames, pieces: Arrays, t: Array, node: Ints, out: Floats) -> None:
        decode_rows(t, node, frames, _pieces(pieces), out)


@summing_kernel
def add_curvature(
    X: Array,
    width: int | None,
    weights: Floats,
    groups: Groups,
    frames: Frames,
    path: Path,
    gram: Floats,
) -> None:
    """Add Σ w u uᵀ, with u = (1, y, ‖y‖²), to `gram` for every node on each training row's path."""
    q = frames.basis.shape[1]
    w, terms = np.empty(TILE), np.empty((q + 2, TILE))
    X, weights, groups, frames, path = borrowed((X, weights, groups, frames, path))
    for tile in range(len(groups.leaf)):
        if groups.role[tile] != TRAINING:
            continue
        y = in_frames(X, width, groups, tile, frames, path)
        n = y.shape[2]
        gather_weights(weights, groups, tile, w)
        for i in range(0, n, LANES):
            store(terms, i, root(load(w, i)))
        for level in range(len(y)):
            for i in range(0, n, LANES):
                scale, square = load(terms, i), splat(0.0)
                for j in range(q):
                    along = load(y, (level * q + j) * n + i)
                    store(terms, (j + 1) * TILE + i, scale * along)
                    square += scale * along * along
                store(terms, (q + 1) * TILE + i, square)
            add_gram(terms, n, gram, path.nodes[level])


def curvature_from_moments(
    tree: Tree, anchors: Anchors, moments: MomentSums, frames: Frames
) -> Floats:
    """Return the sums of `add_curvature` without a pass, for frames that span R^p.

    Then u is a linear function of the (t, 1, ‖t‖²) whose products each leaf has summed.
    """
    (nodes, p, _), leaves = frames.basis.shape, tree.leaves()
    order, slots = np.array([p, *range(p), p + 1]), np.arange(len(leaves))
    places = order[:, None] * (p + 2) + order
    products = moments.products.reshape(len(leaves), -1).take(places, axis=1)
    anchored = Frames(slots, anchors.origin, np.tile(np.eye(p), (len(leaves), 1, 1)))
    gram, upwards = np.zeros((nodes, p + 2, p + 2)), np.arange(nodes - 1, 0, -1)
    _add_turned(width_of(frames), products, anchored, slots, gram, frames, leaves)
    _add_turned(width_of(frames), gram, frames, upwards, gram, frames, tree.parent[upwards])
    return gram


@summing_kernel
def _add_turned(
    width: int | None,
    sums: Floats,
    before: Frames,
    source: Ints,
    gram: Floats,
    after: Frames,
    target: Ints,
) -> None:
    """Add each source's sums in turn to its target's, as if they had been taken in that frame."""
    q, p = (3, 3) if width is None else before.basis.shape[1:]
    lift, line = np.zeros((q + 2, q + 2)), np.empty(q + 2)
    lift[0, 0] = lift[q + 1, q + 1] = 1.0
    for i in range(len(source)):
        old, new = np.uint64(source[i]), np.uint64(target[i])
        for b in range(q + 1):
            lift[q + 1, b] = 0.0
        for a in range(q):
            moved = 0.0
            for k in range(p):
                moved += after.basis[new, a, k] * (before.mean[old, k] - after.mean[new, k])
            lift[a + 1, 0] = moved
            lift[q + 1, 0] += moved * moved
            for b in range(q):
                turned = 0.0
                for k in range(p):
                    turned += after.basis[new, a, k] * before.basis[old, b, k]
                lift[a + 1, b + 1] = turned
                lift[q + 1, b + 1] += 2 * moved * turned
        for a in range(q + 2):
            for b in range(q + 2):
                line[b] = lift[a, b] * sums[old, b, b]
                for k in range(b):
                    line[b] += lift[a, k] * sums[old, b, k]
                    line[k] += lift[a, b] * sums[old, b, k]
            for b in range(a + 1):
                value = 0.0
                for k in range(q + 2):
                    value += line[k] * lift[b, k]
                gram[new, a, b] += value


def solve_spheres(gram: Floats, frames: Frames, spread: Spread) -> Pieces:
    """Return each node's candidates, (nodes, 3): the plane, the published sphere and Taubin's."""
    rounding = np.finfo(float).eps * np.sqrt(np.einsum("np,np->n", frames.mean, frames.mean))

    def solve(nodes: Array) -> Pieces:
        spheres = fit_spheres(symmetric(gram.take(nodes, axis=0)), rounding[nodes])
        return side_by_side(planes(len(nodes), frames.basis.shape[1]), *spheres)

    return Pieces(*spread(solve, np.arange(len(gram))))

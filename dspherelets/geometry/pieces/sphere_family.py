"""Planes and spheres as one family, since one sweep over a tile measures them all."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.frames import Cells, Frames
from dspherelets.geometry.cells.moments import Anchors, MomentSums
from dspherelets.geometry.cells.paths import new_path, symmetric
from dspherelets.geometry.kernels.groups import LEFT_OUT, TRAINING, group_rows
from dspherelets.geometry.pieces.curvature import (
    add_curvature,
    curvature_from_moments,
    solve_spheres,
)
from dspherelets.geometry.pieces.family import Arrays, Family, GroupedRows, Solved
from dspherelets.geometry.pieces.measure import PEAKS, TERMS, add_errors, choose_pieces
from dspherelets.geometry.pieces.projection import decode_rows, encode_rows, project_rows
from dspherelets.geometry.pieces.scores import (
    FIRST_CANDIDATE,
    OFF_FRAME,
    ErrorSums,
    Measured,
    ratio,
)
from dspherelets.geometry.pieces.spheres import Pieces, polynomial_of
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
        add_curvature(rows.X, rows.weights, rows.groups, cells.frames, path, sums)

    def sums_from_moments(
        self, tree: Tree, anchors: Anchors, moments: MomentSums, cells: Cells
    ) -> Floats:
        return curvature_from_moments(tree, anchors, moments, cells.frames)

    def turn(self, sums: Floats, old: Cells, new: Cells) -> Floats:
        # The rows are taken to lie in the old frame, and ‖y‖² to lose nothing by the turn.
        before, after, q = old.frames, new.frames, old.frames.basis.shape[1]
        turned = after.basis @ before.basis.swapaxes(1, 2)
        moved = after.basis @ (before.mean - after.mean)[..., None]
        lift = np.tile(np.eye(q + 2), (len(sums), 1, 1))
        lift[:, 1:-1, :1], lift[:, 1:-1, 1:-1] = moved, turned
        lift[:, -1:, :-1] = moved.swapaxes(1, 2) @ np.concatenate([moved, 2 * turned], axis=2)
        return np.tril(lift @ symmetric(sums) @ lift.swapaxes(1, 2))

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
        spheres = polynomial_of(Pieces(*(field[:, 1:] for field in _pieces(candidates))))
        path = new_path(cells.frames, with_distance=True)
        add_errors(rows.X, rows.weights, rows.groups, cells.frames, spheres, path, sums)

    def settle(self, candidates: Arrays, sums: ErrorSums, cells: Cells) -> tuple[Arrays, Measured]:
        pieces, measured = choose_pieces(_pieces(candidates), sums)
        radius = ratio(np.ones(1), pieces.curvature)
        in_frame = pieces.point + pieces.normal * radius[..., None]
        center = cells.frames.mean[:, None] + in_frame @ cells.frames.basis
        derived = {"center": center, "radius": np.where(radius > 0, radius, np.inf)}
        return pieces._asdict() | derived, measured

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
        encode_rows(X, groups, frames, _pieces(pieces), path, first_level, out)

    def decode(self, frames: Frames, pieces: Arrays, t: Array, node: Ints, out: Floats) -> None:
        decode_rows(t, node, frames, _pieces(pieces), out)

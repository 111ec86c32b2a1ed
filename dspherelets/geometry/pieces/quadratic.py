"""The family of quadratic patches, which follow any curvature."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.frames import Cells, Frames
from dspherelets.geometry.kernels.groups import LEFT_OUT, TRAINING, group_rows
from dspherelets.geometry.pieces.family import Arrays, Family, GroupedRows
from dspherelets.geometry.pieces.quadratic_fit import (
    add_sums,
    fit_patches,
    multiplied_axes,
    term_count,
    turned,
    with_ancestors,
)
from dspherelets.geometry.pieces.quadratic_rows import (
    Patches,
    add_errors,
    decode_rows,
    encode_rows,
    new_wide_path,
)
from dspherelets.geometry.pieces.scores import ErrorSums

#: A node's sums grow as d⁴. At this d they take about 230 kB.
MOST_DIMENSIONS = 16
# The normal axes that a sketch of wide data holds.
_SKETCHED_NORMALS = 17


class Quadratics(Family):
    """Graphs of polynomials of degree two over each cell's plane."""

    kinds = ("quadratic",)
    variables = {  # noqa: RUF012
        "patch_axes": ("further_axis feature", "normal axes that follow the frame's last"),
        "patch_offset": ("normal_axis", "height of the patch over the origin"),
        "patch_slope": ("normal_axis tangent_axis", "gradient of the height there"),
        "patch_hessian": ("normal_axis tangent_axis second_tangent_axis", "second derivatives"),
        "patch_extent": ("tangent_axis", "half-width beyond which the patch runs straight"),
    }

    def coefficients(self, manifold_dim: int) -> int:
        return (manifold_dim + 1) * (manifold_dim + 2) // 2

    def refusal(self, manifold_dim: int, n_features: int) -> str:
        if manifold_dim <= MOST_DIMENSIONS:
            return ""
        return (
            f"Quadratic pieces of dimension {manifold_dim} would have "
            f"{self.coefficients(manifold_dim)} coefficients for each feature. They are limited "
            f"to a `manifold_dim` of {MOST_DIMENSIONS}. Lower it, or leave out `kinds`."
        )

    def further_axes(self, manifold_dim: int, n_features: int) -> int:
        # Each second derivative points one way, so a smooth manifold bends in no more directions.
        normals = min(n_features - manifold_dim, manifold_dim * (manifold_dim + 1) // 2)
        may_be_sketched = n_features > 2 * (manifold_dim + _SKETCHED_NORMALS)
        return (min(normals, _SKETCHED_NORMALS) if may_be_sketched else normals) - 1

    def parameters(self, frames: Frames, pieces: Arrays) -> Ints:
        nodes, r, d = pieces["patch_slope"].shape
        normals = frames.mean.shape[1] - d
        # The second derivatives are a matrix of rank r, with a row for each product.
        return np.full((nodes, 1), (d + 1) * normals + r * (d * (d + 1) // 2 + normals - r))

    def sums_shape(self, manifold_dim: int, n_features: int) -> tuple[int, ...]:
        axes = manifold_dim + 1 + self.further_axes(manifold_dim, n_features)
        return (term_count(manifold_dim, axes, n_features),) * 2

    def add(self, sums: Floats, rows: GroupedRows, cells: Cells) -> None:
        _, q, p = cells.frames.basis.shape
        path = new_wide_path(cells.frames, cells.further_axes, ancestors=p > q)
        add_sums(rows.X, rows.weights, rows.groups, path, multiplied_axes(q - 1, p), sums)

    def turn(self, sums: Floats, old: Cells, new: Cells) -> Floats:
        shift, d = old.frames.mean - new.frames.mean, old.frames.basis.shape[1] - 1
        axes = (np.hstack([cells.frames.basis, cells.further_axes]) for cells in (old, new))
        return turned(sums, shift, next(axes), next(axes), d)

    def solve(self, sums: Floats, cells: Cells, spread: Spread) -> Arrays:
        _, q, p = cells.frames.basis.shape
        sums, axes = with_ancestors(sums, cells.frames, q - 1), q + cells.further_axes.shape[1]
        rounding = np.finfo(float).eps * np.linalg.norm(cells.frames.mean, axis=1)
        patches = spread(
            lambda nodes: fit_patches(sums[nodes], q - 1, axes, p, rounding[nodes]),
            np.arange(len(sums)),
        )
        return dict(zip(self.variables, (cells.further_axes, *patches), strict=True))

    def measure(self, sums: ErrorSums, rows: GroupedRows, cells: Cells, candidates: Arrays) -> None:
        if rows.observed is not None:
            return super().measure(sums, rows, cells, candidates)
        path = new_wide_path(cells.frames, cells.further_axes, ancestors=True, with_distance=True)
        return add_errors(rows.X, rows.weights, rows.groups, path, patches_of(candidates), sums)

    def project(
        self, frames: Frames, pieces: Arrays, X: Array, node: Ints, out: Array, residual: Floats
    ) -> None:
        t, nearest = np.empty((len(X), frames.basis.shape[1] - 1)), np.full(X.shape, np.nan)
        self.encode(frames, pieces, X, node, t)
        self.decode(frames, pieces, t, node, nearest)
        np.copyto(out, nearest, where=node[:, None] >= 0)
        nearest -= X
        np.copyto(residual, np.sqrt(np.einsum("ij,ij->i", nearest, nearest)), where=node >= 0)

    def encode(self, frames: Frames, pieces: Arrays, X: Array, node: Ints, out: Floats) -> None:
        groups = group_rows(node, np.where(node < 0, LEFT_OUT, TRAINING).astype(np.int8))
        path = new_wide_path(frames, pieces["patch_axes"], ancestors=False)
        encode_rows(X, groups, path, patches_of(pieces), out)

    def decode(self, frames: Frames, pieces: Arrays, t: Array, node: Ints, out: Floats) -> None:
        decode_rows(t, node, frames, pieces["patch_axes"], patches_of(pieces), out)


def patches_of(pieces: Arrays) -> Patches:
    """Return the patches among a model's variables."""
    return Patches(*(pieces[f"patch_{name}"] for name in Patches._fields))

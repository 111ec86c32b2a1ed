"""A model's tangents, normals, curvatures and signed distances at given rows."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.spatial import KDTree

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.kernels.products import multiply
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.pieces.quadratic import Quadratics
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.surfaces.quadrics import (
    PatchShapes,
    Shapes,
    SphereShapes,
    across,
    blend,
    find_feet,
)
from dspherelets.geometry.surfaces.quantities import QUANTITIES
from dspherelets.geometry.surfaces.sheets import (
    CURVATURE,
    DIRECTION,
    POSITION,
    Evidence,
    Sheet,
    choose_cut,
    is_terrain,
    sides,
)
from dspherelets.geometry.tree.cuts import covering
from dspherelets.geometry.tree.routing import Tree

# Rows are taken in runs whose largest array has about this many numbers.
_RUN_VALUES = 2**18
# In root-mean-square radii of its cell. No row of a convex, evenly filled cell is this far out.
_FAR = 3.0


class Surface:
    """Gives `QUANTITIES` in the input's units, which are the fitted ones times `scale`.

    `pieces` are those of one kind, `mse` their training errors, `nodes` the stored variables of
    the nodes and `sample` the stored rows. Without a `cut`, each quantity gets its own.
    """

    def __init__(
        self,
        scale: Floats,
        tree: Tree,
        pieces: NodePieces,
        mse: Floats,
        nodes: Mapping[str, Array],
        sample: Array,
        cut: Ints | None = None,
    ) -> None:
        _, q, p = pieces.frames.basis.shape
        quadratic = isinstance(pieces.family, Quadratics)
        self.manifold_dim = q - 1
        rows, spectrum = nodes["rows"] - nodes["test_rows"], nodes["spectrum"][:, : q - 1]
        coefficients = pieces.family.coefficients(q - 1)
        evidence = Evidence.of(rows, spectrum, mse, p - q + 1, coefficients)
        turn = None
        if quadratic:
            hessian = pieces.arrays["patch_hessian"]
            turn = np.sqrt(np.einsum("njab,nb->n", hessian**2, evidence.spectrum))
        aims = (POSITION, None), (DIRECTION, None), (CURVATURE, turn)
        #: The cuts of position, direction and curvature.
        self.cuts = [choose_cut(tree, evidence, *aim) if cut is None else cut for aim in aims]
        shapes: Shapes = PatchShapes(pieces) if quadratic else SphereShapes(pieces)
        self._measure: _Cellwise | _Blended
        if p > q:
            covers = [covering(tree.parent, tree.level, cut) for cut in self.cuts[1:]]
            self._measure = _Cellwise(shapes, scale, *covers)
        else:
            quadrics = shapes.quadrics()
            sheets = [Sheet.of(tree, pieces.frames, quadrics, evidence, cut) for cut in self.cuts]
            sample = read_only(sample.astype(float))
            self._measure = _Blended(tree, scale, sheets, evidence, sample, quadratic)

    def __call__(self, X: Array, leaf: Ints, names: Collection[str]) -> dict[str, Floats]:
        """Return some quantities of rows in fitted coordinates; NaN where their leaf is -1."""
        sizes = {"manifold_axis": self.manifold_dim, "feature": X.shape[1]}
        out = {
            name: np.full((len(X), *(sizes[dim] for dim in QUANTITIES[name].dims)), np.nan)
            for name in names
        }
        placed = np.flatnonzero(leaf >= 0)
        run = max(64, _RUN_VALUES // (X.shape[1] * (self.manifold_dim + 1)))
        for start in range(0, len(placed), run):
            rows = placed[start : start + run]
            found = self._measure(read_only(X[rows].astype(float, copy=False)), leaf[rows], names)
            for name, array in out.items():
                array[rows] = found[name]
        return out


class _Cellwise:
    """Measures a manifold with several normal directions on the piece of each row's cell."""

    def __init__(self, shapes: Shapes, scale: Floats, direction: Ints, curvature: Ints) -> None:
        """`direction` and `curvature` give each leaf's node in those cuts."""
        self.shapes, self.direction, self.curvature = shapes, direction, curvature
        self.nodes = np.union1d(direction, curvature).clip(0)
        # In an orthonormal basis of its piece's span, a row takes a few numbers and not p.
        basis, triangle = np.linalg.qr((shapes.axes(self.nodes) * scale).mT)
        self.basis, self.stretch = np.ascontiguousarray(basis.mT), triangle.mT

    def __call__(self, X: Floats, leaf: Ints, names: Collection[str]) -> dict[str, Floats]:
        found = {}
        if "tangents" in names:
            node = self.direction[leaf]
            slot = np.searchsorted(self.nodes, node)
            first = _orthonormal(self.shapes.derivatives(X, node)[0] @ self.stretch[slot])[0]
            found["tangents"] = out = np.empty((*first.shape[:2], X.shape[1]))
            _combine(np.ascontiguousarray(first), self.basis, slot, out)
        if "mean_curvature" in names:
            node = self.curvature[leaf]
            stretch = self.stretch[np.searchsorted(self.nodes, node)]
            first, second, axes = self.shapes.derivatives(X, node)
            tangents, change = _orthonormal(first @ stretch)
            trace = np.einsum("njab,nab->nj", second, change.swapaxes(1, 2) @ change)
            vector = trace[:, None] @ axes @ stretch / first.shape[1]
            vector -= vector @ tangents.swapaxes(1, 2) @ tangents
            found["mean_curvature"] = np.linalg.norm(vector[:, 0], axis=1)
        return found


@kernel
def _combine(weights: Floats, basis: Floats, slot: Ints, out: Floats) -> None:
    for i in range(len(out)):
        multiply(weights[i], basis[slot[i]], out[i])


def _orthonormal(vectors: Floats) -> tuple[Floats, Floats]:
    """Return what Gram-Schmidt makes of rows (n, d, p), and the matrices that do it."""
    basis, triangle = np.linalg.qr(vectors.swapaxes(1, 2))
    sign = np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, :, None]
    return sign * basis.swapaxes(1, 2), sign * np.linalg.inv(triangle).swapaxes(1, 2)


class _Blended:
    """Measures a hypersurface on a blend of the pieces near each row."""

    def __init__(
        self,
        tree: Tree,
        scale: Floats,
        sheets: list[Sheet],
        evidence: Evidence,
        sample: Floats,
        principal: bool,
    ) -> None:
        self.tree, self.scale, self.principal = tree, scale, principal
        self.position, self.direction, self.curvature = sheets
        self.means = KDTree(self.position.windows.mean * scale)
        cell = self.direction.cell_of[tree.route(sample)]
        terrain = is_terrain(sample, self.direction.nodes[cell], evidence, scale)
        self.side = None if terrain else sides(self.direction, evidence, sample, cell)

    def __call__(self, X: Floats, leaf: Ints, names: Collection[str]) -> dict[str, Floats]:
        feet, leaf = self._feet(X, leaf)
        normal = self._normals(feet, leaf)
        stretch = np.linalg.norm(normal / self.scale, axis=1)
        found = {"normal": normal / self.scale / stretch[:, None]}
        if "signed_distance" in names:
            height = _blend(self.position, feet, normal, leaf)[1]
            found["signed_distance"] = (np.sum((X - feet) * normal, axis=1) + height) / stretch
        if {"tangents", "mean_curvature", "principal_curvatures"}.isdisjoint(names):
            return found

        bends = np.zeros((*X.shape, X.shape[1]))
        _blend(self.curvature, feet, normal, leaf, bends)
        tangents = across(found["normal"])
        fitted = tangents / self.scale
        shape = fitted @ bends @ fitted.swapaxes(1, 2) / stretch[:, None, None]
        curvatures, directions = np.linalg.eigh(shape)
        if self.principal:
            tangents = directions[..., ::-1].swapaxes(1, 2) @ tangents
            tangents *= np.where(tangents @ np.cos(np.arange(X.shape[1])) < 0, -1, 1)[..., None]
        return found | {
            "tangents": tangents,
            "mean_curvature": curvatures.mean(axis=1),
            "principal_curvatures": curvatures[:, ::-1],
        }

    def _feet(self, X: Floats, leaf: Ints) -> tuple[Floats, Ints]:
        """Return each row's nearest point on a piece, and the leaf to look around."""
        sheet = self.position
        cell = sheet.cell_of[leaf]
        # Away from the surface, the tree's cuts may lead to a distant part of it.
        far = np.linalg.norm(X - sheet.windows.mean[cell], axis=1) > _FAR * sheet.radius[cell]
        outside, metric = read_only(X[far]), self.scale**-2.0
        cell[far] = self.means.query(outside * self.scale)[1]
        for _ in range(2):  # The nearest mean's piece may lead into another cell.
            leaf[far] = self.tree.route(
                read_only(find_feet(outside, cell[far], sheet.quadrics, metric)[0])
            )
            cell[far] = sheet.cell_of[leaf[far]]
        feet = find_feet(X, cell, sheet.quadrics, metric)[0]
        return feet, leaf

    def _normals(self, feet: Floats, leaf: Ints) -> Floats:
        cell = self.direction.cell_of[leaf]
        own = find_feet(read_only(feet), cell, self.direction.quadrics, np.ones(feet.shape[1]))[1]
        normal = _blend(self.direction, feet, own, leaf)[0]
        side = np.where(normal[:, -1] < 0, -1.0, 1.0) if self.side is None else self.side[cell]
        return normal * side[:, None]


def _blend(
    sheet: Sheet, feet: Floats, facing: Floats, leaf: Ints, bends: Floats | None = None
) -> tuple[Floats, Floats]:
    bends = np.empty((0, 0, 0)) if bends is None else bends
    return blend(feet, facing, sheet.cell_of[leaf], sheet.quadrics, sheet.windows, bends)

"""A model's tangents, normals, curvatures and signed distances at given rows."""

from collections.abc import Collection

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.kernels.products import multiply
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.quadratic import Quadratics
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.surfaces.copies import count_copies
from dspherelets.geometry.surfaces.evidence import (
    CURVATURE,
    DIRECTION,
    POSITION,
    Evidence,
    choose_cut,
)
from dspherelets.geometry.surfaces.hypersurface import Hypersurface, Toward
from dspherelets.geometry.surfaces.quadrics import PatchShapes, Shapes, SphereShapes
from dspherelets.geometry.surfaces.quantities import QUANTITIES
from dspherelets.geometry.tree.cuts import covering

# Rows are taken in runs whose largest array has about this many numbers.
_RUN_VALUES = 2**18


class Surface:
    """Gives `QUANTITIES` in the input's units, which are the fitted ones times `scale`.

    `sample` holds some training rows. Without a `cut`, each quantity is measured at its own
    scale. The surface of a branch takes its sides from that of the `trunk`.
    """

    def __init__(
        self,
        scale: Floats,
        nodes: Nodes,
        kind: str,
        sample: Array,
        cut: Ints | None = None,
        trunk: "Surface | None" = None,
    ) -> None:
        tree, pieces, stats = nodes.tree, nodes.of_kind(kind), nodes.stats
        self.manifold_dim = d = nodes.manifold_dim
        sample, rows = read_only(sample.astype(float)), stats.fitted_rows
        evidence = Evidence.of(
            tree,
            rows,
            count_copies(tree, rows, sample),
            stats.spectrum[:, : d + 1],
            nodes.by_kind("train_mse", kind),
            len(scale) - d,
            pieces.family.coefficients(d),
        )
        shapes: Shapes = SphereShapes(pieces)
        turn = None
        if isinstance(pieces.family, Quadratics):
            shapes, hessian = PatchShapes(pieces), pieces.arrays["patch_hessian"]
            turn = np.sqrt(np.einsum("njab,nb->n", hessian**2, evidence.spectrum))
        aims = (POSITION, None), (DIRECTION, None), (CURVATURE, turn)
        #: The cuts of position, direction and curvature.
        self.cuts = [choose_cut(tree, evidence, *aim) if cut is None else cut for aim in aims]

        self._measure: _Cellwise | Hypersurface
        if len(scale) > d + 1:
            covers = [covering(tree.parent, tree.level, cut) for cut in self.cuts[1:]]
            self._measure = _Cellwise(shapes, scale, *covers)
            return
        if cut is not None:
            evidence = evidence._replace(source=np.arange(len(rows)))
        self._measure = surface = Hypersurface(
            nodes, scale, shapes.quadrics(), evidence, self.cuts, turn is not None, cut is None
        )
        if trunk is None:
            surface.orient(evidence, sample)
        else:
            assert isinstance(trunk._measure, Hypersurface)
            surface.orient_like(evidence, trunk._measure)

    def __call__(
        self, X: Array, leaf: Ints, names: Collection[str], toward: Toward = None
    ) -> dict[str, Floats]:
        """Return some quantities of rows in fitted coordinates; NaN where their leaf is -1."""
        sizes = {"manifold_axis": self.manifold_dim, "feature": X.shape[1]}
        out = {
            name: np.empty((len(X), *(sizes[dim] for dim in QUANTITIES[name].dims)))
            for name in names
        }
        for array in out.values():
            array[leaf < 0] = np.nan
        placed = np.argsort(leaf)[np.count_nonzero(leaf < 0) :]  # A leaf's rows share their work.
        run = max(64, _RUN_VALUES // (X.shape[1] * (self.manifold_dim + 1)))
        for start in range(0, len(placed), run):
            rows = placed[start : start + run]
            taken = read_only(X.take(rows, axis=0).astype(float, copy=False))
            found = self._measure(taken, leaf[rows], names, toward)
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

    def __call__(
        self, X: Floats, leaf: Ints, names: Collection[str], _: Toward
    ) -> dict[str, Floats]:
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

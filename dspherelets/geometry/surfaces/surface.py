"""A model's tangents, normals, curvatures and signed distances at given rows."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.quadratic import Quadratics
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.surfaces.cellwise import Cellwise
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
from dspherelets.sorting import stable_order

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

        self._measure: Cellwise | Hypersurface
        if len(scale) > d + 1:
            covers = [covering(tree.parent, tree.level, cut) for cut in self.cuts[1:]]
            self._measure = Cellwise(shapes, scale, *covers)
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
        self,
        X: Array,
        leaf: Ints,
        names: Collection[str],
        toward: Toward = None,
        room: Mapping[str, Array] | None = None,
    ) -> dict[str, Floats]:
        """Return some quantities of rows in fitted coordinates; NaN where their leaf is -1.

        They are made in `room`, where that has float64 of their size.
        """
        sizes, out = {"manifold_axis": self.manifold_dim, "feature": X.shape[1]}, {}
        for name in names:
            shape = len(X), *(sizes[dim] for dim in QUANTITIES[name].dims)
            given = (room or {}).get(name, np.empty(0))
            fits = (given.size, given.dtype) == (math.prod(shape), float)
            out[name] = given.reshape(shape) if fits else np.empty(shape)
            out[name][leaf < 0] = np.nan
        # A leaf's rows share their work.
        placed = stable_order(leaf)[np.count_nonzero(leaf < 0) :]
        run = max(64, _RUN_VALUES // self._measure.row_values)
        for start in range(0, len(placed), run):
            rows = placed[start : start + run]
            taken = read_only(X.take(rows, axis=0).astype(float, copy=False))
            self._measure.write(taken, leaf[rows], toward, out, rows)
        return out

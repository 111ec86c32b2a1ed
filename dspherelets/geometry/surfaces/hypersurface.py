"""Measures a surface with two sides, on a blend of the pieces near each row."""

from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.eigen import leading_eigenpairs
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.rows.features import read_only
from dspherelets.geometry.surfaces import orientation
from dspherelets.geometry.surfaces.evidence import Evidence
from dspherelets.geometry.surfaces.neighborhoods import Neighborhoods
from dspherelets.geometry.surfaces.quadrics import Quadrics, across, find_feet
from dspherelets.geometry.surfaces.sheets import Sheet

#: What normals face: the last feature's growth, a point in fitted coordinates, or their own side.
Toward = Literal["up"] | Floats | None

# In root-mean-square radii of its cell. No row of a convex, evenly filled cell is this far out.
_FAR = 3.0
# A row within this many standard deviations of the surface may be one of its own.
_ON_SURFACE = 6.0
# A sphere on a saddle or a ridge may fit well and still tilt, so it counts only where it is exact.
_DOUBT_OF_SPHERES = 200


class Hypersurface:
    """Has a sheet for each of `cuts`. Call `orient` or `orient_like` before measuring.

    `principal` says that the pieces have a curvature for each direction. A scan's normals come
    from neighbourhoods if the scale is `free`.
    """

    def __init__(
        self,
        nodes: Nodes,
        scale: Floats,
        quadrics: Quadrics,
        evidence: Evidence,
        cuts: list[Ints],
        principal: bool,
        free: bool,
    ) -> None:
        self.tree, self.scale, self.principal = nodes.tree, scale, principal
        fitted = nodes.tree, nodes.frames, quadrics, evidence
        self.position, self.direction, self.curvature = (Sheet.of(*fitted, cut) for cut in cuts)
        self.means = KDTree(self.position.windows.mean * scale)
        self.near = Neighborhoods.of(*fitted) if free and len(scale) == 3 else None
        self.doubt = evidence.doubt[self.direction.nodes] * (1 if principal else _DOUBT_OF_SPHERES)
        #: The size of the largest array that a row needs.
        self.row_values = len(scale) ** 2
        self.is_terrain = False
        self.side = np.ones(len(self.doubt))
        #: How far each cell's unit normals may point down.
        self.dip = np.full(len(self.doubt), np.inf)

    def orient(self, evidence: Evidence, sample: Floats) -> None:
        """Choose the sides from the surface's own shape."""
        sheet = self.direction
        cell = sheet.cell_of[self.tree.route(sample)]
        if orientation.is_terrain(sheet, evidence, sample, cell, self.scale):
            self._orient_upward(evidence)
        else:
            self.side = orientation.sides(sheet, evidence, sample, cell)

    def orient_like(self, evidence: Evidence, trunk: "Hypersurface") -> None:
        """Take the sides from a coarser surface of the same rows."""
        if trunk.is_terrain:
            self._orient_upward(evidence)
            return
        points = read_only(orientation.middles(self.direction)[0])
        cell = trunk.direction.cell_of[trunk.tree.route(points)]
        given = trunk.direction.feet(points, cell)[1] * trunk.side[cell, None]
        self.side = orientation.sides_like(self.direction, evidence, given)

    def _orient_upward(self, evidence: Evidence) -> None:
        self.is_terrain, self.dip = True, orientation.dips(self.direction, evidence)
        if self.dip.any():
            self.side = orientation.sides_like(
                self.direction, evidence, np.eye(len(self.scale))[-1]
            )

    def write(
        self, X: Floats, leaf: Ints, toward: Toward, out: Mapping[str, Floats], at: Ints
    ) -> None:
        """Put the quantities of X in the rows `at` of `out`."""
        found = self._measured(X, leaf, out, toward)
        for name, array in out.items():
            array[at] = found[name]

    def _measured(
        self, X: Floats, leaf: Ints, names: Collection[str], toward: Toward
    ) -> dict[str, Floats]:
        feet, leaf = self._feet(X, leaf)
        normal = self._normals(X, feet, leaf)
        normal *= np.where(self._facing(X, normal, leaf, toward) < 0, -1.0, 1.0)[:, None]
        stretch = _lengths(normal / self.scale)
        found = {"normal": normal / self.scale / stretch[:, None]}
        if not {"signed_distance", "signed_distance_std"}.isdisjoint(names):
            _, height, deviation, _ = self.position.blend(feet, normal, leaf)
            found["signed_distance"] = (np.sum((X - feet) * normal, axis=1) + height) / stretch
            found["signed_distance_std"] = deviation / stretch
        if {"tangents", "mean_curvature", "principal_curvatures"}.isdisjoint(names):
            return found

        bends = self.curvature.blend(feet, normal, leaf, with_bend=True).bend
        tangents = across(found["normal"])
        fitted = tangents / self.scale
        shape = fitted @ bends @ fitted.swapaxes(1, 2) / stretch[:, None, None]
        curvatures, directions = leading_eigenpairs(shape, shape.shape[1])
        if self.principal:
            tangents = directions @ tangents
            tangents *= np.where(tangents @ np.cos(np.arange(X.shape[1])) < 0, -1, 1)[..., None]
        return found | {
            "tangents": tangents,
            "mean_curvature": curvatures.mean(axis=1),
            "principal_curvatures": curvatures,
        }

    def _feet(self, X: Floats, leaf: Ints) -> tuple[Floats, Ints]:
        """Return each row's nearest point on a piece, and the leaf to look around."""
        sheet = self.position
        cell = sheet.cell_of[leaf]
        # Away from the surface, the tree's cuts may lead to a distant part of it.
        far = _lengths(X - sheet.windows.mean[cell]) > _FAR * sheet.radius[cell]
        outside, metric = read_only(X[far]), self.scale**-2.0
        cell[far] = self.means.query(outside * self.scale)[1]
        for _ in range(2):  # The nearest mean's piece may lead into another cell.
            leaf[far] = self.tree.route(
                read_only(find_feet(outside, cell[far], sheet.quadrics, metric)[0])
            )
            cell[far] = sheet.cell_of[leaf[far]]
        return find_feet(X, cell, sheet.quadrics, metric)[0], leaf

    def _normals(self, X: Floats, feet: Floats, leaf: Ints) -> Floats:
        cell = self.direction.cell_of[leaf]
        own = self.direction.feet(feet, cell)[1] * self.side[cell, None]
        normal = self.direction.blend(feet, own, leaf).normal
        if self.near is None:
            return normal
        # At an edge, a row knows its face better than its foot does.
        scatter = self.position.windows.scatter[self.position.cell_of[leaf]]
        is_on = _lengths(X - feet) < _ON_SURFACE * np.sqrt(scatter)
        return self.near.normals(np.where(is_on[:, None], X, feet), leaf, normal, self.doubt[cell])

    def _facing(self, X: Floats, normal: Floats, leaf: Ints, toward: Toward) -> Floats:
        """Return a number that is negative where a normal must be turned over."""
        if toward is None:
            return normal[:, -1] + self.dip[self.direction.cell_of[leaf]]
        return normal[:, -1] if isinstance(toward, str) else np.sum((toward - X) * normal, axis=1)


def _lengths(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))

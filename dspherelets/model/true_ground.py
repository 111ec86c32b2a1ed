"""What was measured on a chart of the Earth, as it is on the ground: east, north and up."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.rows.features import Features
from dspherelets.model.row_output import Query
from dspherelets.sources.space.mapping import Ground

_ALONG_NORMAL = ("signed_distance", "signed_distance_std")
_CURVATURES = ("mean_curvature", "principal_curvatures")


def measured_on_ground(surface: Any, query: Query) -> Any:
    """Return what is called as a `Surface` is, and undoes the chart of a model that has one."""
    ground, nodes, features = query.ground, query.region.nodes, query.region.fit.features
    if ground is None or ground.chart is None:
        return surface
    return _OnGround(surface, ground, features, len(features.scale) == nodes.manifold_dim + 1)


class _OnGround(NamedTuple):
    surface: Any
    ground: Ground
    features: Features
    is_sided: bool

    def __call__(
        self, X: Array, leaf: Ints, names: Collection[str], *more: Any
    ) -> dict[str, Floats]:
        needed = {*names, *["normal"] * self.is_sided}
        if self.is_sided and not needed.isdisjoint([*_CURVATURES, "tangents"]):
            needed |= {"mean_curvature", "tangents"}
        used = np.flatnonzero(self.features.used)
        flat = np.searchsorted(used, self.ground.columns[:2])
        x, y = (X * self.features.scale + self.features.offset)[:, flat].T
        assert self.ground.chart
        stretch = np.tile(np.eye(len(used)), (len(X), 1, 1))
        stretch[:, flat[:, None], flat] = self.ground.chart.stretch(*np.nan_to_num([x, y]))
        return unstretched(self.surface(X, leaf, needed, *more), stretch)


def unstretched(found: Mapping[str, Floats], stretch: Floats) -> dict[str, Floats]:
    """Return a surface's true quantities, from those where each true step is `stretch` @ step."""
    true, steepening = dict(found), np.ones(len(stretch))
    if "normal" in found:
        normal = np.einsum("ni,nij->nj", found["normal"], stretch)
        steepening = np.linalg.norm(normal, axis=1)
        true["normal"] = normal / steepening[:, None]
        true |= {name: found[name] / steepening for name in _ALONG_NORMAL if name in found}
    if "tangents" in found:
        known = np.isfinite(found["tangents"]).all(axis=(1, 2))
        part = {name: values[known] for name, values in found.items()}
        for name, values in _bends(part, stretch[known], steepening[known]).items():
            true[name] = np.full_like(found[name], np.nan)
            true[name][known] = values
    return true


def _bends(found: Mapping[str, Floats], stretch: Floats, steepening: Floats) -> dict[str, Floats]:
    """Return the tangents, and the curvatures of a hypersurface."""
    steps = np.linalg.solve(stretch, found["tangents"].mT).mT
    orthonormal = np.linalg.inv(np.linalg.cholesky(steps @ steps.mT))
    tangents = orthonormal @ steps
    if "normal" not in found:
        return {"tangents": tangents}
    along = found.get("principal_curvatures", found["mean_curvature"][:, None])
    shape = orthonormal * (along / steepening[:, None])[:, None] @ orthonormal.mT
    mean = np.trace(shape, axis1=1, axis2=2) / shape.shape[1]
    if "principal_curvatures" not in found:
        return {"tangents": tangents, "mean_curvature": mean}
    curvatures, directions = np.linalg.eigh(np.nan_to_num(shape))
    return {
        "tangents": directions[..., ::-1].mT @ tangents,
        "mean_curvature": mean,
        "principal_curvatures": np.where(np.isnan(along), np.nan, curvatures[:, ::-1]),
    }

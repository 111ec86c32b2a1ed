"""The per-row outputs that describe the fitted surface: tangents, normals and curvatures."""

import math
from collections.abc import Collection
from functools import partial
from numbers import Real
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Array, Ints
from dspherelets.exceptions import SettingError
from dspherelets.geometry.surfaces.quantities import QUANTITIES, SIDED, lacking
from dspherelets.model.cuts import nodes_of
from dspherelets.model.projector import PlacedRows
from dspherelets.model.region import Region
from dspherelets.model.row_output import FEATURES, Holds, Needs, Outputs, Query, RowOutput
from dspherelets.model.true_ground import measured_on_ground
from dspherelets.notices import warn

_CURVED = "quadratic"
# The surface of each trunk in use, by kind. Every branch takes its sides from it.
_OF_TRUNK: WeakKeyDictionary[Region, dict[str, Any]] = WeakKeyDictionary()


class _Request(NamedTuple):
    """A surface, and all that a query asks of it, so that a block is measured only once."""

    surface: Any
    names: set[str]
    toward: Any


def surface_kind(kinds: Collection[str], kind: str | None = None) -> str:
    """Return the kind of piece to measure: the one that was asked for, or the model's finest."""
    return kind or (_CURVED if _CURVED in kinds else defaults.KIND)


def check_outputs(names: Collection[str], manifold_dim: int, n_features: int, kind: str) -> None:
    """Refuse outputs that such a model cannot give."""
    for name in names:
        if reason := lacking(name, manifold_dim, n_features, kind == _CURVED):
            raise SettingError(f"`outputs` names {name}, which {reason}")


def checked_toward(toward: Any, names: Collection[str] = SIDED) -> str | list[float] | None:
    """Return the keyword `toward`, which serves the outputs that have a side."""
    if toward is None:
        return None
    if set(SIDED).isdisjoint(names):
        raise SettingError("`toward` is for outputs with a side. Add normal to `outputs`.")
    if isinstance(toward, str) and toward == "up":
        return toward
    point = checks.several(toward)
    if len(point) < 2 or not all(isinstance(x, Real) and math.isfinite(x) for x in point):
        raise SettingError(f'`toward` is {toward!r} but must be "up", or the numbers of a point.')
    return [float(x) for x in point]


def check_toward(toward: Any, n_features: int) -> None:
    """Refuse a viewpoint that is no point among such rows."""
    if isinstance(toward, list) and len(toward) != n_features:
        raise SettingError(f"`toward` has {len(toward)} numbers, but a row has {n_features}.")


def _fitted_toward(query: Query) -> Any:
    """Return what normals face, and a viewpoint in fitted coordinates."""
    features, d = query.region.fit.features, query.region.nodes.manifold_dim
    if query.toward is not None and (reason := lacking("normal", d, len(features.scale), True)):
        raise SettingError(f"`toward` {reason}")
    if query.toward is None or isinstance(query.toward, str):
        return query.toward
    check_toward(query.toward, len(features.used))
    point = np.array([query.toward])
    return features.prepare(query.ground.measure(point) if query.ground else point)[0]


def _surface(region: Region, kind: str, cut: Ints | None) -> Any:
    from dspherelets.geometry.surfaces.surface import Surface  # SciPy's graphs are slow to import.

    build = partial(Surface, region.fit.features.scale, region.nodes, kind, region.sample)
    if region.trunk is not region:
        return build(cut, _surface(region.trunk, kind, None))
    if cut is not None:
        return build(cut)
    kept = _OF_TRUNK.setdefault(region, {})
    return kept.get(kind) or kept.setdefault(kind, build())


def _request(name: str, kind: str | None, query: Query) -> _Request:
    region, nodes, scale = query.region, query.region.nodes, query.region.fit.features.scale
    # `fit` and `project` cannot tell the default kind from one that was asked for.
    kind = surface_kind(nodes.kinds, kind or (query.kind if query.kind != defaults.KIND else None))
    check_outputs([name], nodes.manifold_dim, len(scale), kind)
    if __name__ not in query.shared:
        cut = nodes_of(region, query.cut, kind) if query.cut.given else None
        surface = _surface(region, kind, cut)
        surface = measured_on_ground(surface, query)
        query.shared[__name__] = _Request(surface, set(), _fitted_toward(query))
    query.shared[__name__].names.add(name)
    return query.shared[__name__]


def _measured(name: str, block: PlacedRows, request: _Request) -> Array:
    surface, names, toward = request
    if __name__ not in block.shared:
        block.shared[__name__] = surface(block.X, block.leaf, names, toward, block.rows.room)
    values, used = block.shared[__name__][name], block.projector.features.used
    if "feature" not in QUANTITIES[name].dims or used.all():
        return values
    vectors = np.full((*values.shape[:-1], len(used)), np.nan)
    vectors[..., used] = values
    return vectors


def _output(name: str, kind: str | None = None) -> RowOutput:
    dims, meaning = QUANTITIES[name]
    return RowOutput(
        meaning,
        partial(_measured, name),
        " ".join(FEATURES if dim == "feature" else dim for dim in dims),
        part=partial(_request, name, kind),
        needs=Needs.NEIGHBORS,
        holds=Holds.DIRECTIONS,
    )


OUTPUTS: Outputs = {name: _output(name) for name in SIDED}


def geometry_outputs(query: Query, *, kind_was_given: bool) -> tuple[Outputs, dict[str, str]]:
    """Return all that `Model.geometry` can give, and the attributes of its dataset."""
    d, p, kind = query.region.nodes.manifold_dim, len(query.region.fit.features.scale), query.kind
    outputs = {n: _output(n, kind) for n in QUANTITIES if not lacking(n, d, p, kind == _CURVED)}
    attrs = {"kind": kind}
    if kind != _CURVED and d > 1:
        attrs["note"] = (
            "A sphere has one curvature, so principal curvatures are left out and the mean "
            'curvature is rough. Fit with `kinds="all"` to measure them.'
        )
        if not kind_was_given:
            warn(attrs["note"])
    return outputs, attrs

"""The table of per-row outputs. `fit`, `project`, `Model`'s methods and the writer all use it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Array
from dspherelets.exceptions import SettingError
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.model import density_outputs, surface_outputs
from dspherelets.model.projector import PlacedRows
from dspherelets.model.row_output import FEATURES, Holds, Needs, Outputs, RowOutput, TreeShape
from dspherelets.sources.space.mapping import Ground
from dspherelets.store.points import LEVEL_DIM


def _leaf(block: PlacedRows, _: None) -> Array:
    return block.projector.numbers(block.leaf)


def _node(block: PlacedRows, _: None) -> Array:
    return block.projector.numbers(block.node)


def _approximation(block: PlacedRows, _: None) -> Array:
    return block.nearest[0]


def _residual(block: PlacedRows, _: None) -> Array:
    return block.nearest[1]


def _offset(block: PlacedRows, added: int) -> Array:
    offset = block.X - block.projector.features.prepare(block.nearest[0])
    if added:  # The stored approximation has no coordinates, so these count from the leaf's mean.
        offset[:, :added] = (block.X - block.projector.pieces.frames.mean[block.leaf])[:, :added]
    return offset


def _coordinates_by_level(
    block: PlacedRows, part: tuple[NodePieces, int], dtype: Any = np.float32
) -> Array:
    (family, frames, arrays), depth = part
    out = np.empty((depth + 1, len(block.X), frames.basis.shape[1] - 1), dtype)
    family.encode_levels(frames, arrays, block.X, block.leaf, out)
    return out


def _coordinates(block: PlacedRows, _: None) -> Array:
    return block.projector.pieces.encode(block.X, block.node)


def _approximations(block: PlacedRows, levels: Sequence[int]) -> Iterator[Array | None]:
    """Yield one level at a time, since each is as large as the block."""
    for level in range(max(levels) + 1):
        node = block.projector.ancestors(block.leaf, level)
        yield block.project(node)[0] if level in levels else None


def _detail(block: PlacedRows, part: tuple[int, Ground | None]) -> Array:
    """Return what a level adds to the one above it, on the way to each row's node."""
    level, ground = part

    def at(level: int) -> Array:
        nearest = block.project(block.projector.ancestors(block.node, level))[0]
        return ground.restore(nearest) if ground else nearest

    return at(level) - at(level - 1) if level else at(level)


def _held_out(block: PlacedRows, holdout: Holdout | None) -> Array:
    rows = block.rows
    return (holdout is None or holdout.roles(rows.positions, rows.values) > 0) & (block.leaf >= 0)


#: Always part of `points`.
USUAL: Outputs = {
    "leaf": RowOutput("leaf of the tree", _leaf, dtype=np.int32, needs=Needs.PATH),
    "node": RowOutput("node of the cut", _node, dtype=np.int32, needs=Needs.CUT),
    "approximation": RowOutput("", _approximation, FEATURES, needs=Needs.CUT),
    "residual": RowOutput("distance from the approximation", _residual, needs=Needs.CUT),
}
#: Either gives the approximation at every level, and `points` has the smaller.
_OFFSET = RowOutput(
    "from the approximation to the row",
    _offset,
    "fitted_feature",
    np.float32,
    lambda query: query.layout.n_added,
    Needs.PATH,
)
_COORDINATES = RowOutput(
    "place on the best piece",
    _coordinates_by_level,
    f"{LEVEL_DIM} manifold_axis",
    np.float32,
    lambda query: (query.region.pieces_of(defaults.KIND), query.region.fit.errors.depth),
    Needs.PATH,
)
#: In their place with points="compact".
COMPACT: Outputs = {
    "node": USUAL["node"],
    "residual": USUAL["residual"]._replace(dtype=np.float32),
    "coordinates": RowOutput(
        "place on the node's piece", _coordinates, "manifold_axis", np.float32, needs=Needs.CUT
    ),
}
#: Added by the keyword `levels`.
DENSE: Outputs = {
    "approximations": RowOutput(
        "",
        _approximations,
        f"{LEVEL_DIM} {FEATURES}",
        part=lambda query: query.dense,
        needs=Needs.PATH,
    )
}
#: Added by name, with the keyword `outputs`.
OPTIONAL: Outputs = {
    **density_outputs.OUTPUTS,
    **surface_outputs.OUTPUTS,
    "held_out": RowOutput(
        "whether the row was kept out of the fit",
        _held_out,
        "",
        bool,
        lambda query: query.holdout,
        Needs.CUT,
    ),
    "coordinates": _COORDINATES,
}
#: The same as `node`, as NumPy's own integers.
WIDE_NODE = USUAL["node"]._replace(dtype=np.int64)


def in_double_precision(coordinates: RowOutput) -> RowOutput:
    """Return either output `coordinates` as float64."""
    if coordinates.make is _coordinates_by_level:
        coordinates = coordinates._replace(make=partial(_coordinates_by_level, dtype=np.float64))
    return coordinates._replace(dtype=np.float64)


def detail_of(level: int) -> RowOutput:
    """Return the output that one level adds to the projection."""
    return RowOutput(
        "", _detail, FEATURES, None, lambda query: (level, query.ground), Needs.CUT, Holds.STEPS
    )


def checked_outputs(names: Any) -> list[str] | None:
    """Return the keyword `outputs` in a standard order, or None if it is empty."""
    chosen = {checks.choice("outputs", name, list(OPTIONAL)) for name in checks.several(names)}
    return [name for name in OPTIONAL if name in chosen] or None


def checked_noise(noise: Any, names: Sequence[str] | None) -> float | None:
    """Return the keyword `noise`, which serves one output only."""
    if noise is not None and "denoised" not in (names or ()):
        raise SettingError("`noise` is for the output denoised. Add that to `outputs`.")
    return None if noise is None else checks.number("noise", noise, 0)


def stored_outputs(
    points: bool | str, extra: Sequence[str] | None, dense: Sequence[int], shape: TreeShape
) -> Outputs:
    """Return the contents of the group `points`."""
    asked, (d, p, depth) = {name: OPTIONAL[name] for name in extra or ()}, shape
    if points == "compact" and "coordinates" in asked:
        raise SettingError('`points="compact"` has coordinates of its own. Leave out that output.')
    usual = dict(COMPACT if points == "compact" else USUAL if points else {})
    if points is True:
        by_offset = p < d * (depth + 1) and "coordinates" not in asked
        usual |= {"offset": _OFFSET} if by_offset else {"coordinates": _COORDINATES}
    return {**usual, **(DENSE if dense else {}), **asked}

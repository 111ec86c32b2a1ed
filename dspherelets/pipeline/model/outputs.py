"""The table of per-row outputs. `fit`, `project`, `Model`'s methods and the writer all use it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array
from dspherelets.engine.blocks import Rows
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.tree.cuts import covering
from dspherelets.io.results.points import LEVEL_DIM, Column
from dspherelets.pipeline import checks
from dspherelets.pipeline.model.cut import Cut
from dspherelets.pipeline.model.projector import PlacedRows, Projector
from dspherelets.pipeline.model.result import FitResult

FEATURES = "features"  # Stands for the input's own feature dimensions.


@dataclass
class Query:
    """What outputs are asked of: a model, and the keywords that say how to use it."""

    result: FitResult
    cut: Cut = field(default_factory=Cut)
    kind: str = defaults.KIND
    search: str = defaults.SEARCH
    noise: float | None = None
    dense: Sequence[int] = ()  # the levels of `approximations`
    holdout: Holdout | None = None  # None for other rows than the fit's

    def projector(self) -> Projector:
        """Return what projects rows onto the cut."""
        result, tree = self.result, self.result.tree
        cover = covering(tree.parent, tree.level, result.nodes(self.cut, self.kind))
        searches = checks.choice("search", self.search, ("routed", "nearest")) == "nearest"
        return Projector(result.features, tree, result.pieces_of(self.kind), cover, searches)


class RowOutput(NamedTuple):
    """One output. `make` gets a block and what `part` took from the query, on the driver."""

    meaning: str
    make: Callable[[PlacedRows, Any], Any]
    dims: str = ""  # beside the samples'
    dtype: Any = None  # by default the float type that is asked for
    part: Callable[[Query], Any] = lambda _: None

    def column(self, dtype: Any, manifold_dim: int, depth: int, dense: Sequence[int]) -> Column:
        """Return the output's form for a model of this dimension and depth."""
        dims, sizes = self.dims.split(), {"manifold_axis": manifold_dim, "axis": manifold_dim + 1}
        attrs: dict[str, Any] = {"long_name": self.meaning} if self.meaning else {}
        if dims == [LEVEL_DIM, FEATURES]:
            attrs["stored_levels"] = list(dense)
        inner = next(((dim, sizes[dim]) for dim in dims if dim in sizes), None)
        levels = (depth + 1) * (LEVEL_DIM in dims)
        return Column(self.dtype or dtype, attrs, FEATURES in dims, inner, levels)


Outputs = Mapping[str, RowOutput]


def _leaf(block: PlacedRows, _: None) -> Array:
    return block.leaf


def _node(block: PlacedRows, _: None) -> Array:
    return block.node


def _approximation(block: PlacedRows, _: None) -> Array:
    return block.nearest[0]


def _residual(block: PlacedRows, _: None) -> Array:
    return block.nearest[1]


def _coordinates_by_level(block: PlacedRows, part: tuple[NodePieces, int]) -> Array:
    (family, frames, arrays), depth = part
    out = np.empty((depth + 1, len(block.X), frames.basis.shape[1] - 1), np.float32)
    family.encode_levels(frames, arrays, block.X, block.leaf, out)
    return out


def _coordinates(block: PlacedRows, _: None) -> Array:
    return block.projector.pieces.encode(block.X, block.node)


def _approximations(block: PlacedRows, levels: Sequence[int]) -> Iterator[Array | None]:
    """Yield one level at a time, since each is as large as the block."""
    for level in range(max(levels) + 1):
        node = block.projector.ancestors(block.leaf, level)
        yield block.project(node)[0] if level in levels else None


def _detail(block: PlacedRows, level: int) -> Array:
    """Return what a level adds to the one above it, on the way to each row's node."""
    here = block.project(block.projector.ancestors(block.node, level))[0]
    return (
        here - block.project(block.projector.ancestors(block.node, level - 1))[0] if level else here
    )


def _held_out(block: PlacedRows, holdout: Holdout | None) -> Array:
    return (holdout is None or holdout.roles(block.rows.positions) > 0) & (block.leaf >= 0)


#: Always part of `points`.
USUAL: Outputs = {
    "leaf": RowOutput("leaf of the tree", _leaf, dtype=np.int32),
    "node": RowOutput("node of the cut", _node, dtype=np.int32),
    "approximation": RowOutput("", _approximation, FEATURES),
    "residual": RowOutput("distance from the approximation", _residual),
    "coordinates": RowOutput(
        "place on the best piece",
        _coordinates_by_level,
        f"{LEVEL_DIM} manifold_axis",
        np.float32,
        lambda query: (query.result.pieces_of(defaults.KIND), query.result.depth),
    ),
}
#: In their place with points="compact".
COMPACT: Outputs = {
    "node": USUAL["node"],
    "residual": USUAL["residual"]._replace(dtype=np.float32),
    "coordinates": RowOutput(
        "place on the node's piece", _coordinates, "manifold_axis", np.float32
    ),
}
#: Added by the keyword `levels`.
DENSE: Outputs = {
    "approximations": RowOutput(
        "", _approximations, f"{LEVEL_DIM} {FEATURES}", part=lambda query: query.dense
    )
}
#: Added by name, with the keyword `outputs`.
OPTIONAL: Outputs = {
    "held_out": RowOutput(
        "whether the row was kept out of the fit", _held_out, "", bool, lambda query: query.holdout
    ),
}
#: The same as `node`, as NumPy's own integers.
WIDE_NODE = USUAL["node"]._replace(dtype=np.int64)


def detail_of(level: int) -> RowOutput:
    """Return the output that one level adds to the projection."""
    return RowOutput("", _detail, FEATURES, part=lambda _: level)


def checked_outputs(names: Any) -> list[str] | None:
    """Return the keyword `outputs` in a standard order, or None if it is empty."""
    chosen = {checks.choice("outputs", name, list(OPTIONAL)) for name in checks.several(names)}
    return [name for name in OPTIONAL if name in chosen] or None


def stored_outputs(
    points: bool | str, extra: Sequence[str] | None, dense: Sequence[int]
) -> Outputs:
    """Return the contents of the group `points`."""
    usual = COMPACT if points == "compact" else USUAL if points else {}
    return {**usual, **(DENSE if dense else {}), **{name: OPTIONAL[name] for name in extra or ()}}


class OutputMaker:
    """Gives some outputs for a block. It holds only what they need, since it goes to workers."""

    def __init__(self, query: Query, outputs: Outputs, dtype: Any) -> None:
        result, self._dtype, self._projector = query.result, dtype, query.projector()
        self._makers = {name: (one.make, one.part(query)) for name, one in outputs.items()}
        self.columns = {
            name: one.column(dtype, result.manifold_dim, result.depth, query.dense)
            for name, one in outputs.items()
        }

    def place(self, rows: Rows) -> PlacedRows:
        """Return a block as the outputs see it."""
        return PlacedRows(self._projector, rows, self._dtype)

    def make(self, block: PlacedRows) -> dict[str, Any]:
        """Return each output's values."""
        return {name: make(block, part) for name, (make, part) in self._makers.items()}

    def __call__(self, rows: Rows) -> dict[str, Any]:
        return self.make(self.place(rows))

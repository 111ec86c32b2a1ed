"""What a per-row output is, what it is asked of, and what makes several of them for a block."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dspherelets import checks, defaults
from dspherelets.engine.blocks import Rows
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.tree.cuts import covering
from dspherelets.model.cuts import Cut, nodes_of
from dspherelets.model.projector import PlacedRows, Projector
from dspherelets.model.region import Region
from dspherelets.store.points import LEVEL_DIM, Column

FEATURES = "features"  # Stands for the input's own feature dimensions.


@dataclass
class Query:
    """What outputs are asked of: a model, and the keywords that say how to use it."""

    region: Region
    cut: Cut = field(default_factory=Cut)
    kind: str = defaults.KIND
    search: str = defaults.SEARCH
    noise: float | None = None
    dense: Sequence[int] = ()  # the levels of `approximations`
    holdout: Holdout | None = None  # None for other rows than the fit's
    shared: dict[str, Any] = field(default_factory=dict, init=False)  # between outputs' parts

    def projector(self) -> Projector:
        """Return what projects rows onto the cut."""
        region, tree = self.region, self.region.nodes.tree
        cover = covering(tree.parent, tree.level, nodes_of(region, self.cut, self.kind))
        searches = checks.choice("search", self.search, ("routed", "nearest")) == "nearest"
        pieces = region.pieces_of(self.kind)
        return Projector(region.fit.features, tree, pieces, cover, searches, region.filler)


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


class OutputMaker:
    """Gives some outputs for a block. It holds only what they need, since it goes to workers."""

    def __init__(self, query: Query, outputs: Outputs, dtype: Any) -> None:
        fit, self._dtype, self._projector = query.region.fit, dtype, query.projector()
        self._makers = {name: (one.make, one.part(query)) for name, one in outputs.items()}
        self.columns = {
            name: one.column(dtype, fit.trunk.manifold_dim, fit.errors.depth, query.dense)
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

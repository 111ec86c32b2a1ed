"""What a per-row output is, what it is asked of, and what makes several of them for a block."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from dspherelets import checks, defaults
from dspherelets.engine.blocks import Rows
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.tree.cuts import covering
from dspherelets.model.cuts import Cut, nodes_of
from dspherelets.model.output_units import units_attrs
from dspherelets.model.projector import PlacedRows, Projector
from dspherelets.model.region import Region
from dspherelets.sources import Layout
from dspherelets.sources.space.mapping import Ground
from dspherelets.store.fits.parts import Fit
from dspherelets.store.points import LEVEL_DIM, Column

FEATURES = "features"  # Stands for the input's own feature dimensions.


class TreeShape(NamedTuple):
    """The sizes of a model that decide the form of its outputs."""

    manifold_dim: int
    n_features: int  # that are fitted
    depth: int

    @classmethod
    def of(cls, fit: Fit) -> "TreeShape":
        """Return the sizes of a fit."""
        return cls(fit.trunk.manifold_dim, len(fit.features.scale), fit.errors.depth)


class Needs(IntEnum):
    """How much of a tree with branches an output needs. Each includes those before it."""

    CUT = 0  # a row's own path, down to the cut
    PATH = 1  # that path, down to its leaf
    NEIGHBORS = 2  # the cells around it
    ROWS_WITH_GAPS = 3  # those of a row with gaps too, even if the fit left such rows out


class Holds(Enum):
    """What the features of an output are. That says how they leave the layout's space."""

    PLACES = auto()  # They are mapped back.
    DEVIATIONS = auto()  # They only change their units.
    STEPS = auto()  # They are in the input's units already.
    DIRECTIONS = auto()  # They stay as they are, and keep the axes that coordinates add.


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
    toward: str | Sequence[float] | None = None  # what normals face, in the input's units
    shared: dict[str, Any] = field(default_factory=dict, init=False)  # between outputs' parts

    @property
    def layout(self) -> Layout:
        """That of the fit's input, whose space all rows are in."""
        return self.region.fit.record.inputs[0].layout

    @property
    def ground(self) -> Ground | None:
        """How the rows are measured, if they are terrain, or a scan in mixed units."""
        return self.layout.space.ground if self.layout.space else None

    def projector(self) -> Projector:
        """Return what projects rows onto the cut."""
        region, tree = self.region, self.region.nodes.tree
        cover = covering(tree.parent, tree.level, nodes_of(region, self.cut, self.kind))
        searches = checks.choice("search", self.search, ("routed", "nearest")) == "nearest"
        pieces = region.pieces_of(self.kind)
        return Projector(
            region.fit.features, tree, pieces, cover, searches, region.filler, region.number
        )


class RowOutput(NamedTuple):
    """One output. `make` gets a block and what `part` took from the query, on the driver."""

    meaning: str
    make: Callable[[PlacedRows, Any], Any]
    dims: str = ""  # beside the samples'
    dtype: Any = None  # by default the float type that is asked for
    part: Callable[[Query], Any] = lambda _: None
    needs: Needs = Needs.ROWS_WITH_GAPS
    holds: Holds = Holds.PLACES

    def column(self, dtype: Any, shape: TreeShape, dense: Sequence[int], whole: int = 0) -> Column:
        """Return the output's form for a model of these sizes.

        `whole` is the number of features in a row, if coordinates are among them.
        """
        (d, p, depth), dims = shape, self.dims.split()
        sizes = {"manifold_axis": d, "axis": d + 1, "fitted_feature": p}
        attrs: dict[str, Any] = {"long_name": self.meaning} if self.meaning else {}
        if dims == [LEVEL_DIM, FEATURES]:
            attrs["stored_levels"] = list(dense)
        vectors = (dims.pop(0), d) if dims == ["manifold_axis", FEATURES] else None
        if self.holds is Holds.DIRECTIONS and FEATURES in dims and whole:
            dims, sizes = ["axis"], {"axis": whole}
        inner = next(((dim, sizes[dim]) for dim in dims if dim in sizes), None)
        levels = (depth + 1) * (LEVEL_DIM in dims)
        places = self.holds is Holds.PLACES
        return Column(self.dtype or dtype, attrs, FEATURES in dims, inner, levels, places, vectors)


Outputs = Mapping[str, RowOutput]


class OutputMaker:
    """Gives some outputs for a block. It holds only what they need, since it goes to workers."""

    def __init__(self, query: Query, outputs: Outputs, dtype: Any) -> None:
        fit, self._dtype, self._projector = query.region.fit, dtype, query.projector()
        self._makers = {name: (one.make, one.part(query)) for name, one in outputs.items()}
        self._ground, whole = query.ground, query.layout.n_added and query.layout.n_features
        self._deviations = [n for n, one in outputs.items() if one.holds is Holds.DEVIATIONS]
        self.columns = {
            name: one.column(dtype, TreeShape.of(fit), query.dense, whole)
            for name, one in outputs.items()
        }
        for name, column in self.columns.items():
            self.columns[name] = column._replace(attrs={**column.attrs, **units_attrs(name, fit)})
        if fit.branches and fit.branches.starts[-1] + len(fit.trunk.tree.parent) >= 2**31:
            narrow = {n: c for n, c in self.columns.items() if c.dtype == np.int32}
            self.columns |= {n: c._replace(dtype=np.int64) for n, c in narrow.items()}

    def place(self, rows: Rows) -> PlacedRows:
        """Return a block as the outputs see it."""
        return PlacedRows(self._projector, rows, self._dtype)

    def make(self, block: PlacedRows) -> dict[str, Any]:
        """Return each output's values."""
        made = {name: make(block, part) for name, (make, part) in self._makers.items()}
        if ground := self._ground:
            at = self._projector.features.restore
            made |= {n: ground.restore_lengths(made[n], at(block.X)) for n in self._deviations}
        return made

    def __call__(self, rows: Rows) -> dict[str, Any]:
        return self.make(self.place(rows))

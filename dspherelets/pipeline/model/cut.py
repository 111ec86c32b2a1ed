"""The three ways to ask for a set of nodes that covers all rows."""

from dataclasses import asdict, dataclass

from dspherelets.arrays import Floats, Ints
from dspherelets.exceptions import SettingError
from dspherelets.geometry.tree import cuts
from dspherelets.geometry.tree.routing import Tree
from dspherelets.pipeline import checks


@dataclass
class Cut:
    """A level, a largest training MSE for each node, a number of pieces, or nothing yet."""

    level: int | None = None
    tolerance: float | None = None
    pieces: int | None = None

    def __post_init__(self) -> None:
        if len(self.given) > 1:
            raise SettingError(f"{' and '.join(self.given)} each choose a cut; give only one.")
        if self.level is not None:
            self.level = checks.whole("level", self.level, 0)
        if self.tolerance is not None:
            self.tolerance = checks.number("tolerance", self.tolerance, 0)
        if self.pieces is not None:
            self.pieces = checks.whole("pieces", self.pieces, 1)

    @property
    def given(self) -> dict[str, float]:
        """The one field that is set, if any, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def nodes(self, tree: Tree, train_mse: Floats, weight: Floats) -> Ints:
        """Return the cut's nodes, given each node's training error and weight."""
        if self.tolerance is not None:
            return cuts.by_tolerance(tree.parent, train_mse, self.tolerance)
        if self.pieces is not None:
            return cuts.by_pieces(tree.parent, train_mse * weight, self.pieces)
        assert self.level is not None
        return cuts.by_level(tree.parent, tree.level, self.level)

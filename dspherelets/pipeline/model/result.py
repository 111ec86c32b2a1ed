"""A fit's result as plain arrays: what `Model` wraps, and what the commands work with."""

from collections.abc import Mapping

import numpy as np

from dspherelets.arrays import Ints
from dspherelets.geometry.pieces.spheres import KINDS, Pieces
from dspherelets.geometry.tree.cuts import covering
from dspherelets.io.inputs import Layout
from dspherelets.io.results.folder import Folder
from dspherelets.io.results.header import Header, read_header
from dspherelets.io.results.tables import Table, naming_damage, read_table
from dspherelets.pipeline import checks
from dspherelets.pipeline.fit import tabulating as tables
from dspherelets.pipeline.model.cut import Cut
from dspherelets.pipeline.model.projector import Projector


def kind_index(kind: str) -> int:
    """Return the place of a kind of piece along the dimension `kind`."""
    return KINDS.index(checks.choice("kind", kind, KINDS))


class FitResult:
    """The root attributes and the tables of a fit, and the folder that holds them, if any."""

    def __init__(self, header: Header, groups: Mapping[str, Table], folder: Folder | None) -> None:
        self.header, self.groups, self.folder = header, groups, folder
        self.layout = Layout.from_json(header["input"]["layout"])
        self.features = tables.features_from(groups["features"])
        self.tree, self.frames, self.pieces = tables.geometry_from(groups["nodes"])
        self.manifold_dim: int = header["model"]["manifold_dim"]
        self.depth = len(groups["errors"]["level"].values) - 1

    @classmethod
    def read(cls, folder: Folder) -> "FitResult":
        """Read a finished fit."""
        header = read_header(folder, "fit")
        with naming_damage(folder):
            return cls(header, {name: read_table(folder, name) for name in tables.GROUPS}, folder)

    def nodes(self, cut: Cut, kind: str) -> Ints:
        """Return the nodes of a cut, or of the default one if `cut` says nothing."""
        cut = cut if cut.given else Cut(**self.header["model"]["cut"])
        if cut.level is not None:
            checks.whole("level", cut.level, 0, self.depth)
        nodes = tables.values_of(self.groups["nodes"])
        mse = nodes["train_mse"][:, kind_index(kind)]
        return cut.nodes(self.tree, mse, nodes["weight"])

    def pieces_of(self, kind: str) -> Pieces:
        """Return each node's piece of one kind."""
        return Pieces(*(np.ascontiguousarray(field[:, kind_index(kind)]) for field in self.pieces))

    def projector(self, cut: Cut, kind: str) -> Projector:
        """Return what projects rows onto a cut."""
        cover = covering(self.tree.parent, self.tree.level, self.nodes(cut, kind))
        return Projector(self.features, self.tree, self.frames, self.pieces_of(kind), cover)

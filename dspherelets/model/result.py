"""A fit's result as plain arrays: what `Model` wraps, and what the commands work with."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from dspherelets import checks
from dspherelets.arrays import Floats, Ints, values_of
from dspherelets.exceptions import SettingError, StoreError
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.density.distribution import Density
from dspherelets.geometry.density.filler import Fillers
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.pieces.registry import families_for, kinds_of
from dspherelets.geometry.tree import cuts
from dspherelets.locations.paths import Options
from dspherelets.model.cut import Cut
from dspherelets.model.findings import judge
from dspherelets.model.groups import features_from, fillers_from, moments_from, tree_from
from dspherelets.notices import warn
from dspherelets.sources import Layout, Selection, Source, open_source
from dspherelets.sources.selecting.conditions import conditions_of, shown
from dspherelets.store.folder import Folder
from dspherelets.store.header import Header, check_same_job, read_header
from dspherelets.store.points import GROUP
from dspherelets.store.tables import Table, naming_damage, read_table

#: The cuts that split until a variable of `nodes` is low enough.
_BOUNDED = {"tolerance": "train_mse", "max_error": "max_error"}


class FitResult:
    """The root attributes and the tables of a fit, and the folder that holds them, if any."""

    def __init__(self, header: Header, groups: Mapping[str, Table], folder: Folder | None) -> None:
        self.header, self.groups, self.folder = header, groups, folder
        # New rows are matched with the first input. The per-row outputs are those of the last.
        self.inputs: list[Header] = [*header.get("earlier_inputs", ()), header["input"]]
        self.layout, self.last_layout = (
            Layout.from_json(self.inputs[i]["layout"]) for i in (0, -1)
        )
        self.features = features_from(groups["features"])
        self.tree, self.frames = tree_from(groups["nodes"])
        self.manifold_dim: int = header["model"]["manifold_dim"]
        self.depth = len(groups["errors"]["level"].values) - 1
        self.kinds: list[str] = groups["nodes"]["kind"].values.tolist()
        self._pieces = {kind: self._read_pieces(kind) for kind in self.kinds}

    @classmethod
    def read(cls, folder: Folder) -> "FitResult":
        """Read a finished fit."""
        header = read_header(folder, "fit")
        with naming_damage(folder):
            groups = {name: read_table(folder, name) for name in header["groups"] if name != GROUP}
            check_same_job(folder, header["job"])
            return cls(header, groups, folder)

    def group(self, name: str, needed_for: str) -> Table:
        """Return a group that results of earlier releases lack."""
        if name not in self.groups:
            raise StoreError(
                f"This model was fitted by dspherelets {self.header['versions']['dspherelets']}, "
                f"which did not keep what {needed_for} needs. Fit it again."
            )
        return self.groups[name]

    def moments(self, needed_for: str) -> LeafMoments:
        """Return the leaves' moments."""
        return moments_from(self.group("moments", needed_for))

    @cached_property
    def density(self) -> Density:
        """The distribution of the rows."""
        moments = self.moments("the distribution of its rows")
        held_out, sample = (self.groups[name]["observed"].values for name in ("held_out", "sample"))
        noise = self.header["model"]["noise"]
        return Density(self.tree, moments, self.manifold_dim, held_out, sample, self.fillers, noise)

    @property
    def filler(self) -> Mixture | Rescaled | None:
        """What fills a row's gaps before it is placed, if the fit filled gaps."""
        if self.header["settings"]["missing"] != "fill":
            return None
        return self.fillers.likeliest if self.fillers else self.density.mixture

    @cached_property
    def fillers(self) -> Fillers | None:
        """The mixtures that the fit learned, if its own rows had gaps to fill."""
        return fillers_from(self.groups["filler"]) if "filler" in self.groups else None

    @cached_property
    def digest(self) -> str:
        """Tells one model from another, with or without a store."""
        nodes = self.groups["nodes"]
        parts = (nodes[name].values.tobytes() for name in ("origin", "rows", "train_mse"))
        return hashlib.sha256(b"".join(parts)).hexdigest()[:32]

    def selection(self, given: Selection) -> Selection:
        """Return a selection for new rows, in which the fit's marks of missing values hold."""
        if given.missing_value is not None:
            return given
        return replace(given, missing_value=self.header["settings"].get("missing_value"))

    def open(
        self, data: Any, selection: Selection, options: Options, *, adding: bool = False
    ) -> Source:
        """Open new rows for a job, with a notice of the fit's conditions that they are spared."""
        fit = self.layout
        source = open_source(data, selection, like=fit, adding=adding, storage_options=options)
        applied = {*source.layout.row_select, *source.layout.part_select, *(selection.select or ())}
        conditions = conditions_of({**fit.row_select, **fit.part_select})
        dropped = [shown(name, c) for name, c in conditions.items() if name not in applied]
        if dropped and selection.select != {}:
            source.notices.append(
                f"The fit kept only rows with {' and '.join(dropped)}, which is not applied to "
                "this input. To leave out rows here too, pass `select`."
            )
        return source

    def place_of(self, kind: str) -> int:
        """Return the place of a kind of piece along the dimension `kind`."""
        if kind not in self.kinds and kind in kinds_of(families_for([str(kind)])):
            raise SettingError(f'This model has no {kind} pieces. Fit again with `kinds="all"`.')
        return self.kinds.index(checks.choice("kind", kind, self.kinds))

    def pieces_of(self, kind: str) -> NodePieces:
        """Return each node's piece of one kind."""
        if pieces := self._pieces[self.kinds[self.place_of(kind)]]:
            return pieces
        raise StoreError(f"This release does not know pieces of kind {kind}. Install a newer one.")

    def _read_pieces(self, kind: str) -> NodePieces | None:
        family, nodes = families_for([kind])[-1], values_of(self.groups["nodes"])
        if kind not in family.kinds:
            return None
        arrays = {name: nodes[name] for name in family.variables if name not in family.derived}
        return family.of_kind(self.frames, arrays, self.kinds.index(kind))

    def by_node(self, name: str, kind: str) -> Floats:
        """Return a variable of `nodes` for one kind."""
        return self.groups["nodes"][name].values[:, self.place_of(kind)]

    def nodes(self, cut: Cut, kind: str) -> Ints:
        """Return the nodes of a cut, or of the default one if `cut` says nothing."""
        cut = cut if cut.given else self.default_cut(kind)
        parent, mse = self.tree.parent, self.by_node("train_mse", kind)
        [(keyword, value)] = cut.given.items()
        if keyword in _BOUNDED:
            return cuts.by_tolerance(parent, self.by_node(_BOUNDED[keyword], kind), value)
        if cut.pieces == "auto":
            return judge(self.groups["nodes"], self.header["model"], kind).cut
        if cut.pieces is not None:
            return cuts.by_pieces(parent, mse * self.groups["nodes"]["weight"].values, cut.pieces)
        level = checks.whole("level", cut.level, 0, self.depth)
        return cuts.by_level(parent, self.tree.level, level)

    def default_cut(self, kind: str) -> Cut:
        """Return the cut that `fit` was given, or else the level recommended for this kind."""
        facts = self.header["model"]
        if "level" not in facts["cut"]:
            return Cut(**facts["cut"])
        return Cut(facts.get("recommended_levels", {}).get(kind, facts["cut"]["level"]))

    def warn_if_unmet(self, cut: Cut, kind: str) -> None:
        """Warn if even leaves of the tree exceed the bound that a cut sets."""
        for keyword, bound in cut.given.items():
            if not (variable := _BOUNDED.get(keyword)):
                return
            nodes, rows = self.nodes(cut, kind), self.groups["nodes"]["rows"].values
            error = self.by_node(variable, kind)[nodes]
            if len(above := nodes[error > bound]):
                warn(
                    f"`{keyword}` is not met: {len(above):,} of {len(nodes):,} pieces, with "
                    f"{rows[above].sum():,} rows, stay above {bound:g}, up to {error.max():.3g}. "
                    "They are leaves, so raise `max_depth` or lower `min_samples_leaf`, unless "
                    "what is left is noise."
                )

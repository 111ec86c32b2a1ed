"""The ways to ask for a set of nodes that covers all rows, and the nodes that each gives."""

from dataclasses import asdict, dataclass
from typing import Any

from dspherelets import checks
from dspherelets.arrays import Ints
from dspherelets.exceptions import SettingError
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.tree import cuts
from dspherelets.model.region import Region, checked_kind
from dspherelets.notices import warn
from dspherelets.store.fits.record import Findings

#: The cuts that split until a field of `NodeStats` is low enough.
_BOUNDED = {"tolerance": "train_mse", "max_error": "max_error"}


@dataclass
class Cut:
    """The keywords of the same names, of which at most one is given."""

    level: int | None = None
    tolerance: float | None = None
    pieces: Any = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        if len(self.given) > 1:
            names = " and ".join(f"`{name}`" for name in self.given)
            raise SettingError(f"{names} each choose a cut; give only one.")
        if self.level is not None:
            self.level = checks.whole("level", self.level, 0)
        if self.tolerance is not None:
            self.tolerance = checks.number("tolerance", self.tolerance, 0)
        if self.pieces is not None:
            self.pieces = checks.whole_or_auto("pieces", self.pieces)
        if self.max_error is not None:
            self.max_error = checks.number("max_error", self.max_error, 0)

    @property
    def given(self) -> dict[str, Any]:
        """The one field that is set, if any, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def or_default(self, findings: Findings, kind: str) -> "Cut":
        """Return this cut if it is given, else the fit's, else the level recommended for `kind`."""
        if self.given:
            return self
        if "level" not in findings.cut:
            return Cut(**findings.cut)
        return Cut(findings.recommended_levels.get(kind, findings.cut["level"]))


def nodes_of(region: Region, cut: Cut, kind: str) -> Ints:
    """Return the nodes of a cut, or of the default one if `cut` says nothing."""
    nodes, findings = region.nodes, region.fit.record.findings
    cut, parent = cut.or_default(findings, checked_kind(region.fit, kind)), nodes.tree.parent
    [(keyword, value)] = cut.given.items()
    if keyword in _BOUNDED:
        return cuts.by_tolerance(parent, nodes.by_kind(_BOUNDED[keyword], kind), value)
    if cut.pieces == "auto":
        return judge(nodes, kind, findings.max_depth, findings.min_samples_leaf).cut
    if cut.pieces is not None:
        return cuts.by_pieces(parent, nodes.by_kind("train_mse", kind) * nodes.stats.weight, value)
    level = checks.whole("level", cut.level, 0, region.fit.errors.depth)
    return cuts.by_level(parent, nodes.tree.level, level)


def warn_if_unmet(region: Region, cut: Cut, kind: str) -> None:
    """Warn if even leaves of the tree exceed the bound that a cut sets."""
    for keyword in cut.given.keys() & _BOUNDED:
        chosen, rows, bound = (
            nodes_of(region, cut, kind),
            region.nodes.stats.rows,
            cut.given[keyword],
        )
        error = region.nodes.by_kind(_BOUNDED[keyword], kind)[chosen]
        if len(above := chosen[error > bound]):
            warn(
                f"`{keyword}` is not met: {len(above):,} of {len(chosen):,} pieces, with "
                f"{rows[above].sum():,} rows, stay above {bound:g}, up to {error.max():.3g}. "
                "They are leaves, so raise `max_depth` or lower `min_samples_leaf`, unless "
                "what is left is noise."
            )

"""The ways to ask for a set of nodes that covers all rows, and the nodes that each gives."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dspherelets import checks
from dspherelets.arrays import Array, Floats, Ints
from dspherelets.exceptions import SettingError
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.pieces import rates
from dspherelets.geometry.tree import cuts
from dspherelets.model.region import BranchRegion, Region, checked_kind
from dspherelets.notices import warn
from dspherelets.store.fits.parts import Fit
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
    """Return the places in a region of a cut's nodes, or of the default cut's if none is given."""
    return cuts.by_tolerance(region.nodes.tree.parent, _splits(region, cut, kind), 0)


def _splits(region: Region, cut: Cut, kind: str) -> Array:
    """Mark the nodes that a cut lies below, if it gets that far and they have children."""
    fit, nodes, findings = region.fit, region.nodes, region.fit.record.findings
    cut = cut.or_default(findings, checked_kind(fit, kind))
    [(keyword, value)] = cut.given.items()
    if keyword in _BOUNDED:
        return nodes.by_kind(_BOUNDED[keyword], kind) > value
    if keyword == "level":
        return nodes.tree.level < checks.whole("level", value, 0, fit.errors.depth)
    if value == "auto" and fit.branches:
        return nodes.by_kind("split_helps", kind) > 0
    trunk = fit.trunk
    if value == "auto":
        chosen = judge(trunk, kind, findings.max_depth, findings.min_samples_leaf).cut
    else:
        loss = trunk.by_kind("train_mse", kind) * trunk.stats.weight
        chosen = cuts.by_pieces(trunk.tree.parent, loss, value)
        if (rank := _last_rank(fit, kind, value, loss[chosen].sum())) is not None:
            return nodes.by_kind("split_rank", kind) <= rank
    above = cuts.covering(trunk.tree.parent, trunk.tree.level, chosen) < 0
    return np.isin(region.number, np.flatnonzero(above))


def _last_rank(fit: Fit, kind: str, pieces: int, to_beat: float) -> int | None:
    """Return the last rank of splits that so many pieces allow, if that beats the trunk alone."""
    if fit.branches is None:
        return None
    place = fit.trunk.kinds.index(kind)
    sizes, loss = fit.branches.totals.hull.cuts(len(fit.branches.roots))
    rank = int(np.searchsorted(sizes[:, place], pieces, "right")) - 1
    return rank if rank >= 0 and loss[rank, place] < to_beat else None


def entered_branches(trunk: Region, cut: Cut, kind: str) -> Ints:
    """Return the branches in which a cut lies below the trunk."""
    return np.unique(trunk.grafter.branch_of[_passed_forks(trunk, cut, kind)])


def _passed_forks(trunk: Region, cut: Cut, kind: str) -> Ints:
    splits, forks = _splits(trunk, cut, kind), trunk.grafter.branches.forks.node
    return np.intersect1d(
        cuts.by_tolerance(trunk.nodes.tree.parent, splits, 0), forks[splits[forks]]
    )


def whole_cut(trunk: Region, cut: Cut, kind: str) -> tuple[Ints, int]:
    """Return the numbers of all a cut's nodes, and the level of the deepest."""
    own = nodes_of(trunk, cut, kind)
    parts, deepest = [own], trunk.nodes.tree.level[own].max()
    if trunk.fit.branches:
        parts = [np.setdiff1d(own, _passed_forks(trunk, cut, kind))]
        for branch in entered_branches(trunk, cut, kind).tolist():
            region = BranchRegion(trunk, branch, False)
            own = nodes_of(region, cut, kind)
            parts.append(np.sort(region.number[own[region.own[own]]]))
            deepest = max(deepest, region.nodes.tree.level[own].max())
    return np.concatenate(parts), int(deepest)


def covering_numbers(trunk: Region, epsilons: Floats, kind: str) -> Floats:
    """Return the fewest pieces that keep every row within each distance, or infinity."""
    fit, parent = trunk.fit, trunk.nodes.tree.parent
    largest = trunk.nodes.by_kind("max_error", checked_kind(fit, kind))
    if fit.branches is None:
        return rates.covering_numbers(parent, largest, epsilons)
    pieces = rates.first_within(parent, largest, epsilons)
    for branch in np.flatnonzero(fit.branches.sizes).tolist():
        region = BranchRegion(trunk, branch, False)
        largest = region.nodes.by_kind("max_error", kind)
        pieces += rates.first_within(region.nodes.tree.parent, largest, epsilons, region.own)
    least = fit.branches.totals.least_max_error[fit.trunk.kinds.index(kind)]
    return np.where(epsilons >= least, pieces, np.inf)


def warn_if_unmet(trunk: Region, cut: Cut, kind: str) -> None:
    """Warn if even leaves of the tree exceed the bound that a cut sets."""
    for keyword in cut.given.keys() & _BOUNDED:
        bound, chosen = cut.given[keyword], nodes_of(trunk, cut, kind)
        error = trunk.nodes.by_kind(_BOUNDED[keyword], kind)[chosen]
        worst, above = error.max(), chosen[error > bound]
        rows = trunk.nodes.stats.rows[above].sum()
        which = f"{len(above):,} of {len(chosen):,} pieces, with {rows:,} rows,"
        if branches := trunk.fit.branches:  # To count them would mean reading every branch.
            totals, place = branches.totals, trunk.nodes.kinds.index(kind)
            least = totals.least_mse if keyword == "tolerance" else totals.least_max_error
            worst, which = least[place], "some pieces"
        if worst > bound:
            warn(
                f"`{keyword}` is not met: {which} stay above {bound:g}, up to {worst:.3g}. "
                "They are leaves, so raise `max_depth` or lower `min_samples_leaf`, unless "
                "what is left is noise."
            )

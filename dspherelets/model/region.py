"""The nodes that are in memory to answer for some rows, and what is worked out from them."""

from functools import cached_property, partial

import numpy as np

from dspherelets import checks
from dspherelets.arrays import Array, Ints
from dspherelets.exceptions import SettingError, StoreError
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.cells.removing import without_rows
from dspherelets.geometry.density.conformal import ROWS_FOR_ONE_PERCENT, DroppedRanker
from dspherelets.geometry.density.distribution import Density
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.tuning import ENOUGH_ROWS
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.pieces.family import NodePieces
from dspherelets.geometry.pieces.registry import FAMILIES, kinds_of
from dspherelets.geometry.rows.features import complete_rows, read_only
from dspherelets.model.caching import Recent
from dspherelets.model.grafting import Grafter
from dspherelets.model.holdouts import holdout_of
from dspherelets.store.fits.parts import Branch, Fit, KeptRows

_KEPT_REGIONS = 4
# With fewer held-out rows than these, a branch cannot choose or calibrate a distribution.
_FEWEST_HELD_OUT = 200
_MOST_TESTED_SINGLY = 2048
_EARLIER_RUNS = 16


class Region:
    """A fit's trunk, with the rows that it keeps. Without branches that is the whole tree."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.nodes, self.trunk = fit, fit.trunk, self
        #: Each node's number in the whole tree.
        self.number = np.arange(len(fit.trunk.tree.parent))
        #: Gives the region of a branch, and is told whether its neighbours are wanted too.
        self.branch = Recent(partial(BranchRegion, self), _KEPT_REGIONS)

    @property
    def sample(self) -> Array:
        """Uniformly drawn training rows of those that the region answers for."""
        return self.fit.sample.observed

    @cached_property
    def grafter(self) -> Grafter:
        """What joins the trunk with the branches, of which there must be some."""
        assert self.fit.branches is not None
        return Grafter(self.fit, self.fit.branches)

    def places_of(self, number: Ints) -> Ints:
        """Return the places among `nodes` of some of its nodes' numbers, and -1 for -1."""
        order = np.argsort(self.number, kind="stable")
        return np.where(number < 0, -1, order[np.searchsorted(self.number, number, sorter=order)])

    def pieces_of(self, kind: str) -> NodePieces:
        """Return each node's piece of one kind."""
        if checked_kind(self.fit, kind) not in kinds_of(FAMILIES):
            raise StoreError(
                f"This release does not know pieces of kind {kind}. Install a newer one."
            )
        return self.nodes.of_kind(kind)

    @cached_property
    def density(self) -> Density:
        """The distribution of the training rows, which the held-out ones calibrate."""
        fit = self.fit
        if fit.moments is None or fit.held_out is None:
            raise fit.lacks("the distribution of its rows")
        moments = fit.tested_moments or fit.moments
        return self._density(moments, fit.held_out.observed, self._blocks(fit.held_out))

    @cached_property
    def close_density(self) -> Density:
        """The distribution that fills and denoises: as close to the rows as single ones bear out.

        Held-out blocks ask for a smoother one, which suits other blocks but not the fitted rows.
        """
        fit = self.fit
        if fit.tested_moments is None or fit.record.holdouts[0] is None:
            return self.density
        assert fit.moments is not None and fit.held_out is not None
        return self._tested_singly(fit.moments, fit.held_out, fit.record.counts.held_out)

    @cached_property
    def dropped_ranker(self) -> DroppedRanker | None:
        """What gives p-values to rows with gaps, if the fit left out enough such rows."""
        dropped = self.fit.dropped
        if dropped is None or len(dropped.weight) < ROWS_FOR_ONE_PERCENT:
            return None
        return DroppedRanker.of(self.density.ranker, dropped.observed)

    def _density(
        self, moments: LeafMoments, held_out: Array, blocks: Ints | None = None
    ) -> Density:
        fit, nodes = self.fit, self.nodes
        rows, noise = (held_out, self.sample), fit.record.findings.noise
        return Density(
            nodes.tree,
            moments,
            nodes.manifold_dim,
            *rows,
            fit.fillers,
            noise,
            blocks=blocks,
            known=fit.record.inputs[0].layout.n_added,
            # A branch's sample is too small a part of its rows to stand in for them.
            enough=ENOUGH_ROWS if self.trunk is self else _FEWEST_HELD_OUT,
        )

    def _blocks(self, held_out: KeptRows) -> Ints | None:
        """Return the block of each kept row, if blocks were held out."""
        record, fillers = self.fit.record, self.fit.fillers
        if not (rule := holdout_of(record, len(record.inputs) - 1)).axes:
            return None
        training = fillers.position if fillers else None
        training = self.fit.sample.position if training is None else training
        position = np.append(training, held_out.position)
        # Rows of earlier inputs have no position, but their order remains.
        earlier = -1 - np.arange(len(position)) * _EARLIER_RUNS // len(position)
        return np.where(position < 0, earlier, rule.units(position))

    def _tested_singly(self, moments: LeafMoments, held_out: KeptRows, count: int) -> Density:
        """Hold out a few of the `count` rows of merged blocks again, with their neighbours in."""
        size = min(max(count // 4, min(ENOUGH_ROWS, count // 2)), _MOST_TESTED_SINGLY)
        chosen = np.sort(np.random.default_rng(0).permutation(len(held_out.weight))[:size])
        rows, fillers, tree = held_out.observed[chosen], self.fit.fillers, self.nodes.tree
        X = fillers.likeliest.fill(rows, plausibly=True) if fillers else rows
        known = complete_rows(X)
        slot = np.searchsorted(tree.leaves(), tree.route(read_only(X[known])))
        others = without_rows(moments, slot, X[known], held_out.weight[chosen][known])
        return self._density(others, rows[known])

    @property
    def filler(self) -> Mixture | Rescaled | None:
        """What fills a row's gaps before it is placed, if the fit filled gaps."""
        if self.fit.record.settings["missing"] != "fill":
            return None
        return self.fit.fillers.likeliest if self.fit.fillers else self.trunk.density.mixture


class BranchRegion(Region):
    """One branch and the way to it. If it is `wide`, it has the cells around it too."""

    def __init__(self, trunk: Region, branch: int, wide: bool) -> None:
        grafter = trunk.grafter
        self.fit, self.trunk, self._branch = trunk.fit, trunk, branch
        self._grafted = grafter.with_neighbors(branch) if wide else grafter.alone(branch)
        self.nodes, self.number = self._grafted.nodes(trunk.nodes.kinds), self._grafted.number

    @property
    def own(self) -> Array:
        """Which nodes are the branch's own, below the trunk."""
        return self.trunk.grafter.holding(self.number) == self._branch

    @cached_property
    def _kept(self) -> Branch:
        return self.trunk.grafter.branches.pages[self._branch]

    @property
    def sample(self) -> Array:
        """Uniformly drawn training rows of the branch."""
        return self._kept.sample.observed

    @cached_property
    def density(self) -> Density:
        """The distribution of the branch's rows. The region must be wide."""
        # A branch has too few held-out blocks to calibrate it, and no moments without them.
        if self.fit.tested_moments or self._holds_out_too_few:
            return self.trunk.density
        return self._density(self._moments(), self._kept.held_out.observed)

    @cached_property
    def close_density(self) -> Density:
        """The same for filling and denoising."""
        if self.fit.tested_moments is None:
            return self.density
        if self._holds_out_too_few:
            return self.trunk.close_density
        root = self.trunk.grafter.branches.roots[self._branch]
        count = int(self.trunk.nodes.stats.test_rows[root])
        return self._tested_singly(self._moments(), self._kept.held_out, count)

    @property
    def _holds_out_too_few(self) -> bool:
        assert self.fit.held_out is not None
        return len(self._kept.held_out.weight) < min(
            _FEWEST_HELD_OUT, len(self.fit.held_out.weight)
        )

    def _moments(self) -> LeafMoments:
        assert self.fit.moments is not None
        return self._grafted.moments(sketched=bool(self.fit.moments.factor.size))


def checked_kind(fit: Fit, kind: str) -> str:
    """Return `kind` if the fit has such pieces."""
    if kind not in fit.trunk.kinds and kind in kinds_of(FAMILIES):
        raise SettingError(f'This model has no {kind} pieces. Fit again with `kinds="all"`.')
    return checks.choice("kind", kind, fit.trunk.kinds)

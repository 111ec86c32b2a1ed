"""All that a fit's moments say about rows. Each part is worked out when it is first asked for."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.density import tuning
from dspherelets.geometry.density.conformal import Ranker
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.deviations import Deviations, WideningByGaps
from dspherelets.geometry.density.filler import Fillers
from dspherelets.geometry.density.learning import learn, rank_for, relearn
from dspherelets.geometry.density.levels import Levels, part_of
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.nearest import Neighbors
from dspherelets.geometry.density.noise import Denoiser, safe_step
from dspherelets.geometry.density.samples import covariances_of, serial
from dspherelets.geometry.density.strangeness import (
    Strangeness,
    blurred,
    odds_of_distance,
)
from dspherelets.geometry.density.tuning import Validation
from dspherelets.geometry.density.units import Rescaled, units_of
from dspherelets.geometry.density.unseen import Unseen
from dspherelets.geometry.local.noise import find_noise
from dspherelets.geometry.rows.features import complete_rows, read_only
from dspherelets.geometry.tree.routing import Tree

_SMALLEST_CELL = 4
_MOST_NODES_TRIED = 8192
_CROSSED_FOLDS = 8
_COPIES = 5  # of the nodes' matrices: as stored, merged, on trial, and in two mixtures
_ROW_BYTES = 2**19  # for each feature, of the rows that are kept, ranked among and searched


class _Recipe(NamedTuple):
    """What the folds chose."""

    smoothing: Smoothing
    unit: Floats | None = None  # of each feature

    def mixture(self, cells: Covariances) -> Mixture | Rescaled:
        if self.unit is None:
            return cells.mixture(self.smoothing)
        return Rescaled.of(cells, self.smoothing, self.unit)


def density_bytes(n_nodes: int, n_features: int, axes: int) -> int:
    """Return the memory that a `Density` needs, for nodes that each keep this many directions."""
    return _COPIES * 8 * n_nodes * n_features * (axes + 2) + _ROW_BYTES * min(n_features, 256)


class Density:
    """The distribution of a fit's rows, in fitted coordinates.

    Its parts are small, can be pickled, and serve any block of rows (n, p), with NaN for gaps.
    `held_out` may have gaps, and may be empty. `sample` has complete training rows. `fillers` are
    those of a fit that filled gaps, and `found_noise` is the height of its floor, if it had one.
    Where rows were held out in `blocks`, that gives the block of each training row (the fillers' if
    they have any, else the sample's) and then of each held-out row. Without `enough` held-out rows,
    choices are made on folds of the sample.
    """

    def __init__(
        self,
        tree: Tree,
        moments: LeafMoments,
        manifold_dim: int,
        held_out: Array,
        sample: Array,
        fillers: Fillers | None = None,
        found_noise: float | None = None,
        spread: Spread = serial,
        *,
        blocks: Ints | None = None,
        known: int = 0,
        enough: int = tuning.ENOUGH_ROWS,
    ) -> None:
        self.cells = Covariances.of(tree, moments, spread)
        self.manifold_dim, self.sample = manifold_dim, sample
        self.fillers, self.found_noise = fillers, found_noise
        # Rows come in the input's order, and the first few must stand for all.
        self.held_out = held_out[np.random.default_rng(0).permutation(tuning.observed(held_out))]
        self._training = sample if fillers is None or fillers.rows is None else fillers.rows
        self._given_held_out, self._blocks, self._enough = held_out, blocks, enough
        # The first `known` features are coordinates.
        self._filling_error = partial(tuning.filling_error, known=known)
        self._recipes: dict[tuning.Loss, _Recipe] = {}

    @cached_property
    def mixture(self) -> Mixture | Rescaled:
        """The mixture of greatest held-out likelihood: for `log_density` and `draw`."""
        return self._best(tuning.surprise, self.fillers.likeliest if self.fillers else None)

    @cached_property
    def filling(self) -> Mixture | Rescaled:
        """The mixture that best fills hidden values."""
        return self._best(self._filling_error, self.fillers.closest if self.fillers else None)

    @cached_property
    def ranker(self) -> Ranker:
        """What gives p-values to rows that were not fitted."""
        unseen = self._unseen
        if not self._holds_out_enough:
            mixtures = self._crossed(tuning.surprise)
            pairs = zip(mixtures, unseen.without_each_fold(), strict=True)
            kept = (Neighbors.of(one.fill(rows, plausibly=True)) for one, rows in pairs)
            return Ranker(Strangeness(mixtures, list(kept) if self._by_distance else ()), unseen)
        if not self._by_distance:
            return Ranker(Strangeness([self.mixture]), unseen)
        cells = blurred(self.cells, self._levels.holding(self._usual_rows))
        return Ranker(Strangeness([self.mixture], [Neighbors.of(self.sample)], cells), unseen)

    @cached_property
    def ranker_of_fitted(self) -> Ranker:
        """The same for fitted rows, which look too ordinary to a model that has seen them."""
        if not self._holds_out_enough:  # Each is judged without its fold.
            return self.ranker
        if self.fillers and self.fillers.rows is None:  # Filled rows would look more so.
            return self.ranker
        order = np.random.default_rng(0).permutation(len(self._training))
        return Ranker(self.ranker.strangeness, Unseen(self._training[order]))

    @cached_property
    def deviations(self) -> Deviations:
        """What gives the standard deviations of filled values."""
        if self.fillers and self.fillers.rehearsal:
            # The cells hold filled values as if they were known, so their own would be too small.
            return Deviations.of(self.fillers.closest, self.fillers.rehearsal.widening, self.sample)
        mixtures = [self.filling] if self._holds_out_enough else self._crossed(self._filling_error)
        return Deviations.of(self.filling, WideningByGaps(mixtures, self._unseen), self.sample)

    @cached_property
    def noise_variance(self) -> Floats:
        """The noise that each feature can be shown to have."""
        floor = None if self.found_noise is None else self.found_noise**2
        rows = np.concatenate([self.sample, self.held_out[complete_rows(self.held_out)]])
        return find_noise(rows, self.manifold_dim, floor).variance

    def denoiser(self, noise: float | None = None) -> Denoiser:
        """Return what removes white noise of this standard deviation, or what can be shown."""
        if noise is None:
            return self._usual_denoiser
        return self._denoiser(np.full(self.sample.shape[1], noise**2))

    @cached_property
    def _usual_denoiser(self) -> Denoiser:
        return self._denoiser(self.noise_variance)

    def _denoiser(self, variance: Floats) -> Denoiser:
        denoiser = Denoiser.of(self.cells, self.for_all_rows(self._likeliest), variance)
        return replace(denoiser, step=safe_step(self.folds, self._likeliest, variance))

    @cached_property
    def folds(self) -> list[Validation]:
        """The held-out rows if they are enough, and otherwise folds of the sample."""
        cells, X, rows = self.cells, self.sample, self.held_out
        if not self._holds_out_enough:
            depth = math.ceil(math.log2(min(len(cells.tree.leaves()), len(X))))
            return [
                _fold(covariances_of(X[~mask], depth, _SMALLEST_CELL, cells.rank), X[mask])
                for mask in tuning.fold_masks(*X.shape)
            ]
        if len(cells.rows) > _MOST_NODES_TRIED:
            placed = self.fillers.likeliest.fill(rows, plausibly=True) if self.fillers else rows
            cells, inside = part_of(cells, self._levels, placed, tuning.ENOUGH_ROWS)
            rows = rows[inside]
        return [_fold(cells, rows[: tuning.rows_to_test(X.shape[1])])]

    def for_all_rows(self, smoothing: Smoothing) -> Smoothing:
        """Carry a choice over from the folds."""
        if self._tried_levels is self._levels:
            return smoothing
        return smoothing._replace(level=self._levels.matching(self._tried_levels, smoothing.level))

    @property
    def _holds_out_enough(self) -> bool:
        most = tuning.rows_to_test(self.sample.shape[1])
        return len(self.held_out) >= min(self._enough, most)

    @property
    def _usual_rows(self) -> int:
        return tuning.usual_rows(self.cells.matrix.shape[1])

    @property
    def _by_distance(self) -> bool:
        return odds_of_distance(self.sample.shape[1]) > 0

    @cached_property
    def _levels(self) -> Levels:
        complete = self.held_out[complete_rows(self.held_out)]
        return Levels.of(self.cells, np.concatenate([self.sample, complete]))

    @cached_property
    def _tried_levels(self) -> Levels:
        """The levels of the folds' trees."""
        if self._holds_out_enough or not self.folds:
            return self._levels
        return Levels.of(self.folds[0].cells, self.sample)

    @cached_property
    def _likeliest(self) -> Smoothing:
        """The best Gaussians. Tweedie's formula needs those, and other choices start from them."""
        level = self._tried_levels.holding(self._usual_rows)
        start = Smoothing(level, parent=0.0 if self.cells.wide else 4.0)
        return tuning.choose(self.folds, tuning.surprise, start, levels=self._tried_levels.ladder())

    def _best(self, loss: tuning.Loss, filler: Mixture | None) -> Mixture | Rescaled:
        """Return the cells' mixture or the filler. Filled rows look thinner than they are."""
        if filler is not None and not self._holds_out_enough:
            return filler
        recipe = self._recipe(loss)
        if filler and loss(filler, self.folds[0].rows).sum() <= self._summed(loss, recipe):
            return filler
        return recipe._replace(smoothing=self.for_all_rows(recipe.smoothing)).mixture(self.cells)

    def _recipe(self, loss: tuning.Loss) -> _Recipe:
        """Choose a smoothing, and a unit for each feature if the folds bear that out."""
        if loss not in self._recipes:
            levels = self._tried_levels.ladder()
            smoothing = tuning.choose(self.folds, loss, self._likeliest, tails=True, levels=levels)
            recipe = _Recipe(smoothing)
            if self.cells.wide:
                level = self.for_all_rows(smoothing).level
                scaled = _Recipe(smoothing, units_of(self.cells, level, read_only(self.sample)))
                recipe = min(recipe, scaled, key=lambda each: self._summed(loss, each))
            self._recipes[loss] = recipe
        return self._recipes[loss]

    def _summed(self, loss: tuning.Loss, recipe: _Recipe) -> float:
        return sum(loss(recipe.mixture(cells), rows).sum() for cells, rows, _ in self.folds)

    @cached_property
    def _unseen(self) -> Unseen:
        """The held-out rows if they are enough, and otherwise all kept rows in folds."""
        if self._holds_out_enough:
            return Unseen(self.held_out)
        rows = np.concatenate([self._training, self._given_held_out])
        return Unseen.in_folds(rows, self._blocks, _CROSSED_FOLDS)

    def _crossed(self, loss: tuning.Loss) -> list[Mixture | Rescaled]:
        """Return a mixture for each fold of `_unseen`, made of the other folds."""
        parts = self._unseen.without_each_fold()
        if complete_rows(self._unseen.rows).all():
            recipe, rank = self._recipe(loss), self.cells.rank
            level = recipe.smoothing.level
            return [recipe.mixture(covariances_of(X, level, _SMALLEST_CELL, rank)) for X in parts]
        # The fillers have seen every fold, and would pass that on through the values they fill.
        gappy = (np.where(np.isfinite(X), X, np.nan).astype(float) for X in parts)
        first, rank = next(gappy), rank_for(self.sample.shape[1], self.manifold_dim)
        learned = learn(first, np.ones(len(first)), rank, loss, serial)
        others = (relearn(learned.smoothing, X, np.ones(len(X)), rank, serial) for X in gappy)
        return [learned.mixture(), *(one.mixture() for one in others)]


def _fold(cells: Covariances, rows: Array) -> Validation:
    return Validation(cells, rows.astype(float), np.ones(len(rows)))

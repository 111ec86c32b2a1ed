"""All that a fit's moments say about rows. Each part is worked out when it is first asked for."""

import math
from functools import cached_property

import numpy as np

from dspherelets.arrays import Array, Floats, Spread
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.density import tuning
from dspherelets.geometry.density.conformal import Ranker
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.filler import Fillers
from dspherelets.geometry.density.levels import Levels, part_of
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.noise import Denoiser, safe_step
from dspherelets.geometry.density.samples import covariances_of, serial
from dspherelets.geometry.density.tuning import Validation
from dspherelets.geometry.density.units import Rescaled, units_of
from dspherelets.geometry.local.noise import find_noise
from dspherelets.geometry.rows.features import complete_rows, read_only
from dspherelets.geometry.tree.routing import Tree

_SMALLEST_CELL = 4
_MOST_NODES_TRIED = 8192


class Density:
    """The distribution of a fit's rows, in fitted coordinates.

    Its parts are small, can be pickled, and serve any block of rows (n, p), with NaN for gaps.
    `held_out` may have gaps, and may be empty. `sample` has complete training rows. `fillers` are
    those of a fit that filled gaps, and `found_noise` is the height of its floor, if it had one.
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
    ) -> None:
        self.cells = Covariances.of(tree, moments, spread)
        self.manifold_dim, self.sample = manifold_dim, sample
        self.fillers, self.found_noise = fillers, found_noise
        # Rows come in the input's order, and the first few must stand for all.
        self.held_out = held_out[np.random.default_rng(0).permutation(tuning.observed(held_out))]

    @cached_property
    def mixture(self) -> Mixture | Rescaled:
        """The mixture of greatest held-out likelihood: for `log_density` and `draw`."""
        return self._best(tuning.surprise, self.fillers.likeliest if self.fillers else None)

    @cached_property
    def filling(self) -> Mixture | Rescaled:
        """The mixture that best fills hidden values."""
        return self._best(tuning.filling_error, self.fillers.closest if self.fillers else None)

    @cached_property
    def ranker(self) -> Ranker:
        """What gives p-values. There must be held-out rows."""
        return Ranker(self.mixture, self.held_out)

    @cached_property
    def noise_variance(self) -> Floats:
        """The noise that each feature can be shown to have."""
        floor = None if self.found_noise is None else self.found_noise**2
        rows = np.concatenate([self.sample, self.held_out[complete_rows(self.held_out)]])
        return find_noise(rows, self.manifold_dim, floor).variance

    def denoiser(self, noise: float | None = None) -> Denoiser:
        """Return what removes white noise of this standard deviation, or what can be shown."""
        variance = self.noise_variance if noise is None else np.full(self.sample.shape[1], noise**2)
        denoiser = Denoiser.of(self.cells, self.for_all_rows(self._likeliest), variance)
        return denoiser._replace(step=safe_step(self.folds, self._likeliest, variance))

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
        return len(self.held_out) >= min(tuning.ENOUGH_ROWS, most)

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
        level = self._tried_levels.holding(tuning.usual_rows(self.cells.matrix.shape[1]))
        start = Smoothing(level, parent=0.0 if self.cells.wide else 4.0)
        return tuning.choose(self.folds, tuning.surprise, start, levels=self._tried_levels.ladder())

    def _best(self, loss: tuning.Loss, filler: Mixture | None) -> Mixture | Rescaled:
        """Return the cells' mixture or the filler. Filled rows look thinner than they are."""
        if filler is not None and not self._holds_out_enough:
            return filler
        mixture = self._of_cells(loss)
        if filler is None:
            return mixture
        return min(filler, mixture, key=lambda each: loss(each, self.folds[0].rows).sum())

    def _of_cells(self, loss: tuning.Loss) -> Mixture | Rescaled:
        """Return the cells' mixture, with a unit for each feature if the folds bear that out."""
        levels = self._tried_levels.ladder()
        smoothing = tuning.choose(self.folds, loss, self._likeliest, tails=True, levels=levels)
        final = self.for_all_rows(smoothing)
        if self.cells.wide:
            unit, gain = units_of(self.cells, final.level, read_only(self.sample)), 0.0
            for cells, rows, _ in self.folds:
                gain += loss(cells.mixture(smoothing), rows).sum()
                gain -= loss(Rescaled.of(cells, smoothing, unit), rows).sum()
            if gain > 0:
                return Rescaled.of(self.cells, final, unit)
        return self.cells.mixture(final)


def _fold(cells: Covariances, rows: Array) -> Validation:
    return Validation(cells, rows.astype(float), np.ones(len(rows)))

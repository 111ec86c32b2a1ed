"""All that a fit's moments say about rows. Each part is worked out when it is first asked for.

White noise is removed by Tweedie's formula, going only as far as held-out rows bear out.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Spread
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.density import tuning
from dspherelets.geometry.density.conformal import Ranker
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.filler import Fillers
from dspherelets.geometry.density.levels import Levels, part_of
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.samples import covariances_of, serial
from dspherelets.geometry.density.tuning import Validation
from dspherelets.geometry.density.units import Rescaled, units_of
from dspherelets.geometry.rows.features import complete_rows, read_only
from dspherelets.geometry.tree.cuts import by_level
from dspherelets.geometry.tree.routing import Tree

_THIN = 0.1  # the quantile of the cells' thickness that is put down to noise
_NULL = 1e-12

_SMALLEST_CELL = 4
_MOST_NODES_TRIED = 8192


class Denoiser(NamedTuple):
    """A mixture that is nowhere thinner than the noise."""

    mixture: Mixture
    noise: float
    step: float  # the share of the way to the expected clean row that a row is moved

    def __call__(self, X: Array) -> Floats:
        """Return the rows of X (n, p) with less noise, and with their gaps filled."""
        clean = self.mixture.denoise(X, self.noise)
        return np.where(np.isfinite(X), X + self.step * (clean - X), clean)


def estimate_noise(cells: Covariances, level: int, manifold_dim: int, sample: Array) -> float:
    """Return a cautious standard deviation of the noise: no more than the thinnest cells allow.

    Detail that is taken for noise would be smoothed away, whereas noise that is missed only stays.
    """
    if cells.wide:
        top = cells.down_to(level)
        leaves, (_, rank, p) = top.tree.leaves(), cells.matrix.shape
        rest = top.variance[leaves] - np.sum(top.matrix[leaves] ** 2, axis=(1, 2))
        varying = np.ptp(sample, axis=0) > 0
        calm = units_of(cells, level, sample)[varying] ** 2 if varying.any() else np.zeros(1)
        variance = np.quantile(rest, _THIN) / (p - rank) * np.quantile(calm, _THIN / 10)
        return float(np.sqrt(max(variance, 0.0)))

    spectrum = np.linalg.eigvalsh(cells.matrix)
    # Constant and repeated features have no noise of their own.
    spectrum = spectrum[:, spectrum[0] > _NULL * spectrum[0, -1]].clip(0)
    p = spectrum.shape[1]
    if p <= manifold_dim:
        return 0.0
    # The least of p eigenvalues from n rows of noise lies this far below its variance.
    edge = np.maximum(1 - np.sqrt(p / np.maximum(cells.rows, 1)), 1e-3) ** 2
    thickness = np.minimum(
        np.median(spectrum[:, : p - manifold_dim], axis=1), spectrum[:, 0] / edge
    )
    parent, levels = cells.tree.parent, cells.tree.level
    for coarser in range(min(level, cells.tree.depth), -1, -1):
        cut = by_level(parent, levels, coarser)
        full = cells.rows[cut] >= 1.25 * p + 6
        if full.mean() > 0.5:
            cut = cut[full]
            break
    fine, coarse = (np.quantile(thickness[at], _THIN) for at in (cut, parent[cut].clip(0)))
    # What still falls from one level to the next is misfit, and would go on falling at this rate.
    misfit = max(coarse - fine, 0.0) / (max(2 ** (4 / manifold_dim), 2) - 1)
    return float(np.sqrt(max(fine - misfit, 0.0)))


def safe_step(folds: Sequence[Validation], smoothing: Smoothing, noise: float) -> float:
    """Return the step of least risk by Stein's estimate, which needs no clean rows."""
    moved = pull = 0.0
    for cells, rows, _ in folds:
        mixture = cells.mixture(smoothing, noise**2)
        probe = 0.1 * noise * np.random.default_rng(0).choice([-1.0, 1.0], rows.shape)
        ahead, behind = (mixture.denoise(rows + e, noise) - rows - e for e in (probe, -probe))
        moved += np.nansum((ahead + behind) ** 2) / 4
        pull += np.nansum((behind - ahead) * probe) / (2 * 0.1**2)
    return float(np.clip(pull / moved, 0, 1)) if moved else 1.0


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
    def noise(self) -> float:
        """The noise's standard deviation: the floor's, or else a cautious estimate."""
        if self.found_noise is not None:
            return self.found_noise
        level = self.for_all_rows(self._likeliest).level
        return estimate_noise(self.cells, level, self.manifold_dim, read_only(self.sample))

    def denoiser(self, noise: float | None = None) -> Denoiser:
        """Return what removes white noise of this standard deviation, or of the estimated one."""
        noise = self.noise if noise is None else float(noise)
        mixture = self.cells.mixture(self.for_all_rows(self._likeliest), noise**2)
        return Denoiser(mixture, noise, safe_step(self.folds, self._likeliest, noise))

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

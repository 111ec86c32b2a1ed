"""One mixture for each class, smoothed alike so that their densities can be compared."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.learning import SMALLEST_CELL, one_gaussian
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.samples import Completed, covariances_of, em_step
from dspherelets.geometry.density.tuning import PULLS, descend, fold_masks, usual_level

# Shares of the mean variance within a class.
_FLOORS = (1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1 / 128, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 1.0, 2.0, 4.0, 8.0)
_TEMPERATURES = 2 ** np.arange(0, 14, 0.5)


class Classes(NamedTuple):
    """The moments of the classes that have rows, by their numbers."""

    cells: Mapping[int, Covariances]
    smoothing: Smoothing  # with the floor as a share of the mean variance within a class
    temperature: float = 1.0  # divides the log densities, whose differences are overconfident

    def mixtures(self) -> dict[int, Mixture]:
        """Return each class's mixture. A class's parent is the covariance pooled over all."""
        roots = [cells.down_to(0) for cells in self.cells.values()]
        p, share = roots[0].mean.shape[1], np.array([root.weight[0] for root in roots])
        share /= share.sum()
        within = share @ [root.variance[0] for root in roots]
        whole = reduce(Covariances.merge, roots).variance[0] or 1.0
        floor = self.smoothing.floor * max(within, 1e-6 * whole) / p
        pooled = sum(w * root.matrix[0] for w, root in zip(share, roots, strict=True))
        mixtures = {}
        for label, cells in self.cells.items():
            if not cells.wide:
                matrix, variance = cells.matrix.copy(), cells.variance.copy()
                own = cells.rows[0] / (cells.rows[0] + self.smoothing.parent + 1)
                matrix[0] = own * matrix[0] + (1 - own) * pooled
                variance[0] = own * variance[0] + (1 - own) * within
                cells = cells._replace(matrix=matrix, variance=variance)
            mixtures[label] = cells.mixture(self.smoothing._replace(floor=floor))
        return mixtures

    def log_priors(self, count: int) -> Floats:
        """Return the log of each class's weight, which is minus infinity if it has no rows."""
        out = np.full(count, -np.inf)
        out[list(self.cells)] = np.log([cells.weight[0] for cells in self.cells.values()])
        return out

    def added(self, X: Floats, labels: Ints, weights: Floats, spread: Spread) -> "Classes":
        """Share further rows out among their class's cells. A new class gets a tree."""
        cells, mixtures = dict(self.cells), self.mixtures()
        rank = next(iter(cells.values())).rank
        for label in np.unique(labels).tolist():
            rows, w = X[labels == label], weights[labels == label]
            if label in cells:
                more = em_step(cells[label], mixtures[label], rows, w, spread)
                cells[label] = cells[label].merge(more)
            else:
                cells[label] = _grown(rows, w, self.smoothing.level, rank, spread)
        return self._replace(cells=cells)


def log_densities(mixtures: Mapping[int, Mixture], X: Floats, count: int, spread: Spread) -> Floats:
    """Return each row's log density in each class (n, count); 0 where nothing is observed."""

    def of(rows: Floats) -> tuple[Floats]:
        out = np.zeros((len(rows), count))
        for label, mixture in mixtures.items():
            out[:, label] = np.nan_to_num(mixture.log_density(rows))
        return (out,)

    return spread(of, X)[0]


def log_chances(densities: Floats, log_priors: Floats, temperature: float) -> Floats:
    """Return the log of each class's probability."""
    scores = densities / temperature + log_priors
    scores -= scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def learn_classes(X: Floats, labels: Ints, weights: Floats, rank: int, spread: Spread) -> Classes:
    """Choose the smoothing and the temperature by the Brier score of rows that are left out."""
    count, largest = labels.max() + 1, np.bincount(labels).max()
    start = Smoothing(usual_level(largest, rank or X.shape[1]), 0.0 if rank else 4.0)
    start = start._replace(floor=1 / 2, rest=0.0) if rank else start._replace(floor=1 / 32)
    depth = start.level + (1 if rank else 3)

    def grown(mask: Array, depth: int) -> dict[int, Covariances]:
        parts = {k: np.flatnonzero(mask & (labels == k)) for k in np.unique(labels[mask]).tolist()}
        return {k: _grown(X[at], weights[at], depth, rank, spread) for k, at in parts.items()}

    # Telling classes apart takes as many test rows however wide they are.
    folds = [(grown(~mask, depth), mask) for mask in fold_masks(len(X), 1)]

    @cache
    def briers(smoothing: Smoothing) -> Floats:
        scores = np.zeros(len(_TEMPERATURES))
        for cells, mask in folds:
            classes, truth = Classes(cells, smoothing), labels[mask, None] == np.arange(count)
            densities = log_densities(classes.mixtures(), X[mask], count, spread)
            for k, temperature in enumerate(_TEMPERATURES):
                chances = np.exp(log_chances(densities, classes.log_priors(count), temperature))
                scores[k] += weights[mask] @ np.sum((chances - truth) ** 2, axis=1)
        return scores

    ladders: dict[str, Sequence[float]] = {"floor": _FLOORS, "level": range(depth + 1)}
    if rank:
        # A cell's own rest counts in hundreds of directions, and can drown all other evidence.
        ladders["rest"] = 0.0, 1.0
    else:
        ladders |= {name: PULLS[name] for name in ("parent", "diagonal")}
    best = descend(lambda smoothing: briers(smoothing).min(), start, ladders)
    temperature = float(_TEMPERATURES[briers(best).argmin()])
    return Classes(grown(np.ones(len(X), bool), best.level), best, temperature)


def _grown(X: Floats, weights: Floats, depth: int, rank: int, spread: Spread) -> Covariances:
    smallest = max(rank, SMALLEST_CELL)
    if not np.isnan(X).any():
        return covariances_of(X, depth, smallest, rank, weights, spread)
    rows = Completed.of(one_gaussian(X, weights, rank, spread), X, weights, spread)
    return rows.regrown(depth, smallest, rank, spread)

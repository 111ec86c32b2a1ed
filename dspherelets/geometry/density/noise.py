"""Remove white noise by Tweedie's formula, going only as far as held-out rows bear out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.tuning import Fold

_THIN_CELLS = 0.1  # the quantile of the cells' thickness that is put down to noise


class Denoiser(NamedTuple):
    """A mixture that is nowhere thinner than the noise."""

    mixture: Mixture
    noise: float
    step: float  # the share of the way to the expected clean row that a row is moved

    def __call__(self, X: Array) -> Floats:
        """Return the rows of X (n, p) with less noise, and with their gaps filled."""
        clean = self.mixture.denoise(X, self.noise)
        return np.where(np.isfinite(X), X + self.step * (clean - X), clean)


def estimate_noise(cells: Covariances, level: int, manifold_dim: int) -> float:
    """Return the noise's standard deviation, from how thick a level's thinner cells are."""
    top = cells.down_to(level)
    leaves, p = top.tree.leaves(), cells.mean.shape[1]
    if cells.wide:
        rank = cells.matrix.shape[1]
        rest = top.variance[leaves] - np.sum(top.matrix[leaves] ** 2, axis=(1, 2))
        thickness = rest / (p - rank)
    else:
        thickness = np.median(np.linalg.eigvalsh(top.matrix[leaves])[:, : p - manifold_dim], axis=1)
    return float(np.sqrt(max(np.quantile(thickness, _THIN_CELLS), 0.0)))


def safe_step(folds: Sequence[Fold], smoothing: Smoothing, noise: float) -> float:
    """Return the step of least risk by Stein's estimate, which needs no clean rows."""
    moved = pull = 0.0
    for cells, rows, _ in folds:
        mixture = cells.mixture(smoothing, noise**2)
        probe = 0.1 * noise * np.random.default_rng(0).choice([-1.0, 1.0], rows.shape)
        ahead, behind = (mixture.denoise(rows + e, noise) - rows - e for e in (probe, -probe))
        moved += np.nansum((ahead + behind) ** 2) / 4
        pull += np.nansum((behind - ahead) * probe) / (2 * 0.1**2)
    return float(np.clip(pull / moved, 0, 1)) if moved else 1.0

"""Remove white noise by Tweedie's formula, going only as far as held-out rows bear out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.tuning import Fold
from dspherelets.geometry.density.units import units_of
from dspherelets.geometry.tree.cuts import by_level

_THIN = 0.1  # the quantile of the cells' thickness that is put down to noise
_NULL = 1e-12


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

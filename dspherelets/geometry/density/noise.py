"""Noise is removed by Tweedie's formula, going only as far as held-out rows bear out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.density.covariances import Covariances, Smoothing
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.tuning import Validation
from dspherelets.geometry.local.leftovers import PRECISE

_PROBE = 0.1  # how far rows are shifted to see how their move changes, in standard deviations


@dataclass(frozen=True)
class Denoiser:
    """A mixture that is nowhere thinner than the noise, which is independent between features."""

    mixture: Mixture
    variance: Floats  # (p,)
    step: float = 1.0  # the share of the way to the expected clean row that a row is moved

    @classmethod
    def of(cls, cells: Covariances, smoothing: Smoothing, variance: Floats) -> "Denoiser":
        """Return what moves rows all the way."""
        return cls(cells.mixture(smoothing, _least(variance)), variance)

    def __call__(self, X: Array) -> Floats:
        """Return the rows of X (n, p) with less noise, and with their gaps filled."""
        least = _least(self.variance)
        # The move is the variance times the slope of the log density, in each feature.
        return self.mixture.denoise(X, least**0.5, self.step * self.variance / (least or 1.0))


def _least(variance: Floats) -> float:
    noisy = variance[variance > 0]
    return float(max(noisy.min(), PRECISE * noisy.max())) if len(noisy) else 0.0


def safe_step(folds: Sequence[Validation], smoothing: Smoothing, variance: Floats) -> float:
    """Return the step of least risk by Stein's estimate, which needs no clean rows."""
    moved = pull = 0.0
    for cells, rows, _ in folds if variance.any() else ():
        denoise = Denoiser.of(cells, smoothing, variance)
        probe = _PROBE * variance**0.5 * np.random.default_rng(0).choice([-1.0, 1.0], rows.shape)
        ahead, behind = (denoise(rows + e) - rows - e for e in (probe, -probe))
        moved += np.nansum((ahead + behind) ** 2) / 4
        pull += np.nansum((behind - ahead) * probe) / (2 * _PROBE**2)
    return float(np.clip(pull / moved, 0, 1)) if moved else 1.0

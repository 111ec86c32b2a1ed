"""The conditional posteriors of the parameters, given a sweep's sums.

EM and Gibbs sampling visit the same conditionals in the same order. They differ only in whether
the sums are expected or drawn, and in whether a conditional gives its mode or a draw.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.geometry.mixture.fisher import draw_directions, log_normalizer
from dspherelets.geometry.mixture.parameters import MixtureParameters, Priors, log_prior
from dspherelets.geometry.mixture.sums import Sums

#: Independent log densities, one for each element of the argument's trailing axes.
LogDensity = Callable[[Floats], Floats]

_STEP_FRACTIONS = np.array([0.0, 1.0, 0.25, 0.03])
_NEWTON_STEPS = 2
#: The slice sampler's window, in standard deviations.
_WINDOW = 12.0


class Mode:
    """Picks modes, in softmax coordinates for weights and in logarithms for positive numbers."""

    def dirichlet(self, counts: Floats) -> Floats:
        return counts / counts.sum(axis=-1, keepdims=True)

    def normal(self, mean: Floats, variance: Floats) -> Floats:
        return mean

    def inverse_gamma(self, shape: float, scale: float) -> float:
        return scale / shape

    def fisher(self, natural: Floats) -> Floats:
        return natural / np.linalg.norm(natural, axis=-1, keepdims=True)

    def move(self, log_density: LogDensity, spread: Floats) -> Floats:
        """Climb from zero by Newton steps, taking none that would lower the density."""
        x, h = np.zeros_like(spread), 0.1 * spread
        for _ in range(_NEWTON_STEPS):
            low, middle, high = log_density(np.stack([x - h, x, x + h]))
            rise, bend = (high - low) / 2, np.abs(high - 2 * middle + low)
            step = np.clip(h * rise / np.maximum(bend, 1e-12), -2, 2)
            trials = x + np.multiply.outer(_STEP_FRACTIONS, step)
            x = np.choose(log_density(trials).argmax(axis=0), trials)
        return x


@dataclass(frozen=True)
class Draw:
    """Picks at random, so that every update leaves the posterior as it is."""

    rng: np.random.Generator

    def dirichlet(self, counts: Floats) -> Floats:
        # A gamma variate of small shape can underflow to zero, which has no logarithm.
        gammas = np.maximum(self.rng.standard_gamma(counts), 1e-290)
        return gammas / gammas.sum(axis=-1, keepdims=True)

    def normal(self, mean: Floats, variance: Floats) -> Floats:
        return mean + np.sqrt(variance) * self.rng.standard_normal(mean.shape)

    def inverse_gamma(self, shape: float, scale: float) -> float:
        return scale / self.rng.standard_gamma(shape)

    def fisher(self, natural: Floats) -> Floats:
        return draw_directions(natural, self.rng)

    def move(self, log_density: LogDensity, spread: Floats) -> Floats:
        """Take one slice-sampling step from zero (Neal 2003), by shrinking a random window."""
        x, waiting = np.zeros_like(spread), np.ones(spread.shape, bool)
        level = log_density(x) - self.rng.standard_exponential(x.shape)
        low = -_WINDOW * spread * self.rng.random(x.shape)
        high = low + _WINDOW * spread
        while waiting.any():
            x = np.where(waiting, low + (high - low) * self.rng.random(x.shape), x)
            waiting &= log_density(x) < level
            low, high = np.where(x < 0, x, low), np.where(x < 0, high, x)
        return x


Choice = Mode | Draw


def objective(mixture: MixtureParameters, sums: Sums, priors: Priors) -> float:
    """Return what EM climbs: the log posterior density of `mixture`, up to a constant."""
    return float(sums.log_likelihood[0]) + log_prior(mixture, priors)


def update(
    mixture: MixtureParameters, sums: Sums, priors: Priors, choose: Choice
) -> MixtureParameters:
    """Return the next parameters, given the sums that were taken under `mixture`."""
    centers, radii, squares = _update_spheres(mixture, sums, priors, choose)
    directions, concentrations = _update_kernels(mixture, sums, priors, choose)
    variance = choose.inverse_gamma(
        priors.noise_shape + sums.counts.sum() * centers.shape[1] / 2,
        priors.noise_shape * priors.noise_variance + squares / 2,
    )
    return MixtureParameters(
        weights=choose.dirichlet(sums.counts.sum(axis=1) + priors.weight_shape),
        centers=centers,
        radii=radii,
        bases=mixture.bases,
        kernel_weights=choose.dirichlet(sums.counts + priors.kernel_weight_shape),
        directions=directions,
        concentrations=concentrations,
        noise_variance=float(variance),
    )


def _update_spheres(
    mixture: MixtureParameters, sums: Sums, priors: Priors, choose: Choice
) -> tuple[Floats, Floats, float]:
    """Return new centers and radii, and the sum of squared residuals about them.

    This is a regression of the residuals on u. A short arc ties its center to its radius, so the
    radius is picked with the center integrated out, and then the center given the radius.
    """
    rows = sums.counts.sum(axis=1)
    mean_u, scatter, cross, mean_e = _regression(mixture, sums)
    variance, pulled = mixture.noise_variance, priors.centers - mixture.centers
    trust = rows / (variance + rows * priors.center_variance)
    precision = scatter / variance + trust * _dot(mean_u, mean_u)
    slope = cross / variance + trust * _dot(mean_u, mean_e - pulled)

    def log_density(log_ratio: Floats) -> Floats:
        growth = mixture.radii * np.expm1(log_ratio)
        prior = log_ratio + priors.radii / mixture.radii * np.exp(-log_ratio)
        return growth * (slope - precision * growth / 2) - priors.radius_shape * prior

    # The slice sampler's window must not depend on the current radius, so it uses the prior's.
    spread = (priors.radius_shape + precision * priors.radii**2) ** -0.5
    log_ratio = choose.move(log_density, spread)
    growth = mixture.radii * np.expm1(log_ratio)

    wanted = mean_e - growth[:, None] * mean_u
    center_variance = 1 / (rows / variance + 1 / priors.center_variance)[:, None]
    weighted = wanted * (rows / variance)[:, None] + pulled / priors.center_variance
    shift = choose.normal(weighted * center_variance, center_variance)
    change = growth * (growth * scatter - 2 * cross)
    change += rows * (_dot(wanted - shift, wanted - shift) - _dot(mean_e, mean_e))
    squares = max(float((sums.squares + change).sum()), 0.0)
    return mixture.centers + shift, mixture.radii * np.exp(log_ratio), squares


def _regression(mixture: MixtureParameters, sums: Sums) -> tuple[Floats, Floats, Floats, Floats]:
    """Return, for each sphere, ū, Σ ‖u − ū‖², Σ e·(u − ū) and ē, with the means in R^p."""
    rows = np.maximum(sums.counts.sum(axis=1), 1e-300)[:, None]
    mean_u = _resultants(mixture, sums).sum(axis=1) / rows
    lever = mixture.directions - mean_u[:, None]
    scatter = _squares_about(lever, sums).sum(axis=1)
    cross = (sums.products + _dot(sums.residuals, lever)).sum(axis=1)
    inside = sums.residuals.sum(axis=1) - np.einsum("kjp,kp->kj", mixture.bases, sums.offsets)
    mean_e = (sums.offsets + np.einsum("kj,kjp->kp", inside, mixture.bases)) / rows
    return np.einsum("kj,kjp->kp", mean_u, mixture.bases), scatter, cross, mean_e


def _update_kernels(
    mixture: MixtureParameters, sums: Sums, priors: Priors, choose: Choice
) -> tuple[Floats, Floats]:
    """Return new directions, and new concentrations given those."""
    evidence = mixture.concentrations[..., None] * _resultants(mixture, sums)
    directions = choose.fisher(evidence + priors.direction(mixture.manifold_dim))
    gaps = _squares_about(mixture.directions - directions, sums) / 2  # Σ (1 − μ·u)
    rate = priors.concentration_shape / priors.concentrations[:, None] + gaps

    def log_density(log_ratio: Floats) -> Floats:
        concentrations = mixture.concentrations * np.exp(log_ratio)
        normalizers = sums.counts * log_normalizer(mixture.manifold_dim, concentrations)
        return priors.concentration_shape * log_ratio - rate * concentrations - normalizers

    # Rows say much less about log τ when they cover the sphere evenly, with gaps of about 1 each.
    information = np.maximum(sums.counts - gaps, 0) ** 2 / np.maximum(sums.counts, 1)
    spread = (priors.concentration_shape + information * mixture.manifold_dim / 2) ** -0.5
    return directions, mixture.concentrations * np.exp(choose.move(log_density, spread))


def _resultants(mixture: MixtureParameters, sums: Sums) -> Floats:
    """Return Σ u for each kernel."""
    return sums.counts[..., None] * mixture.directions + sums.steps


def _squares_about(lever: Floats, sums: Sums) -> Floats:
    """Return Σ ‖u − v‖² for each kernel, where `lever` is μ − v."""
    return sums.step_squares + 2 * _dot(sums.steps, lever) + sums.counts * _dot(lever, lever)


def _dot(a: Floats, b: Floats) -> Floats:
    return (a * b).sum(axis=-1)

"""The parameters of a mixture, their priors, and rows drawn from a mixture."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.mixture.fisher import draw_directions


class MixtureParameters(NamedTuple):
    """K spheres of dimension d in R^p, each with L kernels."""

    weights: Floats  # (K,)
    centers: Floats  # (K, p)
    radii: Floats  # (K,)
    bases: Floats  # (K, d + 1, p), with orthonormal rows
    kernel_weights: Floats  # (K, L), summing to 1 on each sphere
    directions: Floats  # (K, L, d + 1), unit vectors in the sphere's basis
    concentrations: Floats  # (K, L)
    noise_variance: float

    @property
    def manifold_dim(self) -> int:
        """The dimension of the spheres."""
        return self.bases.shape[1] - 1


class Priors(NamedTuple):
    """The priors, by their modes and strengths. The bases have none: they stay as estimated."""

    centers: Floats  # (K, p), normal
    radii: Floats  # (K,), inverse-gamma
    concentrations: Floats  # (K,), gamma
    noise_variance: float  # inverse-gamma
    center_variance: float
    weight_shape: float  # Dirichlet, for each sphere
    kernel_weight_shape: float  # Dirichlet, for each kernel
    radius_shape: float = 2.0
    concentration_shape: float = 1.0
    noise_shape: float = 1.0
    direction_concentration: float = 1.0  # von Mises-Fisher, about the unit diagonal

    def direction(self, manifold_dim: int) -> Floats:
        """Return the natural parameter of the prior on a kernel's direction."""
        return np.full(manifold_dim + 1, self.direction_concentration / np.sqrt(manifold_dim + 1))


def log_prior(mixture: MixtureParameters, priors: Priors) -> float:
    """Return the log prior density, up to a constant, in the coordinates that EM climbs in.

    These are softmax coordinates for weights and logarithms for positive numbers. A sparse
    Dirichlet density is unbounded in the weights themselves, so it has no mode there.
    """
    radii, variance = mixture.radii, mixture.noise_variance
    relative = mixture.concentrations / priors.concentrations[:, None]
    return float(
        priors.weight_shape * np.log(mixture.weights).sum()
        + priors.kernel_weight_shape * np.log(mixture.kernel_weights).sum()
        - np.square(mixture.centers - priors.centers).sum() / (2 * priors.center_variance)
        - priors.radius_shape * (np.log(radii) + priors.radii / radii).sum()
        + (mixture.directions @ priors.direction(mixture.manifold_dim)).sum()
        + priors.concentration_shape * (np.log(relative) - relative).sum()
        - priors.noise_shape * (np.log(variance) + priors.noise_variance / variance)
    )


def parameters_per_sphere(mixture: MixtureParameters) -> int:
    """Count a sphere's free parameters: center, radius, span of the basis, and all kernels."""
    _, frame, features = mixture.bases.shape
    kernels = mixture.concentrations.shape[1]
    return features + 1 + frame * (features - frame) + kernels * (frame + 1)


def draw_rows(
    mixture: MixtureParameters, count: int, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Draw `count` rows, and return them with the sphere of each."""
    shares = mixture.weights[:, None] * mixture.kernel_weights
    picks = rng.choice(shares.size, size=count, p=shares.ravel())
    spheres, kernels = np.unravel_index(picks, shares.shape)
    natural = mixture.concentrations[..., None] * mixture.directions
    directions = draw_directions(natural[spheres, kernels], rng)
    rows = rng.normal(0, np.sqrt(mixture.noise_variance), (count, mixture.centers.shape[1]))
    for k in np.unique(spheres):
        own = spheres == k
        rows[own] += mixture.centers[k] + mixture.radii[k] * directions[own] @ mixture.bases[k]
    return rows, spheres

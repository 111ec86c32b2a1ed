"""Data and reference answers for the tests of the mixture."""

import numpy as np
from scipy.special import ive, logsumexp

from dspherelets.geometry.mixture.parameters import MixtureParameters

RING_CENTERS = np.array([[-2.2, 0], [0, 0], [2.2, 0], [-1.1, -1], [1.1, -1]])
RING_NOISE = 0.02


def rings(n, seed):
    """Return rows on five interlocking unit rings, their rings, and their clean positions."""
    rng = np.random.default_rng(seed)
    ring, angle = rng.integers(5, size=n), rng.uniform(0, 2 * np.pi, n)
    clean = RING_CENTERS[ring] + np.column_stack([np.cos(angle), np.sin(angle)])
    return clean + rng.normal(0, RING_NOISE, clean.shape), ring, clean


def ring_log_density(X):
    """The true log density of `rings`: a Rice distribution about each center."""
    distance, variance = np.linalg.norm(X[:, None] - RING_CENTERS, axis=2), RING_NOISE**2
    each = np.log(ive(0, distance / variance)) - (distance - 1) ** 2 / (2 * variance)
    return logsumexp(each, axis=1) - np.log(5 * 2 * np.pi * variance)


def random_mixture(seed, dim=1, features=2, spheres=2, kernels=2, noise=0.3):
    """Return a mixture of overlapping spheres of about unit size."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(spheres, kernels, dim + 1))
    bases = np.linalg.qr(rng.normal(size=(spheres, features, dim + 1)))[0]
    return MixtureParameters(
        weights=rng.dirichlet(np.full(spheres, 5)),
        centers=rng.normal(0, 0.5, (spheres, features)),
        radii=rng.uniform(0.7, 1.5, spheres),
        bases=bases.transpose(0, 2, 1).copy(),
        kernel_weights=rng.dirichlet(np.full(kernels, 5), spheres),
        directions=directions / np.linalg.norm(directions, axis=2, keepdims=True),
        concentrations=rng.uniform(0.5, 8, (spheres, kernels)),
        noise_variance=noise**2,
    )

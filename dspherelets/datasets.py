"""Seeded samples of simple manifolds, and `fetch` for the real data of the guides.

Noise is drawn after the points, so the same `random_state` with ``noise=0`` gives the clean
points under a noisy sample:

>>> clean, noisy = torus(10_000), torus(10_000, noise=0.1)
>>> round(float((noisy - clean).std()), 2)
0.1
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import fresnel

from dspherelets.arrays import Floats
from dspherelets.downloads import fetch

__all__ = [
    "circle",
    "cylinder",
    "ellipsoid",
    "euler_spiral",
    "fetch",
    "flat_torus",
    "saddle",
    "sphere",
    "spiral",
    "swiss_roll",
    "torus",
]


def swiss_roll(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the roll (t cos t, h, t sin t), with t uniform on [1.5π, 4.5π] and h on [0, 21].

    Parameters
    ----------
    n : int
        The number of rows.
    noise : float, default 0
        The standard deviation of the Gaussian noise that is added to every coordinate.
    random_state : int, default 0
        The seed.

    Returns
    -------
    ndarray of shape (n, 3)

    Examples
    --------
    >>> swiss_roll(100, noise=0.1).shape
    (100, 3)
    """
    rng = np.random.default_rng(random_state)
    t, height = rng.uniform(1.5 * np.pi, 4.5 * np.pi, n), rng.uniform(0, 21, n)
    return _observe([t * np.cos(t), height, t * np.sin(t)], noise, rng)


def euler_spiral(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the Euler spiral, whose curvature is πs, with arc length s uniform on [0, 2].

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 2).

    Examples
    --------
    >>> euler_spiral(100).shape
    (100, 2)
    """
    rng = np.random.default_rng(random_state)
    return _observe(fresnel(rng.uniform(0, 2, n)), noise, rng)


def spiral(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the spiral (t cos t, t sin t), with t uniform on [π, 4π].

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 2).

    Examples
    --------
    >>> spiral(100).shape
    (100, 2)
    """
    rng = np.random.default_rng(random_state)
    t = rng.uniform(np.pi, 4 * np.pi, n)
    return _observe([t * np.cos(t), t * np.sin(t)], noise, rng)


def circle(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the unit circle uniformly.

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 2).

    Examples
    --------
    >>> np.linalg.norm(circle(3), axis=1)
    array([1., 1., 1.])
    """
    rng = np.random.default_rng(random_state)
    return _observe(_directions(2, n, rng), noise, rng)


def sphere(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the unit sphere uniformly.

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 3).

    Examples
    --------
    >>> np.linalg.norm(sphere(3), axis=1)
    array([1., 1., 1.])
    """
    rng = np.random.default_rng(random_state)
    return _observe(_directions(3, n, rng), noise, rng)


def ellipsoid(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the ellipsoid with semi-axes 2, 1.5 and 1, by stretching a uniform sphere.

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 3).

    Examples
    --------
    >>> np.linalg.norm(ellipsoid(3) / [2, 1.5, 1], axis=1)
    array([1., 1., 1.])
    """
    rng = np.random.default_rng(random_state)
    x, y, z = _directions(3, n, rng)
    return _observe([2 * x, 1.5 * y, z], noise, rng)


def cylinder(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample uniformly the cylinder of radius 1 about the third axis, from height 0 to 2.

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 3).

    Examples
    --------
    >>> np.linalg.norm(cylinder(3)[:, :2], axis=1)
    array([1., 1., 1.])
    """
    rng = np.random.default_rng(random_state)
    return _observe([*_directions(2, n, rng), rng.uniform(0, 2, n)], noise, rng)


def torus(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the torus with radii 3 and 1 about the third axis, uniformly in its two angles.

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 3).

    Examples
    --------
    >>> x, y, z = torus(3).T
    >>> np.hypot(np.hypot(x, y) - 3, z)
    array([1., 1., 1.])
    """
    rng = np.random.default_rng(random_state)
    around, (outward, up) = _directions(2, n, rng), _directions(2, n, rng)
    return _observe([*(3 + outward) * around, up], noise, rng)


def flat_torus(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample uniformly the product of two unit circles, which bends in two normal directions.

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 4).

    Examples
    --------
    >>> np.linalg.norm(flat_torus(1).reshape(2, 2), axis=1)
    array([1., 1.])
    """
    rng = np.random.default_rng(random_state)
    return _observe([*_directions(2, n, rng), *_directions(2, n, rng)], noise, rng)


def saddle(n: int, *, noise: float = 0.0, random_state: int = 0) -> Floats:
    """Sample the saddle z = (x² − y²) / 2, with x and y uniform on [−1, 1].

    Takes the parameters of `swiss_roll`, and returns an array of shape (n, 3).

    Examples
    --------
    >>> x, y, z = saddle(3).T
    >>> np.allclose(2 * z, x**2 - y**2)
    True
    """
    rng = np.random.default_rng(random_state)
    x, y = rng.uniform(-1, 1, (2, n))
    return _observe([x, y, (x**2 - y**2) / 2], noise, rng)


def _directions(p: int, n: int, rng: np.random.Generator) -> Floats:
    """Return n uniform unit vectors, as the columns of an array of shape (p, n)."""
    normal = rng.standard_normal((p, n))
    return normal / np.linalg.norm(normal, axis=0)


def _observe(columns: Iterable[Floats], noise: float, rng: np.random.Generator) -> Floats:
    rows = np.column_stack(list(columns))
    if noise:
        rows += rng.normal(0, noise, rows.shape)
    return rows

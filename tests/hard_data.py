"""Data that is easily misjudged, for the tests and the benchmark of the checks on data."""

import numpy as np

from dspherelets.geometry.choices.strays import place_fence
from dspherelets.geometry.rows.columns import Extremes

CURVES = "circle", "spiral", "euler_spiral"
SURFACES = "swiss_roll", "sphere", "ellipsoid", "cylinder", "torus", "flat_torus", "saddle"
SHAPES = dict.fromkeys(CURVES, 1) | dict.fromkeys(SURFACES, 2)


def redundant(X, seed=0):
    """Return the rows as they are, and with features that add nothing."""
    derived = X @ np.random.default_rng(seed).normal(size=(X.shape[1], 4))
    return {
        "plain": X,
        "constant": np.c_[X, np.full((len(X), 2), 3.0)],
        "repeated": X[:, [0, 0, *range(X.shape[1])]],
        "dependent": np.c_[X, derived],
        "dependent first, in float32": np.c_[derived, X].astype("f4"),
    }


def strays_of(X, standardize=False):
    """Return the places of the rows outside the fence that a sample of them gives."""
    rng = np.random.default_rng(0)
    sample = X[rng.permutation(len(X))[:30_000]]
    unit = None if standardize else np.ones(X.shape[1])
    fence = place_fence(sample, rng.uniform(size=len(sample)), Extremes.of(X), len(X), unit)
    return np.flatnonzero(fence.outside(X)) if fence.active else []


def _off_and_on(rng, n, share):
    volts = rng.normal(230, 2, n) * (np.arange(n) >= max(share, 0.0005) * n)
    return np.c_[rng.normal(size=(n, 2)), volts]


def _rare_events(rng, n):
    size = np.where(np.arange(n) < max(n / 200, 40), rng.uniform(5, 100, n), rng.random(n))
    return np.c_[size, 2 * size, np.sqrt(size)] + rng.normal(0, 0.005, (n, 3))


def _small_sites(rng, n):
    X, size = rng.uniform(0, 100, (n, 3)), max(n // 2000, 6)
    X[: 3 * size] += np.repeat([[5000, 0, 0], [0, -30_000, 0], [9000, 9000, 0]], size, axis=0)
    return X


TAILS = {
    "normal": lambda rng, n: rng.normal(size=(n, 3)),
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, (n, 3)),
    "Student's t": lambda rng, n: rng.standard_t(2, (n, 3)),
    "Pareto": lambda rng, n: rng.pareto(1.5, (n, 3)),
    "Cauchy": lambda rng, n: rng.standard_cauchy((n, 3)),
    "one narrow tail": lambda rng, n: np.c_[rng.uniform(0, 100, (n, 2)), rng.pareto(1.5, n)],
    "counts": lambda rng, n: rng.poisson([0.01, 1, 50], (n, 3)).astype(float),
    "rain": lambda rng, n: rng.gamma(0.5, 8, (n, 3)) * (rng.uniform(size=(n, 3)) < 0.1),
    "a rare flag": lambda rng, n: np.c_[rng.normal(0, 1e-3, (n, 2)), np.arange(n) % 900 == 0],
    "off and on": lambda rng, n: _off_and_on(rng, n, 0.15),
    "seldom off": lambda rng, n: _off_and_on(rng, n, 10 / n),
    "rare events": _rare_events,
    "small sites": _small_sites,
    "a far cluster": lambda rng, n: (
        rng.normal(size=(n, 3)) + 500 * (np.arange(n) < n / 100)[:, None]
    ),
}

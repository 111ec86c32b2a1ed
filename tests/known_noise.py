"""Clean rows with known noise added, and how near a fit's cuts come back to them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

import dspherelets
from dspherelets import datasets
from tests import real_data


class Subject(NamedTuple):
    """A source of clean rows, with a light, a middling and a heavy noise for it."""

    draw: Callable  # (rows, seed) -> clean rows
    manifold_dim: int
    noises: tuple[float, ...]

    def sample(self, rows, noise, seed):
        """Return noisy rows, and the clean ones under them."""
        clean = self.draw(rows, seed)
        return real_data.with_noise(clean, noise, seed), clean


def _shape(name):
    return lambda rows, seed: getattr(datasets, name)(rows, random_state=seed)


def _real(load):
    load = cache(load)
    return lambda rows, seed: real_data.some_rows(load(), rows, seed)


def _curve(*coordinates):
    def draw(rows, seed):
        t = np.random.default_rng(seed).uniform(0, 2 * np.pi, rows)
        return np.column_stack([coordinate(t) for coordinate in coordinates])

    return draw


REAL = {
    "lidar_ground": Subject(_real(real_data.lidar_ground), 2, (0.1, 0.3, 1, 3)),
    "ocean_profiles": Subject(_real(real_data.ocean_profiles), 3, (0.1, 0.3, 1)),
    "dragon": Subject(_real(real_data.dragon), 2, (0.0003, 0.001, 0.002)),
}
SHAPES = {
    name: Subject(_shape(name), manifold_dim, noises)
    for name, manifold_dim, noises in [
        ("circle", 1, (0.01, 0.05, 0.2)),
        ("spiral", 1, (0.02, 0.1, 0.4)),
        ("euler_spiral", 1, (0.001, 0.01, 0.04)),
        ("sphere", 2, (0.01, 0.05, 0.2)),
        ("ellipsoid", 2, (0.005, 0.03, 0.1)),
        ("cylinder", 2, (0.005, 0.03, 0.15)),
        ("torus", 2, (0.01, 0.05, 0.2)),
        ("flat_torus", 2, (0.01, 0.05, 0.15)),
        ("saddle", 2, (0.003, 0.03, 0.1)),
        ("swiss_roll", 2, (0.03, 0.2, 0.6)),
    ]
}
#: Curves that cross themselves, or pass within a few times the heavy noise.
CURVES = {
    "trefoil": Subject(
        _curve(
            lambda t: np.sin(t) + 2 * np.sin(2 * t),
            lambda t: np.cos(t) - 2 * np.cos(2 * t),
            lambda t: np.sin(3 * t),
        ),
        1,
        (0.02, 0.08, 0.2),
    ),
    "tight_coil": Subject(
        _curve(lambda t: np.cos(5 * t), lambda t: np.sin(5 * t), lambda t: t / 5),
        1,
        (0.005, 0.02, 0.04),
    ),
    "lissajous": Subject(
        _curve(lambda t: np.sin(3 * t), lambda t: np.sin(2 * t)), 1, (0.003, 0.01, 0.03)
    ),
    "hairpin": Subject(_curve(np.cos, lambda t: 0.05 * np.sin(t)), 1, (0.001, 0.004, 0.01)),
}
SUBJECTS = REAL | SHAPES | CURVES


class Outcome(NamedTuple):
    """Mean squared distances to the clean rows over the best level's, and what the fit found."""

    default: float
    auto: float
    noisy: float  # of the input itself
    noise: float  # found over added; NaN if none was reported
    verdict: str


def distance(model, X, clean, **cut):
    """Return the mean squared distance from the projected rows to the clean ones."""
    return np.sum((model.project(X, **cut) - clean) ** 2, axis=1).mean()


def outcome(subject, rows, noise, seed, **keywords):
    """Fit a noisy sample, and compare its cuts with the level that is best in hindsight."""
    X, clean = subject.sample(rows, noise, seed)
    model = dspherelets.fit(X, manifold_dim=subject.manifold_dim, **keywords)
    best = min(distance(model, X, clean, level=level) for level in range(model.depth + 1))
    return Outcome(
        distance(model, X, clean) / best,
        distance(model, X, clean, pieces="auto") / best,
        np.sum((X - clean) ** 2, axis=1).mean() / best,
        (model.noise or np.nan) / noise,
        model.verdict,
    )

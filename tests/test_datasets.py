"""Each sample against the equation of its manifold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dspherelets import datasets


@pytest.mark.parametrize("name", [name for name in datasets.__all__ if name != "fetch"])
def test_a_seed_gives_the_same_clean_points_under_any_noise(name):
    sample = getattr(datasets, name)
    clean = sample(5000, random_state=3)
    assert_array_equal(clean, sample(5000, random_state=3))
    assert not np.allclose(clean, sample(5000, random_state=4))
    assert_allclose((sample(5000, noise=0.01, random_state=3) - clean).std(axis=0), 0.01, rtol=0.05)


def test_the_spiral_and_the_roll_turn_as_far_as_they_reach():
    for (x, y), turns in [
        (datasets.spiral(5000).T, [1, 4]),
        (datasets.swiss_roll(5000).T[::2], [1.5, 4.5]),
    ]:
        t = np.hypot(x, y)
        assert_allclose(x + 1j * y, t * np.exp(1j * t))
        assert_allclose([t.min() / np.pi, t.max() / np.pi], turns, atol=0.01)


def test_the_euler_spiral_follows_its_turning_tangent():
    step = 1e-4
    curve = np.cumsum(np.exp(0.5j * np.pi * np.arange(step / 2, 2, step) ** 2)) * step
    sine, cosine = datasets.euler_spiral(50).T
    assert np.abs(curve[:, None] - (cosine + 1j * sine)).min(axis=0).max() < step

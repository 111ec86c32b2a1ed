"""Trees with branches from a few thousand rows, and rough ground to grow them on."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

TRUNK_DEPTH = 4


@contextmanager
def small_branches(rows=2500):
    """Give fits in this process a trunk of 16 leaves, and branches of at most `rows`."""
    with (
        patch("dspherelets.fitting.sizing._TRUNK_DEPTH", TRUNK_DEPTH),
        patch("dspherelets.fitting.sizing._USUAL_SAMPLE", 1024),
        patch("dspherelets.fitting.branches.sizes.BRANCH_ROWS", rows),
    ):
        yield


def height(xy):
    """Return a height with detail at every scale that the tests' rows can resolve."""
    rng = np.random.default_rng(7)
    waves = rng.normal(size=(24, 2)) * 1.25 ** np.arange(24)[:, None]
    size = 0.05 * 1.25 ** (-1.3 * np.arange(24))
    return np.sin(xy @ waves.T + rng.uniform(0, 6, 24)) @ size


def terrain(n, seed=0):
    """Return n rows (x, y, height) over the unit square, in no order."""
    xy = np.random.default_rng(seed).random((n, 2))
    return np.column_stack([xy, height(xy)])

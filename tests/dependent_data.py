"""Rows that depend on each other, each with new rows from the same source."""

import numpy as np
from scipy.signal import lfilter

from dspherelets import datasets


def near_copies(distinct, times, jitter=1e-4):
    rows = np.repeat(datasets.torus(distinct, noise=0.05), times, axis=0)
    rows += np.random.default_rng(1).normal(0, jitter, rows.shape)
    return rows, datasets.torus(4000, noise=0.05, random_state=1)


def series(n, memory, features=6, passes=2):
    """The past and the future of a stationary series, which forgets in about `memory` steps."""
    steps = np.random.default_rng(0).normal(size=(2 * n + 20 * memory, features))
    for _ in range(passes):
        steps = lfilter([1], [1, 1 / memory - 1], steps, axis=0)
    return np.split(steps[-2 * n :] / steps.std(), 2)

"""What both ways to denoise leave of the noise with their defaults, from few rows to many.

Run: python -m benchmarks.noise [--seed N] [--data NAME]. Each figure is the squared distance from
the clean rows over the noisy input's, so above 1 is harm. Nothing is timed.
"""

import argparse
import logging

import numpy as np

import dspherelets
from dspherelets import datasets
from tests import real_data
from tests.hard_data import SHAPES

CASES = [
    ("torus", 500, [0.01]),
    ("torus", 4000, [0.001, 0.05, 0.3, (0.002, 0.002, 0.05)]),
    ("spiral", 200, [0.05]),
    ("circle", 5000, [0.1]),
    ("lidar_ground", 4000, [0.01, 0.1, 1.0]),
    ("ocean_profiles", 4000, [0.01, 0.3, 1.0]),
]


def clean_rows(name: str, n: int, seed: int) -> np.ndarray:
    if name in SHAPES:
        return getattr(datasets, name)(n, random_state=seed)
    return real_data.some_rows(getattr(real_data, name)(), n, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=7)  # The rules were developed on others.
    parser.add_argument("--data", help="only the cases with this name")
    given = parser.parse_args()
    seed, only = given.seed, given.data
    logging.disable(logging.WARNING)
    print("data, rows, noise: Model.denoise, dspherelets.denoise")
    for name, n, noises in CASES:
        if only not in (None, name):
            continue
        clean = clean_rows(name, n, seed)
        for noise in noises:
            X = real_data.with_noise(clean, noise, seed)
            model = dspherelets.fit(X, manifold_dim=SHAPES.get(name, 2))
            answers = np.array([model.denoise(X), dspherelets.denoise(X)])
            left = np.sum((answers - clean) ** 2, axis=(1, 2)) / np.sum((X - clean) ** 2)
            print(f"{name}, {n}, {noise}: {left[0]:.2f}, {left[1]:.2f}", flush=True)

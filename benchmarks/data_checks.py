"""How well a fit finds the dimension, stray rows and copies, on real data and on shapes.

Run: python -m benchmarks.data_checks [dimension] [strays] [tails] [copies]. Nothing is timed.
"""

import argparse
import logging
from itertools import product

import numpy as np
from sklearn.datasets import load_digits

import dspherelets
from dspherelets import datasets
from dspherelets.geometry.choices.dimension import estimate_dimension
from dspherelets.geometry.rows.repeats import repeated_share
from tests import real_data
from tests.hard_data import SHAPES, TAILS, redundant, strays_of

SEEDS = range(100, 103)  # The rules were developed on other seeds.


def dimension() -> None:
    real = {
        "digits": load_digits().data,
        "Fashion-MNIST": real_data.fashion_mnist()[0].astype("f4"),
        "patches of china.jpg": real_data.patches("china.jpg", 20_000),
        "patches of flower.jpg": real_data.patches("flower.jpg", 20_000),
        "ocean profiles": real_data.ocean_profiles(),
        "LiDAR ground": real_data.lidar_ground(),
        "dragon": real_data.dragon(),
    }
    for name, X in real.items():
        found = estimate_dimension(real_data.some_rows(X, 2**16))
        print(f"{name}: {found.manifold_dim}, range {found.range}, clear: {found.clear}")
    right = []
    for (name, d), share, seed in product(SHAPES.items(), (0.01, 0.05), SEEDS[:2]):
        shape = getattr(datasets, name)
        X = shape(4000, noise=share * shape(4000).std(axis=0).mean(), random_state=seed)
        for added, rows in redundant(X, seed).items():
            found = estimate_dimension(rows)
            right.append(found.manifold_dim == d)
            if not right[-1]:
                print(f"  {name}, noise {share}, {added}: {found}")
    print(f"shapes: right in {sum(right)} of {len(right)}")


def spoilt(X: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return copies of the rows, each with another kind of stray value."""
    cell, marked, far, near = (X.copy() for _ in range(4))
    cell[rng.integers(len(X)), 1] = 1e20
    marked[rng.uniform(size=len(X)) < 0.05, 1] = -9999
    some = rng.permutation(len(X))[: len(X) // 1000]
    steps = rng.normal(0, np.ptp(X, axis=0).max(), X[some].shape)
    far[some] += 30 * steps
    near[some] += 3 * steps
    return {"1e20": cell, "-9999": marked, "30 widths": far, "3 widths": near}


def strays() -> None:
    print("the other rows' error over that of a fit without the spoilt rows (spoilt rows found)")
    for name, clean, d in [
        ("swiss roll", datasets.swiss_roll(50_000, noise=0.1, random_state=SEEDS[0]), 2),
        ("LiDAR ground", real_data.lidar_ground(), 2),
        ("ocean profiles", real_data.ocean_profiles(), 3),
        ("dragon", real_data.dragon(), 2),
    ]:
        cells = []
        for kind, X in spoilt(clean, np.random.default_rng(SEEDS[0])).items():
            stray = (clean != X).any(axis=1)
            others = clean[~stray]
            models = [
                dspherelets.fit(rows, manifold_dim=d)
                for rows in (X, np.where(stray[:, None], np.nan, X))
            ]
            mine, best = (np.sum((model.project(others) - others) ** 2) for model in models)
            found = models[0].attrs["rows"]["stray"]
            cells.append(f"{kind} {mine / best:.2f} ({found} of {stray.sum()})")
        print(f"{name}: {', '.join(cells)}", flush=True)


def tails() -> None:
    print("runs in which any row of clean data is called stray")
    for name, draw in TAILS.items():
        runs = product((2000, 100_000), range(100, 110), (False, True))
        wrong = [len(strays_of(draw(np.random.default_rng(s), n), unit)) for n, s, unit in runs]
        print(f"{name}: {np.count_nonzero(wrong)} of {len(wrong)}, at most {max(wrong)} rows")


def copies() -> None:
    print("share of held-out rows with a copy among 900,000 training rows, and as 65,536 show it")
    rng, n = np.random.default_rng(SEEDS[0]), 1_000_000
    for repeated, times in (0, 1), (0.3, 2), (0.3, 10), (1, 2), (1, 10):
        names = np.r_[np.arange(repeated * n) // times, n + np.arange((1 - repeated) * n)]
        held, training = np.split(rng.permutation(names)[:, None], [n // 10])
        found = repeated_share(held[:8192], training[: 2**16], 2**16 / len(training))
        print(f"{np.isin(held, training).mean():.2f}, {found:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dimension, strays, tails, copies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    logging.disable(logging.WARNING)
    for name in parser.parse_args().parts or parts:
        parts[name]()

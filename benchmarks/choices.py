"""How good the recommended level, `-d auto` and the measured rates are, on known manifolds.

Run: python benchmarks/choices.py [--rows N] [--seeds K]. Nothing is timed.
"""

import argparse
from itertools import product

import numpy as np

import dspherelets
from dspherelets import datasets
from dspherelets.geometry.choices.dimension import estimate_dimension

# The last noise level of each is so heavy that no cell is much thinner than it is wide.
NOISES = {
    "spiral": (0.02, 0.1, 0.3, 0.6),
    "swiss_roll": (0.03, 0.1, 0.3, 0.6),
    "torus": (0.01, 0.03, 0.1, 0.25),
}
FIRST_SEED = 9000  # The rule's constants were fitted on other seeds.


def judge_level(name: str, rows: int, noise: float, seed: int) -> tuple[float, float, float]:
    """Return distance and pieces over the best level's, and the noise over the true one."""
    sample = getattr(datasets, name)
    X, clean = sample(rows, noise=noise, random_state=seed), sample(rows, random_state=seed)
    model = dspherelets.fit(X, manifold_dim=X.shape[1] - 1)
    levels, pieces = range(model.depth + 1), model.errors.pieces.values
    distance = [np.sum((model.project(X, level=level) - clean) ** 2) for level in levels]
    chosen, best = model.recommended_level, np.argmin(distance)
    found = model.noise or np.nan
    return distance[chosen] / distance[best], pieces[chosen] / pieces[best], found / noise


def recommended_levels(rows: int, seeds: range) -> None:
    print("shape, noise: worst distance and pieces over the best level's; noise found over true")
    for name, noises in NOISES.items():
        for noise in noises:
            distance, pieces, found = np.transpose(
                [judge_level(name, rows, noise, s) for s in seeds]
            )
            reached = found[np.isfinite(found)]
            span = f"{reached.min():.2f} to {reached.max():.2f}" if len(reached) else "none"
            print(
                f"{name}, {noise}: {distance.max():.3f}, {pieces.max():.2f}; "
                f"{span} (reached in {len(reached)} of {len(seeds)})"
            )


def dimensions(rows: int, seeds: range) -> None:
    verdicts = []
    for d, p, noise, seed in product((1, 2, 3, 5), (20, 100), (0, 0.05), seeds):
        rng = np.random.default_rng([seed, d, p])
        normal, cube = rng.normal(size=(rows, d + 1)), rng.uniform(-1, 1, (rows, d))
        sphere = normal / np.linalg.norm(normal, axis=1, keepdims=True)
        for X in (sphere, np.hstack([cube, 0.3 * np.sin(2 * cube)])):
            frame = np.linalg.qr(rng.normal(size=(p, X.shape[1]))).Q
            found = estimate_dimension(X @ frame.T + rng.normal(0, noise, (rows, p)))
            verdicts.append((found.manifold_dim == d, found.clear))
    right, clear = np.sum(verdicts, axis=0)
    print(f"dimension: right in {right} and clear in {clear} of {len(verdicts)}")


def rates(rows: int) -> None:
    for name, levels in (("euler_spiral", range(4, 9)), ("cylinder", range(2, 11))):
        X = getattr(datasets, name)(rows, random_state=FIRST_SEED)
        model = dspherelets.fit(X, manifold_dim=X.shape[1] - 1)
        best, pca = (model.slope(levels=levels, kind=kind) for kind in ("best", "pca"))
        print(f"{name}: slope {best:.2f} for best, {pca:.2f} for pca")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + given.seeds)
    recommended_levels(given.rows, seeds)
    dimensions(given.rows // 5, seeds)
    rates(6 * given.rows)

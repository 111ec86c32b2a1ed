"""How good a fit's own choices are, on real data and on shapes. Nothing is timed.

Run: python -m benchmarks.choices [PART ...] [--seeds K] [--rows N ...]. It needs the real data
that tests/real_data.py loads.
"""

import argparse
import logging
from collections import Counter
from itertools import product

import numpy as np
from sklearn.datasets import load_digits

import dspherelets
from dspherelets import datasets
from tests import real_data
from tests.known_noise import REAL, SUBJECTS, outcome

FIRST_SEED = 9200  # The rule's constants were chosen on other seeds.


def span(values: list[float]) -> str:
    found = [value for value in values if np.isfinite(value)]
    return f"{min(found):.2f} to {max(found):.2f}" if found else "none"


def scale(sizes: list[int], seeds: range) -> None:
    print("Distance to the clean rows over the best level's, and noise found over that added")
    print("| Data | Noise added | Default cut | auto | Noise found | Floor reached |")
    for name, subject in SUBJECTS.items():
        cases = list(product(sizes, subject.noises, seeds))
        found = [outcome(subject, *case) for case in cases]
        default, auto, _, noise, _ = zip(*found, strict=True)
        print(
            f"| {name} | {min(subject.noises)} to {max(subject.noises)} | {max(default):.2f} "
            f"| {span(auto)} | {span(noise)} | {np.isfinite(noise).sum()} of {len(cases)} |",
            flush=True,
        )
        for case, one in zip(cases, found, strict=True):
            if max(one.default, one.auto) > 1.1 or one.verdict == "no-manifold":
                print(f"    rows, noise and seed {case}: {one}")


def verdicts(sizes: list[int], seeds: range) -> None:
    found: dict[str, Counter[str]] = {name: Counter() for name in ("normal", "uniform", "clean")}
    for rows, seed in product(sizes[:2], seeds):
        for law, (p, d) in product(("normal", "uniform"), [(2, 1), (3, 2), (10, 2), (50, 3)]):
            X = getattr(np.random.default_rng(seed), law)(size=(rows, p))
            found[law][dspherelets.fit(X, manifold_dim=d).verdict] += 1
        for subject in SUBJECTS.values():
            model = dspherelets.fit(subject.draw(rows, seed), manifold_dim=subject.manifold_dim)
            found["clean"][model.verdict] += 1
    for name, counts in found.items():
        print(f"{name} rows: {dict(counts)}")


def baseline(sizes: list[int], seeds: range) -> None:
    print("| Data | d | Verdict | Level | Pieces | pca | best | (d + 1)-plane |")
    subjects = {name: (one.draw(10**6, 0), one.manifold_dim) for name, one in REAL.items()}
    subjects |= {
        "digits": (load_digits().data, 5),
        "fashion_mnist": (real_data.fashion_mnist("t10k")[0], 10),
        "flat_torus": (datasets.flat_torus(20_000, noise=0.05), 2),
    }
    for name, (X, d) in subjects.items():
        model = dspherelets.fit(X, manifold_dim=d)
        row = model.errors.sel(level=model.recommended_level)
        pca, best = row.test_mse.sel(kind=["pca", "best"]).values
        print(
            f"| {name} | {d} | {model.verdict} | {model.recommended_level} | {row.pieces.item()} "
            f"| {pca:.3g} | {best:.3g} | {row.frame_test_mse.item():.3g} |",
            flush=True,
        )


def rates(sizes: list[int], seeds: range) -> None:
    for name, levels in (("euler_spiral", range(4, 9)), ("cylinder", range(2, 11))):
        X = getattr(datasets, name)(300_000, random_state=seeds[0])
        model = dspherelets.fit(X, manifold_dim=X.shape[1] - 1, max_depth=levels[-1])
        best, pca = (model.slope(levels=levels, kind=kind) for kind in ("best", "pca"))
        print(f"{name}: slope {best:.2f} for best, {pca:.2f} for pca")
    for name, subject in REAL.items():
        model = dspherelets.fit(subject.draw(10**6, 0), manifold_dim=subject.manifold_dim)
        best, pca = (model.slope(levels=range(4, 11), kind=kind) for kind in ("best", "pca"))
        print(f"{name}: slope {best:.2f} for best, {pca:.2f} for pca")


PARTS = {part.__name__: part for part in (scale, verdicts, baseline, rates)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20_000, 100_000])
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    logging.getLogger("dspherelets").setLevel(logging.ERROR)
    for part in given.parts or PARTS:
        PARTS[part](given.rows, range(FIRST_SEED, FIRST_SEED + given.seeds))

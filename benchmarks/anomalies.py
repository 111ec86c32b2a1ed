"""Anomalies beside scikit-learn's detectors, and the calibration of p-values and deviations.

Run from the repository: python -m benchmarks.anomalies [PART ...] [--seed N].
"""

import logging

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

import dspherelets
from benchmarks.distributions import shuffled
from benchmarks.parts import run_parts
from tests import real_data as data


def show(title: str, figures: dict[str, float]) -> None:
    print(f"{title}:", ", ".join(f"{name} {x:.3f}" for name, x in figures.items()), flush=True)


def areas(X: np.ndarray, fresh: np.ndarray, odd: np.ndarray, dim: int) -> dict[str, float]:
    """Return each method's AUC for the fresh rows that are `odd`."""
    scores = {
        "p_value": -dspherelets.fit(X, manifold_dim=dim).p_value(fresh),
        "five neighbours": NearestNeighbors().fit(X).kneighbors(fresh)[0].mean(axis=1),
        "LOF": -LocalOutlierFactor(novelty=True).fit(X).score_samples(fresh),
        "IsolationForest": -IsolationForest(random_state=0).fit(X).score_samples(fresh),
    }
    return {name: roc_auc_score(odd, score) for name, score in scores.items()}


def means(each: list[dict[str, float]]) -> dict[str, float]:
    return {name: np.mean([one[name] for one in each]) for name in each[0]}


def digits(seed: int) -> None:
    X, y = (shuffled(part, seed) for part in load_digits(return_X_y=True))
    each = [areas(X[:1200][y[:1200] != k], X[1200:], y[1200:] == k, 8) for k in range(10)]
    show("digits, one unseen, mean AUC", means(each))


def images(seed: int) -> None:
    X, y = (shuffled(part, seed)[:8000] for part in data.fashion_mnist())
    fresh, truth = (shuffled(part, seed)[:1000] for part in data.fashion_mnist("t10k"))
    X, fresh = X.astype(np.float32), fresh.astype(np.float32)
    each = [areas(X[y != k], fresh, truth == k, 8) for k in (0, 5, 9)]
    show("Fashion-MNIST, tops, sandals or boots unseen, mean AUC", means(each))


def scans(seed: int) -> None:
    fresh, X = np.split(shuffled(data.lidar_ground(), seed), [2000])
    odd = np.arange(2000) < 200
    fresh[odd, 2] += np.resize([1.0, -1.0], 200)
    show("LiDAR ground, points moved by a foot, AUC", areas(X, fresh, odd, 2))


def shelf(seed: int) -> None:
    rows = shuffled(np.moveaxis(data.ocean_fields(), 1, -1).reshape(-1, 19), seed)
    fresh, X = np.split(rows[np.isfinite(rows[:, 0])][:50_000], [20_000])
    for missing in ("fill", "drop"):
        model = dspherelets.fit(X, manifold_dim=2, missing=missing)
        new, own, short = model.p_value(fresh), model.p_value(X), np.isnan(fresh[:, -1])
        kinds = {"whole": new[~short], "shelf": new[short], "the input's": own}
        shares = {name: np.mean(p < 0.01) for name, p in kinds.items()}
        show(f"ocean profiles, missing={missing}, share with p < 0.01", shares)


def covered(errors: np.ndarray, std: np.ndarray) -> dict[str, float]:
    known = np.isfinite(errors) & (std > 0)
    misses = np.abs(errors[known]) / std[known]
    rms = np.sqrt(np.mean(errors[known] ** 2))
    return {"within 2": np.mean(misses < 2), "beyond 4": np.mean(misses > 4), "RMS error": rms}


def deviations(seed: int) -> None:
    cases = {
        "clouds": (data.clouded_surface, np.arange(12) == 0),
        "deep halves": (data.shallow_regions, np.arange(19) >= 10),
    }
    for name, (case, is_target) in cases.items():
        X, gappy = case(seed)
        model = dspherelets.fit(gappy, manifold_dim=2, missing="fill")
        filled, std = model.fill(gappy, return_std=True)
        printed = {"printed": model.attrs["model"]["fill_error"]}
        show(f"{name}, Model.fill", covered(filled - X, std) | printed)

        whole, known = np.isfinite(X).all(axis=1), np.isfinite(gappy[:, is_target]).all(axis=1)
        seen, hidden = X[whole & known], X[whole & ~known]
        regressor = dspherelets.SphereletRegressor().fit(seen[:, ~is_target], seen[:, is_target])
        mean, std = regressor.predict(hidden[:, ~is_target], return_std=True)
        show(f"{name}, SphereletRegressor", covered(mean - hidden[:, is_target], std))


PARTS = digits, images, scans, shelf, deviations

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_parts(PARTS, __doc__)

"""Filling, denoising, likelihood and prediction on real data, beside scikit-learn's methods.

Run from the repository: python -m benchmarks.distributions [PART ...] [--seed N]. Nothing is timed.
"""

import logging
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import dspherelets
from benchmarks.parts import run_parts
from dspherelets import SphereletClassifier, SphereletImputer, SphereletRegressor
from tests import real_data as data

SCORED = 2000  # The peers are slow, so all methods are scored on this many rows.


def shuffled(X: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 2]).permutation(X)


def hide(X: np.ndarray, seed: int) -> np.ndarray:
    """Hide 30% of the values, and keep one in a row that would lose them all."""
    keys = np.random.default_rng([seed, 3]).random(X.shape)
    return np.where((keys < 0.3) & (keys < keys.max(axis=1, keepdims=True)), np.nan, X)


def table(name: str) -> np.ndarray:
    X = np.genfromtxt(data.folder() / f"data/{name}.csv", delimiter=",", skip_header=1)
    return scale(X[:, :4])


def show(title: str, figures: dict[str, float]) -> None:
    print(f"{title}:", ", ".join(f"{name} {x:.4g}" for name, x in figures.items()), flush=True)


def forest_imputer() -> IterativeImputer:
    """Iterated extra trees, as in MissForest."""
    trees = ExtraTreesRegressor(10, max_features=0.5, random_state=0)
    return IterativeImputer(trees, max_iter=3, skip_complete=True, random_state=0)


def fill(seed: int) -> None:
    datasets = {
        "ocean": data.some_rows(data.ocean_profiles(), 10_000, seed),
        "digits": load_digits().data,
        "breast cancer": scale(load_breast_cancer().data),
        **{name: table(name) for name in ("banknote", "eustockmarkets", "quakes")},
    }
    for name, rows in datasets.items():
        X = shuffled(rows, seed)
        gappy = hide(X, seed)
        imputers = {
            "SphereletImputer": SphereletImputer(),
            "forest": forest_imputer(),
            "IterativeImputer": IterativeImputer(),
            "KNNImputer": KNNImputer(),
        }
        fills = {
            "Model.fill": dspherelets.fit(gappy, manifold_dim=2, missing="fill").fill,
            **{method: imputer.fit(gappy).transform for method, imputer in imputers.items()},
        }
        X, gappy = X[:SCORED], gappy[:SCORED]
        errors = {k: np.mean((f(gappy) - X)[np.isnan(gappy)] ** 2) for k, f in fills.items()}
        show(f"{name}, MSE at hidden values", errors)


def wiener(X: np.ndarray, among: np.ndarray, noise: float) -> np.ndarray:
    """Filter rows (n, p) by the covariance of `among`: (k, p), or (n, k, p) for each its own."""
    mean = among.mean(axis=-2, keepdims=True)
    variance, axes = np.linalg.eigh((among - mean).mT @ (among - mean) / (among.shape[-2] - 1))
    kept = 1 - noise**2 / np.maximum(variance, noise**2)
    return (mean + ((X[:, None] - mean) @ axes * kept[..., None, :]) @ axes.mT)[:, 0]


def denoise(seed: int) -> None:
    """The filters are told the noise, and the local one gets its best number of neighbours."""
    datasets = {"ocean": data.ocean_profiles(), "LiDAR ground": data.lidar_ground()}
    for name, rows in datasets.items():
        clean = shuffled(rows, seed)[:30_000]
        for noise in (0.1, 0.3, 1.0):
            every = data.with_noise(clean, noise, seed)
            model, X = dspherelets.fit(every, manifold_dim=2), every[:SCORED]
            near = NearestNeighbors(n_neighbors=320).fit(every).kneighbors(X)[1]
            answers = {
                "given the noise": [model.denoise(X, noise)],
                "by default": [model.denoise(X)],
                "Wiener": [wiener(X, every, noise)],
                "local Wiener": [wiener(X, every[near[:, : 10 << j]], noise) for j in range(6)],
            }
            ratios = {
                method: np.mean((each - clean[:SCORED]) ** 2, axis=(1, 2)).min()
                / np.mean((X - clean[:SCORED]) ** 2)
                for method, each in answers.items()
            }
            show(f"{name}, noise {noise}, squared distance over the input's", ratios)


def likelihood(seed: int) -> None:
    X = shuffled(data.ocean_profiles(), seed)
    fresh, X = X[:10_000], X[10_000:40_000]
    models = {
        "Model": dspherelets.fit(X, manifold_dim=2),
        "GaussianMixture(64)": GaussianMixture(64, random_state=0).fit(X),
    }
    show("ocean, log likelihood", {k: m.score_samples(fresh).mean() for k, m in models.items()})


def classify(seed: int) -> None:
    X, y = (shuffled(part, seed)[:10_000] for part in data.fashion_mnist())
    fresh, truth = data.fashion_mnist("t10k")
    # This is SVC's default kernel, which scikit-learn works out much faster for whole matrices.
    kernel = partial(rbf_kernel, gamma=1 / (X.shape[1] * X.var()))
    models = {
        "SphereletClassifier": SphereletClassifier(),
        "RBF SVM": SVC(kernel=kernel),
        "RBF SVM, C=10": SVC(kernel=kernel, C=10),
        "five neighbours": KNeighborsClassifier(5),
    }
    scores = {name: model.fit(X, y).score(fresh, truth) for name, model in models.items()}
    show("Fashion-MNIST, 10,000 training images, accuracy", scores)


def regress(seed: int) -> None:
    fresh, X = np.split(shuffled(data.ocean_profiles(), seed)[:30_000], [10_000])
    given, wanted = np.split(fresh, [10], axis=1)
    upper, deep = np.split(X, [10], axis=1)
    mean, std = SphereletRegressor().fit(upper, deep).predict(given, return_std=True)
    peers = {
        "five neighbours": KNeighborsRegressor(5),
        "extra trees": ExtraTreesRegressor(50, random_state=0),
    }
    means = {name: peer.fit(upper, deep).predict(given) for name, peer in peers.items()}
    errors = {k: np.mean((m - wanted) ** 2) for k, m in ({"ours": mean} | means).items()}
    covered = {"within 2 std": np.mean(np.abs(mean - wanted) < 2 * std)}
    show("ocean, 20,000 rows, MSE of the deep half", errors | covered)


PARTS = fill, denoise, likelihood, classify, regress

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    run_parts(PARTS, __doc__)

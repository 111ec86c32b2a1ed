"""Filling, denoising, likelihood and prediction on real data, beside scikit-learn's methods.

Run from the repository: python -m benchmarks.distributions [PART ...] [--seed N]. The part `speed`
is the only one that is timed.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import scale

import dspherelets
from benchmarks.parts import run_parts
from dspherelets import SphereletClassifier, SphereletImputer, SphereletRegressor
from tests import real_data as data

SCORED = 2000  # KNNImputer is slow, so all methods are scored on this many rows.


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


def fill(seed: int) -> None:
    datasets = {
        "ocean": data.some_rows(data.ocean_profiles(), 30_000, seed),
        "digits": load_digits().data,
        "breast cancer": scale(load_breast_cancer().data),
        **{name: table(name) for name in ("banknote", "eustockmarkets", "quakes", "seals", "iris")},
    }
    for name, rows in datasets.items():
        X = shuffled(rows, seed)
        gappy = hide(X, seed)
        fills = {
            "Model.fill": dspherelets.fit(gappy, manifold_dim=2, missing="fill").fill,
            **{
                type(imputer).__name__: imputer.fit(gappy).transform
                for imputer in (SphereletImputer(), IterativeImputer(), KNNImputer())
            },
        }
        X, gappy = X[:SCORED], gappy[:SCORED]
        errors = {k: np.mean((f(gappy) - X)[np.isnan(gappy)] ** 2) for k, f in fills.items()}
        show(f"{name}, MSE at hidden values", errors)


def denoise(seed: int) -> None:
    datasets = {"ocean": data.ocean_profiles(), "LiDAR ground": data.lidar_ground()}
    for name, clean in datasets.items():
        for noise in (0.1, 0.3, 1.0):
            X = data.with_noise(clean, noise, seed)
            model = dspherelets.fit(X, manifold_dim=2)
            X, truth = X[::10], clean[::10]
            answers = [model.denoise(X, noise), model.denoise(X)]
            answers += [model.project(X, level=level) for level in range(model.depth + 1)]
            given, estimated, *projected = np.mean((answers - truth) ** 2, axis=(1, 2)) / noise**2
            ratios = {"given": given, "estimated": estimated, "best projection": min(projected)}
            show(f"{name}, noise {noise}, squared distance over the input's", ratios)


def likelihood(seed: int) -> None:
    X = shuffled(data.ocean_profiles(), seed)
    fresh, X = X[:10_000], X[10_000:40_000]
    models = {
        "Model": dspherelets.fit(X, manifold_dim=2),
        "GaussianMixture(64)": GaussianMixture(64, random_state=0).fit(X),
    }
    show("ocean, log likelihood", {k: m.score_samples(fresh).mean() for k, m in models.items()})


def calibration(seed: int) -> None:
    for name, rows in {"ocean": data.ocean_profiles(), "LiDAR ground": data.lidar_ground()}.items():
        fresh, X = np.split(shuffled(rows, seed), [5000])
        model, middle = dspherelets.fit(X, manifold_dim=2), X.mean(axis=0)
        far = middle + (fresh - middle) * 10 * X.std(axis=0).max() / np.linalg.norm(
            fresh - middle, axis=1, keepdims=True
        )
        kinds = {"fresh": fresh, "fresh with gaps": hide(fresh, seed), "far": far}
        kinds["on the root's plane"] = model.project(far, level=0, kind="pca")
        shares = {kind: np.mean(model.p_value(Y) < 0.01) for kind, Y in kinds.items()}
        show(f"{name}, share with p < 0.01", shares)
        drawn, covariance = model.draw(100_000, seed), np.cov(X.T)
        errors = {
            "mean": np.linalg.norm(drawn.mean(axis=0) - middle) / np.trace(covariance) ** 0.5,
            "covariance": np.linalg.norm(np.cov(drawn.T) - covariance) / np.linalg.norm(covariance),
        }
        show(f"{name}, relative error of draws", errors)


def classify(seed: int) -> None:
    training, test = data.fashion_mnist(), data.fashion_mnist("t10k")
    models = SphereletClassifier(random_state=seed), KNeighborsClassifier(5)
    scores = {type(model).__name__: model.fit(*training).score(*test) for model in models}
    show("Fashion-MNIST, accuracy", scores)


def regress(seed: int) -> None:
    fresh, X = np.split(shuffled(data.ocean_profiles(), seed), [10_000])
    for n in (20_000, len(X)):
        ours = SphereletRegressor().fit(X[:n, :10], X[:n, 10:])
        peer = KNeighborsRegressor(5).fit(X[:n, :10], X[:n, 10:])
        mean, std = ours.predict(fresh[:, :10], return_std=True)
        figures = {
            "SphereletRegressor": np.mean((mean - fresh[:, 10:]) ** 2),
            "KNeighborsRegressor": np.mean((peer.predict(fresh[:, :10]) - fresh[:, 10:]) ** 2),
            "share within 2 std": np.mean(np.abs(mean - fresh[:, 10:]) < 2 * std),
        }
        show(f"ocean, {n:,} rows, MSE of the deep half", figures)


def nearest(seed: int) -> None:
    X, fresh = data.fashion_mnist()[0][:20_000], data.fashion_mnist("t10k")[0][:2000]
    model = dspherelets.fit(X, manifold_dim=16, max_depth=6, random_state=seed)
    routed, searched = (model.residual(fresh, level=6, search=s) for s in ("routed", "nearest"))
    figures = {"nearer": np.mean(searched < routed), "further": np.mean(searched > routed)}
    show("Fashion-MNIST, share of rows", figures | {"MSE": searched @ searched / (routed @ routed)})


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def speed(seed: int) -> None:
    gappy = hide(shuffled(data.ocean_profiles(), seed)[:30_000], seed)
    SphereletImputer().fit_transform(gappy[:200])  # Loads the kernels.
    # KNNImputer's time is in proportion to the rows that it fills.
    times = {
        "SphereletImputer": seconds(SphereletImputer().fit_transform, gappy),
        "fit and fill": seconds(
            lambda: dspherelets.fit(gappy, manifold_dim=2, missing="fill").fill(gappy)
        ),
        "KNNImputer": 10 * seconds(KNNImputer().fit(gappy).transform, gappy[::10]),
    }
    show("ocean, seconds to fill 30,000 rows", times)
    training, fresh = data.fashion_mnist(), data.fashion_mnist("t10k")[0]
    models = SphereletClassifier(), KNeighborsClassifier(5)
    times = {type(m).__name__: seconds(m.fit(*training).predict, fresh) for m in models}
    show("Fashion-MNIST, seconds to predict 10,000 rows", times)


PARTS = fill, denoise, likelihood, calibration, classify, regress, nearest, speed

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(PARTS, __doc__)

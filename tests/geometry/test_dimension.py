"""The estimated dimension against the one that made the data."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from dspherelets import datasets
from dspherelets.geometry.choices.dimension import estimate_dimension
from tests import real_data
from tests.hard_data import SHAPES, redundant

ROWS = 3000


def sphere(d, rng):
    rows = rng.normal(size=(ROWS, d + 1))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def wavy_cube(d, rng):
    rows = rng.uniform(-1, 1, (ROWS, d))
    return np.hstack([rows, 0.3 * np.sin(2 * rows)])


def embed(rows, p, noise, rng):
    frame = np.linalg.qr(rng.normal(size=(p, rows.shape[1]))).Q
    return rows @ frame.T + rng.normal(0, noise, (len(rows), p))


@pytest.fixture
def rng():
    return np.random.default_rng(51)


@pytest.mark.parametrize("noise", [0, 0.04])
@pytest.mark.parametrize("p", [20, 100])
@pytest.mark.parametrize("d", [1, 2, 3, 5])
@pytest.mark.parametrize("shape", [sphere, wavy_cube])
def test_finds_the_dimension(shape, d, p, noise, rng):
    assert estimate_dimension(embed(shape(d, rng), p, noise, rng))[:2] == (d, True)


def test_a_noisy_curve_in_a_subspace_is_a_curve_but_a_flat_strip_is_not(rng):
    curve, strip = datasets.spiral(ROWS, noise=0.1), rng.uniform(0, [10, 1], (ROWS, 2))
    assert estimate_dimension(embed(curve, 20, 0, rng))[:2] == (1, True)
    assert estimate_dimension(embed(strip, 20, 0, rng))[:2] == (2, True)
    assert estimate_dimension(embed(strip[:, :1], 20, 0, rng))[:2] == (1, True)


def test_repeated_rows_offsets_and_float32_change_nothing():
    rows = np.repeat(datasets.swiss_roll(ROWS), 40, axis=0) + 1e4
    assert estimate_dimension(rows.astype(np.float32))[:2] == (2, True)


def test_says_when_there_is_no_clear_answer(rng):
    circle_and_sphere = np.vstack([np.pad(sphere(1, rng), [(0, 0), (0, 1)]), sphere(2, rng) + 4])
    angles = rng.uniform(0, 2 * np.pi, (10_000, 5))
    for rows, reason in [
        (rng.normal(size=(ROWS, 2)), "no common gap"),
        (rng.normal(size=(ROWS, 20)), "no common gap"),
        (rng.normal(size=(40, 500)), "no common gap"),
        (embed(circle_and_sphere, 20, 0.005, rng), "at most"),
        (np.hstack([np.cos(angles), np.sin(angles), 0 * angles]), "eigenvalue 5"),
        (np.ones((100, 3)), "there are 1"),
        (rng.normal(size=(5, 3)), "there are 5"),
    ]:
        found = estimate_dimension(rows)
        assert not found.clear
        assert reason in found.reason
        assert 1 <= found.manifold_dim < rows.shape[1]


@pytest.mark.parametrize("name", SHAPES)
def test_features_that_add_nothing_change_nothing(name):
    shape = getattr(datasets, name)
    X = shape(2000, noise=0.02 * shape(2000).std(axis=0).mean())
    for added, rows in redundant(X).items():
        assert estimate_dimension(rows).manifold_dim == SHAPES[name], added


@pytest.mark.parametrize(
    ("load", "least", "most"),
    [(lambda: load_digits().data, 5, 15), (lambda: real_data.fashion_mnist("t10k")[0], 8, 25)],
    ids=["digits", "Fashion-MNIST"],
)
def test_images_get_a_range(load, least, most):
    found = estimate_dimension(load())
    low, high = found.range
    assert least <= low < high <= most
    assert not found.clear


@pytest.mark.parametrize("photograph", ["china.jpg", "flower.jpg"])
@pytest.mark.parametrize("rows", [2000, 20_000])
def test_brightness_does_not_hide_the_detail_of_patches(photograph, rows):
    found = estimate_dimension(real_data.patches(photograph, rows))
    assert 4 <= found.manifold_dim <= 16
    assert not found.clear


def test_noise_that_differs_between_features_is_no_detail(rng):
    assert estimate_dimension(embed(sphere(2, rng), 20, np.linspace(0.01, 0.05, 20), rng))[0] == 2

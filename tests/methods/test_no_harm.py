"""With their defaults, both ways to denoise bring rows closer to the clean ones, or leave them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dspherelets
from dspherelets import datasets
from dspherelets.geometry.local.noise import find_noise
from tests import real_data
from tests.hard_data import SHAPES
from tests.known_noise import CURVES
from tests.real_data import with_noise


def by_model(X, d):
    return dspherelets.fit(X, manifold_dim=d).denoise(X)


def by_neighbors(X, d):
    return dspherelets.denoise(X)


both = pytest.mark.parametrize("denoise", [by_model, by_neighbors])


def error_left(denoised, X, clean):
    return np.sum((denoised - clean) ** 2) / np.sum((X - clean) ** 2)


@both
@pytest.mark.parametrize(
    ("shape", "rows", "noise", "most"),
    [
        ("torus", 500, 0.01, 1.02),
        ("torus", 500, 0.15, 1.02),
        ("torus", 2000, 0.001, 1.02),
        ("swiss_roll", 500, 0.05, 1.02),
        ("swiss_roll", 1000, 0.01, 1.02),
        ("spiral", 200, 0.05, 1.02),
        ("swiss_roll", 3000, 0.1, 0.9),
        ("torus", 4000, 0.15, 0.85),
        ("circle", 5000, 0.1, 0.6),
        ("circle", 3000, 0.25, 0.7),
    ],
)
def test_light_noise_is_not_made_worse_and_heavy_noise_is_removed(
    denoise, shape, rows, noise, most
):
    clean = getattr(datasets, shape)(rows)
    X = with_noise(clean, noise)
    assert error_left(denoise(X, SHAPES[shape]), X, clean) < most


@pytest.mark.parametrize(("shape", "rows", "noise"), [("circle", 500, 0.05), ("spiral", 1000, 0.2)])
@pytest.mark.parametrize("seed", range(2))
def test_the_default_gains_as_much_as_forty_neighbours_where_those_do_well(
    shape, rows, noise, seed
):
    X = with_noise(clean := getattr(datasets, shape)(rows, random_state=seed), noise, seed)
    fixed = dspherelets.denoise(X, manifold_dim=1, n_neighbors=40)
    assert error_left(dspherelets.denoise(X), X, clean) < error_left(fixed, X, clean) + 0.04


@both
@pytest.mark.parametrize("read", [real_data.ocean_profiles, real_data.lidar_ground])
def test_the_detail_of_real_rows_is_not_taken_for_noise(denoise, read, shared):
    clean = real_data.some_rows(read(shared), 4000)
    X = with_noise(clean, 0.01)
    assert error_left(denoise(X, 2), X, clean) < 1.05


@pytest.mark.parametrize(
    ("denoise", "rows"), [(by_model, 300), *((by_neighbors, n) for n in (100, 300, 1500))]
)
def test_two_close_strands_are_not_taken_for_a_noisy_one(denoise, rows):
    X, clean = CURVES["hairpin"].sample(rows, 0.01, 3)
    assert error_left(denoise(X, 1), X, clean) < 1.05


@both
def test_the_noise_of_one_feature_is_not_moved_into_precise_ones(denoise):
    clean = datasets.torus(4000)
    X = with_noise(clean, [0.002, 0.002, 0.05])
    Y = denoise(X, 2)
    assert error_left(Y[:, :2], X[:, :2], clean[:, :2]) < 1.05
    assert error_left(Y, X, clean) < 0.8


@both
def test_rows_that_show_no_noise_come_back_unchanged_with_a_warning(denoise, caplog):
    X = datasets.torus(300)
    assert_array_equal(denoise(X, 2), X)
    assert "No noise can be told" in caplog.text


def test_a_fill_value_neither_moves_nor_hides_the_noise():
    clean = datasets.sphere(1500)
    X = with_noise(clean, 0.03)
    X[0, 1] = 1e20
    Y = dspherelets.denoise(X)
    assert Y[0] == pytest.approx(X[0], abs=0.01)
    assert error_left(Y[1:], X[1:], clean[1:]) < 0.8


@pytest.mark.parametrize("p", [12, 300])
def test_each_feature_gets_a_close_lower_bound(p):
    rng, noise = np.random.default_rng(0), np.geomspace(0.02, 0.1, p)
    clean = np.sin(rng.uniform(0, 2, (1000, 1)) * rng.normal(size=p))
    found = find_noise(with_noise(clean, noise) + 1e6, 1).variance / noise**2
    assert np.median(found) > 0.6
    assert found.max() < 1.2


@pytest.mark.parametrize(
    "X",
    [np.ones((50, 3)), np.eye(3), np.random.default_rng(0).random((2000, 3))],
    ids=["one point", "three rows", "a solid"],
)
def test_shapeless_rows_show_no_noise(X):
    assert not find_noise(X, 2).variance.any()

"""The fence lets data in and keeps strays out, and repeated rows are counted from samples."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

from dspherelets.geometry.rows.repeats import repeated_share
from tests import real_data
from tests.hard_data import TAILS, strays_of


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("n", [2000, 100_000])
@pytest.mark.parametrize("name", TAILS)
def test_tails_and_clusters_are_data_but_a_fill_value_is_not(name, n, standardize):
    X = TAILS[name](np.random.default_rng(3), n)
    assert len(strays_of(X, standardize)) == 0
    X[7, 1] = 1e20
    assert list(strays_of(X, standardize)) == [7]


@pytest.mark.parametrize(
    "load", [real_data.dragon, real_data.lidar_ground, real_data.ocean_profiles]
)
def test_real_data_has_no_strays_until_some_are_added(load, shared):
    X = load(shared)
    assert len(strays_of(X)) == len(strays_of(X, standardize=True)) == 0
    far = np.arange(0, len(X), 1000)
    directions = np.random.default_rng(0).normal(size=X[far].shape)
    X[far] += 100 * np.ptp(X, axis=0).max() * directions / np.abs(directions).max(axis=1)[:, None]
    assert list(strays_of(X)) == list(far)


@pytest.mark.parametrize("load", [real_data.dragon, real_data.lidar_ground])
def test_a_halo_is_told_from_stragglers(load, shared):
    X = load(shared)
    moved = np.arange(0, len(X), 1000)
    X[moved] += np.random.default_rng(0).normal(0, 4 * np.ptp(X, axis=0).max(), X[moved].shape)
    found = strays_of(X)
    assert set(found) <= set(moved)
    assert len(found) >= 0.95 * len(moved)


@pytest.mark.parametrize("sampled", [1, 0.1])
@pytest.mark.parametrize(("repeated", "copies"), [(0, 1), (0.3, 2), (0.3, 10), (1, 3)])
def test_the_share_of_copies_is_estimated_from_a_sample(repeated, copies, sampled):
    rng, n = np.random.default_rng(0), 60_000
    names = np.r_[np.arange(repeated * n) // copies, n + np.arange((1 - repeated) * n)]
    names = rng.permutation(names)
    rows, held = np.column_stack([names // 256, names % 256]), n // 10
    training = rows[held:][: int(sampled * (n - held))]
    truth = np.isin(names[:held], names[held:]).mean()
    assert repeated_share(rows[:held], training, sampled) == pytest.approx(truth, rel=0.25)


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_a_far_row_is_found_in_a_small_skewed_table(load):
    X = load().data
    assert len(strays_of(X)) == 0
    X[7] += 15 * np.ptp(X, axis=0).max()
    assert list(strays_of(X)) == [7]


def test_lone_rows_are_stray_beside_a_site():
    X = TAILS["small sites"](np.random.default_rng(0), 5000)
    X[100, 2], X[200, 0] = 4000, -4000
    assert list(strays_of(X)) == [100, 200]


@pytest.mark.parametrize("values", [np.linspace(2000, 4000, 12), [5555] * 12, [-1] * 500])
def test_wild_or_repeated_values_of_one_feature_are_no_company(values):
    X = np.random.default_rng(0).normal(230, 2, (10_000, 3))
    X[: len(values), 1] = values
    assert list(strays_of(X)) == list(range(len(values)))

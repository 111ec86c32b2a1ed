import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import fresnel

from dspherelets import SettingError, datasets, geodesic_distances


def angles(A, B):
    return 2 * np.arcsin(np.minimum(np.linalg.norm(A[:, None] - B, axis=2) / 2, 1))


def evenly_spaced(curve, n=300):
    if curve == "circle":
        s = np.linspace(0, 2 * np.pi, n, endpoint=False)
        X = np.column_stack([np.cos(s), np.sin(s)])
        return X, angles(X, X)
    s = np.linspace(0, 2, n)
    return np.column_stack(fresnel(s)), abs(s[:, None] - s)


@pytest.mark.parametrize("curve", ["circle", "Euler spiral"])
def test_arcs_are_ten_times_closer_than_chords(curve):
    X, true = evenly_spaced(curve)
    arcs, chords = (abs(geodesic_distances(X, edges=e) - true) for e in ("arcs", "chords"))
    assert arcs.mean() < chords.mean() / 10
    assert arcs.max() < chords.max() / 10


def test_distances_on_a_sphere_are_a_metric_no_shorter_than_great_circles():
    X = datasets.sphere(300)
    D = geodesic_distances(X, manifold_dim=2)
    assert_allclose(D, D.T)
    assert_array_equal(np.diag(D), 0)
    assert (angles(X, X) - 1e-7 <= D).all()
    assert D.mean() < 1.03 * angles(X, X).mean()
    assert_allclose(geodesic_distances(X, manifold_dim=2, sources=[7, 2, 7]), D[[7, 2, 7]])


def test_sources_and_rows_beyond_the_reference():
    X, sources = datasets.circle(3000), [2999, 4, 1500]
    D = geodesic_distances(X, sources=sources, reference_size=200)
    assert_allclose(D, angles(X[sources], X), atol=1e-6)
    chunked = da.from_array(X, chunks=(701, 1))
    assert_allclose(geodesic_distances(chunked, sources=sources, reference_size=200), D, atol=1e-12)


def test_disconnected_parts_are_at_infinity(caplog):
    X = np.vstack([datasets.circle(60), datasets.circle(40) + 9])
    first = np.arange(100) < 60
    assert_array_equal(np.isinf(geodesic_distances(X)), first[:, None] != first)
    assert "2 disconnected parts" in caplog.text


def test_an_incomplete_row_has_no_distances():
    X = datasets.circle(80)
    X[3, 0] = np.nan
    assert_allclose(geodesic_distances(X), angles(X, X), atol=1e-6)


def test_identical_rows_are_at_no_distance():
    assert_array_equal(geodesic_distances(np.ones((5, 2))), np.zeros((5, 5)))


def test_a_result_too_large_for_memory_is_refused_unread():
    with pytest.raises(SettingError, match=r"1,000,000,000 sources .* fewer rows in `sources`"):
        geodesic_distances(da.zeros((10**9, 3)))


@pytest.mark.parametrize("sources", [[50], [-1], [], [0.5], [[0, 1]], [True]])
def test_sources_must_be_row_numbers(sources):
    with pytest.raises(SettingError, match="sources"):
        geodesic_distances(datasets.circle(50), sources=sources)


@pytest.mark.parametrize(("rows", "noise"), [(20_000, 0.02), (2000, 0.005), (100, 0.01)])
def test_noise_does_not_bend_arcs(rows, noise):
    angle = np.linspace(0, np.pi, rows)
    X = np.column_stack([np.cos(angle), np.sin(angle)])
    X[1:-1] += np.random.default_rng(1).normal(0, noise, (rows - 2, 2))
    arcs, chords = (geodesic_distances(X, sources=[0], edges=e)[0, -1] for e in ("arcs", "chords"))
    assert arcs == pytest.approx(np.pi, rel=0.02)
    assert arcs < max(chords, np.pi) * 1.001

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from dspherelets.geometry.mixture.density import predict
from dspherelets.geometry.mixture.parameters import MixtureParameters, draw_rows
from dspherelets.geometry.mixture.sums import summarize
from tests.mixtures import random_mixture


def grid(*axes):
    """Return the points of a regular grid, and the volume of a cell."""
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    return points, np.prod([axis[1] - axis[0] for axis in axes])


def one_arc(radius, concentration, noise):
    """Return a mixture of one kernel, at the origin, on a circle that touches the first axis."""
    arrays = [1], [[0, -radius]], [radius], [np.eye(2)], [[1]], [[[0, 1]]], [[concentration]]
    return MixtureParameters(*(np.array(values, float) for values in arrays), noise**2)


def by_quadrature(mixture, X):
    """Return the joint density of rows and places on circles, (n, K, L, places), and u."""
    angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    u = np.column_stack([np.cos(angle), np.sin(angle)])
    places = mixture.centers[:, None] + mixture.radii[:, None, None] * (u @ mixture.bases)
    noise = stats.norm.pdf(X[:, None, None] - places, scale=mixture.noise_variance**0.5).prod(-1)
    means = np.arctan2(mixture.directions[..., 1:], mixture.directions[..., :1])
    kernels = stats.vonmises.pdf(angle, mixture.concentrations[..., None], means) * angle[1]
    shares = mixture.weights[:, None] * mixture.kernel_weights
    return noise[:, :, None] * kernels * shares[..., None], u, places


@pytest.mark.parametrize(("dim", "features"), [(1, 2), (1, 3), (2, 3)])
def test_density_integrates_to_one(dim, features):
    points, volume = grid(*[np.linspace(-4.5, 4.5, 37)] * features)
    density = np.exp(predict([random_mixture(0, dim, features)], points).log_density)
    assert density.sum() * volume == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize(
    ("radius", "concentration", "noise"),
    [(1, 1e8, 1e-4), (1, 1e8, 0.1), (1e4, 1e8, 1e-3), (1e8, 1e16, 1e-3)],
)
def test_sharp_kernels_and_flat_pieces_keep_their_mass(radius, concentration, noise):
    mixture = one_arc(radius, concentration, noise)
    length = np.hypot(radius / concentration**0.5, noise)
    steps = np.linspace(-12, 12, 97)
    points, volume = grid(steps * length, steps * noise)
    mass = np.exp(predict([mixture], points).log_density).sum() * volume
    assert mass == pytest.approx(1, abs=1e-5)
    awkward = np.array([[0, -radius], [0, -2 * radius], [1e9, 1e9]])
    assert all(np.isfinite(values).all() for values in predict([mixture], awkward))


def test_a_flat_piece_is_a_gaussian():
    X = np.random.default_rng(0).normal(size=(100, 2)) * [2, 0.01]
    expected = stats.norm.logpdf(X, scale=[np.hypot(2, 0.01), 0.01]).sum(axis=1)
    assert_allclose(predict([one_arc(2e8, 1e16, 0.01)], X).log_density, expected, atol=1e-4)


@pytest.mark.parametrize("noise", [0.04, 0.5])
def test_predictions_match_quadrature(noise):
    mixture = random_mixture(1, features=4, spheres=3, noise=noise)
    X = draw_rows(mixture, 40, np.random.default_rng(0))[0]
    joint, _, places = by_quadrature(mixture, X)
    density = joint.sum(axis=(1, 2, 3))
    found = predict([mixture], X)
    assert_allclose(found.log_density, np.log(density), atol=1e-10)
    assert_allclose(found.probabilities, joint.sum(axis=(2, 3)) / density[:, None], atol=1e-10)
    assert_allclose(found.clean, np.einsum("nkla,kap->np", joint, places) / density[:, None])


def test_several_mixtures_average_their_densities():
    mixtures, X = [random_mixture(0), random_mixture(1)], np.eye(2)
    each = [predict([mixture], X).log_density for mixture in mixtures]
    assert_allclose(predict(mixtures, X).log_density, logsumexp(each, axis=0) - np.log(2))


def test_expected_sums_match_quadrature():
    mixture, rng = random_mixture(2, features=3), np.random.default_rng(0)
    X, weights = draw_rows(mixture, 30, rng)[0], rng.uniform(size=30)
    joint, u, places = by_quadrature(mixture, X)
    mass = joint * (weights / joint.sum(axis=(1, 2, 3)))[:, None, None, None]
    step, miss = u - mixture.directions[:, :, None], X[:, None, None] - places
    residual = np.einsum("nkap,kjp->nkaj", miss, mixture.bases)
    sums = summarize(mixture, X, weights=weights)
    assert_allclose(sums.counts, np.einsum("nkla->kl", mass))
    assert_allclose(sums.steps, np.einsum("nkla,klaj->klj", mass, step))
    assert_allclose(sums.step_squares, np.einsum("nkla,klaj->kl", mass, step**2))
    assert_allclose(sums.residuals, np.einsum("nkla,nkaj->klj", mass, residual))
    assert_allclose(sums.products, np.einsum("nkla,nkaj,klaj->kl", mass, residual, step))
    assert_allclose(sums.offsets, np.einsum("nkla,nkp->kp", mass, X[:, None] - mixture.centers))
    assert_allclose(sums.squares, np.einsum("nkla,nkap->k", mass, miss**2))


def test_drawn_sums_depend_on_key_and_position_only():
    mixture, rng = random_mixture(3), np.random.default_rng(0)
    X, order = draw_rows(mixture, 500, rng)[0], rng.permutation(500)
    whole = summarize(mixture, X, key=7)
    parts = [summarize(mixture, X[rows], positions=rows, key=7) for rows in np.split(order, [123])]
    for total, first, second in zip(whole, *parts, strict=True):
        assert_allclose(first + second, total)
    assert not np.allclose(summarize(mixture, X, key=8).steps, whole.steps)

"""EM climbs, and the Gibbs sampler leaves the joint distribution of rows and parameters alone."""

import numpy as np
import pytest
from scipy import stats

from dspherelets.geometry.mixture.parameters import Priors, draw_rows
from dspherelets.geometry.mixture.sums import summarize
from dspherelets.geometry.mixture.updates import Draw, Mode, objective, update
from tests.mixtures import random_mixture


def priors_about(mixture):
    spheres, kernels = mixture.concentrations.shape
    return Priors(
        mixture.centers,
        mixture.radii,
        np.linspace(6, 2, spheres),
        noise_variance=0.2,
        center_variance=0.1,
        weight_shape=1 / spheres,
        kernel_weight_shape=1 / kernels,
        radius_shape=4.0,
        concentration_shape=2.0,
        noise_shape=4.0,
    )


def climb(mixture, X, priors, sweeps):
    values = []
    for _ in range(sweeps):
        sums = summarize(mixture, X)
        values.append(objective(mixture, sums, priors))
        mixture = update(mixture, sums, priors, Mode())
    return mixture, np.array(values)


@pytest.mark.parametrize(("dim", "features"), [(1, 2), (1, 5), (2, 3), (4, 7)])
def test_em_never_lowers_its_objective_from_a_bad_start(dim, features):
    X = draw_rows(random_mixture(0, dim, features, noise=0.05), 200, np.random.default_rng(0))[0]
    start = random_mixture(1, dim, features, spheres=4, kernels=3)
    values = climb(start, X, priors_about(start), 60)[1]
    assert np.diff(values).min() > -1e-9
    assert values[-1] > values[0] + 100


def test_em_ends_at_a_maximum_of_its_objective():
    truth = random_mixture(4, features=3, spheres=1, kernels=1)
    X, priors = draw_rows(truth, 60, np.random.default_rng(0))[0], priors_about(truth)
    best, values = climb(truth, X, priors, 400)
    for name in ("centers", "radii", "concentrations", "noise_variance"):
        for factor in (0.999, 1.001):
            moved = best._replace(**{name: getattr(best, name) * factor})
            assert objective(moved, summarize(moved, X), priors) < values[-1]


def prior_laws(priors, dim):
    """Return functions of a mixture, each with its distribution under the prior, from SciPy."""
    diagonal = np.full(dim + 1, (dim + 1) ** -0.5)
    cosines = stats.vonmises_fisher(diagonal, 1.0).rvs(50_000, random_state=0) @ diagonal
    spread, rate = priors.center_variance**0.5, 2 / priors.concentrations[1]
    return {
        "weight": (lambda m: m.weights[0], stats.beta(0.5, 0.5).cdf),
        "kernel": (lambda m: m.kernel_weights[1, 0], stats.beta(0.5, 0.5).cdf),
        "first center": (lambda m: m.centers[0, 0], stats.norm(priors.centers[0, 0], spread).cdf),
        "last center": (lambda m: m.centers[1, -1], stats.norm(priors.centers[1, -1], spread).cdf),
        "radius": (lambda m: m.radii[0], stats.invgamma(4, scale=4 * priors.radii[0]).cdf),
        "direction": (lambda m: m.directions[0, 1] @ diagonal, stats.ecdf(cosines).cdf.evaluate),
        "concentration": (lambda m: m.concentrations[1, 1], stats.gamma(2, scale=1 / rate).cdf),
        "noise": (lambda m: m.noise_variance, stats.invgamma(4, scale=0.8).cdf),
    }


def largest_z_score(choice, dim=1, features=3, sweeps=4000):
    """Run Geweke's (2004) test: draw rows given parameters, then sweep, again and again.

    A correct sampler then visits the prior. Each quantity's prior quantile is uniform, and its
    first two moments are compared with that, with standard errors from the means of batches.
    """
    mixture, rng = random_mixture(0, dim, features), np.random.default_rng(0)
    priors, choose, visited = priors_about(mixture), choice(rng), []
    for sweep in range(sweeps):
        X = draw_rows(mixture, 4, rng)[0]
        mixture = update(mixture, summarize(mixture, X, key=sweep), priors, choose)
        visited.append(mixture)
    laws = prior_laws(priors, dim).values()
    centred = np.array([cdf([pick(m) for m in visited]) for pick, cdf in laws]) - 0.5
    batches = np.vstack([centred, centred**2 - 1 / 12]).reshape(2 * len(laws), 40, -1).mean(axis=2)
    return np.abs(batches.mean(axis=1) / stats.sem(batches, axis=1)).max()


@pytest.mark.parametrize(("dim", "features"), [(1, 3), (2, 3)])
def test_the_sampler_passes_the_joint_distribution_test(dim, features):
    assert largest_z_score(Draw, dim, features) < 3.5


BREAKS = {
    "dirichlet": lambda right, counts: right(counts + 0.5),
    "normal": lambda right, mean, variance: right(mean, variance / 2),
    "inverse_gamma": lambda right, shape, scale: right(shape + 1, scale),
    "fisher": lambda right, natural: right(natural + 0.7),
    "move": lambda right, density, spread: right(lambda x: density(x) - x, spread),  # no Jacobian
}


@pytest.mark.parametrize("conditional", BREAKS)
def test_the_joint_distribution_test_catches_a_broken_conditional(conditional):
    def broken(self, *arguments):
        return BREAKS[conditional](getattr(Draw(self.rng), conditional), *arguments)

    assert largest_z_score(type("Broken", (Draw,), {conditional: broken}), sweeps=1000) > 5


def test_the_short_form_of_the_test_passes_the_right_sampler():
    assert largest_z_score(Draw, sweeps=1000) < 5

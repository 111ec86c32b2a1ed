"""The density of rows under a mixture, and what the mixture believes about each row.

With y = V(x − c), the position u of a row on its sphere is von Mises-Fisher given the row and its
kernel, with natural parameter η = τμ + r y/σ². Integrating u out leaves the kernel's density,

    (2πσ²)^(−p/2) exp(−(‖x − c‖² + r²)/(2σ²)) Z(‖η‖)/Z(τ).

Its exponents are each about r²/σ², so they are combined on paper, into the squared distance from
the sphere and a term in the angle between y and μ.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.mixture.fisher import bessel_terms, log_normalizer, normalize
from dspherelets.geometry.mixture.parameters import MixtureParameters

#: A term this far below the largest, in logarithms, cannot change their sum in float64.
_CUTOFF = 37.0
#: The numbers in one tile's beliefs, so that they stay in the processor's cache.
_TILE_NUMBERS = 2**17


class Beliefs(NamedTuple):
    """What a mixture makes of n rows."""

    rows: Floats  # (n, p)
    log_density: Floats  # (n,)
    shares: Floats  # (n, K, L), the probability of each kernel
    shortfalls: Floats  # (n, K, L), 1 − ‖E u‖, set where the share is positive
    inside: Floats  # (n, K, d + 1), y
    outside: Floats  # (n, K), the squared distance from the sphere's own subspace


class Predictions(NamedTuple):
    """The posterior predictions for n rows."""

    log_density: Floats  # (n,)
    probabilities: Floats  # (n, K)
    clean: Floats  # (n, p), the mean of the row's position before noise


def believe(mixture: MixtureParameters, X: Array) -> Iterator[tuple[slice, Beliefs]]:
    """Yield the beliefs about the rows of `X`, a tile of rows at a time."""
    spheres, kernels, frame = mixture.directions.shape
    log_peaks = (
        np.log(mixture.weights)[:, None]
        + np.log(mixture.kernel_weights)
        - log_normalizer(mixture.manifold_dim, mixture.concentrations)
        - 0.5 * X.shape[1] * np.log(2 * np.pi * mixture.noise_variance)
    )
    step = max(16, _TILE_NUMBERS // (spheres * (2 * kernels + frame) + X.shape[1]))
    for start in range(0, len(X), step):
        tile = slice(start, start + step)
        rows = np.array(X[tile], dtype=np.float64, order="C")
        by_sphere = (len(rows), spheres)
        beliefs = Beliefs(
            rows,
            log_density=np.empty(len(rows)),
            shares=np.full((*by_sphere, kernels), -np.inf),
            shortfalls=np.empty((*by_sphere, kernels)),
            inside=np.empty((*by_sphere, frame)),
            outside=np.zeros(by_sphere),
        )
        radial = np.empty(by_sphere)
        _locate(mixture, beliefs, radial)
        _weigh(mixture, log_peaks, log_peaks.max(axis=1), radial, beliefs)
        yield tile, beliefs


def predict(mixtures: list[MixtureParameters], X: Array) -> Predictions:
    """Average the predictions of equally likely mixtures, such as draws from the posterior."""
    log_density = np.full(len(X), -np.inf)
    probabilities, clean = np.zeros((len(X), len(mixtures[0].weights))), np.zeros(X.shape)
    for mixture in mixtures:
        for tile, beliefs in believe(mixture, X):
            log_density[tile] = np.logaddexp(log_density[tile], beliefs.log_density)
            _add_predictions(mixture, beliefs, probabilities[tile], clean[tile])
    count = len(mixtures)
    return Predictions(log_density - np.log(count), probabilities / count, clean / count)


@kernel
def _locate(mixture: MixtureParameters, beliefs: Beliefs, radial: Floats) -> None:
    """Place each row in each sphere's basis, and set `radial` to −distance²/(2σ²)."""
    rows, inside, outside = beliefs.rows, beliefs.inside, beliefs.outside
    centers, bases, radii = mixture.centers, mixture.bases, mixture.radii
    spheres, frame, features = bases.shape
    factor = -0.5 / mixture.noise_variance
    for i in range(len(rows)):
        for k in range(spheres):
            square = 0.0
            for j in range(frame):
                along = 0.0
                for f in range(features):
                    along += bases[k, j, f] * (rows[i, f] - centers[k, f])
                inside[i, k, j] = along
                square += along * along
            # ‖x − c‖² − ‖y‖² would be quicker, but cancels when the center is far.
            for f in range(features if features > frame else 0):
                rest = rows[i, f] - centers[k, f]
                for j in range(frame):
                    rest -= bases[k, j, f] * inside[i, k, j]
                outside[i, k] += rest * rest
            radial[i, k] = factor * (outside[i, k] + (math.sqrt(square) - radii[k]) ** 2)


@kernel
def _weigh(
    mixture: MixtureParameters, log_peaks: Floats, highest: Floats, radial: Floats, beliefs: Beliefs
) -> None:
    """Fill in densities, shares and shortfalls, skipping the terms that are too small to count."""
    inside, shares, shortfalls = beliefs.inside, beliefs.shares, beliefs.shortfalls
    directions, concentrations = mixture.directions, mixture.concentrations
    spheres, kernels, frame = directions.shape
    heading = np.empty(frame)
    for i in range(len(radial)):
        first, top = 0, -np.inf
        for k in range(spheres):
            if radial[i, k] + highest[k] > radial[i, first] + highest[first]:
                first = k
        for turn in range(spheres):
            k = first + turn if first + turn < spheres else first + turn - spheres
            if radial[i, k] + highest[k] < top - _CUTOFF:
                continue
            for j in range(frame):
                heading[j] = inside[i, k, j]
            pull = normalize(heading) * mixture.radii[k] / mixture.noise_variance
            for m in range(kernels):
                tau, chord, square = concentrations[k, m], 0.0, 0.0
                for j in range(frame):
                    chord += (directions[k, m, j] - heading[j]) ** 2
                    square += (tau * directions[k, m, j] + pull * heading[j]) ** 2
                length = math.sqrt(square)
                angular = tau * pull * chord / (length + tau + pull)  # τ + pull − ‖η‖
                ceiling = log_peaks[k, m] + radial[i, k] - angular
                if ceiling >= top - _CUTOFF:
                    log_scaled, shortfalls[i, k, m] = bessel_terms(frame - 1, length)
                    shares[i, k, m] = ceiling + log_scaled
                    top = max(top, shares[i, k, m])
        total = 0.0
        for k in range(spheres):
            for m in range(kernels):
                below = shares[i, k, m] - top
                shares[i, k, m] = math.exp(below) if below > -_CUTOFF else 0.0
                total += shares[i, k, m]
        beliefs.log_density[i], inverse = top + math.log(total), 1.0 / total
        for k in range(spheres):
            for m in range(kernels):
                shares[i, k, m] *= inverse


@kernel
def _add_predictions(
    mixture: MixtureParameters, beliefs: Beliefs, probabilities: Floats, clean: Floats
) -> None:
    shares, inside = beliefs.shares, beliefs.inside
    directions, concentrations = mixture.directions, mixture.concentrations
    spheres, kernels, frame = directions.shape
    natural = np.empty(frame)
    for i in range(len(shares)):
        for k in range(spheres):
            for m in range(kernels):
                if shares[i, k, m] == 0.0:
                    continue
                pull = mixture.radii[k] / mixture.noise_variance
                for j in range(frame):
                    natural[j] = concentrations[k, m] * directions[k, m, j] + pull * inside[i, k, j]
                normalize(natural)
                reach = mixture.radii[k] * (1.0 - beliefs.shortfalls[i, k, m])
                probabilities[i, k] += shares[i, k, m]
                for f in range(clean.shape[1]):
                    position = mixture.centers[k, f]
                    for j in range(frame):
                        position += reach * natural[j] * mixture.bases[k, j, f]
                    clean[i, f] += shares[i, k, m] * position

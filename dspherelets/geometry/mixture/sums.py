"""The sums over rows that one sweep needs: expected for EM, drawn for Gibbs sampling.

Each is taken about the current parameters, in the step s = u − μ from the kernel's direction and
the residual e = V(x − c) − r u. Both are small, so nothing cancels on a nearly flat piece.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.hashing import mix, unit
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.mixture.density import Beliefs, believe
from dspherelets.geometry.mixture.fisher import draw_direction, normalize
from dspherelets.geometry.mixture.parameters import MixtureParameters

#: In place of a key for random draws, this asks for expectations.
EXPECTED = -1


class Sums(NamedTuple):
    """Weighted sums over rows. The sums of two sets of rows add."""

    counts: Floats  # (K, L)
    steps: Floats  # (K, L, d + 1), Σ s
    step_squares: Floats  # (K, L), Σ ‖s‖²
    residuals: Floats  # (K, L, d + 1), Σ e
    products: Floats  # (K, L), Σ e·s
    offsets: Floats  # (K, p), Σ (x − c)
    squares: Floats  # (K,), Σ ‖x − c − r Vᵀu‖²
    log_likelihood: Floats  # (1,)

    @classmethod
    def zeros(cls, mixture: MixtureParameters) -> "Sums":
        """Return the sums of no rows."""
        vector, scalar = mixture.directions.shape, mixture.concentrations.shape
        shapes = scalar, vector, scalar, vector, scalar, mixture.centers.shape, scalar[:1], (1,)
        return cls(*map(np.zeros, shapes))

    def scaled(self, factor: float) -> "Sums":
        """Return the sums with every row's weight multiplied by `factor`."""
        return Sums(*(factor * total for total in self))


def summarize(
    mixture: MixtureParameters,
    X: Array,
    *,
    weights: Array | None = None,
    positions: Ints | None = None,
    key: int = EXPECTED,
) -> Sums:
    """Return the sums of the rows of `X`.

    Given a `key` of zero or more, each row's kernel and place on its sphere are drawn, as a
    function of the key and of the row's position in the input.
    """
    sums = Sums.zeros(mixture)
    weights = np.ones(len(X)) if weights is None else np.array(weights, np.float64)
    positions = np.arange(len(X)) if positions is None else np.array(positions, np.int64)
    for tile, beliefs in believe(mixture, X):
        if key != EXPECTED:
            _draw_kernels(beliefs.shares.reshape(len(beliefs.rows), -1), positions[tile], key)
        _tally(mixture, beliefs, weights[tile], positions[tile], key, sums)
    return sums


@kernel
def _draw_kernels(shares: Floats, positions: Ints, key: int) -> None:
    """Give the whole of each row to one kernel, drawn by its share."""
    state = mix(np.uint64(key), 0)
    for i in range(len(shares)):
        left, chosen = unit(mix(state, positions[i])), 0
        for m in range(shares.shape[1]):
            if left >= 0.0 and shares[i, m] > 0.0:
                left, chosen = left - shares[i, m], m
            shares[i, m] = 0.0
        shares[i, chosen] = 1.0


@kernel
def _tally(
    mixture: MixtureParameters,
    beliefs: Beliefs,
    weights: Floats,
    positions: Ints,
    key: int,
    sums: Sums,
) -> None:
    """Add rows to `sums`. The mean of u is (1 − h) w for a unit vector w, and a draw has h = 0."""
    rows, log_density, shares, shortfalls, inside, outside = beliefs
    counts, steps, step_squares, residuals, products, offsets, squares, log_likelihood = sums
    directions, concentrations = mixture.directions, mixture.concentrations
    spheres, kernels, frame = directions.shape
    w, spare, state = np.empty(frame), np.empty(frame), mix(np.uint64(key), 1)
    for i in range(len(rows)):
        log_likelihood[0] += weights[i] * log_density[i]
        for k in range(spheres):
            radius, owned = mixture.radii[k], 0.0
            for m in range(kernels):
                if shares[i, k, m] == 0.0:
                    continue
                share, pull = weights[i] * shares[i, k, m], radius / mixture.noise_variance
                for j in range(frame):
                    w[j] = concentrations[k, m] * directions[k, m, j] + pull * inside[i, k, j]
                if key == EXPECTED:
                    normalize(w)
                    h = shortfalls[i, k, m]
                else:
                    draw_direction(w, mix(state, positions[i]), spare)
                    h = 0.0
                chord, product, square = 0.0, 0.0, outside[i, k]
                for j in range(frame):
                    turn, miss = w[j] - directions[k, m, j], inside[i, k, j] - radius * w[j]
                    step = turn - h * w[j]
                    chord += turn * turn
                    product += miss * step
                    square += miss * miss + 2.0 * radius * h * inside[i, k, j] * w[j]
                    steps[k, m, j] += share * step
                    residuals[k, m, j] += share * (miss + radius * h * w[j])
                counts[k, m] += share
                step_squares[k, m] += share * ((1.0 - h) * chord + 2.0 * h)
                products[k, m] += share * (product - radius * h * (2.0 - 0.5 * chord))
                squares[k] += share * square
                owned += share
            for f in range(rows.shape[1] if owned > 0.0 else 0):
                offsets[k, f] += owned * (rows[i, f] - mixture.centers[k, f])

"""The von Mises-Fisher distribution, whose density on the unit sphere is exp(τ μ·u) / Z(τ)."""

import math

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.geometry.kernels.hashing import mix, unit
from dspherelets.geometry.kernels.jit import kernel

_NEGLIGIBLE, _HUGE = 1e-16, 1e200


@kernel
def bessel_terms(manifold_dim: int, concentration: float) -> tuple[float, float]:
    """Return log Z(τ) − τ and the mean of 1 − μ·u, on the sphere of dimension `manifold_dim`.

    Z is taken over the uniform distribution, so Z(0) = 1. Both terms keep their digits at any
    concentration, where log Z(τ) and the mean of μ·u would round to τ and to 1.
    """
    order = 0.5 * (manifold_dim - 1)
    term, total, slope, k = 1.0, 1.0, 0.0, 0
    if concentration > 20.0 + 0.25 * order * order:  # Hankel's series, in powers of 1/τ
        step = 0.125 / concentration
        while abs(term) > _NEGLIGIBLE * total:
            k += 1
            term *= ((2 * k - 1) ** 2 - 4.0 * order * order) * step / k
            total += term
            slope += k * term
        constant = math.lgamma(order + 1.0) - 0.5 * math.log(4.0 * math.pi)
        log_scaled = constant + math.log(total) - 0.5 * manifold_dim * math.log(0.5 * concentration)
        return log_scaled, (0.5 * manifold_dim + slope / total) / concentration
    step, shift = 0.25 * concentration * concentration, 0.0
    while term > _NEGLIGIBLE * total:  # The power series
        k += 1
        slope += term / (k + order)
        term *= step / (k * (k + order))
        total += term
        if total > _HUGE:
            term, total, slope = term / _HUGE, total / _HUGE, slope / _HUGE
            shift += math.log(_HUGE)
    return shift + math.log(total) - concentration, 1.0 - 0.5 * concentration * slope / total


def log_normalizer(manifold_dim: int, concentrations: Floats) -> Floats:
    """Return log Z(τ) − τ for an array of concentrations."""
    return _log_normalizers(manifold_dim, concentrations.ravel()).reshape(concentrations.shape)


def draw_directions(natural: Floats, rng: np.random.Generator) -> Floats:
    """Draw one unit vector for each natural parameter τμ along the last axis of `natural`."""
    flat = natural.reshape(-1, natural.shape[-1])
    states = rng.integers(2**64, size=len(flat), dtype=np.uint64)
    return _draw_each(flat, states).reshape(natural.shape)


@kernel
def draw_direction(vector: Floats, state: np.uint64, spare: Floats) -> None:
    """Replace the natural parameter `vector` by a draw, which is a function of `state`.

    This is the rejection method of Wood (1994), written in 1 − μ·u so that nothing cancels.
    One uniform point on the sphere gives both its beta variate and its tangent direction.
    """
    d, concentration = len(vector) - 1, normalize(vector)
    b = d / (2.0 * concentration + math.sqrt(4.0 * concentration**2 + d * d))
    peak = 2.0 * b / (1.0 + b)
    while True:
        cosine = 0.0
        for j in range(d + 1):
            length = math.sqrt(-2.0 * math.log(1.0 - unit(mix(state, 2 * j + 2))))
            spare[j] = length * math.cos(2.0 * math.pi * unit(mix(state, 2 * j + 3)))
        normalize(spare)
        for j in range(d + 1):
            cosine += spare[j] * vector[j]
        scale = 2.0 / (1.0 + cosine + b * (1.0 - cosine))
        gap = b * (1.0 - cosine) * scale
        ratio = (peak + (1.0 - peak) * gap) / (peak * (2.0 - peak))
        log_accept = concentration * (peak - gap) + d * math.log(ratio)
        if not log_accept < math.log(unit(mix(state, 1))):  # Written so, NaN cannot loop for ever.
            break
        state = mix(state, 0)
    for j in range(d + 1):
        vector[j] = (1.0 - gap) * vector[j] + math.sqrt(b) * scale * (spare[j] - cosine * vector[j])


@kernel
def normalize(vector: Floats) -> float:
    """Scale `vector` to length 1 and return its old length. Zero becomes the first axis."""
    square = 0.0
    for j in range(len(vector)):
        square += vector[j] * vector[j]
    if square == 0.0:
        vector[0] = 1.0
        return 0.0
    length = math.sqrt(square)
    for j in range(len(vector)):
        vector[j] /= length
    return length


@kernel
def _log_normalizers(manifold_dim: int, concentrations: Floats) -> Floats:
    out = np.empty(len(concentrations))
    for i in range(len(out)):
        out[i] = bessel_terms(manifold_dim, concentrations[i])[0]
    return out


@kernel
def _draw_each(natural: Floats, states: np.ndarray) -> Floats:
    out, spare = natural.copy(), np.empty(natural.shape[1])
    for i in range(len(out)):
        draw_direction(out[i], states[i], spare)
    return out

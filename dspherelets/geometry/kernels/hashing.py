"""Random numbers that depend on a row's position, never on chunking or workers."""

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.jit import kernel

HOLDOUT_STREAM, SAMPLE_STREAM, AXIS_STREAM, FILL_STREAM = range(4)


@kernel
def mix(state: np.uint64, value: int) -> np.uint64:
    """Return a new 64-bit state from a state and an integer (the SplitMix64 finaliser)."""
    z = np.uint64(state) + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def unit(state: np.uint64) -> float:
    """Return the number in [0, 1) that a state stands for."""
    return np.int64(np.uint64(state) >> np.uint64(11)) * 2.0**-53  # type: ignore[return-value]


@kernel
def uniforms(seed: int, stream: int, positions: Ints) -> Floats:
    """Return one number in [0, 1) for each position."""
    state = mix(mix(np.uint64(0), seed), stream)
    out = np.empty(len(positions))
    for i in range(len(positions)):
        out[i] = unit(mix(state, positions[i]))
    return out

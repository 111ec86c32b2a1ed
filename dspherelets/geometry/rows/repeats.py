"""How many held-out rows are copies of training rows, judged from samples of both."""

import numpy as np

from dspherelets.arrays import Array

_SIEVE_BITS = 20
_FEWEST_COPIES = 4


def repeated_share(held_out: Array, training: Array, sampled: float) -> float:
    """Estimate the share of held-out rows that have an exact copy among all training rows.

    Both arrays are uniform samples of one type, and `training` is the share `sampled` of its rows.
    """
    wanted, keys = row_hashes(held_out), row_hashes(training)
    # Sorting all the keys would take longer than the rest of the check.
    sieve, shift = np.zeros(2**_SIEVE_BITS, bool), np.uint64(64 - _SIEVE_BITS)
    sieve[wanted >> shift] = True
    keys = np.sort(keys[sieve[keys >> shift]])
    copies = np.searchsorted(keys, wanted, "right") - np.searchsorted(keys, wanted, "left")
    found, once, twice = (int(np.sum(case)) for case in (copies > 0, copies == 1, copies == 2))
    if found < _FEWEST_COPIES:
        return 0.0
    # Rows whose copies were all missed, by Chao and Lin's estimator of unseen species.
    missed = once**2 / (2 * twice + once * sampled / (1 - sampled)) if once and sampled < 1 else 0
    return min((found + missed) / len(wanted), 1.0)


def row_hashes(rows: Array) -> Array:
    """Return a 64-bit hash of each row's bits."""
    # Whole numbers differ only in a float's upper bits, which a wider word would push out.
    words = np.ascontiguousarray(rows).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.asarray(np.einsum("ij,j->i", words, factors))

"""How many held-out rows are copies of training rows, judged from samples of both."""

import numpy as np

from dspherelets.arrays import Array, Ints

_SIEVE_BITS = 20
_FEWEST_COPIES = 4
_COMMON = 1 / 64
#: Below this share, copies lower the test error by less than a tenth, even if they fit exactly.
MOST_REPEATED = 0.1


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


def value_keys(rows: Array) -> Ints:
    """Return a hash of each row that depends neither on its type nor on the sign of a zero."""
    return row_hashes(np.add(rows, 0.0, dtype=float)).view(np.int64)


def common_keys(keys: Ints) -> Ints:
    """Return those of a sample's keys that are too frequent to be one row's copies."""
    distinct, counts = np.unique(keys, return_counts=True)
    return distinct[counts > max(len(keys) * _COMMON, 1)]

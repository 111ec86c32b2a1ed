"""Bring together the places that share a whole number, such as the rows of one leaf."""

from collections.abc import Iterator

import numpy as np

from dspherelets.arrays import Ints


def stable_order(key: Ints) -> Ints:
    """Return the order that sorts the keys. NumPy is far quicker on narrow integers."""
    if least := key.min(initial=0):
        key = key.astype(np.int64) - least
    return np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")


def places_by_key(key: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each key that occurs, from the least, with its places in order.

    >>> [(key, at.tolist()) for key, at in places_by_key(np.array([300, -1, 300, 0]))]
    [(-1, [1]), (0, [3]), (300, [0, 2])]
    """
    order = stable_order(key)
    for at in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        if len(at):
            yield int(key[at[0]]), at

"""scikit-learn's `random_state`, as the whole number that the engine's streams start from."""

from typing import Any

import numpy as np

from dspherelets import checks


def seed_from(random_state: Any) -> int:
    """Return a whole number as it is. Draw one from a RandomState, or for None from NumPy's own."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    return checks.whole("random_state", random_state, 0)

"""The mixtures that fill a fit's gaps, learned from its sample."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Spread
from dspherelets.geometry.density.learning import learn, rank_for, rows_to_learn
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.tuning import filling_error, observed, surprise
from dspherelets.geometry.kernels.hashing import FILL_STREAM


class Fillers(NamedTuple):
    """Two are needed: in a closed shape, the closest guess lies in the empty middle."""

    likeliest: Mixture  # places rows with gaps on the manifold, to be fitted
    closest: Mixture  # has the least error at hidden values


def fit_fillers(
    sample: Array, manifold_dim: int, seed: int, spread: Spread, weights: Floats | None = None
) -> Fillers:
    """Return mixtures whose `fill` serves any block of the rows that `sample` was drawn from."""
    p = sample.shape[1]
    # With the folds' own stream, the two shuffles would undo each other.
    rng = np.random.default_rng([seed, FILL_STREAM])
    chosen = rng.permutation(observed(sample))[: rows_to_learn(p)]
    X = sample[chosen].astype(float)
    X[~np.isfinite(X)] = np.nan
    w, rank = np.ones(len(X)) if weights is None else weights[chosen], rank_for(p, manifold_dim)
    likeliest = learn(X, w, rank, surprise, spread)
    closest = learn(X, w, rank, filling_error, spread, likeliest)
    return Fillers(likeliest.mixture(), closest.mixture())

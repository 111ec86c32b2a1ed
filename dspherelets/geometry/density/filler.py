"""The mixture that fills a fit's gaps, learned from its sample."""

import numpy as np

from dspherelets.arrays import Array, Floats, Spread
from dspherelets.geometry.density.learning import learn, rank_for, rows_to_learn
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.tuning import filling_error, observed


def fit_filler(
    sample: Array, manifold_dim: int, seed: int, spread: Spread, weights: Floats | None = None
) -> Mixture:
    """Return a mixture whose `fill` serves any block of the rows that `sample` was drawn from."""
    p = sample.shape[1]
    chosen = np.random.default_rng(seed).permutation(observed(sample))[: rows_to_learn(p)]
    X = sample[chosen].astype(float)
    X[~np.isfinite(X)] = np.nan
    w = np.ones(len(X)) if weights is None else weights[chosen]
    return learn(X, w, rank_for(p, manifold_dim), filling_error, spread).mixture()

"""The mixtures that fill a fit's gaps, learned from its sample, and how far they can be trusted."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.density.deviations import Widening
from dspherelets.geometry.density.learning import Learned, learn, rank_for, relearn, rows_to_learn
from dspherelets.geometry.density.mixture import Filled, Mixture
from dspherelets.geometry.density.tuning import filling_error, observed, surprise
from dspherelets.geometry.kernels.hashing import FILL_STREAM

# As a share of all rows. It is far from any simple fraction, so it moves along every dimension.
_SHIFT = (3 - 5**0.5) / 2
_RUNS, _EVERY = 12, 3  # Values are hidden in every third run of rows, so that few are lost.
_TRIED_VALUES = 2**18
_USUAL_VALUES, _FEWEST_ROWS = 2**20, 8192
_COPIES = 12  # of its rows that learning holds at once, since a row may lie in several cells


class Rehearsal(NamedTuple):
    """How values were filled that had been hidden in the shapes of the real gaps."""

    error: float  # their root mean squared error
    widening: Widening  # what their standard deviations needed


class Fillers(NamedTuple):
    """Two are needed: in a closed shape, the closest guess lies in the empty middle."""

    likeliest: Mixture  # places rows with gaps on the manifold, to be fitted
    closest: Mixture  # has the least error at hidden values
    rehearsal: Rehearsal | None = None  # of `closest`, if any value could be hidden
    rows: Array | None = None  # the training rows that the fit keeps, but with their gaps
    position: Ints | None = None  # of those rows


def rows_to_fill_from(n_features: int) -> int:
    """Return the most rows that fillers learn from. A fit's own cells go on from there."""
    return min(rows_to_learn(n_features), max(_USUAL_VALUES // n_features, _FEWEST_ROWS))


def filling_bytes(n_rows: int, n_features: int) -> int:
    """Return the memory that `fit_fillers` needs beside a sample of this size."""
    return _COPIES * 8 * n_features * min(n_rows, rows_to_fill_from(n_features))


def fit_fillers(
    sample: Array,
    manifold_dim: int,
    seed: int,
    spread: Spread,
    weights: Floats,
    position: Ints,
    known: int = 0,
    held_out: Array | None = None,
) -> Fillers:
    """Return mixtures whose `fill` serves any block of the rows that `sample` was drawn from.

    The first `known` features are coordinates. Rows that are marked `held_out` will calibrate
    p-values, so the likeliest mixture must not see them. The closest must, to fill them as well.
    """
    p = sample.shape[1]
    # With the folds' own stream, the two shuffles would undo each other.
    rng = np.random.default_rng([seed, FILL_STREAM])
    chosen = rng.permutation(observed(sample))[: rows_to_fill_from(p)]
    X = sample[chosen].astype(float)
    X[~np.isfinite(X)] = np.nan
    w, rank = weights[chosen], rank_for(p, manifold_dim)
    trains = slice(None) if held_out is None else ~held_out[chosen]
    likeliest = learn(X[trains], w[trains], rank, surprise, spread)
    closest = learn(X, w, rank, partial(filling_error, known=known), spread, likeliest)
    rehearsal = rehearse([likeliest, closest], X, position[chosen], w, spread)
    return Fillers(likeliest.mixture(), closest.mixture(), rehearsal)


def moved_gaps(gaps: Array, position: Ints, turn: int = 0) -> Array:
    """Return a mask (n, p) of the same shapes elsewhere, in some of the rows.

    Every row takes the gaps of the row that lies a fixed way on in the input. So a cloud that
    covers many neighbouring rows stays whole.
    """
    order, length = np.argsort(position), position.max() + 1
    wanted = (position + int(_SHIFT * length)) % length
    donor = order[np.searchsorted(position[order], wanted)]
    return gaps[donor] & (position * _RUNS // length % _EVERY == (1 + turn) % _EVERY)[:, None]


def rehearse(
    steps: Sequence[Learned], X: Floats, position: Ints, weights: Floats, spread: Spread
) -> Rehearsal | None:
    """Hide values of shuffled rows as the real gaps do, learn again without them, and fill them."""
    gaps, parts = np.isnan(X), []
    # A patch is one piece of evidence, however many values it has. So every run then takes a turn.
    turns = _EVERY if _are_patches(gaps[np.argsort(position)]) else 1
    for turn in range(turns):
        hidden = moved_gaps(gaps, position, turn) & ~gaps
        hidden[(hidden | gaps).all(axis=1)] = False
        tried = np.flatnonzero(hidden.any(axis=1))[: max(_TRIED_VALUES // X.shape[1] // turns, 64)]
        if not len(tried):
            continue
        # Cells grow surer of themselves with every step, so the rehearsal must take them all.
        gappy, again = np.where(hidden, np.nan, X), None
        for cells, smoothing in steps:
            again = relearn(smoothing, gappy, weights, cells.rank, spread, again)
        assert again is not None
        parts.append((tried, hidden[tried], *spread(again.mixture().fill_deviation, gappy[tried])))
    if not parts:
        return None
    tried, hidden, *found = map(np.concatenate, zip(*parts, strict=True))
    filled = Filled(*found)
    share = _like_real_rows(hidden, gaps[tried], gaps.sum(axis=1)) * weights[tried]
    squares = np.nansum((filled.values - X[tried]) ** 2, axis=1)
    error = np.sqrt(share @ squares / (share @ hidden.sum(axis=1)))
    return Rehearsal(float(error), Widening.of(filled, X[tried], share))


def _are_patches(gaps: Array) -> bool:
    """Say whether rows in order differ in their gaps less than half as often as any two do."""
    share = gaps.mean(axis=0)
    return bool(np.mean(gaps[1:] != gaps[:-1]) < np.mean(share * (1 - share)))


def _like_real_rows(hidden: Array, gaps: Array, real: Ints) -> Floats:
    """Weigh rows so that a hidden value shares its row with as many gaps as a real gap does.

    The rows keep their own gaps too, and would otherwise be harder to fill than the real ones.
    """
    count = np.sum(hidden | gaps, axis=1)
    # Classes of many rows each, so that no single row decides.
    edges = np.unique(np.quantile(count, np.arange(1, 8) / 8, method="lower"))
    kind, wanted = (np.searchsorted(edges, each) for each in (count, real))
    supply = np.bincount(kind, hidden.sum(axis=1))
    demand = np.bincount(wanted, real, len(supply))
    return (demand[kind] + 1) / supply[kind]

"""The errors of a cut, from the sums that were measured in its nodes."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.measure import Measured


class Score(NamedTuple):
    """By kind of piece. Held-out figures are NaN where too few rows were held out."""

    train_mse: Floats
    test_mse: Floats
    test_mse_se: Floats
    max_error: Floats


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Return top / bottom, and NaN where bottom is 0."""
    return top / np.where(bottom > 0, bottom, np.nan)


def score_cut(measured: Measured, cut: Ints, held_out_rows: int) -> Score:
    """Return the errors of the approximation by the nodes in `cut`."""
    weight, loss = measured.weight[cut].sum(axis=0), measured.loss[cut].sum(axis=0)
    test_weight = weight[1:].sum()
    test_mse = ratio(loss[1:].sum(axis=0), test_weight)

    # The standard error of a weighted mean, over independent units: rows, or batches of groups.
    if len(weight) > 2:
        units = int(np.count_nonzero(weight[1:]))
        scatter = np.sum((loss[1:] - weight[1:, None] * test_mse) ** 2, axis=0)
    else:
        units, powers = held_out_rows, measured.powers[cut].sum(axis=0)
        scatter = np.maximum(powers[2] - 2 * test_mse * powers[1] + test_mse**2 * powers[0], 0.0)
    error = np.sqrt(ratio(scatter * units, (units - 1) * test_weight**2))
    largest = measured.max_error[cut].max(axis=0)
    return Score(loss[TRAINING] / weight[TRAINING], test_mse, error, largest)

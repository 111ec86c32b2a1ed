"""Errors: as they are summed over rows, by node, and for a cut."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.cells.paths import symmetric
from dspherelets.geometry.kernels.groups import TRAINING

#: A row's terms: 1, its squared distance from the frame, and that from each candidate piece.
#: A family may add terms of its own after these.
ONE, OFF_FRAME, FIRST_CANDIDATE = range(3)


class Measured(NamedTuple):
    """Each node's errors e, the squared distances of its rows, by kind of piece."""

    weight: Floats  # (nodes, role) Σ w
    frame_loss: Floats  # (nodes, role) Σ w e for the frame, a plane of dimension d + 1
    loss: Floats  # (nodes, role, kind) Σ w e
    powers: Floats  # (nodes, 3, kind) Σ w², Σ w² e and Σ w² e² over held-out rows
    max_error: Floats  # (nodes, kind) a distance

    def beside(self, other: "Measured") -> "Measured":
        """Return these errors with further kinds, measured on the same rows."""
        by_kind = (np.concatenate(both, axis=-1) for both in zip(self[2:], other[2:], strict=True))
        return Measured(self.weight, self.frame_loss, *by_kind)


class ErrorSums(NamedTuple):
    """Sums of each row's terms, by node."""

    totals: Floats  # (nodes, role, terms) Σ w × terms
    gram: Floats  # (nodes, terms, terms) Σ w² × terms × terms over held-out rows; lower triangle
    peaks: Floats  # (nodes, peaks) each candidate's largest error, then the family's own maxima

    @classmethod
    def zeros(cls, nodes: int, batches: int, terms: int, peaks: int) -> "ErrorSums":
        """Return the sums over no rows."""
        totals = np.zeros((nodes, 1 + batches, terms))
        return cls(totals, np.zeros((nodes, terms, terms)), np.zeros((nodes, peaks)))

    def merge(self, other: "ErrorSums") -> "ErrorSums":
        """Return the sums over two disjoint sets of rows."""
        peaks = np.maximum(self.peaks, other.peaks)
        return ErrorSums(self.totals + other.totals, self.gram + other.gram, peaks)

    def measured(self, recipe: Floats, max_error: Floats) -> Measured:
        """Return the errors of pieces whose e is the terms times `recipe` (..., terms, kind)."""
        gram = symmetric(self.gram)
        mixed = gram @ recipe
        squared_weight = np.broadcast_to(gram[:, ONE, :1], max_error.shape)
        powers = np.stack([squared_weight, mixed[:, ONE], np.sum(recipe * mixed, axis=1)], axis=1)
        weight, frame_loss = self.totals[..., ONE], self.totals[..., OFF_FRAME]
        loss = np.maximum(self.totals @ recipe, 0.0)
        return Measured(weight, frame_loss, loss, powers, max_error)


class Score(NamedTuple):
    """By kind of piece. Held-out figures are NaN where too few rows were held out."""

    train_mse: Floats
    test_mse: Floats
    test_mse_se: Floats
    max_error: Floats
    frame_train_mse: Floats  # one number
    frame_test_mse: Floats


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
    frame = measured.frame_loss[cut].sum(axis=0)
    frame_mse = frame[TRAINING] / weight[TRAINING], ratio(frame[1:].sum(), test_weight)
    return Score(loss[TRAINING] / weight[TRAINING], test_mse, error, largest, *frame_mse)

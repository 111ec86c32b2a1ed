"""Errors: as they are summed over rows, by node, and for a cut."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.kernels.jit import kernel

#: A row's terms: 1, its squared distance from the frame, and that from each candidate piece.
#: A family may add terms of its own after these.
ONE, OFF_FRAME, FIRST_CANDIDATE = range(3)


class Measured(NamedTuple):
    """Each node's errors e, the squared distances of its rows, by kind of piece."""

    weight: Floats  # (nodes, role) Σ w
    frame_loss: Floats  # (nodes, role) Σ w e for the frame, a plane of dimension d + 1
    loss: Floats  # (nodes, role, kind) Σ w e
    # Σ w², Σ w² e, Σ w² e² and Σ w² e e₀ over held-out rows, where e₀ is the first kind's error.
    powers: Floats  # (nodes, 4, kind)
    max_error: Floats  # (nodes, kind) a distance

    def beside(self, other: "Measured") -> "Measured":
        """Return these errors with further kinds, measured on the same rows."""
        by_kind = (np.concatenate(both, axis=-1) for both in zip(self[2:], other[2:], strict=True))
        return Measured(self.weight, self.frame_loss, *by_kind)

    def tested_as(self, other: "Measured") -> "Measured":
        """Return these training errors, with the held-out ones of another fit of the same nodes."""
        by_role = map(with_training_of, self[:3], other[:3])
        return Measured._make([*by_role, other.powers, self.max_error])


def with_training_of(training: Floats, held_out: Floats) -> Floats:
    """Join the training role of one array (nodes, role, ...) with the batches of another."""
    return np.concatenate([training[:, :1], held_out[:, 1:]], axis=1)


class ErrorSums(NamedTuple):
    """Sums of each row's terms, by node."""

    totals: Floats  # (nodes, role, terms) Σ w × terms
    # Σ w² × terms × terms over held-out rows, as a lower triangle. A family without the plane has
    # its error here in the place of OFF_FRAME, so that gains can be paired row by row.
    gram: Floats  # (nodes, terms, terms)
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

    def measured(self, recipe: Floats, max_error: Floats, has_plane: bool = True) -> Measured:
        """Return the errors of pieces whose e is the terms times `recipe` (nodes, terms, kind)."""
        powers = np.zeros((len(recipe), 4, recipe.shape[2]))
        _add_powers(self.gram, recipe, has_plane, powers)
        weight, frame_loss = self.totals[..., ONE], self.totals[..., OFF_FRAME]
        loss = np.maximum(self.totals @ recipe, 0.0)
        return Measured(weight, frame_loss, loss, powers, max_error)


@kernel
def _add_powers(gram: Floats, recipe: Floats, has_plane: bool, powers: Floats) -> None:
    nodes, terms, kinds = recipe.shape
    for node in range(nodes):
        for k in range(kinds):
            powers[node, 0, k] = gram[node, ONE, ONE]
            for a in range(terms):
                if recipe[node, a, k] == 0:
                    continue
                for b in range(terms):
                    term = recipe[node, a, k] * (gram[node, a, b] if b < a else gram[node, b, a])
                    powers[node, 1, k] += term * (b == ONE)
                    powers[node, 2, k] += term * recipe[node, b, k]
                    powers[node, 3, k] += term * (
                        recipe[node, b, 0] if has_plane else b == OFF_FRAME
                    )


class Score(NamedTuple):
    """By kind of piece. Held-out figures are NaN where too few rows were held out."""

    train_mse: Floats
    test_mse: Floats
    test_mse_se: Floats
    max_error: Floats
    frame_train_mse: Floats  # one number
    frame_test_mse: Floats
    gain: Floats  # 1 − test_mse / that of the first kind, the planes
    gain_se: Floats


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Return top / bottom, and NaN where bottom is 0."""
    return top / np.where(bottom > 0, bottom, np.nan)


def or_one(values: Floats) -> Floats:
    """Return what to divide by where a zero must not give NaN."""
    return np.where(values > 0, values, 1.0)


def score_cut(measured: Measured, cut: Ints, held_out_rows: int) -> Score:
    """Return the errors of the approximation by the nodes in `cut`."""
    weight, loss = measured.weight[cut].sum(axis=0), measured.loss[cut].sum(axis=0)
    test_weight = weight[1:].sum()
    test_mse = ratio(loss[1:].sum(axis=0), test_weight)
    test_loss = loss[1:].sum(axis=0)
    share = ratio(test_loss, test_loss[0])

    # Both are ratios of sums over independent units: rows, or batches of blocks.
    if len(weight) > 2:
        units = int(np.count_nonzero(weight[1:]))
        widening = student(1, units)
        scatter = np.sum((loss[1:] - weight[1:, None] * test_mse) ** 2, axis=0)
        paired = np.sum((loss[1:] - loss[1:, :1] * share) ** 2, axis=0)
    else:
        units, widening = held_out_rows, 1.0
        ones, errors, squares, products = measured.powers[cut].sum(axis=0)
        scatter = squares - 2 * test_mse * errors + test_mse**2 * ones
        paired = squares - 2 * share * products + share**2 * squares[0]

    def standard_error(scatter: Floats, total: Floats) -> Floats:
        return widening * np.sqrt(ratio(np.maximum(scatter, 0.0) * units, (units - 1) * total**2))

    frame = measured.frame_loss[cut].sum(axis=0)
    return Score(
        train_mse=loss[TRAINING] / weight[TRAINING],
        test_mse=test_mse,
        test_mse_se=standard_error(scatter, test_weight),
        max_error=measured.max_error[cut].max(axis=0),
        frame_train_mse=frame[TRAINING] / weight[TRAINING],
        frame_test_mse=ratio(frame[1:].sum(), test_weight),
        gain=1 - share,
        gain_se=standard_error(paired, test_loss[0]),
    )


def student(deviations: float, units: int) -> float:
    """Return the standard errors from few `units` that cover as much as so many of a Gaussian."""
    from scipy.special import ndtr, stdtrit

    return float(stdtrit(units - 1, ndtr(deviations))) if units > 1 else np.nan

"""Standard deviations of filled values, widened until they cover the errors at hidden ones."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.density.mixture import Filled, Mixture
from dspherelets.geometry.density.units import Rescaled
from dspherelets.geometry.density.unseen import Unseen, kinds_of_gaps

# The shares of hidden values that are brought within two and four deviations. They leave a margin,
# since the widening is fitted to those values, and real gaps are a few large patches elsewhere.
_WITHIN_TWO, _WITHIN_FOUR = 0.97, 0.995
_POWERS = (0.0, 0.5, 1.0, 1.5, 2.0)
_FEWEST_VALUES = 20
_REMEMBERED = 4096


class Widening(NamedTuple):
    """A deviation is multiplied by `factor`, and by its row's remoteness to this `power`."""

    factor: float = 1.0
    power: float = 0.0

    @classmethod
    def of(cls, filled: Filled, truth: Array, weights: Floats | None = None) -> "Widening":
        """Bring most of the values in `truth` (n, p) within two, and nearly all within four.

        A cell's regression is a plane, and fails far outside the cell if the rows are curved. Few
        of the rows at hand lie that far out, so the power is the highest that costs them nothing.
        """
        row, column = np.nonzero(np.isfinite(truth) & (filled.deviation > 0))
        if len(row) < _FEWEST_VALUES:
            return cls()
        missed = abs(filled.values - truth)[row, column] / filled.deviation[row, column]
        remoteness, w = filled.remoteness[row], None if weights is None else weights[row]

        def with_power(power: float) -> "Widening":
            misses, shares = missed / remoteness**power, (_WITHIN_TWO, _WITHIN_FOUR)
            two, four = np.quantile(misses, shares, weights=w, method="inverted_cdf")
            return cls(float(max(two / 2, four / 4)) or 1.0, power)

        usual = np.exp(np.average(np.log(remoteness), weights=w))
        plain, *others = map(with_power, _POWERS)
        return [plain, *(x for x in others if x.factor * usual**x.power <= plain.factor)][-1]

    def __call__(self, filled: Filled) -> Floats:
        """Return the standard deviations."""
        return filled.deviation * (self.factor * filled.remoteness**self.power)[:, None]


class WideningByGaps:
    """Widens each row as its kind of gaps needs, when unseen rows are given them."""

    def __init__(self, mixtures: Sequence[Mixture | Rescaled], unseen: Unseen) -> None:
        self.mixtures, self.unseen = mixtures, unseen
        self._kinds: dict[Hashable, Widening] = {}

    def __call__(self, filled: Filled) -> Floats:
        deviation, seen = filled.deviation.copy(), filled.deviation == 0
        for name, at in kinds_of_gaps(seen) if self.mixtures else ():
            widening = self._kinds.get(name) or self._widening(seen[at[0]])
            if len(self._kinds) < _REMEMBERED:
                self._kinds[name] = widening
            deviation[at] = widening(Filled._make(part[at] for part in filled))
        return deviation

    def _widening(self, seen: Array) -> Widening:
        if seen.all():
            return Widening()
        at, gappy = self.unseen.like(seen)
        fold = self.unseen.fold[at]
        parts = [one.fill_deviation(gappy[fold == k]) for k, one in enumerate(self.mixtures)]
        filled = Filled._make(map(np.concatenate, zip(*parts, strict=True)))
        return Widening.of(filled, self.unseen.rows[at[np.argsort(fold, kind="stable")]])


class Deviations(NamedTuple):
    """Gives each value's standard deviation: 0 if it is observed, and NaN in an empty row."""

    mixture: Mixture | Rescaled
    widening: Widening | WideningByGaps
    mean: Floats  # (p,) of all rows
    spread: Floats  # (p,) their standard deviation

    @classmethod
    def of(
        cls, mixture: Mixture | Rescaled, widening: Widening | WideningByGaps, rows: Array
    ) -> "Deviations":
        """Return those for a model of which these are some complete rows."""
        return cls(mixture, widening, rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float))

    def __call__(self, X: Array) -> Floats:
        filled = self.mixture.fill_deviation(X)
        # However remote a row is, its fill is no worse than if the truth were any row's value.
        blind = np.hypot(filled.values - self.mean, self.spread)
        return np.minimum(self.widening(filled), np.maximum(blind, filled.deviation))

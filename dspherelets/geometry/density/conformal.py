"""P-values: the rank of a row's strangeness among that of like rows with like gaps."""

from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.density.strangeness import Strangeness, odds_of_distance
from dspherelets.geometry.density.unseen import Unseen, gaps_of_kind, kinds_of_gaps
from dspherelets.geometry.rows.features import complete_rows

#: Fewer rows than these to rank among give no p-value below 0.05.
FEWEST_ROWS = 20
#: Fewer than these give none below 0.01.
ROWS_FOR_ONE_PERCENT = 100
_FEWEST_WITH_GAPS, _MOST_WITH_GAPS = 200, 4096
_TAIL = 0.1
_REMEMBERED = 256


class Ranks(NamedTuple):
    """The scores of some rows, in rising order."""

    scores: Floats

    @classmethod
    def of(cls, scores: Floats) -> "Ranks":
        """Sort the scores."""
        return cls(np.sort(scores))

    def p_value(self, scores: Floats, own: Array) -> Floats:
        """Return the share of rows that score as high, with this one unless it is their `own`."""
        higher = len(self.scores) - np.searchsorted(self.scores, scores)
        return np.maximum(higher + ~own, 1) / (len(self.scores) + 1)

    def surprise(self, scores: Floats) -> Floats:
        """Return about minus the log of the p-value, but without steps and without a ceiling."""
        known, n = self.scores, len(self.scores)
        values, first = np.unique(known, return_index=True)
        tail = known[int((1 - _TAIL) * (n - 1)) :]
        scale = np.mean(tail - tail[0]) or 1.0
        beyond = np.log1p(np.maximum(scores - known[-1], 0) / scale)
        return np.interp(scores, values, np.log((n + 1) / (n - first))) + beyond


class _Kind(NamedTuple):
    """What rows with one kind of gaps are ranked among."""

    ways: list[Ranks]
    combined: Ranks


class Ranker:
    """Ranks rows among others, to which the models of `strangeness` are as close as to them."""

    def __init__(self, strangeness: Strangeness, among: Unseen) -> None:
        self.strangeness, self.among = strangeness, among
        self._kinds: dict[Hashable, _Kind] = {}
        self._within_kinds(among.rows[:1])  # Here, and not on every worker.

    def __call__(self, X: Array) -> Floats:
        """Return the p-value of each row of X (n, p); NaN if it has no observed feature."""
        return self.rank(X)[0]

    def rank(self, X: Array) -> tuple[Floats, Floats]:
        """Return each row's p-value and its surprise, which tells equal p-values apart."""
        p, surprise, own = self._within_kinds(X)
        gappy = ~complete_rows(X) & np.isfinite(p)
        if gappy.any() and (real := self._with_real_gaps):
            p[gappy] = real.p_value(surprise[gappy], own[gappy])
            surprise[gappy] = real.surprise(surprise[gappy])
        return p, surprise

    @cached_property
    def _with_real_gaps(self) -> Ranks | None:
        """Gaps seldom fall at random, so rows that have them differ from those given them."""
        rows = self.among.rows[~complete_rows(self.among.rows)][:_MOST_WITH_GAPS]
        return Ranks.of(self._within_kinds(rows)[1]) if len(rows) >= _FEWEST_WITH_GAPS else None

    def _within_kinds(self, X: Array) -> tuple[Floats, Floats, Array]:
        (fold, own), seen = self.among.place(X), np.isfinite(X)
        scores, (p, surprise) = self.strangeness(X, fold), np.full((2, len(X)), np.nan)
        for name, at in kinds_of_gaps(seen):
            kind = self._kinds.get(name) or self._kind_of(seen[at[0]])
            if len(self._kinds) < _REMEMBERED:
                self._kinds[name] = kind
            combined = self._combined(kind.ways, scores[at])
            p[at] = kind.combined.p_value(combined, own[at])
            surprise[at] = kind.combined.surprise(combined)
        return p, surprise, own

    def _kind_of(self, seen: Array) -> _Kind:
        at, rows = self.among.like(seen)
        scores = self.strangeness(rows, self.among.fold[at])
        # A density averages over the gaps, so a row with too many gets back its lost chance.
        extra = np.sum(~np.isfinite(rows), axis=1) - gaps_of_kind(seen)
        scores[:, 0] += np.random.default_rng(0).gamma(extra / 2) - extra / 2
        known = complete_rows(scores)
        scores, extra = scores[known], extra[known]
        if len(extra) and np.ptp(extra):
            scores = _without_trend(scores, extra)
        if not len(scores):
            scores = np.zeros((1, scores.shape[1]))
        ways = [Ranks.of(column) for column in scores.T]
        return _Kind(ways, Ranks.of(self._combined(ways, scores)))

    def _combined(self, ways: list[Ranks], scores: Floats) -> Floats:
        """Return the greater of two surprises: the density's, and the mean of the distances'."""
        density, *distances = map(Ranks.surprise, ways, scores.T)
        if not distances:
            return density
        odds = odds_of_distance(self.among.rows.shape[1])
        return np.maximum(density, np.mean(distances, axis=0) + np.log(odds))


def _without_trend(scores: Floats, extra: Array) -> Floats:
    """Give scores (n, ways) the mean and the spread that rows without `extra` gaps would have.

    Fewer features look more ordinary, so rows that have them all would seem strange among these.
    """
    slope, mean = np.polyfit(extra, scores, 1)
    rest = scores - mean - np.outer(extra, slope)
    slope, spread = np.polyfit(extra, abs(rest), 1)
    own = spread + np.outer(extra, slope)
    return mean + rest * np.divide(spread, own, out=np.ones_like(own), where=own > 0).clip(0.5, 2)


class DroppedRanker(NamedTuple):
    """Ranks rows with gaps among those that a fit left out, too. They may be of another kind.

    The greater p-value counts, since those rows can also be too ordinary: they lie between the
    training rows, where a later row of a series does not.
    """

    ranker: Ranker
    dropped: Unseen
    ranks: Ranks

    @classmethod
    def of(cls, ranker: Ranker, dropped: Array) -> "DroppedRanker":
        """Score the rows (n, p) that were left out."""
        return cls(ranker, Unseen(dropped), Ranks.of(ranker.rank(dropped)[1]))

    def rank(self, X: Array) -> tuple[Floats, Floats]:
        """Return what `Ranker.rank` does."""
        p, surprise = self.ranker.rank(X)
        among = self.ranks.p_value(surprise, self.dropped.place(X)[1])
        return np.maximum(p, among), np.minimum(surprise, self.ranks.surprise(surprise))

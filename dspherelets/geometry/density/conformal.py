"""P-values: the rank of a row's density among those of held-out rows with like gaps."""

from typing import Any

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.density.conditioning import patterns_of
from dspherelets.geometry.density.mixture import Mixture
from dspherelets.geometry.density.units import Rescaled

#: Fewer held-out rows than these give no p-value below 0.05, and fewer than 100 none below 0.01.
FEWEST_ROWS = 20
_ENOUGH_ROWS, _MOST_ROWS, _MOST_VALUES = 1000, 4096, 2**20
_ALL_PATTERNS = 6  # Up to this many features, each pattern of gaps is ranked by itself.
_COUNTS = 32  # Scattered gaps are ranked by their number, in at most so many steps.
_REMEMBERED = 1024


class Ranker:
    """Ranks rows among held-out ones, each of which must have an observed feature.

    A row with one run of gaps, or of observed features, is compared with rows that have just those
    hidden. Other patterns are too many for that, and are compared by their number of gaps.
    """

    def __init__(self, mixture: Mixture | Rescaled, held_out: Array) -> None:
        self.mixture, self.held_out = mixture, held_out
        self._known: dict[Any, Floats] = {}
        self._references(np.ones(held_out.shape[1], bool))

    def __call__(self, X: Array) -> Floats:
        """Return the p-value of each row of X (n, p); NaN if it has no observed feature."""
        score, seen = self.mixture.typicality(X), np.isfinite(X)
        first, pattern = patterns_of(seen)
        kind = np.where(_simple(seen[first]), -1 - first, self._step(seen[first]))[pattern]
        p = np.full(len(X), np.nan)
        order = np.argsort(kind, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(kind[order])) + 1):
            if len(at) and seen[at[0]].any():
                known = self._references(seen[at[0]])
                p[at] = (1 + np.searchsorted(known, score[at], "right")) / (1 + len(known))
        return p

    def _step(self, seen: Array) -> Array:
        width = -(-seen.shape[-1] // _COUNTS)
        return np.minimum(np.sum(~seen, axis=-1) // width * width + width // 2, seen.shape[-1] - 1)

    def _references(self, seen: Array) -> Floats:
        """Return the sorted scores that rows with this pattern are ranked among."""
        simple = _simple(seen[None])[0]
        gaps = int(np.sum(~seen) if simple else self._step(seen))
        key = seen.tobytes() if simple else gaps
        if (known := self._known.get(key)) is None:
            known = self._score(
                self._with_pattern(seen) if simple else self._with_count(gaps), gaps
            )
            if len(self._known) < _REMEMBERED:
                self._known[key] = known
        return known

    def _with_pattern(self, seen: Array) -> Array:
        own = np.isfinite(self.held_out)
        hidden, lacking = np.sum(own & ~seen, axis=1), np.sum(~own & seen, axis=1)
        near = self._nearest(hidden, lacking, bool(seen.all()))
        return np.where(seen, self.held_out[near], np.nan)

    def _with_count(self, gaps: int) -> Array:
        more = gaps - np.sum(~np.isfinite(self.held_out), axis=1)
        rows = self.held_out[self._nearest(more.clip(0), (-more).clip(0), False)]
        keys = np.where(np.isfinite(rows), np.random.default_rng(gaps).random(rows.shape), -1)
        return np.where(keys <= np.sort(keys, axis=1)[:, gaps - 1, None], np.nan, rows)

    def _nearest(self, hidden: Array, lacking: Array, all_of_them: bool) -> Array:
        """Return enough rows, first those that need the least change and lack no feature."""
        p = self.held_out.shape[1]
        distance = hidden + p * lacking
        bound = np.sort(distance)[:_ENOUGH_ROWS][-1]
        most = None if all_of_them else max(min(_MOST_ROWS, _MOST_VALUES // p), _ENOUGH_ROWS)
        return np.flatnonzero(distance <= bound)[:most]

    def _score(self, rows: Array, gaps: int) -> Floats:
        # A score averages over the gaps, so a row with too many gets back the chance that it lost.
        extra = np.sum(~np.isfinite(rows), axis=1) - gaps
        chance = np.random.default_rng(0).gamma(extra / 2) - extra / 2
        score = self.mixture.typicality(rows) - chance
        return np.sort(score[np.isfinite(score)])


def _simple(seen: Array) -> Array:
    changes = np.sum(seen[:, 1:] != seen[:, :-1], axis=1)
    return (changes <= 2) | (seen.shape[1] <= _ALL_PATTERNS)

"""Recognise the rows of a table that only sum up the others."""

from typing import Any

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.sources.wording import listed

SUMMARY_WORDS = [
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "all", "overall", "Σ", "∑"),
    *(
        "summe",
        "gesamt",
        "insgesamt",
        "totale",
        "totaal",
        "total general",
        "mean",
        "average",
        "avg",
    ),
    *("median", "min", "max", "sd", "std", "count"),
]


def closing_summaries(labels: list[Any], notices: list[str]) -> int:
    """Return how many rows end a table with a label such as "Total", given its last labels."""
    found = [str(label).strip(" :").lower() in SUMMARY_WORDS for label in labels]
    count = sum(found)
    if not (0 < count < min(10, len(found) / 2) and all(found[-count:])):
        return 0
    notices.append(f"Left out as totals or other summaries: the rows {listed(labels[-count:])}.")
    return count


def adds_up(rows: Floats, sums: Floats, tolerance: float) -> Array:
    """Say for each row whether most of its numbers, and at least two, are the given sums."""
    known = np.isfinite(rows) & (rows != 0)
    equal = (np.isclose(rows, sums, rtol=tolerance, atol=0) & known).sum(axis=-1)
    return (equal > 1) & (2 * equal > known.sum(axis=-1))


class Totals:
    """Follows a table's rows in order. A label alone proves little: eclipses are total too."""

    def __init__(self) -> None:
        self._sums = self._at_subtotal = np.zeros(())
        self._edges: list[Floats] = []
        self._rows = self._labelled = self._trailing = 0

    def subtotals(self, values: Floats, labelled: Array, certain: Array) -> Array:
        """Return which labelled rows of the next block add up the rows, or those since the last."""
        found = certain.copy()
        finite = np.isfinite(values)
        numbers = values if finite.all() and not labelled.any() else np.where(finite, values, 0)
        if labelled.any():
            numbers[labelled] = 0
            sums = self._sums + numbers.cumsum(axis=0)[labelled]
            steps = np.diff(sums, axis=0, prepend=self._at_subtotal + 0 * sums[:1])
            # Rounded numbers add up to only about the rounded total.
            found[labelled] |= adds_up(values[labelled], np.stack([sums, steps]), 0.005).any(axis=0)
            self._at_subtotal = sums[-1]
        self._sums = self._sums + np.einsum("ij->j", numbers)
        if len(kept := np.flatnonzero(~found)):
            last = len(kept) - 1 - np.flatnonzero(~labelled[kept]).max(initial=-1)
            self._trailing = last + self._trailing * (last == len(kept))
            self._rows, self._labelled = (
                self._rows + len(kept),
                self._labelled + labelled[kept].sum(),
            )
            ends = [np.stack([values[row], numbers[row]]) for row in kept[[0, -1]]]
            self._edges = [*(self._edges or ends)[:1], ends[1]]
        return found

    def data_rows(self) -> range:
        """Return the rows, among those that were no subtotals, within any summaries at the ends."""
        if self._rows < 4:
            return range(self._rows)
        first, last = (
            int(adds_up(row, self._sums - counted, 1e-5 if counted.any() else 0.005))
            # Among a few small whole numbers, one row may be the others' sum by chance.
            * (self._rows > 9 or not counted.any())
            for row, counted in self._edges
        )
        if 0 < self._trailing == self._labelled - first < min(10, self._rows / 2):
            last = self._trailing
        return range(first, self._rows - last)

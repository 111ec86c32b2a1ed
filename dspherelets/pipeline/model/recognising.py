"""Recognise an input by a few of its rows, whatever its name, format and chunks now are."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints, labelled, values_of
from dspherelets.geometry.rows.features import Features
from dspherelets.io.inputs import Source
from dspherelets.io.results.tables import Table
from dspherelets.pipeline.model.result import FitResult

_MARKS = 8


class Marks(NamedTuple):
    """Some rows of one input, in fitted coordinates."""

    position: Ints  # (marks,)
    observed: Array  # (marks, p)

    @classmethod
    def among(cls, position: Ints, observed: Array) -> "Marks":
        """Choose from a sample's rows, of which there must be one or more."""
        chosen = np.unique(np.linspace(0, len(position) - 1, _MARKS).astype(int))
        return cls(position[chosen], observed[chosen])

    def are_in(self, source: Source, features: Features) -> bool:
        """Say whether an input has these rows at the same places. It may have more after them."""
        shape = source.layout.sample_shape
        if self.position.max() >= source.layout.n_rows:
            return False
        for position, known in zip(*self, strict=True):
            box = tuple(slice(int(i), int(i) + 1) for i in np.unravel_index(position, shape))
            [values] = features.prepare(source.read(box).values)
            seen = np.isfinite(values)
            if not seen.any() or not np.allclose(values[seen], known[seen], 1e-6, 0):
                return False
        return True


def marks_of(result: FitResult) -> dict[int, Marks]:
    """Return the marks of a model's inputs, by their number."""
    if "marks" not in result.groups:
        sample = values_of(result.groups["sample"])
        return {0: Marks.among(sample["position"], sample["observed"])}
    table = values_of(result.groups["marks"])
    own = {int(number): table["input"] == number for number in np.unique(table["input"])}
    return {k: Marks(table["position"][rows], table["observed"][rows]) for k, rows in own.items()}


def marks_table(marks: Mapping[int, Marks]) -> Table:
    """Return the group that `marks_of` reads."""
    position, observed = map(np.concatenate, zip(*marks.values(), strict=True))
    number = np.repeat(list(marks), [len(own.position) for own in marks.values()])
    return {
        "input": labelled("row", number, "0 for the fit's input, 1 for the first update's"),
        "position": labelled("row", position, "place among that input's rows"),
        "observed": labelled("row feature", observed, "the row, in fitted coordinates"),
    }

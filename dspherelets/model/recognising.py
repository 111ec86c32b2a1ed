"""Recognise an input by a few of its rows, whatever its name, format and chunks now are."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, labelled, values_of
from dspherelets.geometry.rows.features import Features
from dspherelets.geometry.rows.repeats import row_hashes
from dspherelets.model.result import FitResult
from dspherelets.sources import Layout, Source
from dspherelets.store.tables import Table

_MARKS = 8
# A copy may be rounded to single precision, as long as that tells one row from another.
_OF_VALUE, _OF_SPREAD = 1e-6, 1e-3


class Marks(NamedTuple):
    """A few rows of one input in fitted coordinates, and the hashes of many: its traces."""

    position: Ints  # (marks,)
    observed: Array  # (marks, p)
    trace_position: Ints  # (traces,)
    trace_hash: Array

    @classmethod
    def among(cls, position: Ints, observed: Array) -> "Marks":
        """Choose distinct, rare ones among a sample's rows, of which there must be one or more."""
        hashes = hashes_of(observed)
        _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
        rare = np.sort(first[counts <= np.sort(counts)[:_MARKS][-1]])
        chosen = rare[np.unique(np.linspace(0, len(rare) - 1, _MARKS).astype(int))]
        lone = np.sort(first[counts == 1])
        return cls(position[chosen], observed[chosen], position[lone], hashes[lone])

    def are_in(self, source: Source, result: FitResult, number: int) -> bool:
        """Say whether an input has these rows where the model's input `number` had them.

        It may have grown since, along any dimension.
        """
        before, shape = sample_shape_of(result, number), source.layout.sample_shape
        guesses = {tuple(self.position)} if self.position.max() < source.layout.n_rows else set()
        places = np.unravel_index(self.position, before)
        if len(before) == len(shape) and (np.max(places, axis=1) < shape).all():
            guesses.add(tuple(np.ravel_multi_index(places, shape)))
        features, allowed = result.features, _tolerance(result, self.observed)

        def is_at(position: int, known: Array, allowed: Floats) -> bool:
            values = row_at(source, features, position)
            seen = np.isfinite(values)
            return bool(seen.any() and (abs(values - known) <= allowed)[seen].all())

        return any(all(map(is_at, guess, self.observed, allowed)) for guess in guesses)


def _tolerance(result: FitResult, rows: Array) -> Floats:
    features, sample = result.features, result.groups["sample"]["observed"].values
    spread = np.ptp(sample, axis=0)
    rounding = _OF_VALUE * abs(rows + features.offset / features.scale)
    return np.minimum(rounding, np.where(spread > 0, _OF_SPREAD * spread, np.inf))


def hashes_of(rows: Array) -> Array:
    """Return a hash of each row that does not depend on the type that holds it."""
    return row_hashes(np.asarray(rows, float))


def row_at(source: Source, features: Features, position: int) -> Array:
    """Return one row in fitted coordinates."""
    place = np.unravel_index(position, source.layout.sample_shape)
    return features.prepare(source.read(tuple(slice(int(i), int(i) + 1) for i in place)).values)[0]


def sample_shape_of(result: FitResult, number: int) -> tuple[int, ...]:
    """Return the sample shape of one of a model's inputs."""
    return Layout.from_json(result.inputs[number]["layout"]).sample_shape


def marks_of(result: FitResult) -> dict[int, Marks]:
    """Return the marks of a model's inputs, by their number."""
    if "marks" not in result.groups:
        sample = values_of(result.groups["sample"])
        return {0: Marks.among(sample["position"], sample["observed"])}
    no_traces = {"trace_input": np.empty(0, int), "trace_position": np.empty(0, int)}
    table = no_traces | {"trace_hash": np.empty(0, np.uint64)} | values_of(result.groups["marks"])
    return {
        int(k): Marks(
            *(table[name][table["input"] == k] for name in Marks._fields[:2]),
            *(table[name][table["trace_input"] == k] for name in Marks._fields[2:]),
        )
        for k in np.unique(table["input"])
    }


def marks_table(marks: Mapping[int, Marks]) -> Table:
    """Return the group that `marks_of` reads."""
    position, observed, traced, hashes = map(np.concatenate, zip(*marks.values(), strict=True))
    number = np.repeat(list(marks), [len(own.position) for own in marks.values()])
    owner = np.repeat(list(marks), [len(own.trace_position) for own in marks.values()])
    return {
        "input": labelled("row", number, "0 for the fit's input, 1 for the first update's"),
        "position": labelled("row", position, "place among that input's rows"),
        "observed": labelled("row feature", observed, "the row, in fitted coordinates"),
        "trace_input": labelled("trace", owner, "the input of a row that is known by its hash"),
        "trace_position": labelled("trace", traced, "place among that input's rows"),
        "trace_hash": labelled("trace", hashes, "hash of the row, in fitted coordinates"),
    }

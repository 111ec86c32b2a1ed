"""Which rows are held out: a function of the seed and of a row's position or values alone."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.kernels.hashing import HOLDOUT_STREAM, uniforms
from dspherelets.geometry.rows.repeats import value_keys

#: Held-out blocks are pooled in this many batches, whose scatter gives the standard error.
BATCHES = 16
_MOST_BLOCKS_RANKED = 2**20


class Axis(NamedTuple):
    """One direction in which the rows are cut into blocks."""

    dim: str  # "" for the order of all rows
    stride: int  # rows per step
    size: int  # steps
    span: int = 1  # consecutive steps in a block

    @property
    def blocks(self) -> int:
        """The number of blocks along it."""
        return -(-self.size // self.span)

    def steps(self, positions: Ints) -> Ints:
        """Return the step of each row."""
        return positions // self.stride % self.size


class Holdout(NamedTuple):
    """A unit is held out when low ≤ its hash < high.

    A unit is a block along `axes`, or with `copies` all rows of the same values, or else one row.
    """

    seed: int
    low: float
    high: float
    axes: tuple[Axis, ...] = ()
    copies: bool = False
    common: tuple[int, ...] = ()  # the keys of values that recur by nature, and go row by row
    edges: tuple[float, ...] = ()  # the hashes between batches, where blocks are few
    held_blocks: int | None = None  # if they were counted
    settled: bool = True  # False until a survey has seen the rows

    @property
    def batches(self) -> int:
        """The number of held-out roles."""
        return BATCHES if self.axes or self.copies else 1

    @property
    def blocks(self) -> int:
        """The number of blocks, with or without rows."""
        return math.prod(axis.blocks for axis in self.axes)

    def by_rows(self) -> "Holdout":
        """Return the rule that holds out the same share of single rows."""
        return Holdout(self.seed, self.low, self.high)

    def in_units_of(self, other: "Holdout") -> "Holdout":
        """Return the settled rule that holds out this share of another rule's units."""
        rule = Holdout(self.seed, self.low, self.high, other.axes, other.copies, other.common)
        return rule.exactly() if rule.axes else rule

    def exactly(self, among: Ints | None = None, fewest: int = 1) -> "Holdout":
        """Return the rule that holds out its share of these blocks, or of all, to the block.

        Among a dozen blocks chance could hold out none, or put all of them in one batch.
        """
        count = self.blocks if among is None else len(among)
        if self.blocks > _MOST_BLOCKS_RANKED or self.low == self.high:
            return self
        blocks = np.arange(count) if among is None else among
        hashes = np.append(np.sort(uniforms(self.seed, HOLDOUT_STREAM, blocks)), 1.0)
        first = round(self.low * count)
        held = min(max(round(self.high * count) - first, fewest), count - max(first, 1))
        batches = min(held, BATCHES)
        low, *edges, high = hashes[first + np.arange(batches + 1) * held // batches].tolist()
        return self._replace(low=low, high=high, edges=tuple(edges), held_blocks=held)

    def units(self, positions: Ints, values: Array | None = None) -> Ints:
        """Return each row's unit. Only copies need the `values`, as the input has them."""
        if self.copies:
            assert values is not None
            keys = value_keys(values)
            return np.where(np.isin(keys, self.common), positions, keys)
        blocks = np.zeros_like(positions) if self.axes else positions
        for axis in self.axes:
            blocks = blocks * axis.blocks + axis.steps(positions) // axis.span
        return blocks

    def roles(self, positions: Ints, values: Array | None = None) -> Array:
        """Return TRAINING, or a batch from 1 up, for each row."""
        if self.high <= self.low:
            return np.full(len(positions), TRAINING, np.int8)
        hashes = uniforms(self.seed, HOLDOUT_STREAM, self.units(positions, values))
        role = ((self.low <= hashes) & (hashes < self.high)).view(np.int8)
        if self.batches > 1:
            held, even = np.flatnonzero(role), np.linspace(self.low, self.high, BATCHES + 1)[1:-1]
            role[held] = 1 + np.searchsorted(self.edges or even, hashes[held], "right")
        return role

    def describe(self) -> str:
        """Return the units in words, in the plural."""
        if not self.axes:
            return "rows with all their exact copies" if self.copies else "single rows"
        if len(self.axes) > 1:
            return "boxes of " + " × ".join(f"{one.span:,} {one.dim}" for one in self.axes)
        [(dim, _, _, span)] = self.axes
        steps = f"steps of {dim}" if dim else "consecutive rows"
        return f"runs of {span:,} {steps}" if span > 1 else f"whole {steps}"

    def to_json(self) -> dict[str, Any]:
        """Return the rule as JSON values."""
        record = self._asdict() | {
            "units": self.describe(),
            "axes": [axis._asdict() for axis in self.axes],
            "common": [str(key) for key in self.common],  # Many readers round long integers.
            "edges": list(self.edges),
        }
        del record["settled"]
        return record

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Holdout":
        """Undo `to_json`."""
        return cls(**{name: record[name] for name in cls._fields if name in record})._replace(
            axes=tuple(Axis(**axis) for axis in record["axes"]),
            common=tuple(map(int, record["common"])),
            edges=tuple(record["edges"]),
        )

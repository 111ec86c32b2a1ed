"""Which rows are held out: a function of the seed and a row's position alone."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.kernels.hashing import HOLDOUT_STREAM, mix, uniforms, unit
from dspherelets.geometry.kernels.jit import kernel

# Held-out groups are pooled in this many batches, whose scatter gives the standard error.
_BATCHES = 16
_MOST_GROUPS_RANKED = 2**20


class Holdout(NamedTuple):
    """A unit (a row, or a group of rows) is held out when low ≤ its hash < high."""

    seed: int
    low: float
    high: float
    stride: int = 0  # rows per step of the grouping dimension; 0 when units are rows
    size: int = 1  # steps in that dimension
    span: int = 1  # consecutive steps in a group

    @property
    def batches(self) -> int:
        """The number of held-out roles."""
        return _BATCHES if self.stride else 1

    def by_groups(self, stride: int, size: int, span: int) -> "Holdout":
        """Return the rule that holds out the same share of whole groups."""
        grouped = self._replace(stride=stride, size=size, span=span)
        count = -(-size // span)
        if count > _MOST_GROUPS_RANKED or self.low == self.high:
            return grouped
        # Among a dozen groups chance could hold out none, so take an exact number of them.
        hashes = np.append(np.sort(uniforms(self.seed, HOLDOUT_STREAM, np.arange(count))), 1.0)
        first = round(self.low * count)
        stop = max(round(self.high * count), first + 1)
        return grouped._replace(low=float(hashes[first]), high=float(hashes[min(stop, count)]))

    def roles(self, positions: Ints) -> Array:
        """Return TRAINING, or a batch from 1 up, for the rows at these positions."""
        role = np.full(len(positions), TRAINING, np.int8)
        if self.high > self.low:
            units = positions // self.stride % self.size // self.span if self.stride else positions
            _mark(units, self.seed, self.low, self.high, self.batches, role)
        return role


@kernel
def _mark(units: Ints, seed: int, low: float, high: float, batches: int, role: Array) -> None:
    state = mix(mix(np.uint64(0), seed), HOLDOUT_STREAM)
    per_batch = batches / (high - low)
    for i in range(len(units)):
        u = unit(mix(state, units[i]))
        role[i] = ((low <= u) & (u < high)) * min(1 + int((u - low) * per_batch), batches)

"""The reader of the recipe in docs/architecture.md: each row is its length, then its floats."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dspherelets.sources.fields import Field, Stored
from dspherelets.sources.inventory import inventory_of_file
from dspherelets.sources.selecting.choosing import lone_array


@dataclass
class Vectors(Stored):
    system: Any
    path: str
    shape: tuple[int, int]
    dtype = np.dtype("<f4")

    def __getitem__(self, box):
        size = 4 + 4 * self.shape[1]
        raw = self.system.cat_file(self.path, start=box[0].start * size, end=box[0].stop * size)
        return np.frombuffer(raw, self.dtype).reshape(-1, size // 4)[:, 1:][:, box[1]]

    def inventory(self):
        return inventory_of_file(self.system, self.path)


def read_file(system, path, selection, like):
    p = int.from_bytes(system.cat_file(path, start=0, end=4), "little")
    shape = (system.size(path) // (4 + 4 * p), p)
    return lone_array(Field(None, Vectors(system, path, shape)), selection)

"""Sums over a few runs of rows, by which a copy of an input is known in any format.

They do not give the rows away, and unlike a digest they survive rounding to single precision.
"""

from collections.abc import Iterator

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.sources.source import Source

#: Wider rows are no points, and only points are looked for again.
MOST_FEATURES = 32
_RUN_ROWS = 256
_ROUNDING = 1e-6


def checksums(source: Source) -> list[list[float]]:
    """Return a sum for each feature, over the first, the middle and the last rows."""
    return [_signed_sums(run).tolist() for run in _runs(source)]


def has_checksums(source: Source, recorded: list[list[float]]) -> bool:
    """Say whether an input has, but for rounding, the rows that gave these sums."""
    return all(
        (abs(_signed_sums(run) - sums) <= _ROUNDING * np.linalg.norm(run, axis=0)).all()
        for run, sums in zip(_runs(source), recorded, strict=True)
    )


def _runs(source: Source) -> Iterator[Floats]:
    shape = source.layout.sample_shape
    lengths = [1] * (len(shape) - 1) + [min(shape[-1], _RUN_ROWS)]
    for half in range(3):
        starts = [(size - n) * half // 2 for size, n in zip(shape, lengths, strict=True)]
        box = tuple(slice(start, start + n) for start, n in zip(starts, lengths, strict=True))
        values = source.read(box).values.astype(float)
        # Gaps count as 0, and so do values too large to sum.
        yield np.where(abs(values) < 1e150, values, 0.0)


def _signed_sums(run: Array) -> Floats:
    """Weigh rows by their place, so that their order counts."""
    return np.sin(np.arange(1.0, len(run) + 1) ** 2) @ run

"""Which of an update's rows are stray: those that are far from the old rows and from the new."""

from dataclasses import dataclass

import numpy as np

from dspherelets.engine.blocks import Rows
from dspherelets.engine.scan import Scan
from dspherelets.fitting.settings import Settings
from dspherelets.geometry.choices.strays import Fence, place_fence
from dspherelets.geometry.kernels.hashing import SAMPLE_STREAM, uniforms
from dspherelets.geometry.rows.columns import Extremes
from dspherelets.geometry.rows.sampling import Sample
from dspherelets.store.fits.parts import Fit

_SAMPLE_ROWS, _SAMPLE_VALUES = 2**16, 2**20


@dataclass(frozen=True)
class _Sampling:
    """The pass that draws a uniform sample of the new rows, in the input's units."""

    size: int
    n_features: int
    seed: int

    def start(self) -> Sample:
        return Sample.empty(self.size, self.n_features, np.dtype(float))

    def add(self, sample: Sample, rows: Rows) -> Sample:
        keys = uniforms(self.seed, SAMPLE_STREAM, rows.positions)
        values = np.where(np.isfinite(rows.values), rows.values, np.nan).astype(float)
        offered = Sample(keys, rows.positions, values, np.ones(len(keys)))
        return sample.absorb(offered, 0.0, in_place=True)

    def merge(self, first: Sample, second: Sample) -> Sample:
        return first.absorb(second, 0.0, in_place=False)


def widened_fence(old: Fit, scan: Scan, settings: Settings) -> Fence | None:
    """Move the model's fence out around the new rows that a fit of both would keep, if any."""
    assert old.fence is not None
    n, p, features = scan.source.layout.n_rows, scan.source.layout.n_features, old.features
    size = min(n, _SAMPLE_ROWS, _SAMPLE_VALUES // p)
    new = scan.reduce(None, _Sampling(size, p, settings.random_state)).first(size)
    both = np.vstack([features.restore(old.sample.observed.astype(float)), new.values])
    both[:, ~features.used] = np.nan
    unit, keys = np.ones(p), np.random.default_rng(settings.random_state).random(len(both))
    unit[features.used] = features.scale
    fence = place_fence(both, keys, Extremes.of(both), old.record.counts.used + n, unit)
    fence = old.fence.around(fence)
    return fence if (old.fence.outside(new.values) & ~fence.outside(new.values)).any() else None

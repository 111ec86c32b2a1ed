"""A sweep: one pass over the input that takes the sums of several mixtures at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dspherelets.engine.blocks import Rows
from dspherelets.engine.scan import Scan
from dspherelets.geometry.mixture.parameters import Mixture
from dspherelets.geometry.mixture.sums import Sums, summarize
from dspherelets.geometry.rows.features import Features, complete_rows


@dataclass(frozen=True)
class _Summing:
    features: Features
    mixtures: Sequence[Mixture]
    keys: Sequence[int]

    def start(self) -> tuple[Sums, ...]:
        return tuple(map(Sums.zeros, self.mixtures))

    def add(self, sums: tuple[Sums, ...], rows: Rows) -> tuple[Sums, ...]:
        X, weights, positions = self.features.prepare(rows.values), rows.weights, rows.positions
        counted = complete_rows(X)
        if weights is not None:
            counted &= np.isfinite(weights)
            weights = weights[counted]
        if not counted.all():
            X, positions = X[counted], positions[counted]
        block = tuple(
            summarize(mixture, X, weights=weights, positions=positions, key=key)
            for mixture, key in zip(self.mixtures, self.keys, strict=True)
        )
        return self.merge(sums, block)

    def merge(self, first: tuple[Sums, ...], second: tuple[Sums, ...]) -> tuple[Sums, ...]:
        return tuple(Sums(*map(np.add, a, b)) for a, b in zip(first, second, strict=True))


@dataclass(frozen=True)
class Sweeper:
    """Sweeps over an input of which `n_rows` rows count."""

    scan: Scan
    features: Features
    n_rows: int

    def __call__(self, mixtures: Sequence[Mixture], keys: Sequence[int]) -> Sequence[Sums]:
        """Return each mixture's sums, as `summarize` takes them for its key."""
        totals = self.scan.reduce(None, _Summing(self.features, mixtures, keys))
        if not self.scan.source.weighted:
            return totals
        # With weights of mean 1, their unit does not decide how much the priors count.
        return [sums.scaled(self.n_rows / sums.counts.sum()) for sums in totals]

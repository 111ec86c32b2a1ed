"""Denoising by neighbours that chooses their number, and moves rows only as far as noise explains.

A row that lies e from its piece, of which noise explains n on average, gains the most by going
n / e of the way, in squares. This is Stein's estimate, so it needs no clean rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import call

import numpy as np

from dspherelets.arrays import Array, Floats, Ints, Spread
from dspherelets.geometry.local.denoising import Step, denoise_rows, plan_steps
from dspherelets.geometry.local.neighborhoods import Frame, Neighbors, across, in_batches
from dspherelets.geometry.local.noise import Noise, find_noise

#: The neighbours that are tried first, and the most that are used. To reach further than those,
#: the reference is thinned.
USUAL_NEIGHBORS, MOST_NEIGHBORS = 40, 80
ITERATIONS = 2
#: A feature whose noise cannot be shown counts as having this share of the greatest variance.
_UNSHOWN = 1e-3
_JUDGED_ROWS = 4096
#: Squared moves vary by this share of what Gaussian noise gives, or more even if it is uniform.
_EVEN_MOVES = 0.45


@dataclass(frozen=True)
class CautiousSteps:
    """Steps, and how far they would move the rows of their reference."""

    steps: list[Step]
    deviation: Floats  # (p,) the noise's
    explained: float  # the mean square of a move that removes only noise, in units of the noise
    squares: Floats | None = None  # (m,) those of the reference's moves

    def __call__(self, X: Array) -> Floats:
        """Return rows (n, p) with less noise."""
        return in_batches(self._moved, X, self._values_per_row)

    def measured(self, spread: Spread) -> "CautiousSteps":
        """Return the same with its `squares`."""

        def squares(X: Array) -> Floats:
            return np.sum(self._moves(X)[0] ** 2, axis=1)

        rows, size = self.steps[0].reference.data, self._values_per_row
        return replace(self, squares=spread(lambda X: (in_batches(squares, X, size),), rows)[0])

    def gain(self, count: int, normals: int) -> float:
        """Estimate the squared error that the first reference rows lose, in units of the noise."""
        assert self.squares is not None
        first = self.steps[0]
        some = first.reference.data[:count]
        nearby = self.squares[Neighbors.of(some, first.reference, first.n_neighbors).indices]
        own, usual = self.squares[:count], nearby.mean(axis=1)
        # Unlike noisy rows, those of two close sheets all lie as far from a piece between them.
        are_even = np.var(own / np.where(usual > 0, usual, 1)) < _EVEN_MOVES * 2 / normals
        if (share := self._share(usual)).mean() > 1 / 2 and are_even:
            return 0.0
        return float(np.mean(share * (2 * self.explained - share * own)))

    @property
    def _values_per_row(self) -> int:
        return self.steps[0].n_neighbors * self.steps[0].reference.m

    def _moves(self, X: Array) -> tuple[Floats, Ints]:
        """Return each row's shortest way to its piece in units of the noise, and its neighbours."""
        first = self.steps[0]
        near = Neighbors.of(X, first.reference, first.n_neighbors)
        frame = Frame.of(first.reference.data[near.indices], near.weights(), first.manifold_dim)
        moves = denoise_rows(self.steps, X) - X
        return across(moves[:, None], frame.basis, self.deviation)[:, 0], near.indices

    def _moved(self, X: Array) -> Floats:
        assert self.squares is not None
        moves, near = self._moves(X)
        squares = np.column_stack([self.squares[near], np.sum(moves**2, axis=1)]).mean(axis=1)
        return X + self._share(squares)[:, None] * moves * self.deviation

    def _share(self, squares: Floats) -> Floats:
        # Chance often adds a half to a mean of few squares, which should hold no row back.
        return self.explained / np.maximum(squares - self.explained / 2, self.explained)


def plan_cautious_steps(
    reference: Array, dims: Sequence[int], *, spherical: bool, spread: Spread = call
) -> CautiousSteps | None:
    """Try dimensions for as long as they gain more. Return None if none shows any noise."""
    best, most = None, 0.0
    for d in dims:
        noise = find_noise(reference, d)
        if not noise.variance.any():
            continue
        gain, steps = _best_reach(reference, d, noise, spherical, spread)
        if gain * noise.variance.mean() <= most:
            break
        best, most = steps, gain * noise.variance.mean()
    return best


def _best_reach(
    reference: Array, manifold_dim: int, noise: Noise, spherical: bool, spread: Spread
) -> tuple[float, CautiousSteps]:
    """Try narrower and narrower neighbourhoods while they gain more, and return the best gain."""
    rows = np.random.default_rng(0).permutation(reference)
    deviation = np.sqrt(np.where(noise.variance, noise.variance, _UNSHOWN * noise.variance.max()))
    tried: list[tuple[float, CautiousSteps]] = []
    judged = _JUDGED_ROWS
    for reach in _reaches(len(rows), manifold_dim, noise.share):
        k = min(reach, max(MOST_NEIGHBORS, 4 * (manifold_dim + 2)))
        kept = rows[: len(rows) * k // reach]
        steps = plan_steps(kept, manifold_dim, k, ITERATIONS, spherical=spherical, spread=spread)
        # A piece follows the noise of its own rows by as much as it has coefficients.
        explained = noise.normals * (1 - (manifold_dim + 2) / k)
        trial = CautiousSteps(steps, deviation, explained).measured(spread)
        # Trials differ less than their rows' noise does, so all are judged on the first one's rows.
        gain = trial.gain(judged := min(judged, len(kept)), noise.normals)
        if tried and gain <= tried[0][0]:
            break
        tried = [(gain, trial)]
        if not gain:  # Narrower neighbourhoods have too few rows to show the two sheets.
            break
    return tried[0]


def _reaches(n: int, manifold_dim: int, share: float) -> Iterator[int]:
    """Yield how many of n rows a neighbourhood may span, if `share` reaches past the noise."""
    least = max(round(share * n / 2), 2 * (manifold_dim + 2))
    reach = min(max(USUAL_NEIGHBORS, round(2 * share * n), least), n)
    yield reach
    while (reach := reach // 2) >= least:
        yield reach

"""Choose the starting mixture and the priors, from a sample of rows and a tree on it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.mixture.density import predict
from dspherelets.geometry.mixture.parameters import MixtureParameters, Priors, parameters_per_sphere
from dspherelets.geometry.mixture.spheres import (
    Sphere,
    fit_sphere,
    nearest,
    partitions,
    principal_axes,
)
from dspherelets.geometry.mixture.sums import summarize
from dspherelets.geometry.mixture.updates import Mode, update
from dspherelets.geometry.tree.routing import Tree

#: A trial fits spheres to its rows this many times, each followed by this many EM sweeps.
_ROUNDS, _SWEEPS = 3, 4
_LLOYD_STEPS = 5
#: The search ends when this many merges, and this many splits, all fail to gain this much.
_TRIES, _WORTH = 2, 10.0
#: In spreads of the data. A spare sphere that lay on a used one would come to share its rows.
_SPARE_RADIUS = 3.0


class _Trial(NamedTuple):
    score: float  # the log likelihood, less Schwarz's (BIC) price for the spheres in use
    mixture: MixtureParameters  # of the spheres in use only
    priors: Priors
    labels: Ints


class Starter(NamedTuple):
    """Finds a start for `n_components` spheres, with `n_kernels` kernels each."""

    sample: Floats
    manifold_dim: int
    n_components: int
    n_kernels: int

    @property
    def variance(self) -> float:
        """The mean squared distance of a row from the mean."""
        return float(self.sample.var(axis=0).sum())

    @property
    def least_noise(self) -> float:
        """A noise variance that the prior adds, since rows exactly on a sphere have no density."""
        return 1e-12 * self.variance

    @property
    def most_steps(self) -> int:
        """The steps of the longest search: the first trials, then merges and splits."""
        return 1 + 2 * self.n_components

    def start(
        self, grow: Callable[[Floats], Tree], on_step: Callable[[], None]
    ) -> tuple[MixtureParameters, Priors]:
        """Return the start. `grow` gives a tree on some rows, and `on_step` follows the search."""
        # K spheres span no more directions than this. Which rows share a sphere can be found in
        # those alone, at a cost that does not grow with the features.
        span = self.n_components * (self.manifold_dim + 2)
        if self.sample.shape[1] <= 2 * span:
            return self._with_spares(self._search(grow(self.sample), on_step))
        offsets = self.sample - self.sample.mean(axis=0)
        narrow = self._replace(sample=offsets @ principal_axes(offsets, span).T)
        return self._with_spares(self._try(narrow._search(grow(narrow.sample), on_step).labels))

    def _search(self, tree: Tree, on_step: Callable[[], None]) -> _Trial:
        """Return the best of several trials, with spheres merged or split while that pays."""
        options = partitions(
            self.sample, tree, self.manifold_dim, self.n_components, self.least_noise
        )
        best = max(map(self._try, options), key=lambda trial: trial.score)
        for _ in range(self.most_steps - 1):
            on_step()
            trials = map(self._try, self._changes(best))
            better = next((trial for trial in trials if trial.score > best.score + _WORTH), None)
            if better is None:
                break
            best = better
        return best

    def _changes(self, trial: _Trial) -> Iterator[Ints]:
        """Yield labels for the cheapest merges, and then for splits of the worst spheres."""
        mixture, labels = trial.mixture, trial.labels
        spheres = list(map(Sphere, mixture.centers, mixture.radii, mixture.bases))
        distances = np.stack([sphere.squared_distances(self.sample) for sphere in spheres])
        own = labels, np.arange(len(labels))
        errors = np.bincount(labels, distances[own], len(spheres))
        distances[own] = np.inf
        if len(spheres) > 1:  # The other spheres take over the rows of one.
            for k in np.bincount(labels, distances.min(axis=0), len(spheres)).argsort()[:_TRIES]:
                yield np.where(labels == k, distances.argmin(axis=0), labels)
        if len(spheres) < self.n_components:
            for k in np.intersect1d(errors.argsort()[-_TRIES:], labels):
                along = self.sample @ spheres[k].basis[0]
                second = (labels == k) & (along > np.median(along[labels == k]))
                yield np.where(second, len(spheres), labels)

    def _try(self, labels: Ints) -> _Trial:
        """Fit a mixture with one sphere for each label, roughly."""
        for _ in range(_ROUNDS):
            mixture, priors = self._of_groups(self._groups(labels))
            for _ in range(_SWEEPS):
                mixture = update(mixture, summarize(mixture, self.sample), priors, Mode())
            log_density, probabilities, _clean = predict([mixture], self.sample)
            labels = probabilities.argmax(axis=1)
        price = parameters_per_sphere(mixture) * np.log(len(self.sample)) / 2
        return _Trial(log_density.sum() - price * len(mixture.radii), mixture, priors, labels)

    def _groups(self, labels: Ints) -> list[Floats]:
        """Return the rows of each label. Rows too few to fix a sphere go to the nearest other."""
        groups = [self.sample[labels == label] for label in np.unique(labels)]
        too_few = self.manifold_dim + 2
        able = [rows for rows in groups if len(rows) > too_few and np.ptp(rows, axis=0).any()]
        if len(able) in (0, len(groups)):
            return able or [self.sample]
        labels = nearest(self.sample, [fit_sphere(rows, self.manifold_dim) for rows in able])
        return self._groups(labels)

    def _of_groups(self, groups: list[Floats]) -> tuple[MixtureParameters, Priors]:
        """Return a mixture with one sphere for each group of rows, and priors about it."""
        spheres = [fit_sphere(rows, self.manifold_dim) for rows in groups]
        pairs = list(zip(spheres, groups, strict=True))
        error = sum(sphere.squared_distances(rows).sum() for sphere, rows in pairs)
        freedom = len(self.sample) * (self.sample.shape[1] - self.manifold_dim)
        variance = float(error / freedom) + self.least_noise
        kernels = [_place_kernels(sphere.inside(rows), self.n_kernels) for sphere, rows in pairs]
        centers, radii, bases = map(np.array, zip(*spheres, strict=True))
        shares, directions, concentrations = map(np.array, zip(*kernels, strict=True))
        weights = np.array([len(rows) / len(self.sample) for rows in groups])
        priors = Priors(
            centers,
            radii,
            4 * concentrations[:, 0],  # Kernels start wide, and the prior should not hold them so.
            noise_variance=variance + self.least_noise * self.sample.size / 2,
            center_variance=self.variance,
            weight_shape=1 / self.n_components,
            kernel_weight_shape=1 / self.n_kernels,
        )
        parameters = weights, centers, radii, bases, shares, directions, concentrations
        return MixtureParameters(*parameters, variance), priors

    def _with_spares(self, trial: _Trial) -> tuple[MixtureParameters, Priors]:
        """Sort the spheres by weight, and fill up with empty ones that surround the data."""
        spare = self._of_groups([self.sample])[0]
        spare = spare._replace(
            weights=np.array([trial.priors.weight_shape / len(self.sample)]),
            centers=self.sample.mean(axis=0, keepdims=True),
            radii=_SPARE_RADIUS * np.sqrt([self.variance]),
            concentrations=np.full_like(spare.concentrations, self.n_kernels),
        )
        order = np.argsort(-trial.mixture.weights)

        def fill(used: Floats, unused: Floats) -> Floats:
            return np.concatenate([used[order], *[unused] * (self.n_components - len(order))])

        mixture = MixtureParameters._make(
            [*map(fill, trial.mixture[:-1], spare[:-1]), trial.mixture[-1]]
        )
        priors = trial.priors._replace(
            centers=fill(trial.priors.centers, spare.centers),
            radii=fill(trial.priors.radii, spare.radii),
            concentrations=fill(trial.priors.concentrations, spare.concentrations[:, 0]),
        )
        return mixture._replace(weights=mixture.weights / mixture.weights.sum()), priors


def _place_kernels(y: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """Return weights, directions and concentrations of kernels, by k-means on the sphere."""
    u = _unit(y)
    means = u[[_chords(u, u[:1]).argmax()]]
    least = _chords(u, means).max() / 1e3  # so that kernels of one row each are not points
    while len(means) < count:
        means = np.vstack([means, u[_chords(u, means).min(axis=1).argmax()]])
    for _ in range(_LLOYD_STEPS):
        chords = _chords(u, means)
        members = chords.argmin(axis=1) == np.arange(count)[:, None]
        means = _unit(members @ u + means)
    # Kernels twice as wide as their clusters in variance overlap into an even density.
    concentration = (y.shape[1] - 1) / (2 * chords.min(axis=1).mean() + least)
    return (members.sum(axis=1) + 1) / (len(u) + count), means, np.full(count, concentration)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


def _chords(a: Floats, b: Floats) -> Floats:
    differences = a[:, None] - b
    return np.einsum("abj,abj->ab", differences, differences)

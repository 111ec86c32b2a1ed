"""What quadratic fits to neighbourhoods leave of their rows, at sizes that double."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Floats, Ints
from dspherelets.geometry.local.neighborhoods import Frame, across

#: No feature is taken to be more precise than this share of the noisiest one's variance.
PRECISE = 1e-6
#: Noise is everywhere and detail is not. So these low shares of the places count, and of each
#: place's directions: a steady pair, and an extreme one.
_CALM_PLACES, _CALM_DIRECTIONS = (1 / 4, 1 / 20), (1 / 2, 1 / 8)
#: How far below the steady pair chance takes the extreme one.
_CHANCE = 0.75
#: What is left is noise alone if the calm places and directions have this share of the mean.
_WHITE = 0.7
#: A feature that lies along the manifold but for this share does not show its noise.
_SEEN = 0.05

_PLACES, _VALUES = 1024, 2**19
_MOST_CURVED = 4  # More dimensions than these get planes, since a quadratic has too many terms.
_MOST_COUPLED = 256  # the most features whose variances are solved for together
_NULL = 1e-12


class ByFeature(NamedTuple):
    """The variances in the features that explain what is left."""

    variance: Floats
    error: Floats  # its standard error, which is infinite where nothing is seen
    is_white: bool  # whether such noise is all that is left


class Leftovers:
    """Fits to the rows `members` (places, k) of X, each of which stand for a `share` of all."""

    def __init__(self, X: Floats, members: Ints, d: int, normals: int, share: float) -> None:
        self._X, self._members, self._d = X, members, d
        self._spare = members.shape[1] - _coefficients(d)
        self.normals, self.share = normals, share
        residuals, _, along = self._fit()
        spread = np.maximum(np.mean(along**2, axis=1), np.finfo(float).tiny)
        left, usual = self._spectra(residuals)
        self.width = float(np.sqrt(np.median(spread.sum(axis=1))))
        #: The variance of white noise that would leave as much in the calm places and directions.
        self.variance = _calm(left, usual)
        calm, calmest = np.quantile(left[1], _CALM_PLACES) / np.quantile(usual[1], _CALM_PLACES)
        #: The same in the very calmest, and that over the calm ones'. Noise alone gives about 1.
        self.calmest, self.evenness = float(calmest), float(calmest / calm if calm else 0)
        #: A typical place's variance across its fit, over that along it.
        self.thickness = float(np.median(left[0] / spread[:, -1]) / np.median(usual[0]))

    def _fit(self) -> tuple[Floats, Floats, Floats]:
        """Return the residuals (places, k, p), the tangents, and the coordinates along them."""
        rows = self._X[self._members]
        frame = Frame.of(rows, np.full(self._members.shape, 1 / rows.shape[1]), self._d)
        along = frame.coordinates(rows)
        first, second = np.triu_indices(self._d if self._d <= _MOST_CURVED else 0)
        terms = np.ones_like(along[..., :1]), along, along[..., first] * along[..., second]
        span, offsets = np.linalg.qr(np.concatenate(terms, axis=2)).Q, rows - frame.mean
        return offsets - span @ (span.swapaxes(1, 2) @ offsets), frame.basis, along

    def _spectra(self, residuals: Floats) -> tuple[Floats, Floats]:
        sizes = self._spare, self.normals
        return _lower_spectra(residuals, *sizes), _spectra_of_white_noise(*sizes)

    @cached_property
    def by_feature(self) -> ByFeature:
        """Each feature's own variance, by a few steps of Fisher's scoring."""
        residuals, tangents, _ = self._fit()
        places, k, p = residuals.shape
        # Neighbourhoods that overlap are no further evidence.
        freedom = self._spare * min(places, len(self._X) / k)
        variance = np.full(p, np.mean(residuals**2))
        for _ in range(4):
            squares = np.sum(across(residuals, tangents, variance**0.5) ** 2, axis=1) / self._spare
            # A place that spans a fold or an edge counts no more than a rather noisy one.
            level = squares.sum(axis=1)
            squares /= np.maximum(level / (3 * np.median(level)), 1)[:, None]
            axes = np.linalg.qr(tangents / variance[:, None] ** 0.5).Q
            factor, doubt = _shared_out(squares.mean(axis=0), axes)
            error = np.sqrt(2 * doubt / freedom) * variance * np.maximum(factor, 1)
            variance = variance * np.maximum(factor, 0.1)
            variance = np.maximum(variance, PRECISE * variance.max())
        error[_kept(tangents) < _SEEN] = np.inf
        white = across(residuals, tangents, variance**0.5)
        return ByFeature(variance, error, _calm(*self._spectra(white)) > _WHITE)


def ladder(X: Floats, d: int) -> Iterator[Leftovers]:
    """Yield fits to as many neighbours among all of the rows, a half, a quarter and so on.

    The rows are distinct and shuffled, and every feature varies.
    """
    (n, p), fewest = X.shape, 2 * _coefficients(d) + 4
    if n < 2 * fewest or (normals := _rank(X) - d) < 1:
        return
    X = X - np.median(X, axis=0)
    # More rows tell more directions apart.
    k = min(fewest + 2 * min(normals - 1, 32), max(n // 16, fewest))
    places = min(n, _PLACES, max(_VALUES // (k * p), 32))
    steps = 2 ** np.arange(int(np.log2(n / k)) + 1)
    squares, members = np.sum(X**2, axis=1), np.empty((len(steps), places, k), np.int64)
    for i in range(places):
        distances = squares - 2 * (X @ X[i])
        for nearest, step in zip(members, steps, strict=True):
            nearest[i] = i % step + step * np.argpartition(distances[i % step :: step], k - 1)[:k]
    for nearest, step in zip(members, steps, strict=True):
        yield Leftovers(X, nearest, d, normals, k * step / n)


def _rank(X: Floats) -> int:
    """Count the features, but for those that repeat or combine others and so add no noise."""
    if not 1 < X.shape[1] <= min(_MOST_COUPLED, len(X) // 2):
        return X.shape[1]
    spectrum = np.linalg.eigvalsh(np.corrcoef(X.T))
    return int(np.sum(spectrum > _NULL * spectrum[-1]))


def _coefficients(d: int) -> int:
    return (d + 1) * (d + 2) // 2 if d <= _MOST_CURVED else d + 1


def _lower_spectra(residuals: Floats, spare: int, normals: int) -> Floats:
    """Return the means of each place's least eigenvalues, by (`_CALM_DIRECTIONS`, place)."""
    tall = residuals if residuals.shape[1] > residuals.shape[2] else residuals.swapaxes(1, 2)
    count = min(spare, normals)
    spectrum = np.linalg.eigvalsh(tall.swapaxes(1, 2) @ tall)[:, -count:].clip(0)
    return np.array([spectrum[:, : int(np.ceil(s * count))].mean(axis=1) for s in _CALM_DIRECTIONS])


@cache
def _spectra_of_white_noise(spare: int, normals: int) -> Floats:
    draws = np.clip(2 * _VALUES // (spare * normals), 16, 4096)
    noise = np.random.default_rng(0).standard_normal((draws, spare, normals))
    return _lower_spectra(noise, spare, normals)


def _calm(left: Floats, usual: Floats) -> float:
    steady, extreme = (
        np.quantile(left[i], share) / np.quantile(usual[i], share)
        for i, share in enumerate(_CALM_PLACES)
    )
    return float(min(steady, extreme / _CHANCE))


def _kept(axes: Floats) -> Floats:
    """Return the share of each feature that lies across the axes (places, p, d)."""
    return np.asarray(np.mean(1 - np.sum(axes**2, axis=2), axis=0).clip(_NULL))


def _shared_out(squares: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Return the variances that leave these mean squares across `axes`, and their relative doubt.

    With N the projection across a place's axes, feature j is left with the sum of N²ⱼₗ σₗ² over l.
    """
    p = len(squares)
    if p > _MOST_COUPLED:  # N is then nearly diagonal.
        return squares / _kept(axes), _kept(axes) ** -2
    coupling = np.zeros((p, p))
    for each in axes:
        coupling += (np.eye(p) - each @ each.T) ** 2 / len(axes)
    inverse = np.linalg.inv(coupling + _NULL**0.5 * np.eye(p))
    return 1 + inverse @ (squares - coupling.sum(axis=1)), np.diag(inverse).copy()

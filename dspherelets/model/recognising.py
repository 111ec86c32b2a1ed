"""Recognise an input by a few of its rows, whatever its name, format and chunks now are."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.rows.features import Features
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.rows.repeats import row_hashes
from dspherelets.model.holdouts import holdout_of
from dspherelets.sources import Source
from dspherelets.store.fits.parts import Fit, Signature

_ROWS = 8
# A copy may be rounded to single precision, as long as that tells one row from another.
_OF_VALUE, _OF_SPREAD = 1e-6, 1e-3


def signature_among(position: Ints, observed: Array) -> Signature:
    """Choose distinct, rare ones among a sample's rows, of which there must be one or more."""
    hashes = hashes_of(observed)
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    rare = np.sort(first[counts <= np.sort(counts)[:_ROWS][-1]])
    chosen = rare[np.unique(np.linspace(0, len(rare) - 1, _ROWS).astype(int))]
    lone = np.sort(first[counts == 1])
    return Signature(position[chosen], observed[chosen], position[lone], hashes[lone])


def signatures_of(fit: Fit) -> dict[int, Signature]:
    """Return the signatures of a model's inputs, by their number."""
    return dict(fit.signatures or {0: signature_among(fit.sample.position, fit.sample.observed)})


def own_holdout(fit: Fit, source: Source) -> Holdout | None:
    """Return the holdout of the input that these rows were to the model, if they were one."""
    for number, signature in signatures_of(fit).items():
        is_alike = fit.record.inputs[number].layout.sample_shape == source.layout.sample_shape
        if is_alike and has_rows_of(source, fit, number, signature):
            return holdout_of(fit.record, number)
    return None


def has_rows_of(source: Source, fit: Fit, number: int, signature: Signature) -> bool:
    """Say whether an input has a signature's rows where the model's input `number` had them.

    It may have grown since, along any dimension.
    """
    before, shape = fit.record.inputs[number].layout.sample_shape, source.layout.sample_shape
    position, observed = signature.position, signature.observed
    guesses = {tuple(position)} if position.max() < source.layout.n_rows else set()
    places = np.unravel_index(position, before)
    if len(before) == len(shape) and (np.max(places, axis=1) < shape).all():
        guesses.add(tuple(np.ravel_multi_index(places, shape)))

    def is_at(position: int, known: Array, allowed: Floats) -> bool:
        values = row_at(source, fit.features, position)
        seen = np.isfinite(values)
        return bool(seen.any() and (abs(values - known) <= allowed)[seen].all())

    return any(all(map(is_at, guess, observed, _tolerance(fit, observed))) for guess in guesses)


def _tolerance(fit: Fit, rows: Array) -> Floats:
    spread = np.ptp(fit.sample.observed, axis=0)
    rounding = _OF_VALUE * abs(rows + fit.features.offset / fit.features.scale)
    return np.minimum(rounding, np.where(spread > 0, _OF_SPREAD * spread, np.inf))


def hashes_of(rows: Array) -> Array:
    """Return a hash of each row that does not depend on the type that holds it."""
    return row_hashes(np.asarray(rows, float))


def row_at(source: Source, features: Features, position: int) -> Array:
    """Return one row in fitted coordinates."""
    place = np.unravel_index(position, source.layout.sample_shape)
    return features.prepare(source.read(tuple(slice(int(i), int(i) + 1) for i in place)).values)[0]

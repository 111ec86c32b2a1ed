"""What an update makes of its rows: whether it may add them, and whether to fit again."""

from collections.abc import Iterator
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Array, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import InputError
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.update.first_pass import FirstPass, NewRows
from dspherelets.geometry.rows.features import Features
from dspherelets.model.cuts import Cut, nodes_of
from dspherelets.model.recognising import has_rows_of, hashes_of, row_at, signatures_of
from dspherelets.model.region import Region
from dspherelets.notices import warn
from dspherelets.sources import Layout, Source
from dspherelets.sources.wording import listed
from dspherelets.store.fits.parts import Fit, Signature
from dspherelets.store.fits.record import Record

_MUCH_WORSE = 1.5
_MANY_STRAYS = 0.01
_MANY_COPIES, _FEWEST_COPIES = 0.1, 4
_ROUNDED_WEIGHT = 1e-6
_BY_CHANCE = 1e-3
# A sample without pairs bounds their expected number by about three.
_UNSEEN_PAIRS, _MARGIN = 3, 3
_MOST_SHIFTS, _MOST_READS = 8, 32
_NOWHERE = np.iinfo(np.int64).max


def refuse_if_added(old: Fit, source: Source) -> None:
    """Refuse an input that is one of the model's, or has grown from one."""
    sample = hashes_of(old.sample.observed)
    for number, signature in signatures_of(old).items():
        # Any input may have common rows, such as zeros, in these places.
        copies = (hashes_of(signature.observed)[:, None] == sample).sum(axis=1)
        chance = np.prod(np.maximum(copies, 1) / len(sample))
        if chance < _BY_CHANCE and has_rows_of(source, old, number, signature):
            raise _already("these rows", old, number)


def _already(rows: str, old: Fit, number: int) -> InputError:
    return InputError(
        f"The model has {rows} already: they were added as {old.record.inputs[number].name}"
        ", and would count twice. If the input has grown since, choose only its new rows "
        "with `select`, or name only its new files."
    )


def watching(old: Fit, first: FirstPass) -> FirstPass:
    """Return the first pass, which now also says which traces of earlier inputs it has met."""
    traces = [signature.trace_hash for signature in signatures_of(old).values()]
    return first._replace(known=np.concatenate([first.known, *traces]))


class _Locating(NamedTuple):
    """The fold that finds the first row with each of some sorted hashes."""

    features: Features
    hashes: Array

    def start(self) -> Ints:
        return np.full(len(self.hashes), _NOWHERE)

    def add(self, first: Ints, rows: Rows) -> Ints:
        own = hashes_of(self.features.prepare(rows.values))
        places = np.searchsorted(self.hashes, own) % len(self.hashes)
        found = self.hashes[places] == own
        np.minimum.at(first, places[found], rows.positions[found])
        return first

    def merge(self, first: Ints, second: Ints) -> Ints:
        return np.minimum(first, second)


def refuse_if_partly_added(old: Fit, scan: Scan, met: Array) -> None:
    """Refuse an input, or a file of it, that repeats rows of an earlier input in any order.

    Rows that recur by nature do so within the old rows too, or stay in their places among new ones.
    """
    if met.sum() < _FEWEST_COPIES:
        return
    signatures = signatures_of(old)
    hashes = np.unique(np.concatenate([own.trace_hash for own in signatures.values()]))
    first = scan.reduce("copies", _Locating(old.features, hashes))
    for number, own in signatures.items():
        found = first[np.searchsorted(hashes, own.trace_hash)]
        before = old.record.inputs[number].layout.sample_shape
        for name, traces, due in _overlaps(scan.source, before, own, found):
            # A trace's first copy may lie elsewhere, and a row with gaps has no hash.
            doubtful = np.flatnonzero(found[traces] != due)
            doubtful = np.random.default_rng(0).permutation(doubtful)
            rows = (row_at(scan.source, old.features, position) for position in due[doubtful])
            pairs = zip(rows, own.trace_hash[traces[doubtful]], strict=True)
            if all(
                not np.isfinite(row).all() or hashes_of(row[None])[0] == known
                for row, known in islice(pairs, _MOST_READS)
            ):
                raise _already(f"rows of {name}", old, number)
        moved = np.sum((found != _NOWHERE) & (found != own.trace_position))
        if moved >= _FEWEST_COPIES + len(found) * _recurring(old, scan.source.layout.n_rows):
            raise _already("some of these rows", old, number)


def _recurring(old: Fit, n_new: int) -> float:
    """Return a generous bound on the share of lone old rows that so many fresh rows would repeat.

    By Good and Turing, a row that a sample has once is expected 2 n₂ / n₁ times in another sample
    of that size, where n₁ and n₂ count the rows that the first has once and twice.
    """
    counts = np.unique(hashes_of(old.sample.observed), return_counts=True)[1]
    once, twice = np.sum(counts == 1), np.sum(counts == 2)
    expected = 2 * (twice + _UNSEEN_PAIRS) / max(once, 1) * n_new / counts.sum()
    return float(_MARGIN * expected)


def _overlaps(
    source: Source, before: tuple[int, ...], signature: Signature, found: Ints
) -> Iterator[tuple[str, Ints, Ints]]:
    """Yield each file in which several traces have moved alike, with all that it should hold.

    They are given by their numbers, and by the positions at which they are due.
    """
    layout, met = source.layout, found != _NOWHERE
    shape = layout.sample_shape
    if len(before) != len(shape):
        before, shape = (int(np.prod(before)),), (layout.n_rows,)
    was = np.transpose(np.unravel_index(signature.trace_position, before))
    moves = np.transpose(np.unravel_index(found[met], shape)) - was[met]
    shifts, votes = np.unique(moves, axis=0, return_counts=True)
    likeliest = np.argsort(-votes)[:_MOST_SHIFTS]
    for shift in shifts[likeliest[votes[likeliest] >= _FEWEST_COPIES]]:
        traces = np.flatnonzero(((was + shift >= 0) & (was + shift < shape)).all(axis=1))
        due = np.ravel_multi_index(tuple((was[traces] + shift).T), shape)
        files = np.array([source.file_of(position) for position in due])
        for name in np.unique(files):
            own = files == name
            if np.sum(found[traces[own]] == due[own]) >= _FEWEST_COPIES:
                yield str(name), traces[own], due[own]


def check_rows(rows: NewRows, total: int, settings: Settings) -> None:
    """Refuse new rows that cannot be added, and warn of those that are left out."""
    counts, (least, most) = rows.counted(total), rows.weights
    if least < -_ROUNDED_WEIGHT * most:
        raise InputError(f"A row has the weight {least:g}, but weights must be 0 or more.")
    if gaps := counts.blank if settings.missing == "fill" else total - counts.complete:
        said = f"{gaps:,} of {total:,} new rows have missing or infinite values"
        if settings.missing == "error":
            raise InputError(f'{said}, and the model was fitted with `missing="error"`.')
        warn(f"{said} and are left out.")
    if counts.stray:
        said = f"{counts.stray:,} of {total:,} new rows are far from all that the model has seen"
        if settings.outliers == "error":
            raise InputError(f'{said}. Pass `outliers="exclude"` or `outliers="keep"`.')
        warn(
            f"{said}, and are left out. If a value marks gaps, give it as `missing_value`. "
            'If such rows are real, pass `outliers="keep"`.'
        )
    if not counts.used:
        raise InputError(f"None of the {total:,} new rows can be used, so there is nothing to add.")


def warn_of_unused_values(rows: NewRows, layout: Layout) -> None:
    """Warn of values in features that the fit left out, since it had none for them."""
    if rows.unused.any():
        names = listed(compress(layout.feature_names(), rows.unused), 4)
        warn(
            f"The new rows have values of {names}, which the fit left out as missing in every row. "
            "They are ignored; to use them, fit again."
        )


def warn_of_copies(old: Fit, met: Array, total: int) -> None:
    """Warn if many new rows are old ones, in whatever order. The model's sample shows that."""
    found = int(met.sum())
    share = found / len(met) * old.record.counts.used / total
    if found >= _FEWEST_COPIES and share >= _MANY_COPIES:
        warn(
            f"About {min(share, 1):.0%} of the new rows are exact copies of rows that were "
            "already added, and now count twice. Unless such rows recur by nature, update the "
            "old model with the new rows alone."
        )


def record(old: Region, new: Record, rows: NewRows, total: int) -> dict[str, Any]:
    """Return an update's entry in the root attribute `updates`."""
    counts, (weight, loss) = rows.counted(total), rows.error
    before, now = _fresh_error(old), float(loss / weight)
    # Errors at the level of rounding differ by chance.
    floor = 1e-12 * float(old.nodes.stats.diameter[0]) ** 2
    ratio = (now + floor) / (before + floor) if before + floor else 1.0
    updates, used = old.fit.record.updates, old.fit.record.counts.used
    fitted = updates[0]["rows_before"] if updates else used
    if ratio > _MUCH_WORSE:
        advice = "They differ from the old rows, which the tree was grown on, so fit again."
    elif counts.stray > _MANY_STRAYS * total:
        advice = "Many were left out as strays. If they are real, fit again."
    elif new.counts.used >= 2 * fitted and _could_be_deeper(new):
        advice = "The rows have doubled since the tree was grown, so fit again for a deeper one."
    else:
        advice = "There is no need to fit again."
    return {
        "rows": counts._asdict(),
        "rows_before": used,
        "old_mse": before,
        "new_mse": now,
        "ratio": ratio,
        "refit": not advice.startswith("There"),
        "advice": f"Before they were added, the {counts.used:,} new rows had "
        f"{ratio:.3g} times the error of the old ones. {advice}",
    }


def _could_be_deeper(record: Record) -> bool:
    verdict, asked = record.findings.verdict, record.settings["max_depth"]
    return verdict == "too-few-rows" or (verdict == "too-shallow" and asked is None)


def _fresh_error(old: Region) -> float:
    """Return the error of the default cut on rows that it was not fitted to, if it has any."""
    stats, cut = old.nodes.stats, nodes_of(old, Cut(), defaults.KIND)
    name, weight = "test_mse", stats.test_weight[cut]
    if not weight.sum():
        name, weight = "train_mse", stats.weight[cut]
    mse = old.nodes.by_kind(name, defaults.KIND)[cut]
    return float(mse[weight > 0] @ weight[weight > 0] / weight.sum())

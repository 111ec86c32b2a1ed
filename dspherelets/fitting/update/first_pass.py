"""The first pass over new rows: their moments, their error under the old model, and samples."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.fitting.passes import MomentSumming, OverAllRows, Screening, Summing
from dspherelets.fitting.survey import with_dropped
from dspherelets.geometry.cells.moments import Anchors, MomentSums
from dspherelets.geometry.kernels.groups import LEFT_OUT, TRAINING, group_rows
from dspherelets.geometry.kernels.hashing import SAMPLE_STREAM, uniforms
from dspherelets.geometry.pieces.family import GroupedRows
from dspherelets.geometry.rows.features import complete_rows, read_only
from dspherelets.geometry.rows.sampling import Sample
from dspherelets.model.projector import Projector
from dspherelets.model.recognising import hashes_of
from dspherelets.store.fits.record import Counts


class NewRows(NamedTuple):
    """What is known of some new rows."""

    moments: list[MomentSums]  # of the training rows; then of all, if blocks are held out
    counts: Ints  # complete, blank and stray rows
    error: Floats  # Σ w and Σ w e, at the old model's default cut
    weights: Floats  # the least and the largest
    met: Array  # for each row of the model's sample, whether a copy of it has come
    unused: Array  # for each feature of the input, whether it has values that the model ignores
    shown: Sample  # training rows in fitted coordinates, with their gaps filled
    held_out: Sample  # with their gaps
    dropped: Sample  # rows that are left out for their gaps

    def counted(self, total: int) -> Counts:
        """Return the counts of an input of `total` rows."""
        complete, blank, stray = self.counts.tolist()
        training, held_out = self.moments[0].rows.sum(axis=0).tolist()
        return Counts(total, complete, training, held_out, blank, stray)


class FirstPass(NamedTuple):
    """The fold that gives a `NewRows`."""

    screening: Screening
    projector: Projector
    anchors: Anchors
    sample_sizes: tuple[int, int]
    known: Array  # the hashes of the model's sample

    @property
    def _summings(self) -> list[Summing]:
        own = MomentSumming(self.anchors)
        return [own, OverAllRows(own)] if self.screening.holdout.batches > 1 else [own]

    def start(self) -> NewRows:
        p = self.anchors.origin.shape[1]
        samples = (Sample.empty(size, p, np.dtype(float)) for size in (*self.sample_sizes, 0))
        moments = [part.start() for part in self._summings]
        sums = moments, np.zeros(3, np.int64), np.zeros(2), np.zeros(2)
        flags = np.zeros(len(self.known), bool), np.zeros_like(self.screening.features.used)
        return NewRows(*sums, *flags, *samples)

    def add(self, known: NewRows, rows: Rows) -> NewRows:
        screening, projector = self.screening, self.projector
        X, observed = screening.prepare(rows)
        role, leaf = screening.roles(rows, X), projector.tree.route(X)
        given = read_only(np.empty(0) if rows.weights is None else rows.weights)
        grouped = GroupedRows(X, given, group_rows(leaf, role))
        for part, sums in zip(self._summings, known.moments, strict=True):
            part.add(sums, grouped)

        w, used = given if len(given) else np.ones(len(X)), role != LEFT_OUT
        gap = X - projector.pieces.project(X, np.where(used, projector.nodes(leaf), -1))[0]
        error = np.sum(gap**2, axis=1, where=True if observed is None else observed)
        known.error[:] += w[used].sum(), w[used] @ error[used]
        known.weights[:] = _span(known.weights, w[np.isfinite(w)])

        with_gaps = screening.features.prepare(rows.values)
        complete, blank = complete_rows(with_gaps), ~np.isfinite(with_gaps).any(axis=1)
        stray = screening.fence.outside(rows.values) if screening.fence.active else False
        usable = complete if screening.filler is None else ~blank
        known.counts[:] += np.sum(complete), np.sum(blank), np.sum(stray & usable)

        left_out = ~screening.features.used
        known.unused[left_out] |= np.isfinite(rows.values[:, left_out]).any(axis=0)
        known.met[:] |= np.isin(self.known, hashes_of(X))
        keys = uniforms(screening.holdout.seed, SAMPLE_STREAM, rows.positions)

        def with_these(sample: Sample, chosen: Array, values: Array) -> Sample:
            offered = np.where(chosen, keys, np.inf), rows.positions, np.asarray(values, float), w
            return sample.absorb(Sample(*offered), 0.0, in_place=True)

        if screening.filler is None and not (complete | blank).all():
            usual = Sample(np.where(stray, np.inf, keys), rows.positions, with_gaps, w)
            known = known._replace(dropped=with_dropped(known.dropped, usual))
        return known._replace(
            shown=with_these(known.shown, role == TRAINING, X),
            held_out=with_these(known.held_out, role > TRAINING, with_gaps),
        )

    def merge(self, first: NewRows, second: NewRows) -> NewRows:
        moments = zip(self._summings, first.moments, second.moments, strict=True)
        return NewRows(
            [part.merge(*both) for part, *both in moments],
            first.counts + second.counts,
            first.error + second.error,
            _span(first.weights, second.weights),
            first.met | second.met,
            first.unused | second.unused,
            first.shown.absorb(second.shown, 0.0, in_place=False),
            first.held_out.absorb(second.held_out, 0.0, in_place=False),
            with_dropped(first.dropped, second.dropped),
        )


def _span(known: Floats, more: Floats) -> Floats:
    return np.array([more.min(initial=known[0]), more.max(initial=known[1])])

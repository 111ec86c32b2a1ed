"""The first pass: count the rows, find the features and the stray values, and draw the samples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import InputError
from dspherelets.fitting.stray_rows import Strays, without_strays
from dspherelets.fitting.weighing import weights_to_begin_with, with_coordinates_weighed
from dspherelets.geometry.choices.strays import Fence, place_fence
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.kernels.hashing import SAMPLE_STREAM, uniforms
from dspherelets.geometry.rows.features import Features, complete_rows, read_only
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.rows.sampling import Quota, Sample, Survey, survey_rows
from dspherelets.notices import warn
from dspherelets.sources import Layout
from dspherelets.store.fits.record import Counts

# Coordinates are stored as float32, and the sums hold fourth powers.
_LARGEST = 1e30
_LARGEST_TO_STANDARDIZE = 1e150
_HELD_ROWS, _HELD_VALUES = 8192, 2**21
_SHOWN_ROWS, _SHOWN_VALUES = 4096, 2**21
# Shares of the largest weight: what float32 rounding can leave below 0, and what stands for 0.
_ROUNDED_WEIGHT, _NO_WEIGHT = 1e-6, 1e-12


class Watched(NamedTuple):
    """Rows that were asked for by their positions."""

    positions: Ints
    values: Array

    def joined(self, other: "Watched") -> "Watched":
        """Return the rows of both."""
        return Watched._make(map(np.concatenate, zip(self, other, strict=True)))


class _Found(NamedTuple):
    survey: Survey
    watched: Watched
    dropped: Sample


class Surveyed(NamedTuple):
    """The survey's findings. The samples are in the input's order, and have no stray rows."""

    counts: Counts
    features: Features
    sample: Sample  # of the rows that the model is made of, which held-out blocks are among
    held_sample: Sample
    strays: Strays
    effective_rows: float  # as many rows of equal weight would be as informative
    watched: Watched  # in the input's order
    dropped: Sample  # of the rows that have values, but are left out for their gaps
    filled: Array | None = None  # the sample in fitted coordinates, once its gaps are filled
    in_blocks: Array | None = None  # which of the sample's rows are held out, if blocks are

    @property
    def fitted_rows(self) -> int:
        """About how many rows the model is made of. It is exact if the sample has them all."""
        rows = self.counts.training if self.in_blocks is None else self.counts.used
        return round(rows * (1 - self.strays.share))

    def training(self, size: int) -> "Surveyed":
        """Return the survey with a uniform sample of at most so many rows, and none held out."""
        at = self.sample.first_places(size, True if self.in_blocks is None else ~self.in_blocks)
        filled = None if self.filled is None else self.filled[at]
        return self._replace(sample=self.sample.take(at), filled=filled, in_blocks=None)

    def rows(self, size: int) -> tuple[Ints, Array]:
        """Return the positions and fitted coordinates of a uniform part of the sample."""
        sample = self.sample if self.filled is None else self.sample._replace(values=self.filled)
        sample = sample.first(size) if size < len(sample.keys) else sample
        prepare = self.features.prepare if self.filled is None else read_only
        return sample.positions, prepare(sample.values)


@dataclass(frozen=True)
class _Surveying:
    holdout: Holdout
    sizes: tuple[int, int]
    bound: float
    n_features: int
    dtype: np.dtype
    standardize: bool
    fill: bool
    watch: Ints  # sorted positions

    def start(self) -> _Found:
        none = Watched(np.empty(0, np.int64), np.empty((0, self.n_features), self.dtype))
        form = self.n_features, self.dtype
        return _Found(Survey.empty(self.sizes, *form), none, Sample.empty(0, *form))

    def add(self, known: _Found, rows: Rows) -> _Found:
        keys = uniforms(self.holdout.seed, SAMPLE_STREAM, rows.positions)
        weights = np.broadcast_to(1.0, len(rows)) if rows.weights is None else rows.weights
        block, dropped = Sample(keys, rows.positions, rows.values, weights), known.dropped
        found = survey_rows(
            block,
            self.holdout.roles(rows.positions, rows.values) != TRAINING,
            weighted=rows.weights is not None,
            fill=self.fill,
            with_columns=self.standardize,
        )
        survey = known.survey.merge(found, self.bound, fill=self.fill, in_place=True)
        if not (self.fill or (found.seen.all() and found.complete + found.blank == len(rows))):
            dropped = with_dropped(dropped, block)
        return _Found(survey, self._with_watched(known.watched, rows), dropped)

    def merge(self, first: _Found, second: _Found) -> _Found:
        survey = first.survey.merge(second.survey, self.bound, fill=self.fill, in_place=False)
        dropped = with_dropped(first.dropped, second.dropped)
        return _Found(survey, first.watched.joined(second.watched), dropped)

    def _with_watched(self, known: Watched, rows: Rows) -> Watched:
        first, stop = np.searchsorted(self.watch, [rows.positions[0], rows.positions[-1] + 1])
        places = np.searchsorted(rows.positions, self.watch[first:stop])
        places = places[rows.positions[places] == self.watch[first:stop]]
        if not len(places):
            return known
        return known.joined(Watched(rows.positions[places], rows.values[places]))


def shown_sample_size(n_features: int) -> int:
    """Return the most training rows that a result keeps."""
    return min(_SHOWN_ROWS, _SHOWN_VALUES // n_features)


def with_dropped(known: Sample, rows: Sample) -> Sample:
    """Return a uniform sample of rows that have both values and gaps, with those among `rows`."""
    size = shown_sample_size(known.values.shape[1])
    if len(known.keys) >= size:
        rows = rows.take(np.flatnonzero(rows.keys < known.keys.max()))
    seen = np.isfinite(rows.values)
    is_partial = seen.any(axis=1) & ~seen.all(axis=1) & (rows.weights > 0)
    rows = rows.take(rows.first_places(size, is_partial))
    return Sample._make(map(np.concatenate, zip(known, rows, strict=True))).first(size)


def held_sample_size(n_rows: int, n_features: int) -> int:
    """Return the most held-out rows that a survey keeps."""
    return min(n_rows, _HELD_ROWS, _HELD_VALUES // n_features)


def run_survey(
    scan: Scan,
    holdout: Holdout,
    quota: Quota,
    *,
    missing: str,
    standardize: bool,
    outliers: str = "keep",
    watch: Ints | None = None,
) -> Surveyed:
    """Survey the input, and refuse it if its values cannot be used.

    The rows at the positions `watch` are kept beside the samples.
    """
    layout, dtype = scan.source.layout, scan.source.dtype
    n, p = layout.n_rows, layout.n_features
    unit = _weighting_units(weights_to_begin_with(scan), p)
    sizes = min(quota.least, n), held_sample_size(n, p) if holdout.high > holdout.low else 1
    watch = np.empty(0, np.int64) if watch is None else np.unique(watch)
    fill = missing == "fill"
    fold = _Surveying(holdout, sizes, quota.bound(n), p, dtype, standardize, fill, watch)
    survey, watched, dropped = scan.reduce("survey", fold)
    _check_rows(survey, layout, missing)

    tally, strays = survey.tally, Strays(Fence.open(p))
    counts = Counts(n, survey.complete, tally.training, tally.held_out, survey.blank)
    tally = tally._replace(
        sample=tally.sample.first(quota.size(tally.training, n)),
        held_sample=tally.held_sample.first(sizes[1]),
    )
    counted = tally.training + tally.held_out
    if outliers != "keep":
        keys, values = tally.sample.keys, tally.sample.values
        fence = place_fence(values, keys, tally.extremes, counted, None if standardize else unit)
        strays = Strays(fence)
        if fence.active:
            tally, strays = without_strays(tally, fence, standardize, layout.feature_names())
            if outliers == "error":
                raise strays.refusal()
    _check_magnitude(survey.largest if outliers == "keep" else tally.extremes.largest, standardize)

    offset, scale = np.zeros(p), np.ones(p)
    if standardize and counted:
        offset, scale = tally.columns.standardization(tally.extremes.constant(dtype))
    features = Features(survey.seen, offset[survey.seen], (scale * unit)[survey.seen])
    features = with_coordinates_weighed(scan, features, tally.sample.values, holdout.seed)
    effective = survey.weights.effective_rows or float(counted)
    watched = Watched(watch, watched.values[np.argsort(watched.positions)])
    is_usual = ~strays.fence.outside(dropped.values)
    dropped = dropped.take(
        np.flatnonzero(is_usual & ~complete_rows(dropped.values[:, survey.seen]))
    )
    samples = tally.sample, tally.held_sample
    return Surveyed(counts, features, *samples, strays, effective, watched, dropped)


def _weighting_units(weights: Floats | None, n_features: int) -> Floats:
    """Return what to divide each feature by, so that its squared errors have these weights."""
    if weights is None:
        return np.ones(n_features)
    # A feature of no weight cannot move the fit, but still needs a way back to its own units.
    return np.asarray(np.where(weights > 0, weights, _NO_WEIGHT * weights.max()) ** -0.5)


def _check_rows(survey: Survey, layout: Layout, missing: str) -> None:
    n = layout.n_rows
    least, at, most = survey.weights[:3]
    if least < -_ROUNDED_WEIGHT * most:
        raise InputError(f"Row {at:,} has the weight {least:g}, but weights must be 0 or more.")
    if survey.blank == n:
        raise InputError(f"None of the {n:,} rows has a value: all are missing or infinite.")
    if not survey.complete and missing != "fill":
        raise InputError(
            f"None of the {n:,} rows is complete: each has a missing or infinite value. "
            f"The input has {layout.describe()}. If a dimension of the features holds versions of "
            "the same values, merge them first. Otherwise choose features without gaps with "
            '`variables` or `select`, or let a fit fill the gaps with `missing="fill"`.'
        )
    if unused := int(np.sum(~survey.seen)):
        warn(
            f"{unused:,} of {len(survey.seen):,} features are missing in every row "
            "and are left out."
        )
    if missing == "fill":
        if survey.blank:
            warn(f"{survey.blank:,} of {n:,} rows have no values and are left out.")
    elif dropped := n - survey.complete:
        gaps = f"{dropped:,} of {n:,} rows have missing or infinite values"
        # Rows with no value at all, such as land on a grid of the sea, cannot be filled.
        partial = dropped - survey.blank
        fill = f' With `missing="fill"`, a fit uses {partial:,} of them.' if partial else ""
        if missing == "error":
            raise InputError(f'{gaps}. Pass `missing="drop"` to leave them out.{fill}')
        warn(f"{gaps} and are left out; {survey.complete:,} are complete.{fill}")


def _check_magnitude(largest: float, standardize: bool) -> None:
    limit = _LARGEST_TO_STANDARDIZE if standardize else _LARGEST
    if largest > limit:
        raise InputError(
            f"The input has a value of size {largest:.3g}, and the limit is {limit:g}. If it marks "
            "missing data, give it as `missing_value` or make it NaN; otherwise rescale the data."
        )
    if 0 < largest < 1 / limit:
        raise InputError(
            f"The input's largest value is {largest:.3g}, below the limit of {1 / limit:g}. "
            "Rescale the data."
        )

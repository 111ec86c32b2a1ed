"""The first pass: count the rows, find the features, and draw the sample."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import InputError
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.kernels.hashing import SAMPLE_STREAM, uniforms
from dspherelets.geometry.rows.features import Features
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.rows.sampling import Quota, Sample, Survey, survey_rows

logger = logging.getLogger(__name__)

# Coordinates are stored as float32, and the sums hold fourth powers.
_LARGEST = 1e30
_LARGEST_TO_STANDARDIZE = 1e150


class Counts(NamedTuple):
    """The input's rows. Those of weight 0 are complete, but neither training nor held out."""

    total: int
    complete: int
    training: int
    held_out: int


class Surveyed(NamedTuple):
    """The survey's findings."""

    counts: Counts
    features: Features
    sample: Sample  # in the input's order

    def rows(self, size: int) -> tuple[Ints, Array]:
        """Return the positions and fitted coordinates of a uniform sample of training rows."""
        _, positions, values = (
            self.sample.first(size) if size < len(self.sample.keys) else self.sample
        )
        return positions, self.features.prepare(values)


@dataclass(frozen=True)
class _Surveying:
    holdout: Holdout
    sample_size: int
    bound: float
    n_features: int
    dtype: np.dtype
    standardize: bool

    def start(self) -> Survey:
        return Survey.empty(self.sample_size, self.n_features, self.dtype)

    def add(self, survey: Survey, rows: Rows) -> Survey:
        if rows.weights is not None and np.any(rows.weights < 0):
            first = np.argmax(rows.weights < 0)
            raise InputError(
                f"Row {rows.positions[first]:,} has the weight {rows.weights[first]:g}, "
                "but weights must be 0 or more."
            )
        keys = uniforms(self.holdout.seed, SAMPLE_STREAM, rows.positions)
        held_out = self.holdout.roles(rows.positions) != TRAINING
        block = Sample(keys, rows.positions, rows.values)
        found = survey_rows(block, rows.weights, held_out, self.standardize)
        return survey.merge(found, self.bound, in_place=True)

    def merge(self, first: Survey, second: Survey) -> Survey:
        return first.merge(second, self.bound, in_place=False)


def run_survey(
    scan: Scan, holdout: Holdout, quota: Quota, *, missing: str, standardize: bool
) -> Surveyed:
    """Survey the input, and refuse it if its values cannot be used."""
    layout = scan.source.layout
    size, bound = min(quota.least, layout.n_rows), quota.bound(layout.n_rows)
    fold = _Surveying(holdout, size, bound, layout.n_features, scan.source.dtype, standardize)
    survey = scan.reduce("survey", fold)
    if not survey.complete:
        raise InputError(
            f"None of the {layout.n_rows:,} rows is complete: each has a missing or infinite "
            "value. Leave out the features with gaps (--variables), or fill them."
        )
    _check_magnitude(survey.largest, standardize)
    if unused := int(np.sum(~survey.seen)):
        logger.warning(
            "%s of %s features are missing in every row and are left out.",
            *(f"{count:,}" for count in (unused, layout.n_features)),
        )
    if dropped := layout.n_rows - survey.complete:
        gaps = f"{dropped:,} of {layout.n_rows:,} rows have missing or infinite values"
        if missing == "error":
            raise InputError(f"{gaps}. Pass --missing drop to leave them out.")
        logger.warning("%s and are left out; %s are complete.", gaps, f"{survey.complete:,}")
    counts = Counts(layout.n_rows, survey.complete, survey.training, survey.held_out)
    sample = survey.sample.first(quota.size(survey.training, layout.n_rows))
    return Surveyed(counts, survey.features(), sample)


def _check_magnitude(largest: float, standardize: bool) -> None:
    limit = _LARGEST_TO_STANDARDIZE if standardize else _LARGEST
    if largest > limit:
        raise InputError(
            f"The input has a value of size {largest:.3g}, and the limit is {limit:g}. If it marks "
            "missing data, declare it as _FillValue or make it NaN; otherwise rescale the data."
        )
    if 0 < largest < 1 / limit:
        raise InputError(
            f"The input's largest value is {largest:.3g}, below the limit of {1 / limit:g}. "
            "Rescale the data."
        )

"""Warnings about data that can be fitted, but whose errors would mislead."""

import numpy as np

from dspherelets.arrays import Array
from dspherelets.fitting.survey import Surveyed
from dspherelets.geometry.rows.repeats import MOST_REPEATED, repeated_share
from dspherelets.notices import warn

_MOST_UNLIKE = 10_000
_LEAST_EFFECTIVE = 0.05


def warn_of_unlike_scales(sample: Array) -> None:
    """Warn if one feature of the sample is far wider than all others."""
    ranges = np.ptp(sample, axis=0)
    widest = ranges.max()
    if widest > _MOST_UNLIKE * np.partition(ranges, -2)[-2] > 0:
        warn(
            f"One feature spans {widest:.3g}, over {_MOST_UNLIKE} times as much as any other. It "
            "drowns the rest, and their errors may be lost to rounding. "
            "Consider `standardize=True`."
        )


def warn_of_heavy_rows(surveyed: Surveyed) -> None:
    """Warn if a few rows carry nearly all the weight."""
    rows = surveyed.counts.training + surveyed.counts.held_out
    if surveyed.effective_rows < _LEAST_EFFECTIVE * rows:
        warn(
            f"A few rows carry nearly all the weight: the {rows:,} rows count for as much as "
            f"{surveyed.effective_rows:,.0f} of equal weight. The pieces and their errors speak "
            "of those few. Check `weights`, or cap the largest."
        )


def warn_of_repeated_rows(surveyed: Surveyed) -> None:
    """Warn if many held-out rows are copies of training rows."""
    if surveyed.in_blocks is not None:
        surveyed = surveyed.training(len(surveyed.in_blocks))
    held_out, training = surveyed.held_sample.values, surveyed.sample.values
    if not len(held_out):
        return
    share = repeated_share(held_out, training, len(training) / surveyed.fitted_rows)
    if share >= MOST_REPEATED:
        warn(
            f"About {share:.0%} of the held-out rows are exact copies of training rows, so the "
            "test error can be far too low and the recommended level too deep. Unless such rows "
            "recur by nature, keep one copy of each and give the counts as `weights`."
        )

"""The survey that settles the holdout, so that its error holds for new rows.

The survey itself holds out single rows. If its samples show that rows belong together, they are
dealt out again, so choosing the holdout takes no further read.
"""

import re

import numpy as np

from dspherelets.arrays import Array, Ints
from dspherelets.engine.scan import Scan
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.survey import Surveyed, held_sample_size, run_survey
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.rows.dependence import FEWEST_ROWS, Stretch, reach
from dspherelets.geometry.rows.features import complete_rows
from dspherelets.geometry.rows.holdout import Axis, Holdout
from dspherelets.geometry.rows.repeats import (
    MOST_REPEATED,
    common_keys,
    repeated_share,
    value_keys,
)
from dspherelets.geometry.rows.sampling import Quota, Sample
from dspherelets.model.holdouts import axis_along
from dspherelets.sources import Source
from dspherelets.sources.coordinates import is_time

_is_time_name = re.compile(
    r"(?i)(.*[\W_])?((date)?time(stamp)?|date|year|month|day)s?\d*"
).fullmatch

_STRETCHES, _STRETCH_ROWS, _STRETCH_VALUES, _STRETCH_STEPS = 4, 2**15, 2**19, 2**10
_OVERALL_ROWS, _OVERALL_VALUES = 2**15, 2**22
# Rows near the ends of a run still have neighbours that train, so it is this many reaches long.
_REACHES = 8
# A standard error needs several held-out blocks, and they may take up to a quarter of all.
_ENOUGH_HELD, _ENOUGH_BLOCKS, _FEWEST_STEPS = 8, 32, 4


def survey_and_hold_out(
    scan: Scan, settings: Settings, asked: Holdout, quota: Quota
) -> tuple[Surveyed, Holdout]:
    """Return the survey, and the settled rule that its samples and counts follow."""
    layout, chooses = scan.source.layout, not (asked.settled or asked.axes)
    time = _time_of(scan.source) if chooses else None
    axis = time or axis_along(layout, "")
    stretches = _stretches(axis, layout.n_rows, layout.n_features) if chooses else []
    surveyed = run_survey(
        scan,
        asked.by_rows(),
        quota,
        missing=settings.missing,
        standardize=bool(settings.standardize),
        outliers=settings.outliers,
        watch=np.concatenate(stretches) if stretches else None,
    )
    folds = settings.fold[1] if settings.fold else 0
    rule = asked._replace(settled=True)
    if chooses and surveyed.counts.used >= FEWEST_ROWS:
        blocks = _blocks(surveyed, axis, stretches, settings.missing == "fill", folds)
        rule = rule._replace(axes=(blocks,)) if blocks else _with_copies(rule, surveyed)
    if rule.axes and not asked.settled:
        rule = rule.exactly() if folds else _with_enough_blocks(rule, surveyed)
    return _dealt_again(surveyed, rule) if rule.batches > 1 else surveyed, rule


def _time_of(source: Source) -> Axis | None:
    """Return the sample dimension that is a time, or the one with most steps if several are."""
    layout = source.layout
    dated = {
        coord.dims[0]
        for coord in source.coords().values()
        if len(coord.dims) == 1 and (is_time(coord.attrs) or coord.attrs.get("axis") == "T")
    }
    times = [axis_along(layout, d) for d in layout.sample_dims if d in dated or _is_time_name(d)]
    usable = (axis for axis in times if axis.size >= _FEWEST_STEPS)
    return max(usable, key=lambda axis: axis.size, default=None)


def _overall_size(n_features: int) -> int:
    return min(_OVERALL_ROWS, _OVERALL_VALUES // n_features)


def _stretches(axis: Axis, n_rows: int, n_features: int) -> list[Ints]:
    """Return the positions of a few runs of steps, each at some neighbouring places.

    They show a dependence whose reach is shorter than the gaps in a sample.
    """
    rows, places = min(_STRETCH_ROWS, _STRETCH_VALUES // n_features), n_rows // axis.size
    if n_rows <= _overall_size(n_features) or rows < FEWEST_ROWS:
        return []
    steps = min(axis.size, rows, max(_STRETCH_STEPS, rows // places))
    width, found = min(rows // steps, places), []
    for share in (np.arange(_STRETCHES) + 0.5) / _STRETCHES:
        step = int(share * (axis.size - steps)) + np.arange(steps)[:, None]
        outer, inner = np.divmod(int(share * (places - width)) + np.arange(width), axis.stride)
        found.append(((outer * axis.size + step) * axis.stride + inner).ravel())
    return found


def _positions(surveyed: Surveyed) -> Ints:
    return np.concatenate([surveyed.sample.positions, surveyed.held_sample.positions])


def _blocks(
    surveyed: Surveyed, axis: Axis, stretches: list[Ints], fill: bool, folds: int
) -> Axis | None:
    """Return the axis with the span that parts dependent rows, or None if they are independent."""
    steps = np.sort(axis.steps(_positions(surveyed)))
    if np.count_nonzero(np.diff(steps)) + 1 < max(_FEWEST_STEPS, folds):
        return None
    # Sampled rows stand far apart, so count the steps between them too.
    longest = int(steps[-1] - steps[0] + 1) // max(_ENOUGH_BLOCKS, folds)
    gap = _reach(surveyed, axis, stretches, fill) if longest > 1 else 0
    span = int(max(min(_REACHES * gap, longest), 1))
    has_one_row_a_step = axis.size == surveyed.counts.total
    return None if span == 1 and has_one_row_a_step else axis._replace(span=span)


def _reach(surveyed: Surveyed, axis: Axis, stretches: list[Ints], fill: bool) -> float:
    """Return how many steps apart rows must be to be independent."""

    def stretch(positions: Ints, values: Array) -> Stretch:
        X = surveyed.features.prepare(values)
        usable = np.isfinite(X).any(axis=1) if fill else complete_rows(X)
        usable &= ~surveyed.strays.fence.outside(values)
        return Stretch(axis.steps(positions[usable]), X[usable])

    sample, watched = surveyed.sample, surveyed.watched
    sample = sample.first(_overall_size(sample.values.shape[1]))
    nearby = [
        stretch(own, watched.values[np.searchsorted(watched.positions, own)]) for own in stretches
    ]
    return reach(stretch(sample.positions, sample.values), nearby, in_time=bool(axis.dim))


def _with_copies(rule: Holdout, surveyed: Surveyed) -> Holdout:
    """Return the rule that keeps exact copies together, if many held-out rows have one."""
    held, sample = surveyed.held_sample.values, surveyed.sample.values
    sampled = len(sample) / max(surveyed.fitted_rows, 1)
    if not len(held) or repeated_share(held, sample, sampled) < MOST_REPEATED:
        return rule
    keys = value_keys(held)
    common = common_keys(value_keys(surveyed.sample.first(_overall_size(held.shape[1])).values))
    rare = held[~np.isin(keys, common)]
    if not len(rare) or repeated_share(rare, sample, sampled) * len(rare) < MOST_REPEATED * len(
        held
    ):
        return rule
    return rule._replace(copies=True, common=tuple(common.tolist()))


def _with_enough_blocks(rule: Holdout, surveyed: Surveyed) -> Holdout:
    """Return the rule that counts only blocks with rows, which boxes over land may lack."""
    blocks, rows = np.unique(rule.units(_positions(surveyed)), return_counts=True)
    fewest = min(_ENOUGH_HELD, max(len(blocks) // 4, 2 if len(blocks) >= _FEWEST_STEPS else 1))
    has_all_rows = len(surveyed.sample.keys) >= surveyed.fitted_rows
    # Where many blocks show only one row, the sample has missed many others.
    has_seen_all = has_all_rows or np.mean(rows == 1) < 0.1
    return rule.exactly(blocks if has_seen_all and len(blocks) > 1 else None, fewest)


def _dealt_again(surveyed: Surveyed, rule: Holdout) -> Surveyed:
    """Return the survey as if it had followed another rule. A pass will correct its counts.

    Single rows were held out whatever their blocks, so both samples together are uniform too.
    """
    counts, drawn = surveyed.counts, zip(surveyed.sample, surveyed.held_sample, strict=True)
    sample = Sample._make(map(np.concatenate, drawn)).first(counts.total)
    in_blocks = rule.roles(sample.positions, sample.values) != TRAINING
    held = sample.first_places(held_sample_size(counts.total, sample.values.shape[1]), in_blocks)
    held_out = round(counts.used * float(in_blocks.mean()))
    return surveyed._replace(
        counts=counts._replace(training=counts.used - held_out, held_out=held_out),
        sample=sample,
        held_sample=sample.take(held),
        in_blocks=in_blocks,
    )

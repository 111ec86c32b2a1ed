"""From the keywords of the holdout, or from a fit's record, to the rule that holds rows out."""

import math
from collections.abc import Mapping
from typing import Any

from dspherelets import checks
from dspherelets.exceptions import SettingError
from dspherelets.geometry.rows.holdout import Axis, Holdout
from dspherelets.sources import Layout
from dspherelets.store.fits.record import Record


def checked_blocks(dims: Any, spans: Any) -> tuple[Any, Any]:
    """Return `holdout_dim` and `holdout_span`, each as one value or as a list of several."""
    spans = [checks.whole("holdout_span", span, 1) for span in checks.several(spans)] or [1]
    if dims is None or dims is False:
        if spans != [1]:
            raise SettingError(
                "`holdout_span` counts steps along `holdout_dim`, which is not given."
            )
        return dims, 1
    names = checks.several(dims)
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        raise SettingError(
            f"holdout_dim is {dims!r} but must name sample dimensions, each once, or be False."
        )
    if len(spans) not in (1, len(names)):
        raise SettingError(
            f"`holdout_span` has {len(spans)} values, and `holdout_dim` has {len(names)}. "
            "Give one span for all dimensions, or one for each."
        )
    return names if len(names) > 1 else names[0], spans if len(spans) > 1 else spans[0]


def axis_along(layout: Layout, dim: str, span: int = 1) -> Axis:
    """Return a sample dimension, or with "" the order of all rows. An absent one has one step."""
    if dim not in layout.sample_dims:
        return Axis(dim, 1, 1 if dim else layout.n_rows, span)
    stride = math.prod(layout.sample_shape[layout.sample_dims.index(dim) + 1 :])
    return Axis(dim, stride, layout.sizes[dim], span)


def holdout_rule(settings: Mapping[str, Any], layout: Layout) -> Holdout:
    """Return what a fit's settings ask for, which may be a `fold` (k of K). A survey settles it."""
    fold, folds = settings.get("fold") or (0, 0)
    low, high = (fold / folds, (fold + 1) / folds) if folds else (0.0, settings["holdout"])
    rule = Holdout(settings["random_state"], low, high, _named_axes(settings, layout))
    for axis in rule.axes:
        checks.choice("holdout_dim", axis.dim, layout.sample_dims)
    if rule.axes and rule.blocks < max(folds, 2):
        names = " × ".join(axis.dim for axis in rule.axes)
        steps = " × ".join(str(axis.span) for axis in rule.axes)
        raise SettingError(
            f"{names} makes {rule.blocks} groups of {steps} steps, and at least {max(folds, 2)} "
            "are needed. Lower `holdout_span`, or choose another `holdout_dim`."
        )
    return rule._replace(settled=settings["holdout_dim"] is False or low == high)


def _named_axes(settings: Mapping[str, Any], layout: Layout) -> tuple[Axis, ...]:
    dims = checks.several(settings["holdout_dim"] or None)
    spans = checks.several(settings["holdout_span"]) * len(dims)
    return tuple(axis_along(layout, *each) for each in zip(dims, spans, strict=False))


def holdout_of(record: Record, number: int = 0) -> Holdout:
    """Return the rule that held out rows of one of a model's inputs."""
    if recorded := record.holdouts[number]:
        return recorded
    # Releases before 2.0 followed the settings alone.
    settings, layout = record.settings, record.inputs[number].layout
    rule = Holdout(settings["random_state"] ^ number, 0.0, settings["holdout"])
    return _with_axes(rule, _named_axes(settings, layout))


def next_holdout(record: Record, layout: Layout) -> Holdout:
    """Return the rule for an update's rows, which go in the same units as the fit's."""
    first = holdout_of(record)
    if first.copies:  # A new copy of an old row belongs on its side.
        return first
    # Each update has a seed of its own, or else small inputs would all hold out the same places.
    rule = Holdout(first.seed ^ len(record.inputs), 0.0, record.settings["holdout"])
    return _with_axes(rule, tuple(axis_along(layout, one.dim, one.span) for one in first.axes))


def _with_axes(rule: Holdout, axes: tuple[Axis, ...]) -> Holdout:
    if not axes:
        return rule
    rule = rule._replace(axes=axes)
    # One block is too few to spare.
    return rule.exactly() if rule.blocks > 1 else rule._replace(high=rule.low)

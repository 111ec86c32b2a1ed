"""Line up the features of new data with those of a fit."""

from dataclasses import replace

import numpy as np

from dspherelets.arrays import Array
from dspherelets.exceptions import InputError
from dspherelets.io.inputs.layout import Layout
from dspherelets.io.inputs.wording import listed


def matched(layout: Layout, fit: Layout) -> Layout:
    """Return `layout` with the `order` that puts its features where the fit had them."""
    pairs = _paired_dims(layout, fit)
    if pairs is None:
        flat = 1 in (len(layout.feature_dims), len(fit.feature_dims))
        if layout.n_features != fit.n_features or not (
            flat or layout.feature_shape == fit.feature_shape
        ):
            raise _mismatch(layout, fit)
        return layout
    places = np.arange(layout.n_features).reshape(layout.feature_shape)
    places = places.transpose([layout.feature_dims.index(own) for own, _ in pairs])
    for axis, (own, theirs) in enumerate(pairs):
        if own in layout.labels and theirs in fit.labels:
            places = places.take(_positions(own, layout.labels[own], fit.labels[theirs]), axis)
        elif layout.sizes[own] != fit.sizes[theirs]:
            raise _mismatch(layout, fit)
    order = tuple(places.ravel().tolist())
    return layout if order == tuple(range(len(order))) else replace(layout, order=order)


def check_same_variable(layout: Layout, fit: Layout) -> None:
    """Refuse to take a dataset's only variable for the fit's, unasked, if its name is another."""
    own, theirs = layout.variables or (), fit.variables or ()
    if len(own) == len(theirs) == 1 and own != theirs:
        raise InputError(
            f"The fit used {theirs[0]!r}, but the input has {own[0]!r}. "
            f"If it is the same quantity, pass --variables {own[0]}."
        )


def differing_units(layout: Layout, fit: Layout) -> list[str]:
    """Return a notice if the units differ. They may be two spellings, so it is no error."""
    own, theirs = layout.attrs.get("units"), fit.attrs.get("units")
    if own and theirs and own != theirs:
        return [f"The input is in {own}, but the fit was in {theirs}. Nothing is converted."]
    return []


def _paired_dims(layout: Layout, fit: Layout) -> list[tuple[str, str]] | None:
    """Pair the feature dimensions, in the fit's order, or return None to go by position."""
    own, theirs = layout.feature_dims, fit.feature_dims
    if len(own) == len(theirs) == 1:
        return [(own[0], theirs[0])]
    if all(each.named and (each.labels or len(each.feature_dims) > 1) for each in (layout, fit)):
        if set(own) != set(theirs):
            raise _mismatch(layout, fit)
        return [(dim, dim) for dim in theirs]
    return None


def _positions(dim: str, own: tuple[str, ...], theirs: tuple[str, ...]) -> Array:
    if own == theirs:
        return np.arange(len(own))
    where, wanted = {label: i for i, label in enumerate(own)}, set(theirs)
    absent = [label for label in theirs if label not in where]
    extra = [label for label in own if label not in wanted]
    faults = [f"lacks {listed(absent, 6)}"] if absent else []
    faults += [f"has {listed(extra, 6)}, which the fit did not"] if extra else []
    if faults or len(where) < len(own) or len(wanted) < len(theirs):
        fault = " and ".join(faults) or "repeats names, in another order than the fit"
        raise InputError(f"The features differ from the fit's: along {dim!r}, the input {fault}.")
    return np.array([where[label] for label in theirs])


def _mismatch(layout: Layout, fit: Layout) -> InputError:
    return InputError(
        f"The features differ from the fit's: the input has {layout.describe()}, "
        f"but the fit had {fit.describe()}."
    )

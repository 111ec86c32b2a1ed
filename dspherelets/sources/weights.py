"""Line up the weights of rows with the samples, and those of features with a row."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.exceptions import InputError, SettingError
from dspherelets.sources.coordinates import Coordinate, labels_of, same_labels
from dspherelets.sources.fields import Contents, Field, Stored
from dspherelets.sources.layout import Layout
from dspherelets.sources.objects.plain_arrays import array_field
from dspherelets.sources.packing import Packing
from dspherelets.sources.selecting.arranging import flattening_order
from dspherelets.sources.views import conformed, taken
from dspherelets.sources.wording import listed, not_found

# A few roundings in float32, as a share of the greatest weight.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
# Stored weights up to this many, as on a grid, are looked at when the input is opened.
_CHEAP_WEIGHTS = 2**22


def weights_field(given: Any, contents: Contents) -> Field | None:
    """Return the weights as an array over some or all of the sample dimensions."""
    if given is None:
        return None
    field = contents.weights or _from_python(given, contents)
    sizes = contents.sample_sizes
    if field.dims is None or not contents.named:
        shape = tuple(sizes.values())
        if field.shape == (math.prod(shape),) and not isinstance(field.values, Stored):
            field = replace(field, values=field.values.reshape(shape))
        if field.shape == shape:
            field = replace(field, dims=tuple(sizes))
    if not field.is_numeric:
        raise InputError(f"Weights must be numbers, but {field} holds {field.values.dtype}.")
    if not field.dims or not field.sizes.items() <= sizes.items():
        samples = listed(f"{dim}: {size}" for dim, size in sizes.items())
        raise InputError(
            f"{field} cannot weight the samples ({samples}): weights need one value for each "
            "row, or must lie along sample dimensions only."
        )
    return _without_negative_zeros(field, contents.named)


def _without_negative_zeros(field: Field, named: bool) -> Field:
    """Raise to 0 the weights that only rounding made negative, as a cosine's at the poles."""
    is_cheap = isinstance(field.values, np.ndarray) or (
        named and np.prod(field.shape) <= _CHEAP_WEIGHTS
    )
    if not is_cheap or field.values.dtype.kind != "f":
        return field
    part = field.take({})
    weights = Packing.of(field).unpack(part.compute() if field.is_dask else part)
    least, most = (reduce.reduce(weights, None) for reduce in (np.fmin, np.fmax))
    if not -_ROUNDING * most <= least < 0:
        return field
    return replace(field, values=np.maximum(weights, 0), attrs={}, chunks=None)


def _from_python(given: Any, contents: Contents) -> Field:
    if not hasattr(given, "dims"):
        return array_field("weights", given)
    from dspherelets.sources.objects.xarray_objects import field_of

    for dim in set(given.dims) & set(given.coords) & set(contents.coords):
        own = field_of(dim, given[dim].variable)
        if not same_labels(own, contents.coords[dim]):
            raise InputError(
                f"The weights and the input have different coordinates along {dim!r}; "
                "align them first, as with weights.reindex_like(data)."
            )
    return field_of("weights", given.variable)


def parse_feature_weights(given: Any) -> Any:
    """Return what the text of a flag stands for. Anything else is returned as it is.

    >>> list(map(parse_feature_weights, ["temp=1,salt[depth=50]=4", "1,2.5", "thickness"]))
    [{'temp': 1.0, 'salt[depth=50]': 4.0}, [1.0, 2.5], 'thickness']
    """
    if not isinstance(given, str) or not re.search(r"[,=]|^\s*[\[{]", given):
        return given
    try:
        if given.lstrip().startswith(("{", "[")):
            return json.loads(given)
        items = [item.rpartition("=") for item in re.split(r",(?![^\[]*\])", given) if item.strip()]
        if not any(sign for _, sign, _ in items):
            return [float(number) for _, _, number in items]
        return {name.strip(): float(number) for name, _, number in items}
    except ValueError:
        raise SettingError(
            "`feature_weights` takes numbers such as 1,2,3, names with numbers such as "
            f"temp=1,salt=4, or the name of a variable; not {given!r}."
        ) from None


def feature_weights(given: Any, contents: Contents, layout: Layout) -> Floats | None:
    """Return a weight for each feature of a row, in the order of `layout.feature_names()`."""
    if given is None:
        return None
    names = layout.feature_names()
    if isinstance(given, str):
        weights = _spread(contents.coords[given], contents, layout)
    elif hasattr(given, "dims") and hasattr(given, "variable"):
        weights = _spread(_aligned(given, contents), contents, layout)
    elif isinstance(given, Mapping) or (hasattr(given, "index") and _has_names(given)):
        weights = _by_name(dict(given.items()), contents, layout)
    else:
        weights = _numbers(given, "`feature_weights`")
        if weights.shape not in ((len(names),), layout.feature_shape):
            raise InputError(
                f"`feature_weights` has {weights.size:,} numbers, but a row has {len(names):,} "
                f"features: {listed(names, 6)}. Give one for each, or give them by name."
            )
    weights = weights.ravel()
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise InputError(
            f"`feature_weights` must be finite and 0 or more, but {names[bad[0]]} has "
            f"{weights[bad[0]]:g}."
        )
    if not weights.any():
        raise InputError("`feature_weights` are all 0, which leaves nothing to fit.")
    return weights


def _has_names(series: Any) -> bool:
    return getattr(getattr(series.index, "dtype", None), "kind", "") in ("O", "T")


def _numbers(given: Any, what: str) -> Floats:
    try:
        return np.array(given, np.float64)
    except (TypeError, ValueError):
        raise SettingError(f"{what} must be numbers, not {given!r}.") from None


def _by_name(given: dict[Any, Any], contents: Contents, layout: Layout) -> Floats:
    """Multiply the weights of variables, single features and dimensions. The default is 1."""
    names, weights = np.array(layout.feature_names(), object), np.ones(layout.n_features)
    widths = [math.prod(field.shape) // layout.n_rows for field in contents.features]
    owners = _in_row_order(np.repeat([str(f.name) for f in contents.features], widths), layout)
    if len(layout.variables or ()) == 1:
        owners = np.repeat(layout.variables or (), len(names))
    sizes = contents.feature_sizes
    for key, value in given.items():
        name = str(key)
        chosen = (names == name) | (owners == name)
        if not chosen.any() and name not in sizes:
            known = dict.fromkeys([*(layout.variables or ()), *names])
            raise not_found("variable or feature", name, known, "feature_weights")
        if hasattr(value, "dims"):
            factors = _spread(_aligned(value, contents), contents, layout)
            weights *= np.where(chosen | ~chosen.any(), factors, 1)
            continue
        factors = _numbers(value, f"The `feature_weights` of {name!r}")
        count = int(chosen.sum()) or sizes[name]
        if factors.size not in (1, count):
            raise InputError(
                f"`feature_weights` has {factors.size:,} numbers for {name!r}, which has {count:,}."
            )
        if chosen.any():
            weights[chosen] *= factors.ravel()
        else:
            along = Field(name, np.broadcast_to(factors.ravel(), count), (name,))
            weights *= _spread(along, contents, layout)
    return weights


def _aligned(array: Any, contents: Contents) -> Field:
    """Return a DataArray at the input's labels, of which it may have more."""
    from dspherelets.sources.objects.xarray_objects import field_of

    field = field_of("`feature_weights`", array.variable)
    for dim in field.sizes.keys() & contents.feature_sizes.keys():
        if dim in array.coords and dim in contents.coords:
            labels = labels_of(field_of(dim, array[dim].variable))
            places = {label: place for place, label in enumerate(labels)}
            wanted = labels_of(contents.coords[dim])
            if absent := [label for label in wanted if label not in places]:
                raise InputError(f"`feature_weights` lacks {dim} {listed(absent, 6)}.")
            index = np.array([places[label] for label in wanted])
            field = taken(field, {dim: len(labels)}, index, dim)
    return field


def _spread(weights: Field, contents: Contents, layout: Layout) -> Floats:
    """Repeat weights along the other dimensions. A variable that lacks theirs weighs 1."""
    sizes = contents.feature_sizes
    if not (weights.is_numeric and weights.dims and weights.sizes.items() <= sizes.items()):
        raise InputError(
            f"{weights} cannot weigh the features: it must hold numbers along their dimensions "
            f"only ({listed(f'{dim}: {size}' for dim, size in sizes.items())})."
        )
    values = Field(None, Coordinate(weights)[...].astype(np.float64), weights.dims)
    parts = []
    for field in contents.features:
        own = {dim: sizes[dim] for dim in flattening_order(field, layout) if dim in sizes}
        applies = values.sizes.keys() <= own.keys()
        parts.append(conformed(values, own).take({}) if applies else np.ones(tuple(own.values())))
    return _in_row_order(np.concatenate(parts, axis=None), layout)


def _in_row_order(values: Any, layout: Layout) -> Any:
    return values if layout.order is None else values[list(layout.order)]

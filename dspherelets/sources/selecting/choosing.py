"""Choose the variables and the sample dimensions: as asked, as in the fit, or the obvious ones."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.sources.fields import Contents, Field
from dspherelets.sources.layout import Layout
from dspherelets.sources.packing import Packing
from dspherelets.sources.selecting.roles import descriptions
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.space.axes import raster_dims, stated_system, with_coordinates_apart
from dspherelets.sources.wording import listed, not_found

_SAMPLE_NAMES = {"sample", "samples", "obs", "observation", "observations", "point", "points"}


def refuse_options(selection: Selection, what: str, *options: str) -> None:
    """Refuse options that would otherwise be ignored, since `what` has nothing to choose from."""
    for option in options:
        if value := selection.weights_name if option == "weights" else getattr(selection, option):
            shown = value if isinstance(value, str) else ",".join(value)
            raise InputError(f"`{option}` ({shown}) does not apply to {what}; leave it out.")


def lone_array(field: Field, selection: Selection) -> Contents:
    """Return the contents of an input that is one array and nothing else."""
    refuse_options(selection, "a single array", "group", "variables", "weights", "label")
    return Contents([field])


def choose_group(groups: list[str], selection: Selection, like: Layout | None) -> str:
    """Return the group asked for, else the fit's, the root or the only one, among `groups`."""
    if selection.group and selection.group not in groups:
        raise not_found("group", selection.group, filter(None, groups), "group")
    for group in (selection.group, like.group if like else None, ""):
        if group is not None and group in groups:
            return group
    if len(groups) > 1:
        raise InputError(f"The input has several groups: {listed(groups)}. Choose with `group`.")
    return groups[0] if groups else ""


def check_named(selection: Selection, present: Collection[str], kind: str) -> None:
    """Refuse weights or a label whose name is not present."""
    for keyword, name in (("weights", selection.weights_name), ("label", selection.label)):
        if name is not None and name not in present:
            raise not_found(kind, name, present, keyword)


def names_asked(selection: Selection, like: Layout | None) -> list[str]:
    """Return the names of what is to weigh, label or select the rows, and so is no feature."""
    names = [selection.weights_name, selection.label, *names_selected(selection, like)]
    return list(filter(None, names))


def names_selected(selection: Selection, like: Layout | None) -> list[str]:
    """Return the names in `use_coords` and in the conditions of `select`, the fit's included."""
    return [*selection.coords_named, *(selection.select or ()), *((like and like.select) or ())]


def wanted_names(
    selection: Selection, like: Layout | None, present: Collection[str], kind: str
) -> tuple[str, ...] | None:
    """Return the variables that the user or the fit asks for, or None if neither does."""
    for name in selection.variables or ():
        if name not in present:
            raise not_found(kind, name, present, "variables")
    if selection.variables or like is None:
        return selection.variables
    columns = like.labels.get(like.feature_dims[0]) if len(like.feature_dims) == 1 else None
    for names in (like.variables or (), columns or ()):
        absent = [name for name in names if name not in present]
        if len(absent) < len(names):
            if absent:
                raise InputError(
                    f"The input lacks {listed(absent)}, which the fit used; "
                    f"it has {listed(present)}."
                )
            return names
    return None


def choose_variables(
    variables: Mapping[str, Field],
    coords: Mapping[str, Field],
    selection: Selection,
    like: Layout | None,
) -> Contents:
    """Return the selected ones among a dataset's variables."""
    everything = {**variables, **coords}
    weights, label = selection.weights_name, selection.label
    check_named(selection, everything, "variable")
    notices: list[str] = []
    wanted = selection.variables or (like and like.variables) or ()
    is_share = selection.n_files > 1 and all(field.dims for field in variables.values())
    if lacks := frozenset(wanted) - everything.keys() if is_share else frozenset[str]():
        names: tuple[str, ...] | None = tuple(name for name in wanted if name not in lacks)
    else:
        names = wanted_names(selection, like, everything, "variable")
    asked = [name for name in names_asked(selection, like) if name in everything]
    if names is None:
        others = {name: v for name, v in variables.items() if name not in (weights, label)}
        names = _obvious(
            {n: v for n, v in others.items() if n not in asked} or others, selection, notices
        )
    carried = {name: coord for name, coord in coords.items() if name not in names}
    conditions = names_selected(selection, like)
    dims = (everything[names[0]].dims or ()) if names else ()
    alike = (name for name, v in everything.items() if v.is_numeric and v.dims == dims)
    return Contents(
        [everything[name] for name in names],
        carried | {name: everything[name] for name in asked if name == label or name in conditions},
        None if weights is None else everything[weights],
        variables=names,
        notices=notices,
        lacks=lacks,
        columns={name: name for name in alike} if len(dims) == 1 else {},
    )


def split_coordinates(
    fields: Mapping[str, Field], of_group: Any = ""
) -> tuple[dict[str, Field], dict[str, Field]]:
    """Return the data variables, and those that describe them by the CF conventions.

    `of_group` is the group's attribute `coordinates`, where xarray lists those of no variable.
    """
    described = set(str(of_group).split()) | {
        name
        for field in fields.values()
        for key in ("coordinates", "bounds", "climatology", "grid_mapping", "cell_measures")
        for name in str(field.attrs.get(key, "")).split()
    }
    coords = {n: f for n, f in fields.items() if n in described or f.dims == (n,)}
    return {n: f for n, f in fields.items() if n not in coords}, coords


def _obvious(
    variables: Mapping[str, Field], selection: Selection, notices: list[str]
) -> tuple[str, ...]:
    numeric = {name: v for name, v in variables.items() if v.is_numeric and v.shape}
    if not numeric:
        raise InputError(
            f"The input has no array of real numbers; it has {listed(variables.values())}."
        )
    describing = descriptions(numeric)
    measured = {name: v for name, v in numeric.items() if name not in describing}
    if others := [name for name in numeric if measured and name not in measured]:
        notices.append(
            f"Left out as times, flags or other descriptions of the data: {listed(others)}."
        )
    numeric, asked = measured or numeric, set(selection.sample_dims or ())
    candidates = {name: v for name, v in numeric.items() if asked <= v.sizes.keys()} or numeric
    forms = {(v.dims, v.shape) for v in candidates.values()}
    is_table = len(forms) == 1 and all(len(shape) == 1 for _, shape in forms)
    if len(candidates) > 1 and not is_table:
        raise InputError(
            f"The input has several variables: {listed(candidates.values())}. Choose one or more "
            f"with `variables`, such as {_example('variables', list(candidates)[:1])}."
        )
    if left_out := [n for n, v in variables.items() if v.shape and n not in {*candidates, *others}]:
        notices.append(f"Left out variables that are not numbers by sample: {listed(left_out)}.")
    return tuple(candidates)


def choose_samples(contents: Contents, selection: Selection, like: Layout | None) -> Contents:
    """Return the contents with every dimension named and the sample dimensions settled."""
    contents = with_coordinates_apart(contents, selection.sample_dims)
    contents = replace(contents, crs=stated_system(contents))
    is_lone = like and not selection.sample_dims and _is_one_sample(contents, like)
    if is_lone:
        contents = replace(contents, features=[_with_sample_axis(f) for f in contents.features])
    first = contents.features[0]
    for field in contents.features:
        _check_usable(field)
    axes = [0] if is_lone else sorted(_sample_axes(contents, selection, like))
    named = all(field.dims for field in contents.features)
    features = contents.features
    if not named:
        features = [replace(f, dims=_made_up_dims(len(f.shape), axes)) for f in features]
    sizes = dict(list(features[0].sizes.items())[axis] for axis in axes)
    for field, given in zip(features, contents.features, strict=True):
        if not sizes.items() <= field.sizes.items():
            raise InputError(
                f"{given} does not have the same samples as {first}; "
                "change `variables` or `sample_dims`."
            )
    coords, named = dict(contents.coords), named and contents.named
    if name := selection.label:
        coords[name] = _on_samples(coords[name], sizes)
    features = [replace(f, notices=(*f.notices, *_range_notices(f))) for f in features]
    return replace(
        contents, features=features, coords=coords, sample_dims=tuple(sizes), named=named
    )


def _range_notices(field: Field) -> list[str]:
    if not (limits := Packing.of(field).limits):
        return []
    return [
        f"Values of {field.name or 'the array'} outside its valid range, {limits[0]:.6g} to "
        f"{limits[1]:.6g}, are missing. If that range is outdated, remove the attribute."
    ]


def _is_one_sample(contents: Contents, like: Layout) -> bool:
    """Say whether labelled data is one row of the fit's, as picking each sample dimension gives."""
    fields = contents.features
    if any(f.shape and not f.dims for f in fields) or not contents.named:
        return False
    dims = {dim for field in fields for dim in field.sizes}
    scalars = {name for name, coord in contents.coords.items() if not coord.shape}
    of_features = {*like.feature_dims, *like.other_labels}
    return (
        sum(math.prod(field.shape) for field in fields) == like.n_features
        and dims.isdisjoint({*like.sample_dims, "sample"})
        and (dims <= of_features or not scalars.isdisjoint(like.sample_dims))
    )


def _with_sample_axis(field: Field) -> Field:
    values = np.asanyarray(field.take({}))[None]
    return replace(field, values=values, dims=("sample", *field.sizes), chunks=None)


def _on_samples(label: Field, sizes: dict[str, int]) -> Field:
    if label.dims is None and label.shape == tuple(sizes.values()):
        return replace(label, dims=tuple(sizes))
    if not label.dims or not label.sizes.items() <= sizes.items():
        raise InputError(f"{label} does not lie along the samples; choose another `label`.")
    return label


def _check_usable(field: Field) -> None:
    if not field.is_numeric:
        raise InputError(f"Only real numbers can be used, but {field} holds {field.values.dtype}.")
    if not field.shape or 0 in field.shape:
        raise InputError(f"The input has no rows of numbers: {field} is empty.")
    if field.dims and len(field.sizes) < len(field.dims):
        raise InputError(f"{field} has the same dimension twice; rename one of them.")


def _sample_axes(contents: Contents, selection: Selection, like: Layout | None) -> list[int]:
    first = contents.features[0]
    dims, rank = first.dims or (), len(first.shape)
    if selection.sample_axes:
        axes = {axis % rank for axis in selection.sample_axes if -rank <= axis < rank}
        if len(axes) < len(selection.sample_axes):
            raise InputError(
                f"`sample_axes` ({listed(selection.sample_axes)}) must be different axes "
                f"of {first}, from 0 to {rank - 1}."
            )
        return list(axes)
    if selection.sample_dims and not dims:
        raise InputError(f"The dimensions of {first} have no names; use `sample_axes` instead.")
    for dim in selection.sample_dims or ():
        if dim not in dims:
            raise not_found("dimension", dim, dims, "sample_dims")
    if selection.sample_dims:
        return [dims.index(dim) for dim in selection.sample_dims]
    if like and first.shape == (like.n_features,) and len(contents.features) == 1:
        raise InputError(
            f"The input has one dimension. Give one row the shape (1, {first.shape[0]})."
        )
    if like and (as_in_fit := _axes_as_in_fit(contents, like)):
        return as_in_fit
    if (selection.use_coords or contents.used_coords) and (ground := raster_dims(contents)):
        return [dims.index(dim) for dim in ground]
    if known := contents.sample_dims or [dim for dim in dims if dim.lower() in _SAMPLE_NAMES]:
        return [dims.index(dim) for dim in known]
    if rank == 1 or (rank == 2 and (len(contents.features) == 1 or not dims)):
        return [0]
    raise InputError(
        f"Say which dimensions of {first} count the samples, such as {_examples(first)}. "
        "The others become the features of each sample."
    )


def _examples(field: Field) -> str:
    """Return how to take whole fields as samples, or profiles along the shortest later axis."""
    keyword = "sample_dims" if field.dims else "sample_axes"
    names: list[Any] = list(field.dims or range(len(field.shape)))
    shortest = field.shape.index(min(field.shape[1:]), 1)
    most = names[:shortest] + names[shortest + 1 :] if len(names) > 2 else names
    return f"{_example(keyword, names[:1])} or {_example(keyword, most)}"


def _example(keyword: str, items: list[Any]) -> str:
    return f"`{keyword}={json.dumps(items[0] if len(items) == 1 else items, ensure_ascii=False)}`"


def _axes_as_in_fit(contents: Contents, like: Layout) -> list[int]:
    first = contents.features[0]
    own = [dim for dim in like.dims if dim != like.variable_dim]
    inner = {dim for dim in own if dim not in like.sample_dims}
    if first.dims and contents.named and like.named:
        shared = [d for d in first.dims if all(d in f.sizes for f in contents.features)]
        if inner <= set(first.dims) and (inner or len(contents.features) > 1):
            return [first.dims.index(dim) for dim in shared if dim not in inner]
        # The features may have been stacked into one dimension, or taken apart again.
        if set(like.sample_dims) <= set(first.dims):
            return [first.dims.index(dim) for dim in like.sample_dims]
    if len(first.shape) == 2 and first.dims and contents.named and not like.named:
        by_name = [axis for axis, dim in enumerate(first.dims) if dim.lower() in _SAMPLE_NAMES]
        if len(by_name) == 1:
            return by_name
    # A plain matrix has its samples first, unless the fit's own plain matrix did not.
    is_matrix = len(first.shape) == 2 and (like.named or contents.sample_dims)
    if len(first.shape) == len(own) and not is_matrix:
        return [own.index(dim) for dim in like.sample_dims]
    if not first.dims and first.shape[-1] == like.n_features:
        return list(range(len(first.shape) - 1))
    return []


def _made_up_dims(rank: int, sample_axes: list[int]) -> tuple[str, ...]:
    roles = ["sample" if axis in sample_axes else "feature" for axis in range(rank)]
    return tuple(r if roles.count(r) == 1 else f"{r}_{axis}" for axis, r in enumerate(roles))

"""Line up the features of new data with those of a fit, and compare their units."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspherelets.exceptions import InputError
from dspherelets.sources.coordinates import is_text, respelled
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.arranging import VARIABLE, spread
from dspherelets.sources.space.systems import check_same_system
from dspherelets.sources.units import units_differ
from dspherelets.sources.wording import listed


class _LabelPair(NamedTuple):
    """One kind of label, for each feature of the input and of the fit, spelled alike."""

    name: str
    own: list[str]
    theirs: list[str]


def matched(layout: Layout, fit: Layout, name: str, *, chosen: bool) -> tuple[Layout, list[str]]:
    """Return the layout of the input `name` with its features in the fit's order, and notices.

    `chosen` says that the user named the variables.
    """
    if not chosen:
        _check_same_variable(layout, fit)
    layout = _in_order(layout, fit)
    return layout, _unit_notices(layout, fit, name) + _position_notices(layout, fit)


def _in_order(layout: Layout, fit: Layout) -> Layout:
    """Return `layout` with the `order` that puts its features where the fit had them."""
    keys: list[_LabelPair] = []
    for tier in _tiers(layout, fit):
        keys += tier
        for key in tier:
            _check_same_set(key.name, key.own, key.theirs)
        if keys and all(len(set(side)) == len(side) for side in _joined(keys)):
            break
    else:
        _check_same_form(layout, fit)
    own, theirs = _joined(keys)
    if layout.n_features != fit.n_features and len(set(own)) == len(own) and keys:
        _check_same_set(listed(key.name for key in keys), own, theirs)
    if layout.n_features != fit.n_features:
        raise _mismatch(layout, fit)
    if own == theirs:
        return layout if fit.order is None else replace(layout, order=fit.order)
    names = listed(key.name for key in keys)
    _check_same_set(names, own, theirs)
    where = {label: place for place, label in enumerate(own)}
    if len(where) < len(own):
        raise _differs(names, "repeats names, in another order than the fit")
    return replace(layout, order=tuple(where[theirs[i]] for i in fit.order or range(len(theirs))))


def _check_same_variable(layout: Layout, fit: Layout) -> None:
    """Refuse to take a dataset's only variable for the fit's, unasked, if its name is another."""
    own, theirs = layout.variables or (), fit.variables or ()
    if len(own) == len(theirs) == 1 and own != theirs:
        raise InputError(
            f"The fit used {theirs[0]!r}, but the input has {own[0]!r}. "
            f'If it is the same quantity, pass `variables="{own[0]}"`.'
        )


def _position_notices(layout: Layout, fit: Layout) -> list[str]:
    """Return notices of labels that went unused."""
    notices = []
    labelled = [who for who, each in (("input", layout), ("fit", fit)) if _is_labelled(each)]
    if labelled and not any(
        _is_telling(key.own) for t in _tiers(layout, fit) for key in t if key.name
    ):
        reason = (
            f"only the {labelled[0]} has labels" if len(labelled) == 1 else "their labels differ"
        )
        notices.append(f"The features are matched with the fit's by position, since {reason}.")
    return notices


def _tiers(layout: Layout, fit: Layout) -> Iterator[list[_LabelPair]]:
    """Yield the labels that both sides have, the most telling first.

    A dimension's own labels come before other names, and those before other numbers, which may
    be measurements. Labels that only count from 0 or 1 say no more than a position does.
    """
    own, theirs = _columns(layout, fit), _columns(fit, layout)
    scalars = [{n for n in each.other_labels if n not in _varying(each)} for each in (layout, fit)]
    pairs = {n: n for n in theirs if n in own and not all(n in each for each in scalars)}
    if len(layout.feature_dims) == len(fit.feature_dims) == 1:
        (mine,), (fitted,) = layout.feature_dims, fit.feature_dims
        if mine in own and fitted in theirs and not {mine, fitted} & pairs.keys():
            pairs[fitted] = mine
    if not any(_is_telling(own[mine]) for mine in pairs.values()):
        pairs |= _alike(own, theirs)
    dims = {*layout.feature_dims, *fit.feature_dims, VARIABLE}
    tiers: list[list[_LabelPair]] = [[], [], [], []]
    for fitted, mine in pairs.items():
        key = _LabelPair(mine or "variable", respelled(own[mine], theirs[fitted]), theirs[fitted])
        rank = 0 if {mine, fitted} & dims else 1 if is_text(key.theirs) else 2
        tiers[rank if _is_telling(key.own) or _is_telling(key.theirs) else 3].append(key)
    yield from tiers
    if layout.named and fit.named and set(layout.feature_dims) == set(fit.feature_dims):
        bare = [dim for dim in fit.feature_dims if dim not in pairs]
        if all(layout.sizes[dim] == fit.sizes[dim] for dim in bare):
            yield [_LabelPair("", _places(layout, dim), _places(fit, dim)) for dim in bare]


def _columns(layout: Layout, other: Layout) -> dict[str, list[str]]:
    """Return each kind of label for every feature, in the input's own order."""
    sizes = {dim: layout.sizes[dim] for dim in layout.feature_dims}
    columns = {
        dim: spread(np.array(labels, object), [dim], sizes).tolist()
        for dim, labels in layout.labels.items()
    }
    for name, labels in layout.other_labels.items():
        # A fit of release 1.0.0 has no other labels, and so knows its dates only as numbers.
        if name not in columns or name in other.other_labels:
            columns[name] = list(labels) * (layout.n_features // len(labels))
    if VARIABLE in columns and VARIABLE in other.other_labels and _is_unique(layout):
        # Its labels spell out the others, as they were rounded.
        del columns[layout.feature_dims[0]]
    return columns


def _varying(layout: Layout) -> list[str]:
    return [name for name, labels in layout.other_labels.items() if len(labels) > 1]


def _is_unique(layout: Layout) -> bool:
    features = zip(*(layout.other_labels[name] for name in _varying(layout)), strict=True)
    return len(set(features)) == layout.n_features


def _alike(own: dict[str, list[str]], theirs: dict[str, list[str]]) -> dict[str, str]:
    """Pair labels that go by different names, but tell the same features apart."""
    for fitted, wanted in theirs.items():
        if _is_telling(wanted) and len(set(wanted)) == len(wanted) > 1:
            for mine, labels in own.items():
                if set(respelled(labels, wanted)) == set(wanted):
                    return {fitted: mine}
    return {}


def _is_telling(labels: list[str]) -> bool:
    distinct = list(dict.fromkeys(labels))
    first = int(distinct[0] == "1")
    return distinct != [str(first + place) for place in range(len(distinct))]


def _is_labelled(layout: Layout) -> bool:
    columns = [*layout.labels.values(), *(layout.other_labels[n] for n in _varying(layout))]
    return layout.n_features > 1 and any(_is_telling(list(labels)) for labels in columns)


def _places(layout: Layout, dim: str) -> list[str]:
    sizes = {each: layout.sizes[each] for each in layout.feature_dims}
    return spread(np.arange(sizes[dim]).astype(str), [dim], sizes).tolist()


def _joined(keys: list[_LabelPair]) -> tuple[list[str], list[str]]:
    """Return one label for each feature of the input, and for each of the fit."""
    sides = [key.own for key in keys], [key.theirs for key in keys]
    own, theirs = ([" / ".join(parts) for parts in zip(*side, strict=True)] for side in sides)
    return own, theirs


def _check_same_set(name: str, own: list[str], theirs: list[str]) -> None:
    had, has = dict.fromkeys(theirs), dict.fromkeys(own)
    absent, extra = [t for t in had if t not in has], [t for t in has if t not in had]
    faults = [f"lacks {listed(absent, 6)}"] if absent else []
    faults += [f"has {listed(extra, 6)}, which the fit did not"] if extra else []
    if faults:
        raise _differs(name, " and ".join(faults))


def _check_same_form(layout: Layout, fit: Layout) -> None:
    """Refuse features that cannot be matched by their positions."""
    ranks = len(layout.feature_dims), len(fit.feature_dims)
    by_name = all(e.named and (e.labels or len(e.feature_dims) > 1) for e in (layout, fit))
    if ranks != (1, 1) and by_name:
        agree = {d: layout.sizes[d] for d in layout.feature_dims} == {
            d: fit.sizes[d] for d in fit.feature_dims
        }
    else:
        agree = 1 in ranks or layout.feature_shape == fit.feature_shape
    if not agree:
        raise _mismatch(layout, fit)


def _differs(name: str, fault: str) -> InputError:
    return InputError(f"The features differ from the fit's: along {name!r}, the input {fault}.")


def _mismatch(layout: Layout, fit: Layout) -> InputError:
    return InputError(
        f"The features differ from the fit's: the input has {layout.describe()}, "
        f"but the fit had {fit.describe()}."
    )


def _unit_notices(layout: Layout, fit: Layout, name: str) -> list[str]:
    """Refuse units that differ from the fit's, and return notices of those that may."""
    fitted = dict(fit.units)
    if len(layout.feature_dims) == len(fit.feature_dims) == 1:
        fitted.setdefault(layout.feature_dims[0], fitted.get(fit.feature_dims[0], ""))
    pairs = {n: (own, fitted.get(n, "")) for n, own in layout.units.items()}
    own, theirs = (str(each.attrs.get("units", "")) for each in (layout, fit))
    if own and theirs:
        pairs = {n: pair for n, pair in pairs.items() if n in layout.feature_dims or pair[0] != own}
        pairs[""] = own, theirs
    notices = []
    for what, (own, theirs) in pairs.items():
        said = f"The input {f'has {what}' if what else 'is'} in {own}, but the fit was in {theirs}."
        differ = units_differ(own, theirs)
        if differ:
            raise InputError(f"{said} Convert {name}, or correct its attribute 'units'.")
        if differ is not False:
            notices.append(f"{said} Nothing is converted.")
    return notices + check_same_system(name, layout.crs, "the fit", fit.crs)

"""How an input's dimensions become rows and features, and how rows go back."""

import base64
import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from dspherelets.arrays import Array
from dspherelets.sources.space.mapping import Space
from dspherelets.sources.wording import listed

_LONGEST_PLAIN_LIST = 1000
# Recorded only where they are used.
_OPTIONAL = {"select", "row_select", "part_select", "missing_value", "other_labels"}
_OPTIONAL |= {"units", "crs", "space"}


@dataclass(frozen=True)
class Layout:
    """An input seen as one array, whose sample dimensions count rows and the others features.

    Attributes
    ----------
    dims, shape, attrs
        The form of that array, which is also the form of the output `approximation`.
    sample_dims, feature_dims
        Its dimensions, in the order in which they are flattened.
    labels
        The names along each feature dimension that has any.
    variable_dim
        The feature dimension whose labels are the names of variables or columns, if any.
    group, variables
        The selection that gave these features.
    named
        False if the names of the dimensions were made up.
    order
        Where the features of a row are among the input's own, if a fit had them in another order.
    select, missing_value
        The conditions that chose the features, as JSON, and the values taken for missing.
    other_labels
        Further labels of each feature, in the input's own order, or one for a scalar coordinate.
    row_select, part_select
        The conditions that chose the rows: those on what a row is, such as its class, and those
        that name a part of this one input, by time, file or position.
    units
        Of each variable, and each coordinate of a feature dimension, that states them.
    crs
        The coordinate system that the input states, as `space.systems` reads it.
    space
        The map from the input's own rows to those that are read and fitted, if they differ.
        `n_features` and `feature_names` describe the latter.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    sample_dims: tuple[str, ...]
    feature_dims: tuple[str, ...]
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    variable_dim: str | None = None
    group: str | None = None
    variables: tuple[str, ...] | None = None
    named: bool = True
    order: tuple[int, ...] | None = None
    select: Mapping[str, Any] | None = None
    missing_value: tuple[float, ...] | None = None
    other_labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    row_select: Mapping[str, Any] = field(default_factory=dict)
    part_select: Mapping[str, Any] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    crs: str | None = None
    space: Space | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.sample_dims)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.feature_dims)

    @property
    def n_rows(self) -> int:
        return math.prod(self.sample_shape)

    @property
    def n_features(self) -> int:
        return self.n_added + math.prod(self.feature_shape)

    @property
    def n_added(self) -> int:
        """How many of the features, at the start of a row, come from its coordinates."""
        return len(self.space.added) if self.space else 0

    @property
    def unplaced(self) -> "Layout":
        """The layout of the input's own rows."""
        return replace(self, space=None)

    def placed(self, space: Space) -> "Layout":
        """Return the layout of the rows in a space. A lone variable keeps its grid's shape."""
        if self.feature_dims != (self.variable_dim,) or self.n_features > 1:
            return replace(self, space=space)
        grid: dict[str, Any] = {"dims": self.dims[:-1], "shape": self.shape[:-1], "labels": {}}
        return replace(self, space=space, feature_dims=(), variable_dim=None, **grid)

    def feature_names(self) -> list[str]:
        """Return a name for each feature of a row, such as `height` or `temp[level=50]`."""
        names = self._own_names()
        names = names if self.order is None else [names[i] for i in self.order]
        return self.space.added + names if self.space else names

    def _own_names(self) -> list[str]:
        inner = [dim for dim in self.feature_dims if dim != self.variable_dim]
        if self.variable_dim:
            stems = self.labels[self.variable_dim]
        elif len(inner) == 1 and inner[0] in self.labels and not self._is_measured(inner[0]):
            return list(self.labels[inner[0]])
        else:
            unnamed = ("x",) if inner else ("value",)
            stems = self.variables if self.variables and len(self.variables) == 1 else unnamed
        places = [
            [f"{dim}={label}" for label in self.labels[dim]]
            if dim in self.labels
            else list(map(str, range(self.sizes[dim])))
            for dim in inner
        ]
        return [place_name(stem, place) for stem in stems for place in product(*places)]

    def _is_measured(self, dim: str) -> bool:
        """Say whether the labels are numbers, which mean little without the dimension's name."""
        return dim != "feature" and self.labels[dim][0].lstrip("-").replace(".", "", 1).isdigit()

    def describe(self) -> str:
        """Return the input as it was understood, in one line."""

        def spanned(dims: tuple[str, ...]) -> str:
            return " (" + " × ".join(f"{dim} {self.sizes[dim]:,}" for dim in dims) + ")"

        own = self.unplaced.n_features
        rows, features = f"{self.n_rows:,} rows", f"{own:,} feature{'s' * (own != 1)}"
        if self.sample_dims != ("sample",):
            rows += spanned(self.sample_dims)
        if self.feature_dims not in (("feature",), ()):
            features += spanned(self.feature_dims)
        origin = f" from {listed(self.variables, 8)}" if self.variables else ""
        group = f" in {self.group}" if self.group else ""
        space = f", {self.space.describe()}" if self.space else ""
        return f"{rows} of {features}{origin}{group}{space}"

    def restore(self, rows: Array) -> Array:
        """Return rows (m, p) as the input would have them, but in the fit's order."""
        return self.space.restore(rows) if self.space else rows

    def replaced(self, own: Array) -> Array:
        """Undo `restore`, but for the coordinates that it dropped. Those are arbitrary."""
        if self.space is None:
            return own
        return self.space.place(own, [np.zeros(len(own))] * len(self.space.axes))

    def unflatten(self, rows: Array, box_shape: tuple[int, ...], *, places: bool = True) -> Array:
        """Return the rows (m, p) of a box of samples as an array with the axes of `dims`.

        Unless they are `places` in the layout's space, their values are left as they are.
        """
        rows = self.restore(rows) if places else rows[:, self.n_added :]
        if self.order is not None:
            rows = rows[:, np.argsort(self.order)]
        flattened = self.sample_dims + self.feature_dims
        grid = rows.reshape(*box_shape, *self.feature_shape)
        return grid.transpose([flattened.index(dim) for dim in self.dims])

    def to_json(self) -> dict[str, Any]:
        """Return the layout as JSON values. Long lists of names are compressed."""
        record = {key: v for key, v in asdict(self).items() if v or key not in _OPTIONAL}
        record["labels"] = {dim: _pack(labels) for dim, labels in self.labels.items()}
        if self.other_labels:
            record["other_labels"] = {n: _pack(v) for n, v in self.other_labels.items()}
        if self.space:
            record["space"] = self.space.to_json()
        return {key: _pack(v) if isinstance(v, tuple) else v for key, v in record.items()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Layout":
        """Return the layout that `to_json` recorded."""
        lists = (
            "dims",
            "shape",
            "sample_dims",
            "feature_dims",
            "variables",
            "order",
            "missing_value",
        )
        known = {key: record[key] for key in cls.__dataclass_fields__ if key in record}
        known |= {key: _unpack(known[key]) for key in lists if known.get(key) is not None}
        known["labels"] = {dim: _unpack(labels) for dim, labels in record["labels"].items()}
        known["other_labels"] = {n: _unpack(v) for n, v in record.get("other_labels", {}).items()}
        if "space" in known:
            known["space"] = Space.from_json(known["space"])
        return cls(**known)


def place_name(stem: str, place: tuple[str, ...]) -> str:
    """Return the name of one value of a variable."""
    return f"{stem}[{', '.join(place)}]" if place else stem


def _pack(items: tuple[Any, ...]) -> list[Any] | str:
    if len(items) <= _LONGEST_PLAIN_LIST:
        return list(items)
    return base64.b64encode(zlib.compress(json.dumps(items).encode())).decode()


def _unpack(items: list[Any] | str) -> tuple[Any, ...]:
    return tuple(
        json.loads(zlib.decompress(base64.b64decode(items))) if isinstance(items, str) else items
    )

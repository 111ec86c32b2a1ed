"""The user's choice of what in an input is a sample, a feature and a weight."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from numbers import Integral
from typing import Any

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.exceptions import SettingError
from dspherelets.sources.inventory import token
from dspherelets.sources.selecting.conditions import conditions_json, conditions_of

_MOST_WEIGHTS_SHOWN = 32


@dataclass(frozen=True)
class Selection:
    """What to read. Whatever is None is worked out from the input, if it is obvious.

    Attributes
    ----------
    group
        Path of a group inside a Zarr store or NetCDF file.
    variables
        The arrays or columns whose values are joined, in this order, into a row.
    sample_dims, sample_axes
        The dimensions that count the samples, by name or by position.
    weights
        The name of a variable, coordinate or column; an array with one value a row;
        or a DataArray over some of the sample dimensions.
    label
        A variable or column that is no feature, and that outputs carry as a coordinate.
    select
        For each dimension, coordinate or column, the label, labels or slice of labels to keep.
        Its JSON form and the text of flags are taken too.
    missing_value
        The numbers that mean missing, beside those that the input declares.
    feature_weights
        A dict by variable or feature, a sequence, a DataArray over feature dimensions, the name
        of a variable or coordinate, or the text of a flag.
    use_coords
        Whether the rows' coordinates are fitted with them, or the names of those that are.
    n_files
        How many files are opened together. A reader that keeps values in memory shares its
        allowance among them.
    """

    group: str | None = None
    variables: tuple[str, ...] | None = None
    sample_dims: tuple[str, ...] | None = None
    sample_axes: tuple[int, ...] | None = None
    weights: Any = None
    label: str | None = None
    select: Any = None
    missing_value: Any = None
    feature_weights: Any = None
    use_coords: Any = False
    n_files: int = 1

    def __post_init__(self) -> None:
        if self.sample_dims is not None and self.sample_axes is not None:
            raise SettingError("Give `sample_dims` or `sample_axes`, not both.")
        if self.group is not None:
            object.__setattr__(self, "group", str(self.group).strip("/"))
        for option, convert in (("variables", str), ("sample_dims", str), ("sample_axes", _axis)):
            if (given := getattr(self, option)) is not None:
                several = isinstance(given, Iterable) and not isinstance(given, str)
                items = tuple(map(convert, given if several else [given]))
                _check_items(f"`{option}`", items)
                object.__setattr__(self, option, items)
        if isinstance(self.use_coords, Iterable):
            names = [self.use_coords] if isinstance(self.use_coords, str) else self.use_coords
            items = tuple(map(str, names))
            _check_items("`use_coords`", items)
            object.__setattr__(self, "use_coords", items)
        elif self.use_coords in (None, False, True):
            object.__setattr__(self, "use_coords", bool(self.use_coords))
        else:
            raise SettingError(f"`use_coords` takes True or names, not {self.use_coords!r}.")
        if self.select is not None:
            object.__setattr__(self, "select", conditions_of(self.select))
        if self.missing_value is not None:
            object.__setattr__(self, "missing_value", _marks(self.missing_value))
        if not isinstance(self.label, str | None):
            raise SettingError(
                f"`label` names a column or variable, but is of type {type(self.label).__name__}. "
                "To color a figure by an array, give that to report.plot_embedding."
            )
        roles = [("weights", self.weights_name), ("label", self.label)]
        for role, name in roles + [("coordinate", name) for name in self.coords_named]:
            if name in (self.variables or ()):
                raise SettingError(
                    f"{name!r} cannot be both the {role} and a feature; take it out of `variables`."
                )

    @property
    def weights_name(self) -> str | None:
        """The name of the weights, if they are part of the input."""
        return self.weights if isinstance(self.weights, str) else None

    @property
    def coords_named(self) -> tuple[str, ...]:
        """The names in `use_coords`."""
        return () if isinstance(self.use_coords, bool) else self.use_coords

    def record(self, by_feature: Floats | None) -> dict[str, Any]:
        """Return `select`, `missing_value` and the resulting feature weights as JSON values."""
        weights: Any = None if by_feature is None else by_feature.tolist()
        if weights and len(weights) > _MOST_WEIGHTS_SHOWN:
            weights = f"{len(weights):,} numbers with the digest {token(weights)}"
        return {
            "select": conditions_json(self.select) if self.select else None,
            "missing_value": list(self.missing_value) if self.missing_value else None,
            "feature_weights": weights,
            **({"use_coords": self.use_coords} if self.use_coords else {}),
        }


def _marks(given: Any) -> tuple[float, ...]:
    """Return the finite ones among some numbers: the others always mean missing."""
    try:
        items = np.ravel(list(given) if isinstance(given, set) else given).tolist()
        texts = [t for i in items for t in (i.split(",") if isinstance(i, str) else [i])]
        marks = {item if isinstance(item, int) else float(item) for item in texts}
    except (TypeError, ValueError):
        raise SettingError(f"`missing_value` takes one or more numbers, not {given!r}.") from None
    return tuple(
        sorted(int(m) if abs(m) < 2**53 and m == int(m) else m for m in filter(isfinite, marks))
    )


def _axis(value: Any) -> int:
    if not isinstance(value, Integral):
        raise SettingError(
            f"`sample_axes` takes integers, not {value!r}; for names, use `sample_dims`."
        )
    return int(value)


def _check_items(keyword: str, items: tuple[Any, ...]) -> None:
    if not items:
        raise SettingError(f"{keyword} is empty; name at least one, or leave it out.")
    item, count = Counter(items).most_common(1)[0]
    if count > 1:
        raise SettingError(f"{keyword} has {item!r} {count} times; give it once.")

"""The user's choice of what in an input is a sample, a feature and a weight."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from dspherelets.exceptions import SettingError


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
    """

    group: str | None = None
    variables: tuple[str, ...] | None = None
    sample_dims: tuple[str, ...] | None = None
    sample_axes: tuple[int, ...] | None = None
    weights: Any = None
    label: str | None = None

    def __post_init__(self) -> None:
        if self.sample_dims is not None and self.sample_axes is not None:
            raise SettingError("Give --sample-dims or --sample-axes, not both.")
        if self.group is not None:
            object.__setattr__(self, "group", str(self.group).strip("/"))
        for option, convert in (("variables", str), ("sample_dims", str), ("sample_axes", _axis)):
            if (given := getattr(self, option)) is not None:
                several = isinstance(given, Iterable) and not isinstance(given, str)
                items = tuple(map(convert, given if several else [given]))
                _check_items("--" + option.replace("_", "-"), items)
                object.__setattr__(self, option, items)
        if not isinstance(self.label, str | None):
            raise SettingError(
                f"label names a column or variable, but is of type {type(self.label).__name__}. "
                "To color a figure by an array, give that to report.plot_embedding."
            )
        for role, name in (("weights", self.weights_name), ("label", self.label)):
            if name in (self.variables or ()):
                raise SettingError(
                    f"{name!r} cannot be both the {role} and a feature; take it out of --variables."
                )

    @property
    def weights_name(self) -> str | None:
        """The name of the weights, if they are part of the input."""
        return self.weights if isinstance(self.weights, str) else None


def _axis(value: Any) -> int:
    if not isinstance(value, Integral):
        raise SettingError(
            f"--sample-axes takes integers, not {value!r}; for names, --sample-dims."
        )
    return int(value)


def _check_items(flag: str, items: tuple[Any, ...]) -> None:
    if not items:
        raise SettingError(f"{flag} is empty; name at least one, or leave it out.")
    item, count = Counter(items).most_common(1)[0]
    if count > 1:
        raise SettingError(f"{flag} has {item!r} {count} times; give it once.")

"""Pickles name a class by its public name alone, so that modules can move. This one must not."""

from collections.abc import Mapping
from typing import Any

import dspherelets
from dspherelets.arrays import Variable


def blank(name: str) -> Any:
    """Return an object of a public class, ready for its state."""
    return object.__new__(getattr(dspherelets, name))


def plain(groups: Mapping[str, Mapping[str, Variable]]) -> dict[str, Any]:
    """Return a result's tables with no class of this package in them."""
    return {
        group: {name: tuple(variable) for name, variable in table.items()}
        for group, table in groups.items()
    }


def tables(groups: Mapping[str, Any]) -> dict[str, dict[str, Variable]]:
    """Undo `plain`."""
    return {
        group: {name: Variable(*fields) for name, fields in table.items()}
        for group, table in groups.items()
    }


class ByPublicName:
    """Makes a public class's pickles independent of the module that defines it."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = type(self).__name__
        if getattr(dspherelets, name, None) is not type(self):  # A user's subclass.
            return super().__reduce_ex__(protocol)
        return blank, (name,), self.__getstate__()

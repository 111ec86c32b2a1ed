"""Pickles name a class by its public name alone, so that modules can move. This one must not."""

from typing import Any

import dspherelets


def blank(name: str) -> Any:
    """Return an object of a public class, ready for its state."""
    return object.__new__(getattr(dspherelets, name))


class ByPublicName:
    """Makes a public class's pickles independent of the module that defines it."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = type(self).__name__
        if getattr(dspherelets, name, None) is not type(self):  # A user's subclass.
            return super().__reduce_ex__(protocol)
        return blank, (name,), self.__getstate__()

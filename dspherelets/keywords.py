"""Share a function's `**keywords` out among the dataclasses that declare them."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any


def split_keywords(
    keywords: Mapping[str, Any], *declarations: Any, without: Collection[str] = ()
) -> list[Any]:
    """Return one instance of each dataclass, and refuse a keyword that none of them has.

    The fields named in `without` are refused too, and keep their defaults.
    """
    names = [[field.name for field in fields(cls) if field.init] for cls in declarations]
    known = [name for own in names for name in own if name not in without]
    for name in keywords:
        if name not in known:
            hints = [f" Did you mean {near!r}?" for near in get_close_matches(name, known, 1)]
            raise TypeError(f"There is an unexpected keyword argument {name!r}.{''.join(hints)}")
    return [
        cls(**{name: keywords[name] for name in own if name in keywords})
        for cls, own in zip(declarations, names, strict=True)
    ]

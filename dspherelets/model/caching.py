"""A cache of bounded size that is left behind when its owner is sent to a worker."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar

R = TypeVar("R")


class Recent(Generic[R]):
    """A function that remembers its last few results."""

    def __init__(self, function: Callable[..., R], size: int) -> None:
        self._made_from, self._cached = (function, size), lru_cache(size)(function)

    def __call__(self, *arguments: Any) -> R:
        return self._cached(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, self._made_from

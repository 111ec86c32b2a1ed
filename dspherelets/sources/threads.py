"""Open many files at once, which hides the delay of a remote store."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

#: The most files that are open at once.
MOST_OPEN = 16


def in_parallel(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Map on threads, and give up at the first item that fails."""
    pool = ThreadPoolExecutor(MOST_OPEN)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)

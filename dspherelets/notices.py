"""Warnings that stay with a result, whatever the logging settings are."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger(__name__)

_keep: ContextVar[Callable[[str], None] | None] = ContextVar("keep", default=None)
_said: ContextVar[frozenset[str]] = ContextVar("said", default=frozenset())


def warn(text: str) -> None:
    """Log a warning about the data or the result, and give it to the job that is running."""
    if _wording(text) in _said.get():
        return
    logger.warning("%s", text)
    if keep := _keep.get():
        keep(text)


@contextmanager
def kept_by(keep: Callable[[str], None]) -> Iterator[None]:
    """Call `keep` with each warning of this thread while inside."""
    token = _keep.set(keep)
    try:
        yield
    finally:
        _keep.reset(token)


@contextmanager
def not_repeating(said: Iterable[str]) -> Iterator[None]:
    """Drop, while inside, the warnings that differ from these in their numbers at most."""
    token = _said.set(frozenset(map(_wording, said)))
    try:
        yield
    finally:
        _said.reset(token)


def _wording(text: str) -> str:
    return re.sub(r"\d[\d,.e+-]*", "", text)

"""Warnings that stay with a result, whatever the logging settings are."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger(__name__)

_keep: ContextVar[Callable[[str], None] | None] = ContextVar("keep", default=None)


def warn(text: str) -> None:
    """Log a warning about the data or the result, and give it to the job that is running."""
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

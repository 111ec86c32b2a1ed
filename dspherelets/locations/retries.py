"""Try a request again when its fault may pass: a busy server, a lost connection, a timeout."""

import random
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import tenacity

from dspherelets.locations.credentials import without_secrets

T = TypeVar("T")

#: The seconds to wait before each further attempt.
PAUSES = (0.1, 0.5, 1.0, 2.0, 4.0, 8.0)
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_LONGEST_PAUSE = 60


class UnavailableError(Exception):
    """A fault has outlasted every attempt.

    It is no OSError, which fsspec would take for an absent file, until `remote_errors` makes one.
    """


def may_pass(error: BaseException | None) -> bool:
    """Say whether an error, or what caused it, is one that a later attempt may not meet."""
    lasting = (UnavailableError, ssl.SSLCertVerificationError, socket.gaierror)
    if error is None or isinstance(error, lasting) or isinstance(error.__cause__, lasting):
        return False
    broken: list[type[BaseException]] = [ConnectionError, TimeoutError]
    status = getattr(error, "status", None)
    if aiohttp := sys.modules.get("aiohttp"):
        broken += [aiohttp.ClientConnectionError, aiohttp.ClientPayloadError]
    if boto := sys.modules.get("botocore.exceptions"):
        broken += [boto.ConnectionError, boto.HTTPClientError]
        if isinstance(error, boto.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    is_passing = isinstance(error, tuple(broken)) or status in PASSING_STATUSES
    return is_passing or may_pass(error.__cause__)


async def retried(request: Callable[..., Awaitable[T]], *arguments: Any, **options: Any) -> T:
    """Return the answer to a request that is safe to repeat."""
    attempts = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(may_pass),
        stop=tenacity.stop_after_attempt(len(PAUSES) + 1),
        wait=_pause,
    )
    try:
        async for attempt in attempts:
            with attempt:
                answer = await request(*arguments, **options)
        return answer
    except tenacity.RetryError as failure:
        error = failure.last_attempt.exception()
        cause = without_secrets(str(error)) or type(error).__name__
        raise UnavailableError(
            f"The server failed {len(PAUSES) + 1} times in a row ({cause}). "
            "Run this again once it answers."
        ) from None


def _pause(state: tenacity.RetryCallState) -> float:
    """Return the seconds until the next attempt, which are at least those the server asks for."""
    headers = getattr(state.outcome and state.outcome.exception(), "headers", None) or {}
    asked = str(headers.get("Retry-After"))
    # Workers that were turned away together should not all come back together.
    pause = PAUSES[min(state.attempt_number, len(PAUSES)) - 1] * random.uniform(0.5, 1.5)
    return max(pause, min(int(asked), _LONGEST_PAUSE) if asked.isdigit() else 0)

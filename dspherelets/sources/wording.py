"""Phrases that messages about inputs share."""

from collections.abc import Iterable
from difflib import get_close_matches

from dspherelets.exceptions import InputError


def listed(items: Iterable[object], limit: int = 12) -> str:
    """Join the first `limit` items, and count the rest.

    >>> listed("abcd", limit=2)
    'a, b and 2 more'
    """
    texts = [" ".join(str(item).split()) for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest or "none"


def first_line(error: BaseException) -> str:
    """Return what a library's error says, in one line."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def not_found(kind: str, name: str, present: Iterable[str], keyword: str) -> InputError:
    """Return the error for a name that the input lacks."""
    names = list(present)
    lowered = {other.lower(): other for other in names}
    close = get_close_matches(name.lower(), lowered, n=1)
    keyword = keyword.strip("-`").replace("-", "_")
    advice = (
        f"Did you mean {lowered[close[0]]!r} in `{keyword}`?" if close else f"Check `{keyword}`."
    )
    return InputError(f"The input has no {kind} {name!r}; it has {listed(names)}. {advice}")

"""A name for an unread xarray variable that is the same in every run, so that a job can resume.

Dask's own name for it depends on the open file's handle and lock, which are new each time.
"""

import io
import pickle
from typing import Any

from xarray.backends import AbstractDataStore

from dspherelets.sources.inventory import local_file_token, token
from dspherelets.sources.origins import origins


class _Recipe(pickle.Pickler):
    """Spells out how a variable is indexed and decoded, and leaves out the open file."""

    def persistent_id(self, part: Any) -> str | None:
        is_file = isinstance(part, AbstractDataStore)
        return f"group {getattr(part, '_group', None)}" if is_file else None


def lasting_name(variable: Any, chunks: Any) -> str | None:
    """Return the name of the variable in these chunks, or None to leave the naming to Dask."""
    source = next(origins(variable._data), None)
    if not isinstance(source, str) or not (stamp := local_file_token(source)):
        return None
    try:
        _Recipe(recipe := io.BytesIO()).dump(variable)
    except (AttributeError, TypeError, pickle.PicklingError):
        return None  # Another library's backend may hold anything.
    return f"xarray-{token((stamp, recipe.getvalue(), chunks))}"

"""Import optional dependencies, naming the install command when one is absent."""

from importlib import import_module
from typing import Any

from dspherelets.exceptions import MissingExtraError


def require(module: str, extra: str) -> Any:
    """Return `module`, which the package's extra `extra` installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which is not installed. "
            f'Run: pip install "dspherelets[{extra}]"'
        ) from error

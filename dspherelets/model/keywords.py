"""The keywords that several of `Model`'s methods share, declared once."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from dspherelets import defaults

F = TypeVar("F", bound=Callable[..., Any])

CUT = dict.fromkeys(["level", "tolerance", "pieces", "max_error"])
KIND = {"kind": defaults.KIND}
SEARCH = {"search": defaults.SEARCH}
INPUT = dict.fromkeys(
    [
        "group",
        "variables",
        "sample_dims",
        "sample_axes",
        "select",
        "missing_value",
        "storage_options",
    ]
)


def takes(*groups: Mapping[str, Any]) -> Callable[[F], F]:
    """Spell out a method's `**keywords`: it gets all of these, and refuses any other."""

    def decorate(method: F) -> F:
        signature, only = inspect.signature(method), inspect.Parameter.KEYWORD_ONLY
        *own, _ = signature.parameters.values()
        shared = {name: default for group in groups for name, default in group.items()}
        added = [inspect.Parameter(name, only, default=value) for name, value in shared.items()]
        signature = signature.replace(parameters=own + added)

        @functools.wraps(method)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            signature.bind(*arguments, **keywords)
            return method(*arguments, **(shared | keywords))

        checked.__signature__ = signature  # type: ignore[attr-defined]
        return cast(F, checked)

    return decorate

"""What the examples in docstrings take for granted."""

import doctest
from functools import cache

import numpy as np
import pytest

import dspherelets


@cache
def _made_by_example_of(owner):
    names = {"np": np, "dspherelets": dspherelets}
    for example in doctest.DocTestParser().get_examples(owner.__doc__):
        exec(example.source, names)
    return names


@pytest.fixture(autouse=True)
def _example_names(request):
    """Give each example `np` and `dspherelets`, and what the examples that it builds on made."""
    if not isinstance(request.node, pytest.DoctestItem):
        return
    *_, parent, _ = request.node.name.split(".")
    names = {"np": np, "dspherelets": dspherelets}
    if parent in dir(dspherelets) and isinstance(owner := getattr(dspherelets, parent), type):
        names |= _made_by_example_of(owner)
    elif request.node.name.startswith("dspherelets.report."):
        names |= _made_by_example_of(dspherelets.Model)
    request.node.dtest.globs.update(names)

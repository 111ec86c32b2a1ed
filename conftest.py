"""What the examples in docstrings take for granted."""

import numpy as np
import pytest

import dspherelets


@pytest.fixture(scope="session")
def example_model():
    X = dspherelets.datasets.circle(4000, noise=0.02)
    return dspherelets.fit(X, "memory://ring.zarr", manifold_dim=1, max_depth=5)


@pytest.fixture(autouse=True)
def _example_names(request):
    if isinstance(request.node, pytest.DoctestItem) and ".Model." in request.node.name:
        names = {
            "np": np,
            "dspherelets": dspherelets,
            "ring": request.getfixturevalue("example_model"),
        }
        request.getfixturevalue("doctest_namespace").update(names)

"""A kind of piece that this one file adds works in fits, stores, commands and the report."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dspherelets
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.pieces.family import Family
from dspherelets.geometry.pieces.registry import FAMILIES
from tests.support import run

X = dspherelets.datasets.torus(2000, noise=0.02)


class Dots(Family):
    """One point in every cell: the mean of its rows."""

    kinds = ("dot",)
    variables = {"dot": ("feature", "the point")}  # noqa: RUF012

    def coefficients(self, manifold_dim):
        return 1

    def sums_shape(self, manifold_dim, n_features):
        return (n_features,)

    def add(self, sums, rows, cells):
        order, start, leaves, roles = (
            getattr(rows.groups, name) for name in ("order", "start", "leaf", "role")
        )
        for group, (node, role) in enumerate(zip(leaves, roles, strict=True)):
            while node >= 0 and role == TRAINING:
                sums[node] += rows.X[order[start[group] : start[group + 1]]].sum(axis=0)
                node = cells.frames.parent[node]

    def solve(self, sums, cells, spread):
        return {"dot": sums / cells.weight[:, None]}

    def project(self, frames, pieces, X, node, out, residual):
        own = node >= 0
        out[own] = pieces["dot"][node[own]]
        residual[own] = np.linalg.norm(X - out, axis=1)[own]

    def encode(self, frames, pieces, X, node, out):
        out[node >= 0] = 0

    def decode(self, frames, pieces, t, node, out):
        out[node >= 0] = pieces["dot"][node[node >= 0]]


@pytest.fixture
def store(tmp_path):
    FAMILIES.append(Dots())
    try:
        dspherelets.fit(X, tmp_path / "fit.zarr", manifold_dim=2, max_depth=3, kinds=["dot"])
        yield tmp_path / "fit.zarr"
    finally:
        FAMILIES.pop()


def test_its_errors_are_the_variances_of_the_cells(store):
    model = dspherelets.load(store)
    assert_allclose(model.errors.train_mse.sel(kind="dot"), model.errors.diameter**2 / 4)
    means = model.nodes.origin.values[model.assign(X, level=2)]
    assert_allclose(model.project(X, level=2, kind="dot"), means)
    assert_allclose(model.decode(*model.encode(X, level=2, kind="dot"), kind="dot"), means)


def test_the_commands_show_it(store, tmp_path):
    assert "dot" in run("info", store).stdout
    assert run("report", store, tmp_path / "page.html").exit_code == 0
    assert ">dot<" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_release_without_it_still_opens_the_store(store):
    FAMILIES[-1] = FAMILIES[0]
    model = dspherelets.load(store)
    assert model.project(X).shape == X.shape
    with pytest.raises(dspherelets.StoreError, match="dot"):
        model.project(X, kind="dot")

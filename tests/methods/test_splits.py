import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from dspherelets.fitting.settings import SPLITS


@pytest.mark.parametrize("split", SPLITS)
def test_every_split_gives_the_same_table_store_and_projection(split, tmp_path):
    X = datasets.swiss_roll(2000, noise=0.01)
    options = {"manifold_dim": 2, "split": split, "max_depth": 5, "holdout": 0}
    dspherelets.fit(X, tmp_path / "fit.zarr", **options)
    model = dspherelets.load(tmp_path / "fit.zarr")
    for level in model.errors.level.values:
        cells, errors = model.assign(X, level=level), model.errors.sel(level=level)
        members = [X[cells == cell] for cell in np.unique(cells)]
        off_planes = sum(np.linalg.svdvals(C - C.mean(axis=0))[-1] ** 2 for C in members)
        assert len(members) == errors.pieces
        assert_allclose(errors.train_mse.sel(kind="pca"), off_planes / len(X))

    new = datasets.swiss_roll(500, random_state=1)
    fine, coarse = (np.sum((model.project(new, level=j) - new) ** 2) for j in (model.depth, 0))
    assert fine < coarse / 5
    chunked = dspherelets.fit(da.from_array(X, chunks=(301, 2)), **options)
    assert_array_equal(chunked.assign(new, level=2), model.assign(new, level=2))


def first_level_on_one_sheet(X, split):
    angle = pd.Series(np.hypot(X[:, 0], X[:, -1]))
    model = dspherelets.fit(X, manifold_dim=X.shape[1] - 1, split=split, max_depth=7, holdout=0)
    for level in range(model.depth + 1):
        cells = angle.groupby(model.assign(X, level=level))
        if (cells.max() - cells.min()).max() < 2 * np.pi:
            return level
    return np.inf


@pytest.mark.parametrize("shape", ["spiral", "roll"])
def test_metis_cells_stay_on_one_sheet_at_coarser_levels(shape):
    t = np.random.default_rng(0).uniform(2 * np.pi, 22 * np.pi, 10_000)
    X = np.c_[t * np.cos(t), t * np.sin(t)] if shape == "spiral" else datasets.swiss_roll(4000)
    hyperplanes = min(first_level_on_one_sheet(X, split) for split in ("two-means", "pca", "cube"))
    assert first_level_on_one_sheet(X, "metis") <= min(hyperplanes - 2, 5)

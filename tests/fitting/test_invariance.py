"""Results do not depend on how the work is cut up, and move with the data."""

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dspherelets
from dspherelets import datasets
from tests import oracle

# More rows than the sample holds, so that the sample's own invariance is tested.
LARGE = oracle.embedded(datasets.swiss_roll(80_000), 4, noise=0.1)
SMALL = LARGE[:3000]


def fit(source, **options):
    return dspherelets.fit(source, manifold_dim=2, max_depth=5, **options)


@pytest.fixture(scope="module")
def large():
    return fit(LARGE)


def assert_same_fit(model, expected, X):
    assert_array_equal(model.assign(X, level=5), expected.assign(X, level=5))
    xr.testing.assert_allclose(model.errors, expected.errors, rtol=1e-9, atol=0)


@given(rows=st.integers(3000, 90_000), columns=st.integers(1, 4), threads=st.integers(1, 4))
def test_chunking_and_threads(large, rows, columns, threads):
    array = zarr.create_array({}, data=LARGE, chunks=(rows, columns), compressors=None)
    with dask.config.set(num_workers=threads):
        assert_same_fit(fit(array), large, LARGE)


@given(edges=st.sets(st.integers(1, len(LARGE) - 1), max_size=5))
def test_ragged_chunks(large, edges):
    chunks = tuple(np.diff([0, *sorted(edges), len(LARGE)]).tolist())
    assert_same_fit(fit(dask.array.from_array(LARGE, (chunks, (1, 3)))), large, LARGE)


@pytest.mark.parametrize("chunks", [(20, 7, 33, 4), (1, 40, 100, 2), (20, 40, 1, 4)])
def test_a_grid_of_samples_gives_the_fit_of_its_rows(large, chunks):
    grid = zarr.create_array({}, data=LARGE.reshape(20, 40, 100, 4), chunks=chunks)
    xr.testing.assert_allclose(fit(grid, sample_axes=[0, 1, 2]).errors, large.errors, rtol=1e-9)


@pytest.mark.parametrize("options", [{"memory_limit": "2GB"}, {"checkpoint_rows": 7001}])
def test_memory_and_checkpoints(large, options):
    assert_same_fit(fit(LARGE, **options), large, LARGE)


@pytest.mark.cluster
def test_an_active_client(large, tmp_path):
    with dspherelets.start_cluster(workers=2, processes=True) as client:
        assert_same_fit(fit(LARGE, store=tmp_path / "out.zarr"), large, LARGE)
        persisted = dask.array.from_array(LARGE, (9000, 2)).persist()
        assert_same_fit(fit(persisted), large, LARGE)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) > 50


@pytest.mark.parametrize("split", ["two-means", "pca"])
@given(seed=st.integers(0, 100), exponent=st.integers(-20, 20))
def test_rotation_and_scaling(split, seed, exponent):
    scale = 10.0**exponent
    moved = SMALL @ oracle.rotation(4, seed) * scale
    model, expected = fit(moved, split=split), fit(SMALL, split=split)
    assert_array_equal(model.assign(moved, level=5), expected.assign(SMALL, level=5))
    assert_allclose(model.errors.test_mse, expected.errors.test_mse * scale**2, rtol=1e-8)


@given(offset=st.lists(st.sampled_from([-1e8, 0.0, 1e8]), min_size=4, max_size=4))
def test_an_offset_of_1e8(offset):
    far = SMALL + offset
    model, expected = fit(far), fit(far - offset)
    assert_array_equal(model.assign(far, level=5), expected.assign(far - offset, level=5))
    assert_allclose(model.errors.train_mse, expected.errors.train_mse, rtol=1e-6)
    assert_allclose(model.project(far) - offset, expected.project(far - offset), atol=1e-5)


def test_rows_on_a_lattice_never_lie_on_a_split():
    lattice = np.indices((31, 31, 3)).reshape(3, -1).T * [1.0, 0.7, 0.1]
    for split in ("two-means", "pca", "cube"):
        nodes = fit(lattice, split=split, holdout=0).nodes
        scores = lattice @ nodes.split_normal[0].values
        assert np.abs(scores - nodes.split_threshold[0].item()).min() > 1e-6


def test_the_seed_chooses_the_holdout():
    first, again, other = (fit(SMALL, random_state=seed).sample.position for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from dspherelets import InputError, SettingError, datasets, embed
from dspherelets.methods import embed as embedding


def accuracy(Y, labels):
    return np.mean(KNeighborsClassifier(10).fit(Y, labels).predict(None) == labels)


@pytest.mark.parametrize(("n_components", "unit"), [(1, 1.0), (2, 1e-12), (3, 1e12)])
def test_iris_keeps_its_neighbours_in_any_units(n_components, unit):
    X, species = load_iris(return_X_y=True)
    Y = embed(X * unit, n_components=n_components)
    assert Y.shape == (150, n_components)
    assert trustworthiness(X, Y, n_neighbors=10) > 0.95
    assert accuracy(Y, species) > 0.9


def test_rows_beyond_the_reference_join_their_ring_in_any_chunks():
    ring = np.arange(3000) % 2
    X = datasets.circle(3000, noise=0.02) * (1 + ring[:, None])
    options = {"reference_size": 200, "n_neighbors": 10, "perplexity": 10}
    Y = embed(X, **options)
    assert accuracy(Y, ring) > 0.99
    assert len(np.unique(Y, axis=0)) > 2900
    assert_allclose(embed(da.from_array(X, chunks=(701, 1)), **options), Y, atol=1e-5)


def test_a_labelled_input_gives_labelled_coordinates():
    X = datasets.spiral(20)
    data = xr.DataArray(X, {"time": np.arange(20) + 5}, ("time", "axis"))
    expected = xr.DataArray(embed(X), {"time": data.time}, ("time", "component"))
    xr.testing.assert_equal(embed(data), expected)


def test_few_rows_lower_the_perplexity(caplog):
    X = np.tile(datasets.spiral(10), (2, 1))
    X[19] = np.nan
    Y = embed(X)
    assert "With 10 distinct rows, perplexity is lowered to 3" in caplog.text
    assert_array_equal(Y[:9], Y[10:19])
    assert np.isfinite(Y[:19]).all()
    assert np.isnan(Y[19]).all()


def test_a_resumed_job_keeps_its_layout(tmp_path, monkeypatch):
    X, store = datasets.spiral(40), tmp_path / "out.zarr"

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dspherelets.methods.reference.write_rows", stop)
        embed(X, store)
    expected = embed(X)
    monkeypatch.setattr(embedding, "lay_out", lambda *_: pytest.fail("t-SNE ran again"))
    assert_array_equal(embed(X, store).embedding, expected)


def test_what_cannot_be_embedded_is_refused():
    with pytest.raises(InputError, match="4 distinct rows, and there are 1"):
        embed(np.ones((50, 3)))
    with pytest.raises(SettingError, match=r"n_components is 4 .* from 1 to 3"):
        embed(datasets.spiral(50), n_components=4)
    with pytest.raises(SettingError, match="`label` names a column"):
        embed(datasets.spiral(50), label=np.arange(50))

"""AnnData in every container, older layouts of it and of OME-Zarr, and plain HDF5."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

from dspherelets import InputError
from tests.sources.reading import curve, opened, rows_of, whole

X = curve(40)
GENES, CELLS = list("abcdef"), [f"cell {n}" for n in range(40)]
MATRICES = {"dense": np.array, "csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}
pytestmark = pytest.mark.filterwarnings("ignore:::anndata")


def cells(kind="csr"):
    obs = pd.DataFrame({"size": np.arange(1.0, 41), "type": pd.Categorical(["B", "T"] * 20)})
    obs.index = pd.Index(CELLS, object)
    obs["type"] = obs["type"].cat.set_categories(pd.Index(["B", "T"], object))
    var = pd.DataFrame(index=pd.Index(GENES, object))
    return anndata.AnnData(MATRICES[kind](X), obs, var, obsm={"X_pca": X[:, :3]})


def containers(data, folder):
    data.write_h5ad(folder / "cells.h5ad", compression="gzip")
    data.write_zarr(folder / "cells.zarr")
    backed = anndata.read_h5ad(folder / "cells.h5ad", backed="r")
    return [data, backed, folder / "cells.h5ad", folder / "cells.zarr"]


@pytest.mark.parametrize("kind", MATRICES)
def test_every_container_gives_the_same_cells(tmp_path, kind):
    for given in containers(cells(kind), tmp_path):
        source = opened(given, variables=["X"], weights="size", label="type")
        assert_array_equal(rows_of(source), X)
        assert_array_equal(source.read(whole(source)).weights, range(1, 41))
        assert source.layout.feature_names() == GENES
        assert list(source.coords()["obs"].values) == CELLS
        assert list(source.coords()["type"].values) == ["B", "T"] * 20
        assert_array_equal(rows_of(opened(given, variables=["obsm/X_pca"])), X[:, :3])
        chosen = opened(given, variables=["X"], select={"type": "T"})
        assert_array_equal(rows_of(chosen), X[1::2])


@pytest.mark.parametrize("kind", ["csr", "csc"])
def test_a_part_of_a_store_is_read_by_its_path_or_its_group(tmp_path, kind):
    cells(kind).write_zarr(store := tmp_path / "cells.zarr")
    with pytest.raises(InputError, match=r"X \(obs: 40, var: 6\), obsm/X_pca"):
        opened(store)
    assert_array_equal(rows_of(opened(store / "X")), X)
    embedding = opened(store, group="obsm")
    assert_array_equal(rows_of(embedding), X[:, :3])
    assert list(embedding.coords()["obs"].values) == CELLS


def test_genes_are_matched_by_name_and_raw_counts_keep_their_own(tmp_path):
    fit = opened(cells(), variables=["X"]).layout
    new = cells()
    new.raw = new.copy()
    for given in containers(new[:, ::-1].copy(), tmp_path):
        assert_array_equal(rows_of(opened(given, fit)), X)
        raw = opened(given, variables=["raw/X"])
        assert_array_equal(rows_of(raw), X)
        assert raw.layout.feature_names() == GENES


def test_genes_that_the_fit_did_not_use_are_ignored(tmp_path):
    fit = opened(cells()[:, ["e", "a", "c"]].copy(), variables=["X"]).layout
    for given in containers(cells(), tmp_path):
        assert_array_equal(rows_of(opened(given, fit)), X[:, [4, 0, 2]])
    with pytest.raises(InputError, match="lacks e"):
        opened(cells()[:, :4].copy(), fit)


def test_categories_that_are_numbers_stay_numbers(tmp_path):
    data = cells()
    data.obs["day"] = pd.Categorical(np.resize([1, 3, 7, 14, None], 40).tolist())
    data.obs["dose"] = pd.array([None, *range(39)], "Int64")
    stored = containers(data, tmp_path)
    for given in [*stored, anndata.experimental.read_lazy(stored[-1])]:
        source = opened(given, variables=["X"], select={"day": slice(1, 3)}, label="dose")
        assert_array_equal(rows_of(source), X[np.arange(40) % 5 < 2])
        assert_array_equal(source.coords()["day"].values, [1, 3] * 8)
        assert_array_equal(source.coords()["dose"].values[:3], [np.nan, 0, 4])


def test_the_columns_of_a_frame_in_obsm_are_matched_by_name(tmp_path):
    data = cells()
    frame = pd.DataFrame(X, data.obs_names, pd.Index(list("uvwxyz"), object))
    data.obsm["protein"] = frame
    fit = opened(data, variables=["obsm/protein"]).layout
    data.obsm["protein"] = frame.iloc[:, ::-1]
    for given in containers(data, tmp_path):
        source = opened(given, fit)
        assert_array_equal(rows_of(source), X)
        assert source.layout.feature_names() == list("uvwxyz")


@pytest.mark.parametrize("kind", MATRICES)
def test_a_view_gives_its_own_cells_and_a_backed_one_is_not_loaded(tmp_path, kind):
    for given in containers(cells(kind), tmp_path)[:2]:
        for rows, columns in [
            (X[:, 0] > 99, slice(None)),
            (slice(5, 30), [4, 1]),
            ([7, 2, 9], slice(3)),
        ]:
            source = opened(given[rows, columns], variables=["X"])
            assert_array_equal(rows_of(source), X[rows][:, columns])
            assert not (given.isbacked and source.in_memory)


@pytest.mark.parametrize("kind", ["csr", "csc"])
def test_the_layout_of_anndata_0_6(tmp_path, kind):
    matrix = MATRICES[kind](X)
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        group = file.create_group("X")
        group.attrs.update(h5sparse_format=kind, h5sparse_shape=X.shape)
        group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
        file["obs"] = np.array(
            [(c, n % 2) for n, c in enumerate(CELLS)], [("index", "S9"), ("type", "i1")]
        )
        file["var"] = np.array([(gene,) for gene in GENES], [("index", "S1")])
        file["obsm"] = np.array([(row[:3],) for row in X], [("X_pca", "f4", 3)])
        file["uns/type_categories"] = np.array(["B", "T"], "S1")
    source = opened(tmp_path / "old.h5ad", variables=["X"], label="type")
    assert_array_equal(rows_of(source), X)
    assert source.layout.feature_names() == GENES
    assert list(source.coords()["type"].values) == ["B", "T"] * 20
    assert_array_equal(rows_of(opened(tmp_path / "old.h5ad", variables=["obsm/X_pca"])), X[:, :3])


def test_a_damaged_h5ad_file_is_refused(tmp_path):
    path = tmp_path / "cells.h5ad"
    cells().write_h5ad(path)
    with h5py.File(path, "r+") as file:
        file["X/indices"][3] = 6
    with pytest.raises(InputError, match="sparse matrix is damaged"):
        rows_of(opened(path, variables=["X"]))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        opened(path)


def test_a_plain_hdf5_file_and_its_open_dataset(tmp_path):
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["run/values"] = X
        file["run/values"].attrs["missing_value"] = 0.0
    expected = np.where(X == 0, np.nan, X)
    assert_array_equal(rows_of(opened(tmp_path / "plain.h5")), expected)
    with h5py.File(tmp_path / "plain.h5") as file:
        source = opened(file["run/values"])
        assert not source.in_memory
        assert_array_equal(rows_of(source), expected)


@pytest.mark.parametrize("axes", [{}, {"axes": list("tczyx")}], ids=["0.2", "0.3"])
@pytest.mark.parametrize("inner", ["", "0"], ids=["alone", "bioformats2raw"])
def test_older_images_have_pixels_as_rows_and_channels_by_name(tmp_path, axes, inner):
    def save(name, order):
        root = zarr.open_group(tmp_path / name, mode="w", zarr_format=2)
        if inner:
            root.attrs["bioformats2raw.layout"] = 3
            root.create_group("OME")
        image = root.create_group(inner) if inner else root
        image.attrs["multiscales"] = [{"datasets": [{"path": "0"}, {"path": "1"}], **axes}]
        image.attrs["omero"] = {"channels": [{"label": name} for name in GENES[order]]}
        image["0"] = X.T[order].reshape(1, 6, 1, 5, 8)
        image["1"] = np.zeros((1, 6, 1, 3, 4))
        return tmp_path / name

    fit = opened(save("fit", np.s_[:]))
    assert_array_equal(rows_of(fit), X)
    assert_array_equal(rows_of(opened(save("new", np.s_[::-1]), fit.layout)), X)


@pytest.mark.parametrize("form", ["object", "h5ad", "zarr"])
def test_a_column_of_var_weighs_the_features(tmp_path, form):
    genes = pd.DataFrame({"fw": [1.0, 2, 3]}, index=list("abc"))
    data = anndata.AnnData(np.arange(30.0).reshape(10, 3), var=genes)
    if form != "object":
        getattr(data, f"write_{form}")(path := tmp_path / f"a.{form}")
        data = path
    source = opened(data, variables="X", feature_weights="fw")
    assert source.feature_weights.tolist() == [1, 2, 3]

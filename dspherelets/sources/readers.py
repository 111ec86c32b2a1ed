"""The table of readers: how each kind of input is recognised, and the module that reads it.

A reader's module is imported when it is first needed, and has one or more of these functions:

read_file(system, path, selection, like), read_object(data, selection, like)
    Describe the input as `Contents`, whose arrays read a box when they are indexed.
like_object(data, source, values, *, per_row, inner)
    Give results back in the container of `data`, if the entry `gives` its own.
"""

import sys
from collections.abc import Container
from importlib import import_module
from typing import Any, Literal, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dspherelets.exceptions import InputError


class Reader(NamedTuple):
    """One kind of input.

    Attributes
    ----------
    starts
        The bytes with which such a file may start.
    suffixes
        They pick files from a folder, decide between readers of the same `starts`, and stand in
        for `starts` where a format has none.
    marks
        Paths inside a folder, any of which shows that the folder is one such input.
    classes, attribute
        The classes of such objects, or an attribute that they all have.
    gives
        What results come in: an xarray DataArray, a plain array, or what `like_object` makes.
    refusal
        Instead of a module: what to do with a file that has one of the suffixes or marks.
    """

    name: str
    module: str = ""
    starts: tuple[bytes, ...] = ()
    suffixes: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    attribute: str = ""
    gives: Literal["labelled", "array", "own"] = "labelled"
    refusal: str = ""

    def load(self) -> Any:
        """Return the module."""
        return import_module(f"{__package__}.{self.module}")


ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_HDF5 = b"\x89HDF"
_XARRAY = "objects.xarray_objects"

ZARR = Reader("Zarr", "formats.zarr_stores", (b"PK\x03\x04",), (".zarr.zip",), ZARR_MARKS)
PARQUET = Reader("Parquet", "formats.parquet", (b"PAR1",), (".parquet", ".parq", ".pq"))
TEXT = Reader("CSV", "formats.text", suffixes=(".csv", ".tsv"))
PANDAS = Reader(
    "pandas DataFrame", "objects.dataframes", classes=("pandas.DataFrame",), gives="own"
)
#: The first entry that fits is taken. A file that fits none is taken for text.
READERS = (
    ZARR,
    Reader(
        "an Icechunk repository",
        marks=("refs/branch.main",),
        refusal="A path names no version of it, so open one in Python and pass "
        'zarr.open_group(repository.readonly_session("main").store, mode="r")',
    ),
    Reader(
        "NetCDF",
        "formats.netcdf",
        (_HDF5, b"CDF\x01", b"CDF\x02", b"CDF\x05"),
        (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5"),
    ),
    Reader("h5ad", "formats.anndata", (_HDF5,), (".h5ad",)),
    Reader(".npy", "formats.npy", (b"\x93NUMPY",), (".npy",)),
    PARQUET,
    Reader("Delta", "formats.delta", marks=("_delta_log",)),
    Reader("LAS", "formats.las", (b"LASF",), (".las", ".laz")),
    Reader("PLY", "formats.ply", (b"ply\n", b"ply\r"), (".ply",)),
    Reader("PCD", "formats.pcd", (b"# .PCD", b"VERSION .", b"VERSION 0."), (".pcd",)),
    TEXT,
    Reader("an E57 scan", suffixes=(".e57",), refusal="Convert it to LAS or PLY"),
    Reader(
        "a mesh or a scan",
        suffixes=(".obj", ".off", ".stl", ".vtk", ".ptx"),
        refusal="Convert it to PLY",
    ),
    Reader(
        "a compressed array",
        suffixes=(
            ".nc.gz",
            ".nc.bz2",
            ".npy.gz",
            ".h5.gz",
            ".h5ad.gz",
            ".zarr.tar",
            ".zarr.tar.gz",
        ),
        refusal="Unpack it first",
    ),
    Reader(
        "a raster or a GRIB file",
        suffixes=(".tif", ".tiff", ".grib", ".grib2", ".grb", ".grb2"),
        refusal="Open it with xarray and pass that, or convert it to NetCDF",
    ),
    Reader("a workbook", suffixes=(".xlsx", ".xls", ".ods"), refusal="Save the sheet as CSV"),
    Reader(
        "an archive of arrays",
        suffixes=(".npz",),
        refusal="Save the one that you want with numpy.save",
    ),
    Reader("Zarr array", "formats.zarr_stores", classes=("zarr.Array",)),
    Reader("Zarr group", "formats.zarr_stores", classes=("zarr.Group",)),
    Reader("xarray DataArray", _XARRAY, classes=("xarray.DataArray",), gives="own"),
    Reader("xarray Dataset", _XARRAY, classes=("xarray.Dataset",), gives="own"),
    Reader("xarray DataTree", _XARRAY, classes=("xarray.DataTree",), gives="own"),
    PANDAS,
    Reader(
        "Dask DataFrame", "objects.dataframes", classes=("dask.dataframe.DataFrame",), gives="own"
    ),
    Reader("AnnData", "objects.anndata_objects", classes=("anndata.AnnData",), gives="array"),
    Reader("NetCDF variable", "formats.netcdf", classes=("netCDF4.Variable",)),
    Reader("Dask array", "objects.plain_arrays", classes=("dask.array.Array",), gives="array"),
    Reader(
        "NumPy array",
        "objects.plain_arrays",
        classes=("builtins.list", "builtins.tuple"),
        attribute="__array__",
        gives="array",
    ),
    Reader("SciPy sparse matrix", "formats.sparse", attribute="tocsr", gives="array"),
)
FORMATS = ", ".join(r.name for r in READERS if r.module and (r.suffixes or r.marks))


def reader_of_object(data: Any) -> Reader:
    """Return the reader of a Python object."""
    for reader in READERS:
        # An object's library is imported already, and importing the others would take seconds.
        names = (name.rpartition(".") for name in reader.classes)
        classes = tuple(getattr(sys.modules.get(library), cls, ()) for library, _, cls in names)
        if isinstance(data, classes) or (reader.attribute and hasattr(data, reader.attribute)):
            return reader
    raise InputError(
        f"Cannot read a {type(data).__name__}. Pass a path, a URL, or a NumPy, Dask, Zarr, "
        "xarray, pandas or AnnData object, or a list of them."
    )


def reader_of_path(system: AbstractFileSystem, path: str, name: str) -> Reader | None:
    """Return the reader of a file or store, by its content, or None for any other folder."""
    # Asked first, since a web server answers for a folder as for a file, or not at all.
    if is_zarr_folder(system, path):
        return ZARR
    try:
        is_folder = system.info(path)["type"] == "directory"
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(f"The input {name} does not exist.") from None
    if not is_folder:
        return reader_of_file(system, path, name)
    return reader_of_folder(system, path)


def reader_of_folder(
    system: AbstractFileSystem, path: str, names: Container[str] | None = None
) -> Reader | None:
    """Return the reader of a folder that is one store. The `names` in it spare requests."""
    for reader in READERS:
        marks = (mark for mark in reader.marks if names is None or mark.split("/")[0] in names)
        if any(system.exists(f"{path}/{mark}") for mark in marks):
            if reader.refusal:
                raise InputError(f"The input is {reader.name}. {reader.refusal}.")
            return reader
    return None


def reader_of_file(system: AbstractFileSystem, path: str, name: str) -> Reader:
    """Return the reader of what is known to be a file."""
    named = reader_of_suffix(name)
    if named and named.refusal:
        raise InputError(f"{name} is {named.name}. {named.refusal}: dspherelets reads {FORMATS}.")
    with system.open(path, "rb", block_size=2**12) as file:
        start = file.read(16)
    fitting = [reader for reader in READERS if start.startswith(reader.starts)]
    if named and (named in fitting or not (fitting or named.starts)):
        return named
    return next(iter(fitting), TEXT)


def reader_of_suffix(name: str) -> Reader | None:
    """Return the reader that a file's name suggests."""
    return next((reader for reader in READERS if name.lower().endswith(reader.suffixes)), None)


def is_zarr_folder(system: AbstractFileSystem, path: str) -> bool:
    """Say whether a path is a Zarr store that is not zipped."""
    has_query = "?" in path and not isinstance(system, LocalFileSystem)
    folder = f"{path}/" if path else ""  # A set of references has no name for its root.
    return not has_query and any(system.isfile(folder + mark) for mark in ZARR_MARKS)

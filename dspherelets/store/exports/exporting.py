"""The table of writers, and what surrounds any of them.

A writer is a function (rows, path) that writes `StoredRows` to a local file. If its entry is a
`cloud`, it is given the rows' `Points` as well.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dspherelets.exceptions import SettingError, StoreError
from dspherelets.locations.paths import (
    Location,
    Options,
    filesystem,
    local_path,
    public_name,
    remote_errors,
)
from dspherelets.notices import warn
from dspherelets.store.exports.clouds import find_points, recorded_inputs
from dspherelets.store.exports.rows import StoredRows
from dspherelets.store.folder import Folder
from dspherelets.store.header import check_same_job
from dspherelets.store.single_files import check_target


class Writer(NamedTuple):
    """One format. Its module is imported when it is needed."""

    module: str
    function: str
    cloud: bool = False


WRITERS = {
    ".csv": Writer("tables", "write_csv"),
    ".parquet": Writer("tables", "write_parquet"),
    ".nc": Writer("netcdf", "write_netcdf"),
    ".ply": Writer("ply", "write_ply", cloud=True),
    ".las": Writer("las", "write_las", cloud=True),
    ".laz": Writer("las", "write_laz", cloud=True),
}


def export(
    store: Location,
    output: Location,
    *,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[Location] = (),
    position: str | None = None,
    overwrite: bool = False,
    storage_options: Options = None,
    output_storage_options: Options = None,
) -> StoredRows:
    """Write the per-row outputs of a result in the format of `output`'s suffix, and return them.

    The keywords are the flags of `dspherelets export`.
    """
    name = public_name(output)
    writer = WRITERS.get(PurePosixPath(name).suffix.lower())
    if writer is None:
        raise SettingError(f"The suffix of {name} chooses the format: one of {', '.join(WRITERS)}.")
    if not writer.cloud and (inputs or position):
        raise SettingError("`input` and `position` place the points of a PLY, LAS or LAZ file.")
    write = getattr(import_module(f"{__package__}.{writer.module}"), writer.function)
    folder = Folder(store, storage_options)
    rows = StoredRows(folder, outputs)
    options = storage_options if output_storage_options is None else output_storage_options
    kept = [folder.name, *recorded_inputs(rows.header), *map(public_name, inputs)]
    _check_free(output, kept, overwrite, options)
    pattern = rows.header["input"]["name"]
    if fnmatchcase(name, pattern) or name.startswith(f"{pattern}/"):
        warn(f"{name} lies among the files of {pattern}, so a later fit of those may read it too.")
    points = [find_points(rows, inputs, position, storage_options)] if writer.cloud else []
    with _whole_file(output, options) as path:
        write(rows, path, *points)
        check_same_job(folder, rows.header["job"])
    return rows


def _check_free(output: Location, kept: list[str], overwrite: bool, options: Options) -> None:
    name = public_name(output)
    check_target(output, b"", kept, overwrite=True, storage_options=options)
    system, path = filesystem(output, options)
    with remote_errors(name):
        if not overwrite and system.exists(path):
            raise StoreError(f"{name} exists. Choose another name, or pass `overwrite=True`.")


@contextmanager
def _whole_file(target: Location, storage_options: Options) -> Iterator[Path]:
    """Yield a local path to write to, whose file then replaces `target`.

    Most formats go back to their header at the end, which an object store does not allow.
    """
    local = local_path(target)
    if local:
        local.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", local and local.parent) as folder:
        path = Path(folder, "export")
        yield path
        if local:
            path.replace(local)
        else:
            system, inner = filesystem(target, storage_options)
            with remote_errors(public_name(target)):
                system.put_file(str(path), inner)

"""The table of writers, and what surrounds any of them.

A writer is a function (rows, path) that writes `StoredRows` to a local file. If its entry is a
`cloud`, it is given the rows' `Points` as well.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dspherelets import checks
from dspherelets.arrays import Box, Each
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
from dspherelets.sources.inventory import token
from dspherelets.store.exports.clouds import Points
from dspherelets.store.exports.inputs import find_points
from dspherelets.store.exports.rows import StoredRows
from dspherelets.store.exports.tiles import tiles_of
from dspherelets.store.folder import Folder
from dspherelets.store.header import check_same_job
from dspherelets.store.single_files import check_target, inputs_of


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


class Exported(NamedTuple):
    """What was written."""

    rows: StoredRows
    files: list[str]


@dataclass(frozen=True)
class _Export:
    """Writes one file. It goes to the workers."""

    suffix: str
    rows: StoredRows
    points: Points | None
    storage_options: Options

    def __call__(self, file: tuple[Location, Box]) -> None:
        (target, span), writer = file, WRITERS[self.suffix]
        write = getattr(import_module(f"{__package__}.{writer.module}"), writer.function)
        rows = self.rows.part(span)
        with _whole_file(target, self.storage_options) as path:
            write(rows, path, *([self.points.part(rows)] if self.points else []))
            check_same_job(rows.folder, rows.header["job"])


def export(
    store: Location,
    output: Location,
    each: Each,
    *,
    file_format: str | None = None,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[Location] = (),
    position: str | None = None,
    overwrite: bool = False,
    storage_options: Options = None,
    output_storage_options: Options = None,
) -> Exported:
    """Write the per-row outputs of a result as one file, or into a folder as one for each input.

    `each` runs a function on several items at once. The keywords are the flags of the command.
    """
    suffix, is_folder = _form(output, file_format)
    if not WRITERS[suffix].cloud and (inputs or position):
        raise SettingError("`input` and `position` place the points of a PLY, LAS or LAZ file.")
    rows = StoredRows(Folder(store, storage_options), outputs)
    files: dict[Location, Box] = {output: rows.span}
    if is_folder:
        top, mark, query = (
            os.fspath(output).partition("?")
            if not local_path(output)
            else (os.fspath(output), "", "")
        )
        tiles = tiles_of(rows, each).items()
        files = {f"{top.rstrip('/')}/{stem}{suffix}{mark}{query}": span for stem, span in tiles}

    options = storage_options if output_storage_options is None else output_storage_options
    kept = [rows.folder.name, *inputs_of(rows.header, storage_options), *map(public_name, inputs)]
    for target in files:
        _check_free(target, kept, overwrite, options)
    name, pattern = public_name(next(iter(files))), rows.header["input"]["name"]
    if fnmatchcase(name, pattern) or name.startswith(f"{pattern}/"):
        warn(f"{name} lies among the files of {pattern}, so a later fit of those may read it too.")
    points = find_points(rows, inputs, position, storage_options) if WRITERS[suffix].cloud else None
    each(_Export(suffix, rows, points, options), list(files.items()), "export")
    return Exported(rows, list(map(public_name, files)))


def _form(output: Location, file_format: str | None) -> tuple[str, bool]:
    """Return the suffix of the format, and whether the output is a folder."""
    name, local, formats = public_name(output), local_path(output), [s[1:] for s in WRITERS]
    own = PurePosixPath(name).suffix.lower()
    asked = file_format and "." + checks.choice("format", file_format.lower().lstrip("."), formats)
    if (
        os.fspath(output).endswith("/")
        or (local and local.is_dir())
        or (asked and own not in WRITERS)
    ):
        if not asked:
            raise SettingError(
                f"{name} is a folder. Choose the `format` of its files: {', '.join(formats)}."
            )
        if local and local.is_file():
            raise SettingError(f"{name} is a file, but a folder is needed. Choose another name.")
        return asked, True
    if own not in WRITERS:
        raise SettingError(f"The suffix of {name} chooses the format: one of {', '.join(WRITERS)}.")
    if asked and asked != own:
        raise SettingError(f"`format` is {asked[1:]}, but {name} ends in {own}. Leave it out.")
    return own, False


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
    local, prefix = local_path(target), f".{token(public_name(target))}."
    if local:
        local.parent.mkdir(parents=True, exist_ok=True)
        for left in local.parent.glob(f"{prefix}*.partial"):  # by an export that was killed
            shutil.rmtree(left, ignore_errors=True)
    with tempfile.TemporaryDirectory(".partial", prefix, local and local.parent) as folder:
        path = Path(folder, "export")
        yield path
        if local:
            path.replace(local)
        else:
            system, inner = filesystem(target, storage_options)
            with remote_errors(public_name(target)):
                system.put_file(str(path), inner)

"""Delta Lake tables. deltalake reads the log, which gives the schema and the files that count.

Rows come in the order in which their files were written. A column that was added later is missing
in older rows, and partition columns are no features.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dspherelets.arrays import Array, Box
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.sources.fields import Categorical, Contents, Field, NoRowsError
from dspherelets.sources.formats.parquet import RowGroups, table_of
from dspherelets.sources.inventory import Inventory, combined
from dspherelets.sources.layout import Layout
from dspherelets.sources.selecting.arranging import unused_name
from dspherelets.sources.selecting.selection import Selection
from dspherelets.sources.threads import in_parallel
from dspherelets.sources.wording import first_line


def read_file(
    system: AbstractFileSystem, path: str, selection: Selection, like: Layout | None
) -> Contents:
    """Return the selected columns of the table's latest version."""
    rows = _Version(system, path)
    contents = table_of(rows, rows.partitions).contents(selection, like)
    if selection.n_files == 1:
        name = unused_name("file", contents.coords)
        names = np.array([file.path.removeprefix(f"{path}/") for file in rows.files], object)
        files = Categorical(_FileNumbers(rows.starts), names)
        contents.coords[name] = Field(name, files, ("sample",))
        contents.added += (name,)
    return contents


class _Version:
    """The rows of a table's files, in the order of adding and under the table's own schema."""

    def __init__(self, system: AbstractFileSystem, path: str) -> None:
        with _opened(system, path) as table:
            self.schema = pa.schema(table.schema().to_arrow())
            self.partitions = table.metadata().partition_columns
            added = pa.table(table.get_add_actions())
            wanted = {"path", "modification_time", "partition"} & set(added.column_names)
            actions = added.select(sorted(wanted)).to_pylist()
        actions.sort(key=lambda action: (action["modification_time"], action["path"]))
        found = in_parallel(lambda action: _file(system, path, unquote(action["path"])), actions)
        self.files = list(filter(None, found))
        if not self.files:
            raise NoRowsError("The Delta table has no rows.")
        self._fixed = [a.get("partition") or {} for a, f in zip(actions, found, strict=True) if f]
        self.starts = np.cumsum([0, *(file.n_rows for file in self.files)])
        self.n_rows, self.largest = int(self.starts[-1]), max(file.largest for file in self.files)

    def batches(self, names: list[str], rows: slice, size: int) -> Iterator[Any]:
        """Yield some rows. A column that was added after a file was written is null in it."""
        first = np.searchsorted(self.starts, rows.start, "right") - 1
        for k in range(first, np.searchsorted(self.starts, rows.stop)):
            file, fixed, start = self.files[k], self._fixed[k], int(self.starts[k])
            own = slice(max(rows.start - start, 0), min(rows.stop - start, file.n_rows))
            stored = [name for name in names if name in file.schema.names and name not in fixed]
            for batch in file.batches(stored or file.schema.names[:1], own, size):
                columns = [
                    batch.column(name).cast(kind)
                    if name in stored
                    else pa.repeat(pa.scalar(fixed.get(name), kind), len(batch))
                    for name, kind in ((name, self.schema.field(name).type) for name in names)
                ]
                yield pa.record_batch(columns, names)

    def may_have_gaps(self, name: str) -> bool:
        return any(
            file.may_have_gaps(name) if name in file.schema.names else fixed.get(name) is None
            for file, fixed in zip(self.files, self._fixed, strict=True)
        )

    def inventory(self) -> Inventory:
        return combined(in_parallel(RowGroups.inventory, self.files))


class _FileNumbers:
    """The number of each row's file."""

    def __init__(self, starts: Array) -> None:
        self._starts, self.shape = starts, (int(starts[-1]),)

    def __getitem__(self, box: Box) -> Array:
        return np.searchsorted(self._starts, np.arange(box[0].start, box[0].stop), "right") - 1


def _file(system: AbstractFileSystem, folder: str, name: str) -> RowGroups | None:
    if re.search(r"^/|^\w+:/|(^|/)\.\./", name):
        raise _unread("files outside its folder")
    with suppress(NoRowsError):
        return RowGroups(system, f"{folder}/{name}")
    return None


@contextmanager
def _opened(system: AbstractFileSystem, path: str) -> Iterator[Any]:
    """Open a table whose rows are those of its files. Of a remote one the log is copied first.

    deltalake has clients of its own, which know neither fsspec's protocols nor its options.
    """
    library = require("deltalake", "delta")
    with tempfile.TemporaryDirectory(prefix="dspherelets-") as copy:
        if not isinstance(system, LocalFileSystem):
            _copy_log(system, f"{path}/_delta_log", f"{copy}/_delta_log")
            path = copy
        try:
            table = library.DeltaTable(path)
            if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
                raise _unread("column mapping")
            may_delete = "deletionVectors" in (table.protocol().reader_features or ())
            if may_delete and pa.table(table.deletion_vectors()).num_rows:
                raise _unread("deletion vectors")
            yield table
        except (library.exceptions.DeltaError, pa.ArrowException) as error:
            raise InputError(
                f"The Delta table cannot be read ({first_line(error)}). Copy it again, or save it "
                "as plain Parquet."
            ) from error


def _copy_log(system: AbstractFileSystem, log: str, target: str) -> None:
    """Copy the log from its last checkpoint on. Names start with versions of equal length."""
    start = 0
    with suppress(FileNotFoundError, KeyError, ValueError):
        start = json.loads(system.cat_file(f"{log}/_last_checkpoint"))["version"]
    names = [name.rpartition("/_delta_log/")[2] for name in system.find(log)]
    names = [name for name in names if name >= f"{start:020}" and ".." not in name]
    system.get([f"{log}/{name}" for name in names], [f"{target}/{name}" for name in names])


def _unread(feature: str) -> InputError:
    return InputError(
        f"The Delta table uses {feature}, which dspherelets does not read. "
        "Save the table as plain Parquet."
    )

"""Delta Lake tables: a folder of Parquet files, and a log that says which of them count."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dspherelets.exceptions import InputError
from dspherelets.sources.fields import NoRowsError
from dspherelets.sources.wording import first_line, listed

# What a reader may meet and still read the listed files as they are, given the checks below.
_HARMLESS = {
    "timestampNtz",
    "typeWidening",
    "vacuumProtocolCheck",
    "deletionVectors",
    "columnMapping",
}
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")


def list_files(system: AbstractFileSystem, path: str) -> list[str]:
    """Return the paths of the files in the table's latest version, in the order of adding."""
    files: dict[str, dict[str, Any]] = {}
    state: dict[str, Any] = {"protocol": {}, "metaData": {}}
    try:
        for actions in _versions(system, f"{path}/_delta_log"):
            # One commit may remove a file and add it again, in either order.
            for action in actions:
                files.pop(unquote((action.get("remove") or {}).get("path", "")), None)
                state |= {key: action[key] for key in state if action.get(key)}
            files |= {unquote(a["add"]["path"]): a["add"] for a in actions if a.get("add")}
    except (AttributeError, KeyError, json.JSONDecodeError, UnicodeError, pa.ArrowInvalid) as error:
        raise InputError(f"The Delta table's log is damaged ({first_line(error)}).") from error
    mapping = dict(state["metaData"].get("configuration") or {}).get("delta.columnMapping.mode")
    unread = sorted(set(state["protocol"].get("readerFeatures") or ()) - _HARMLESS)
    unread += ["a newer protocol"] * (state["protocol"].get("minReaderVersion", 1) > 3)
    unread += ["column mapping"] * (mapping not in (None, "none"))
    unread += ["deletion vectors"] * any(file.get("deletionVector") for file in files.values())
    unread += ["files outside its folder"] * any(
        re.search(r"^/|^\w+:/|(^|/)\.\./", n) for n in files
    )
    if unread:
        raise InputError(
            f"The Delta table uses {listed(unread)}, which dspherelets does not read. "
            "Save the table as plain Parquet."
        )
    if not files:
        raise NoRowsError("The Delta table has no rows.")
    return [f"{path}/{name}" for name in files]


def _versions(system: AbstractFileSystem, log: str) -> Iterator[list[dict[str, Any]]]:
    """Yield the actions of the last whole checkpoint, if any, and of each later commit."""
    names = sorted(entry.rpartition("/")[2] for entry in system.ls(log, detail=False))
    commits = {int(found[1]) for found in map(_COMMIT.fullmatch, names) if found}
    parts: dict[tuple[int, int], list[str]] = {}
    for found in filter(None, map(_CHECKPOINT.fullmatch, names)):
        parts.setdefault((int(found[1]), int(found[2] or 1)), []).append(found[0])
    start, count = max((key for key in parts if len(parts[key]) == key[1]), default=(-1, 0))
    for name in parts.get((start, count), []):
        with system.open(f"{log}/{name}", "rb") as file:
            yield pq.ParquetFile(file).read().to_pylist()
    for version in range(start + 1, max([*commits, 0]) + 1):
        if version not in commits:
            raise InputError(
                f"The Delta table's log lacks version {version}, and has no later checkpoint that "
                "dspherelets reads. Copy the table again, or save it as plain Parquet."
            )
        lines = system.cat_file(f"{log}/{version:020}.json").splitlines()
        yield [json.loads(line) for line in lines if line.strip()]

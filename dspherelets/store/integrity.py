"""Notice that a result has lost an array, a chunk or part of one.

Zarr reads a lost chunk as fill values. So a header records the bytes that each array has stored,
and one listing of a group shows whether they are still there.
"""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import zarr

from dspherelets.locations.paths import remote_errors
from dspherelets.store.folder import Folder
from dspherelets.store.header import Header, damaged, home_of, read_header

#: The stored bytes of each array of a group, or None where they are not known.
Sizes = Mapping[str, int | None]

_ARRAY_FILE = re.compile(r"([^/]+)/(zarr\.json|c(?:/\d+)*)")
_OUTPUTS = ("approximation", "coordinates", "leaf", "node", "residual")
# Release 1.0.0 recorded no arrays, but each of its commands always wrote these per-row outputs.
_FIRST_OUTPUTS = {
    "fit": _OUTPUTS,
    "project": _OUTPUTS,
    "mixture": ("denoised", "label", "log_density", "probability"),
    "denoise": ("denoised",),
    "embed": ("embedding",),
}


def check_result(folder: Folder, kind: str | None = None) -> Header:
    """Return what `read_header` does, or raise if any group of the result is not whole."""
    header = read_header(folder, kind)
    for group in header["groups"]:
        whole_group(folder, group, header)
    return header


def whole_group(folder: Folder, group: str, header: Header | None = None) -> Folder:
    """Return the folder that holds a group of a finished result, or raise if it is not whole."""
    header = header or read_header(folder)
    first = _FIRST_OUTPUTS.get(header["dspherelets"], ()) if group == "points" else ()
    recorded = header.get("arrays", {}).get(group) or dict.fromkeys(first)
    home = home_of(folder, header, group)
    check_group(home, group, recorded)
    return home


def stored_sizes(folder: Folder, group: str) -> Sizes:
    """Return the bytes that each array of a group has stored."""
    return {name: sum(files.values()) for name, files in _array_files(folder, group).items()}


def check_group(
    folder: Folder, group: str, recorded: Sizes, *, partly_written: bool = False
) -> Sizes:
    """Raise unless a group has the recorded arrays, whole. Return `stored_sizes`.

    If it is `partly_written`, an array of unknown size may lack chunks.
    """
    try:
        is_group = folder.get_json(f"{group}/zarr.json")["node_type"] == "group"
    except (KeyError, TypeError, ValueError):
        is_group = False
    if not is_group:
        raise damaged(folder, f"its group {group} is missing or cannot be read")
    if not folder.can_list(group):
        return recorded
    arrays = _array_files(folder, group)
    sizes = {name: sum(files.values()) for name, files in arrays.items()}
    for name in sorted(recorded if any(recorded.values()) else {*recorded, *arrays}):
        if "zarr.json" not in arrays.get(name, ()):
            raise damaged(folder, f"it lacks {name!r} in {group}")
        if (size := recorded.get(name)) != sizes[name]:
            files = None if partly_written and not size else arrays[name]
            # A size also changes when someone edits the array, so only reading it can tell.
            with remote_errors(folder.name):
                _check_array(folder, group, name, files, read=bool(size and sizes[name]))
    return sizes


def _array_files(folder: Folder, group: str) -> dict[str, dict[str, int]]:
    arrays: dict[str, dict[str, int]] = defaultdict(dict)
    for key, size in folder.files(group).items():
        # An empty file is as good as lost. A web server gives no sizes.
        if size != 0 and (match := _ARRAY_FILE.fullmatch(key)):
            arrays[match[1]][match[2]] = size or 0
    return dict(sorted(arrays.items()))


def _check_array(
    folder: Folder, group: str, name: str, files: Container[str] | None, *, read: bool
) -> None:
    try:
        store = folder.zarr(f"{group}/{name}", read_only=True)
        array = zarr.open_array(store, mode="r", zarr_format=3)
        if files is not None and any(key not in files for key in _chunk_keys(array)):
            raise damaged(folder, f"in {group}, a chunk of {name} is missing")
        for index in np.ndindex(array.cdata_shape) if read else ():
            array.blocks[index] if array.ndim else array[...]
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(folder, f"in {group}, a file of {name} is cut short or garbled") from error


def _chunk_keys(array: Any) -> Iterator[str]:
    sizes = zip(array.shape, array.shards or array.chunks, strict=True)
    axes = [range(math.ceil(size / chunk)) for size, chunk in sizes]
    if "stored_levels" in array.attrs and array.metadata.dimension_names[0] == "tree_level":
        axes[0] = array.attrs["stored_levels"]
    return ("/".join(["c", *map(str, index)]) for index in product(*axes))

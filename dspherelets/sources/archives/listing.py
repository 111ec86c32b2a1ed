"""Find the files of an input in a folder, or by a pattern.

A Zarr store or a Delta table counts as one file. Names that start with `.` or `_`, notes such as a
README, copies such as `a.nc.bak`, and results of dspherelets among other data are left out.
"""

import glob
import json
import os
import re
from collections import defaultdict
from itertools import compress
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from dspherelets.exceptions import InputError
from dspherelets.sources import readers
from dspherelets.sources.readers import Reader
from dspherelets.sources.threads import in_parallel
from dspherelets.sources.wording import listed

_HIDDEN = re.compile(r"(^|/)[._]")
_NOTES = re.compile(
    r"(^|/)(readme|licen[cs]e|copying|changelog|citation|manifest|checksums?|(md5|sha\d+)sums?)"
    r"[^/]*$|\.(md|rst|json|xml|html?|pdf|log|md5|sha\d+|crc|ya?ml|py|sh|png|jpe?g)$"
    # Spare copies and unfinished downloads would repeat the rows of their originals.
    r"|\.[a-z]\w*(\.(bak|backup|orig|old|te?mp|(file)?part|partial|(cr)?download)|~)$",
    re.IGNORECASE,
)
_PLAIN_SUFFIXES = (".txt", ".dat", ".xyz", ".asc", ".part")

#: Paths of files and stores, with the reader of each store.
Found = dict[str, Reader | None]


def natural(name: str) -> tuple[str, str]:
    """Return the key that sorts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name


def in_folder(system: AbstractFileSystem, folder: str, notices: list[str]) -> Found:
    """Return the data files in and below a folder."""
    found = _walk(system, folder, [folder])
    if not (chosen := _data_files(system, folder, found, notices)):
        names = sorted({_below(folder, path).split("/")[0] for path in found})
        raise InputError(
            f"The folder is not a Zarr store and has no data files; it holds {listed(names, 6)}. "
            f"dspherelets reads {readers.FORMATS}."
        )
    return chosen


def matching(system: AbstractFileSystem, pattern: str, notices: list[str]) -> Found:
    """Return the data files that a pattern matches, and those in the folders that it does."""
    root = pattern.rpartition("/")[0]
    # Brackets in the name of a folder that exists are no part of the pattern.
    while glob.has_magic(root) and not system.isdir(root):
        root = root.rpartition("/")[0]
    matches = system.glob(glob.escape(root) + pattern.removeprefix(root), detail=True)
    folders = [path for path, info in matches.items() if info["type"] == "directory"]
    found = _walk(system, root, folders)
    stores = tuple(f"{path}/" for path, reader in found.items() if reader)
    found |= dict.fromkeys(matches.keys() - folders)
    found = {path: reader for path, reader in found.items() if not path.startswith(stores)}
    # A pattern that spells out the suffix wants those files, whatever they are.
    asked = bool(re.search(r"\.\w+$", pattern))
    hidden = bool(_HIDDEN.search(_below(root, pattern)))
    return _data_files(system, root, found, notices, any_format=asked, hidden=hidden)


def _below(root: str, path: str) -> str:
    return path.removeprefix(root).lstrip("/")


def _walk(system: AbstractFileSystem, root: str, folders: list[str]) -> Found:
    """List folders a level at a time, and enter neither stores nor hidden folders."""
    found: Found = {}
    while folders:
        listings = in_parallel(lambda folder: system.ls(folder, detail=True), folders)
        level, folders = zip(folders, listings, strict=True), []
        for folder, listing in level:
            entries = {entry["name"].rstrip("/"): entry for entry in listing}
            entries.pop(folder, None)
            names = {_below(folder, path) for path in entries}
            if store := readers.reader_of_folder(system, folder, names):
                found[folder] = store
                continue
            for path, entry in entries.items():
                is_folder = entry["type"] == "directory"
                if entry.get("islink") and isinstance(system, LocalFileSystem):
                    if Path(folder).resolve().is_relative_to(os.path.realpath(path)):
                        continue  # It leads back to a folder above.
                    is_folder = system.isdir(path)
                if is_folder and not _HIDDEN.search(_below(folder, path)):
                    folders.append(path)
                else:
                    found[path] = None
    return found


def _data_files(
    system: AbstractFileSystem,
    root: str,
    found: Found,
    notices: list[str],
    *,
    any_format: bool = False,
    hidden: bool = False,
) -> Found:
    """Return the files of the main format in natural order, and name the others in a notice."""
    names = {path: _below(root, path) for path in sorted(found, key=natural)}
    visible = [path for path, name in names.items() if hidden or not _HIDDEN.search(name)]
    unwanted = _second_names(system, root, visible) | _results(system, visible, found)
    visible = [path for path in visible if path not in unwanted] or visible
    data = [path for path in visible if not _is_note(names[path])]
    chosen = (data or visible) if any_format else _main_format(system, data, found)
    if left_out := sorted(names.keys() - chosen, key=lambda p: (p not in data, natural(p))):
        notices.append(
            f"Read {len(chosen):,} files, and left out as hidden, repeated or of another kind: "
            f"{listed((names[path] for path in left_out), 8)}."
        )
    if chosen and (keys := re.findall(r"([^/=]+)=[^/]*(?=/)", names[chosen[0]])):
        notices.append(f"Left out as names of folders: {listed(keys)}.")
    return {path: found[path] for path in chosen}


def _second_names(system: AbstractFileSystem, root: str, paths: list[str]) -> set[str]:
    """Return the links, such as `latest`, to what is among the paths under its own name too."""
    if not isinstance(system, LocalFileSystem):
        return set()
    home = Path(root or "/").resolve()
    own = {str(home / _below(root, path)): path for path in paths}
    return {path for path in paths if own.get(os.path.realpath(path), path) != path}


def _results(system: AbstractFileSystem, paths: list[str], found: Found) -> set[str]:
    """Return the stores that dspherelets wrote, so that a job does not read its own output."""

    def is_result(path: str) -> bool:
        try:
            return "dspherelets" in json.loads(system.cat_file(f"{path}/zarr.json"))["attributes"]
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return False

    stores = [path for path in paths if found[path] is readers.ZARR]
    return set(compress(stores, in_parallel(is_result, stores)))


def _is_note(name: str) -> bool:
    return readers.reader_of_suffix(name) is None and bool(_NOTES.search(name))


def _main_format(system: AbstractFileSystem, paths: list[str], found: Found) -> list[str]:
    """Return the files of the commonest format. Bare text counts only where nothing else does."""
    plain = {path: path.rpartition(".")[0] if infer_compression(path) else path for path in paths}
    kinds = {
        path: found[path] or readers.reader_of_suffix(path) or readers.reader_of_suffix(plain[path])
        for path in paths
    }
    unknown = [path for path, kind in kinds.items() if kind is None]
    sniffed = in_parallel(lambda path: readers.reader_of_file(system, path, path), unknown)
    kinds |= {
        path: kind
        for path, kind in zip(unknown, sniffed, strict=True)
        # Any zip file starts as a zipped store does.
        if kind not in (readers.TEXT, readers.ZARR)
        or (kind is readers.ZARR and len(unknown) == len(paths))
    }
    groups = defaultdict(list)
    for path, kind in kinds.items():
        if kind and kind.module:
            groups[kind].append(path)
    if not groups:
        return [path for path in paths if plain[path].lower().endswith(_PLAIN_SUFFIXES)]
    # Of two formats with as many files, text is the one that describes the other.
    return (
        groups.get(readers.PARQUET)
        or groups[max(groups, key=lambda kind: (len(groups[kind]), kind is not readers.TEXT))]
    )

"""Small files under one path or URL, each written whole or not at all."""

import json
import os
import re
import uuid
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

from zarr.abc.store import Store

from dspherelets.exceptions import SettingError
from dspherelets.locations.paths import (
    Location,
    Options,
    filesystem,
    local_path,
    public_name,
    remote_errors,
    zarr_store,
)

_PASSING = re.compile(r"\.work|\..*\.partial")


class Folder:
    """A local folder, or a prefix in an object store. It can be sent to workers."""

    def __init__(self, location: Location, storage_options: Options = None) -> None:
        if not isinstance(location, str | os.PathLike):
            raise SettingError(
                f"A store is given by its path or URL, not a {type(location).__name__}."
            )
        self.name, self.local = public_name(location), local_path(location)
        self._system, self._root = filesystem(location, storage_options)

    def below(self, key: str) -> "Folder":
        """Return the folder under `key`. It keeps this one's name, for messages."""
        inner = copy(self)
        inner.local, inner._root = self.local and self.local / key, self._path(key)
        return inner

    def zarr(self, key: str, *, read_only: bool) -> Store:
        """Return what lies under `key` as a Zarr store."""
        return zarr_store(self._system, self._path(key), read_only=read_only)

    def is_file(self) -> bool:
        """Say whether a file stands where the folder should be."""
        return bool(self.local and self.local.is_file())

    def names(self, key: str = "") -> list[str]:
        """List what lies directly under `key`."""
        path = self._path(key)
        try:
            with remote_errors(self.name):
                entries = [entry.rstrip("/") for entry in self._system.ls(path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [entry.rpartition("/")[2] for entry in entries if entry != path]

    def can_list(self, key: str) -> bool:
        """Say whether what lies under `key` can be listed, which a web server need not allow."""
        with suppress(OSError):
            return not self.name.startswith(("http://", "https://")) or bool(self.names(key))
        return False

    def contents(self) -> list[str]:
        """List what lies in the folder, apart from a job's work and half-written files."""
        return [name for name in self.names() if not _PASSING.fullmatch(name)]

    def files(self, key: str) -> dict[str, int | None]:
        """Return the size of every file at any depth under `key`, by its path from there."""
        top = self._path(key)
        if self.local:
            # Tools that keep versions of data leave links in place of files, so follow those.
            walk = os.walk(top, followlinks=True)
            paths = (Path(inner, name) for inner, _, names in walk for name in names)
            return {p.relative_to(top).as_posix(): p.stat().st_size for p in paths if p.exists()}
        with remote_errors(self.name):
            found = self._system.find(top, detail=True)
        return {path[len(top) + 1 :]: facts["size"] for path, facts in found.items()}

    def get(self, key: str, start: int | None = None, stop: int | None = None) -> bytes | None:
        """Return a file's content, or a range of it, or None if there is no such file."""
        try:
            with remote_errors(self.name):
                return self._system.cat_file(self._path(key), start=start, end=stop)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def get_json(self, key: str) -> Any:
        """Return a JSON file's content, or None if there is no such file."""
        content = self.get(key)
        return None if content is None else json.loads(content)

    def put(self, key: str, *content: bytes | memoryview) -> None:
        """Write or replace a file, with the parts of `content` one after another."""
        if not self.local:
            with remote_errors(self.name):
                self._system.pipe_file(self._path(key), b"".join(content))
            return
        target = self.local / key
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.writelines(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def put_json(self, key: str, value: Any) -> None:
        """Write or replace a JSON file."""
        self.put(key, json.dumps(value, indent=1, allow_nan=False).encode())

    def create(self, key: str, content: bytes) -> bool:
        """Write a file only if it is absent. Of several racers, exactly one gets True."""
        if self.local:
            (self.local / key).parent.mkdir(parents=True, exist_ok=True)
        try:
            with remote_errors(self.name):
                self._system.pipe_file(self._path(key), content, mode="create")
        except FileExistsError:
            return False
        except OSError:
            # Some S3 servers report a lost race as a plain error.
            if self.get(key):
                return False
            self.remove(key)
            raise
        return True

    def remove(self, key: str) -> None:
        """Delete a file, or a folder with all that it holds. A link goes, but not its target."""
        with suppress(FileNotFoundError), remote_errors(self.name):
            if self.local and (self.local / key).is_symlink():
                (self.local / key).unlink()
            else:
                self._system.rm(self._path(key), recursive=True)

    def promote(self, source: str, target: str) -> None:
        """Put the folder `source` in the place of `target`.

        On a disk it is renamed. An object store copies it, and there `source` stays whole.
        """
        self.remove(target)
        if self.local:
            (self.local / source).rename(self.local / target)
            return
        keys = list(self.files(source))
        with remote_errors(self.name):
            self._system.copy(
                [self._path(f"{source}/{key}") for key in keys],
                [self._path(f"{target}/{key}") for key in keys],
            )

    def missing_folders(self) -> list[Path]:
        """Return the local folders that a first write would create, innermost first."""
        folders = [self.local, *self.local.parents] if self.local else []
        return [folder for folder in folders if not folder.exists()]

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}".rstrip("/")

"""List the files of a Zarr array, with what tells one version of each from the next."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import fsspec
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from dspherelets.locations.paths import innermost
from dspherelets.sources.inventory import File, local_file_token, token, walk


def files_of(array: Any) -> Iterator[File]:
    """Yield the files under an array, or none if its store cannot be listed."""
    store, path = innermost(array.store), array.path
    prefix = f"{path}/".lstrip("/")
    if isinstance(store, LocalStore):
        yield from walk(fsspec.filesystem("file"), str(store.root / path))
    elif isinstance(store, ZipStore):
        yield from walk(fsspec.filesystem("zip", fo=str(store.path)), path)
    elif isinstance(store, FsspecStore):
        root = f"{store.path}/{path}".rstrip("/")
        if "reference" in store.fs.protocol:
            yield from _references(store.fs.references, f"{root}/".lstrip("/"))
        elif not _is_web(store):
            yield from walk(_blocking(store.fs), root)
    elif hasattr(store, "session") and not store.session.has_uncommitted_changes:
        # An Icechunk snapshot never changes, so its name stands for every chunk's content.
        keys = sync(_keys(store, prefix))
        yield from (File(key.removeprefix(prefix), 1, store.session.snapshot_id) for key in keys)
    elif hasattr(getattr(store, "store", None), "list_with_delimiter"):  # obstore
        for batch in store.store.list(path or None):
            for item in batch:
                stamp = str(item["e_tag"] or item["last_modified"])
                yield File(item["path"].removeprefix(prefix), item["size"], stamp)
    elif store.supports_listing:
        yield from sync(_listing(store, prefix))


def probed(array: Any, keys: list[str]) -> Iterator[File]:
    """Yield those of the given files that a web server has, where nothing can be listed."""
    store = innermost(array.store)
    if _is_web(store):
        system, root = _blocking(store.fs), f"{store.path}/{array.path}".rstrip("/")
        for key in keys:
            with suppress(FileNotFoundError):
                yield File.of(key, system.info(f"{root}/{key}"))


def _is_web(store: Any) -> bool:
    """A web server's listing, if it has one, is a page of links without sizes."""
    return isinstance(store, FsspecStore) and "http" in store.fs.protocol


def _blocking(system: Any) -> fsspec.AbstractFileSystem:
    if hasattr(system, "sync_fs"):
        system.sync_fs.invalidate_cache()
        return system.sync_fs
    options = {**system.storage_options, "asynchronous": False, "use_listings_cache": False}
    return type(system)(*system.storage_args, **options)


def _references(references: Any, prefix: str) -> Iterator[File]:
    """Stamp each chunk of a kerchunk store with its place, and the state of a local target."""
    state = cache(local_file_token)
    for key in references:
        if key.startswith(prefix) and (target := references.get(key)) is not None:
            is_inline = isinstance(target, str | bytes)
            stamp = target if is_inline else (list(target), state(str(target[0])))
            yield File(key.removeprefix(prefix), 1, token(stamp))


async def _keys(store: Any, prefix: str) -> list[str]:
    return [key async for key in store.list_prefix(prefix)]


async def _listing(store: Any, prefix: str) -> list[File]:
    async def entry(key: str) -> File:
        if not isinstance(store, MemoryStore) and not hasattr(store, "session"):
            return File(key.removeprefix(prefix), await store.getsize(key), "")
        content = (await StorePath(store, key).get()).to_bytes()  # type: ignore[union-attr]
        return File(key.removeprefix(prefix), len(content), str(zlib.crc32(content)))

    return [await entry(key) for key in await _keys(store, prefix)]

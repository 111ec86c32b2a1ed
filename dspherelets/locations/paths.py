"""Turn a local path or a URL into a file system, a Zarr store, or a name that is safe to show."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from dspherelets.exceptions import Error, SettingError
from dspherelets.extras import require
from dspherelets.locations.credentials import Link, links, public_url, remember, without_secrets
from dspherelets.locations.retries import UnavailableError

Location = str | os.PathLike[str]
Options = Mapping[str, Any] | None

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_WEB, _S3 = ("http", "https"), ("s3", "s3a")
# The options in which each protocol's file system takes a user and a password.
_LOGINS = {
    **dict.fromkeys(_S3, ("key", "secret")),
    **dict.fromkeys(("ftp", "sftp", "ssh", "smb"), ("username", "password")),
}


def local_path(location: Location) -> Path | None:
    """Return the absolute path of a local location, or None for a URL."""
    text = os.fspath(location).removeprefix("file://")
    return None if _URL.match(text) else Path(text).expanduser().resolve()


def public_name(location: Location) -> str:
    """Return the absolute path, or the URL without user, password or query.

    No other form of a location may reach a store, a log or a message.

    >>> public_name("https://me:secret@example.org/data.zarr/?token=secret")
    'https://example.org/data.zarr'
    """
    path = local_path(location)
    return str(path) if path else public_url(os.fspath(location)).rstrip("/")


def innermost(store: Any) -> Any:
    """Return the Zarr store inside any wrappers."""
    return innermost(store._store) if isinstance(store, WrapperStore) else store


def store_name(store: Any) -> str | None:
    """Return the public name of a Zarr store's location, if it has one."""
    store = innermost(store)
    if isinstance(store, LocalStore):
        return public_name(store.root)
    if isinstance(store, ZipStore):
        return public_name(store.path)
    # The root of an archive or of a set of references is no place of its own.
    if isinstance(store, FsspecStore) and store.path.strip("/"):
        system = getattr(store.fs, "sync_fs", store.fs)
        return public_name(system.unstrip_protocol(store.path))
    return None


@contextmanager
def remote_errors(name: str | None) -> Iterator[None]:
    """Turn whatever a URL's client library raises into an OSError that shows no credentials."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        is_remote = _URL.match(name or "") or isinstance(error, UnavailableError)
        text = without_secrets(str(error), name or "")
        if isinstance(error, Error):
            if is_remote:
                error.args, error.__cause__, error.__suppress_context__ = (text,), None, True
            raise
        if not is_remote and (text == str(error) or "://" not in text):
            raise
        kinds = (FileNotFoundError, FileExistsError, PermissionError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), OSError)
        text = text or type(error).__name__
        raise kind(f"Cannot use {name}: {text}" if name and name not in text else text) from None


def filesystem(
    location: Location, storage_options: Options = None
) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that holds `location`, and the path within it.

    A user and password go into the file system, so that no path holds them.
    """
    if path := local_path(location):
        return fsspec.filesystem("file"), str(path)
    url = os.fspath(location)
    remember(url, storage_options or {})
    # A cached listing hides what other processes have written since.
    options = {"use_listings_cache": False, **(storage_options or {})}
    chain, urls = links(url), []
    for link in chain:
        own = options if len(chain) == 1 else dict(options.get(link.protocol, {}))
        urls.append(_prepared(link, own))
        if own is not options and own:
            options[link.protocol] = own
    try:
        if len(chain) == 1 and chain[0].protocol in _WEB:
            from dspherelets.locations.web import WebFileSystem

            options |= options.pop(chain[0].protocol, {})
            system, inner = WebFileSystem(**options), urls[0]
        elif len(chain) == 1 and chain[0].protocol in _S3:
            from dspherelets.locations.s3 import PatientS3FileSystem as S3

            options |= options.pop(chain[0].protocol, {}) | S3._get_kwargs_from_urls(urls[0])
            system, inner = S3(**options), S3._strip_protocol(urls[0])
        else:
            system, inner = fsspec.url_to_fs("::".join(urls), **options)
    except (ImportError, TypeError, ValueError) as error:
        cause = without_secrets(str(error))
        raise SettingError(f"Cannot open {public_name(url)}: {cause}") from None
    return system, inner if "?" in inner else inner.rstrip("/")


def _prepared(link: Link, options: dict[str, Any]) -> str:
    """Return a link as fsspec is to see it, and add to its `options` what it needs."""
    user, _, password = map(unquote, link.login.partition(":"))
    if link.protocol in _S3:
        require("s3fs", "s3")
    if link.protocol in _WEB:
        require("aiohttp", "http")
        from dspherelets.locations.web import patient_client

        options.setdefault("get_client", patient_client)
        if link.login:
            basic = base64.b64encode(f"{user}:{password}".encode()).decode()
            options["headers"] = {**options.get("headers", {}), "Authorization": f"Basic {basic}"}
    elif password and link.protocol in _LOGINS:
        options.update(zip(_LOGINS[link.protocol], (user, password), strict=True))
    elif link.login:
        return f"{link.protocol}://{link.login}@{link.address}{link.query}"
    return link.public + link.query


def zarr_store(system: fsspec.AbstractFileSystem, path: str, *, read_only: bool = True) -> Store:
    """Return a Zarr store, which can be sent to workers, at `path` of a blocking file system."""
    if isinstance(system, LocalFileSystem):
        return LocalStore(path, read_only=read_only)
    if system.async_impl:
        options = {**system.storage_options, "asynchronous": True}
        twin = type(system)(*system.storage_args, **options)
    else:
        twin = AsyncFileSystemWrapper(system, asynchronous=True, skip_instance_cache=True)
    return FsspecStore(twin, read_only=read_only, path=path)

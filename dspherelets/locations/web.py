"""Files on a web server, where only the answer 404 means that a file is absent.

fsspec's own file system takes any failed request for an absent file, tries nothing twice, and
takes a whole file for the range that it asked for.
"""

from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

from dspherelets.locations.retries import PASSING_STATUSES, UnavailableError, retried

# A large chunk may take any time on a slow line, as long as its bytes keep coming.
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=60)
# From a server that ignores ranges, each part costs all that lies before it.
_MOST_SKIPPED = 2**26


async def patient_client(**options: Any) -> aiohttp.ClientSession:
    """Return a session that repeats a request until the server begins a lasting answer."""
    middlewares = (_repeat, *options.pop("middlewares", ()))
    return aiohttp.ClientSession(**{"timeout": TIMEOUT, **options}, middlewares=middlewares)


async def _repeat(request: Any, send: Any) -> Any:
    async def attempt() -> Any:
        response = await send(request)
        if response.status in PASSING_STATUSES:
            response.raise_for_status()
        return response

    return await (retried(attempt) if request.method in ("GET", "HEAD") else send(request))


class WebFileSystem(HTTPFileSystem):
    """Also repeats a request whose answer breaks off. Give it `patient_client`."""

    protocol = ("http", "https")  # Older releases of fsspec leave it out.

    async def _cat_file(self, url: str, start: Any = None, end: Any = None, **options: Any) -> Any:
        if start is None and end is None:
            return await retried(super()._cat_file, url, **options)
        start = start or 0
        if start < 0 or end is None or end < 0:
            start, end, _ = slice(start, end).indices((await self._info(url))["size"])
        return await retried(self._range, url, start, end) if start < end else b""

    async def _range(self, url: str, start: int, end: int) -> bytes:
        headers = {**self.kwargs.get("headers", {}), "Range": f"bytes={start}-{end - 1}"}
        session = await self.set_session()
        async with session.get(self.encode_url(url), **self.kwargs | {"headers": headers}) as reply:
            if reply.status == 416:  # The range starts beyond the end.
                return b""
            self._raise_not_found_for_status(reply, url)
            if reply.status == 206:
                return await reply.read()
            if start > _MOST_SKIPPED:
                raise OSError("The server does not serve parts of a file. Download it.")
            content = bytearray()
            while len(content) < end and (part := await reply.content.readany()):
                content += part
            return bytes(content[start:end])

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        try:
            return await super()._info(url, **options)
        except FileNotFoundError as error:
            status = getattr(error.__cause__, "status", None)
            if status in (401, 403):
                raise PermissionError(f"The server refuses {url} with status {status}.") from None
            if status in (404, 410) or error.__cause__ is None:
                raise
            raise UnavailableError(str(error.__cause__)) from None

    async def _ls_real(self, *arguments: Any, **options: Any) -> Any:
        return await retried(super()._ls_real, *arguments, **options)

    def _open(self, path: str, mode: str = "rb", block_size: Any = None, **options: Any) -> Any:
        block_size = self.block_size if block_size is None else block_size
        size = options.get("size") or (mode == "rb" and self.info(path)["size"])
        if not size or not block_size:
            return super()._open(path, mode, block_size, **options)
        cache = options.get("cache_type") or self.cache_type
        return AbstractBufferedFile(self, path, mode, block_size, cache_type=cache, size=size)

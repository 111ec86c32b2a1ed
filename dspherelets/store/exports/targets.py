"""Put a large file in place whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dspherelets.locations.paths import (
    Location,
    Options,
    filesystem,
    local_path,
    public_name,
    remote_errors,
)


@contextmanager
def whole_file(target: Location, storage_options: Options) -> Iterator[Path]:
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

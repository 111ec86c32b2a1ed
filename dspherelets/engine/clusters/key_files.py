"""Files that hand one run's TLS keys to its worker jobs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def key_files(parent: str, keys: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield the path of a file for each key. Only this user can read them, until the block ends."""
    shared = Path(parent).expanduser().absolute()
    shared.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="keys-", dir=shared) as folder:
        files = {name: Path(folder, name) for name in keys}
        for name, file in files.items():
            file.touch(mode=0o600)
            file.write_text(keys[name])
        yield {name: str(file) for name, file in files.items()}

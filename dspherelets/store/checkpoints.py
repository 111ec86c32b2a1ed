"""Work that a killed job need not repeat, and the time that it took."""

import io
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from dspherelets.arrays import Array
from dspherelets.store.lease import Claim

logger = logging.getLogger(__name__)

R = TypeVar("R")


class Checkpoints:
    """Named records, stored without pickle.

    A record is an array, a number, a string, None, or a tuple, NamedTuple, list or dict of records.
    Without a claim on a result, nothing is kept and only the clock runs.
    """

    def __init__(self, claim: Claim | None = None, prefix: str = "") -> None:
        self.claim, self.prefix = claim, prefix
        self._seconds: dict[str, float] = {}
        with suppress(AttributeError, TypeError, ValueError):  # Absent or garbled: only times go.
            earlier = claim.folder.get_json(f"{prefix}/seconds.json") if claim else {}
            self._seconds = {name: float(seconds) for name, seconds in earlier.items()}
        self._running: list[str] = []
        self._since = time.perf_counter()

    def save(self, name: str, record: Any, most_bytes: float = np.inf) -> None:
        """Keep a record, in place of any that has this name, unless it is too large."""
        if self.claim:
            self._put(self.claim, name, record, most_bytes)
            self.claim.folder.put_json(f"{self.prefix}/seconds.json", self.seconds)

    def _put(self, claim: Claim, name: str, record: Any, most_bytes: float = np.inf) -> None:
        arrays: dict[str, Any] = {}
        archive, structure = io.BytesIO(), json.dumps(_describe(record, arrays))
        if sum(array.nbytes for array in arrays.values()) <= most_bytes:
            np.savez(archive, allow_pickle=False, structure=structure, **arrays)
            claim.check()
            claim.folder.put(f"{self.prefix}/{name}.npz", archive.getbuffer())

    def discard(self, name: str) -> None:
        """Delete a record, if it is saved."""
        if self.claim:
            self.claim.folder.remove(f"{self.prefix}/{name}.npz")

    def load(self, name: str) -> Any:
        """Return a saved record, or None if it is absent or damaged."""
        content = self.claim and self.claim.folder.get(f"{self.prefix}/{name}.npz")
        if content is None:
            return None
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                return _restore(json.loads(archive["structure"].item()), archive)
        except MemoryError:
            raise
        except Exception:  # What a garbled archive raises depends on which of its bytes changed.
            logger.warning("The checkpoint %s is damaged, so its work is done again.", name)
            return None

    def stage(self, name: str, compute: Callable[[], R]) -> R:
        """Return the saved record of this name, computing and saving it if there is none."""
        if saved := self.load(name):
            logger.info("%s: done in an earlier run", name)
            return saved[0]
        with self.clock(name):
            record = compute()
            self.save(name, [record])  # In a list, so that None is told from nothing.
        return record

    def once(self, name: str, compute: Callable[[], R]) -> R:
        """Do what `stage` does, for work inside a task: quietly, and without the clock."""
        if saved := self.load(name):
            return saved[0]
        record = compute()
        if self.claim:
            self._put(self.claim, name, [record])
        return record

    @contextmanager
    def clock(self, name: str) -> Iterator[None]:
        """Count the time inside towards `name`, except what an inner clock counts."""
        self._tick()
        self._running.append(name)
        try:
            yield
        finally:
            self._tick()
            self._running.pop()

    @property
    def seconds(self) -> dict[str, float]:
        """The time of each stage so far, earlier runs of the job included."""
        self._tick()
        return {name: round(seconds, 3) for name, seconds in self._seconds.items()}

    def _tick(self) -> None:
        now = time.perf_counter()
        for name in self._running[-1:]:
            self._seconds[name] = self._seconds.get(name, 0.0) + now - self._since
        self._since = now


def _describe(record: Any, arrays: dict[str, Array]) -> Any:
    """Return a record's structure as JSON values, and move its arrays to `arrays`."""
    if record is None or isinstance(record, str):
        return record
    if isinstance(record, Mapping):
        return {"dict": [_describe(item, arrays) for item in record.items()]}
    if isinstance(record, list):
        return [_describe(item, arrays) for item in record]
    if isinstance(record, tuple):
        cls, fields = type(record), _describe(list(record), arrays)
        return {"tuple": fields, "class": [cls.__module__, cls.__name__]}
    arrays[key := str(len(arrays))] = np.asarray(record)
    return {"array": key}


def _restore(structure: Any, arrays: Mapping[str, Array]) -> Any:
    match structure:
        case {"array": key}:
            array = arrays[key]
            return array if array.ndim else array.item()
        case {"dict": items}:
            return dict(_restore(items, arrays))
        case {"tuple": fields, "class": [module, name]}:
            # A file must not choose what runs: nothing is imported, and no constructor is called.
            return tuple.__new__(vars(sys.modules[module])[name], _restore(fields, arrays))
        case list():
            return [_restore(item, arrays) for item in structure]
    return structure

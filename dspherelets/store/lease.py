"""One job at a time for each result, with no lock that outlives its job.

The holder keeps rewriting a numbered file. Another job that sees it stand still creates the next
number, which only one racer can. A holder that was merely paused then finds that it has lost.
"""

import json
import logging
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from dspherelets.exceptions import StoreError
from dspherelets.store.folder import Folder

logger = logging.getLogger(__name__)

BEAT_SECONDS = 1.0
STALE_SECONDS = 20.0


class Claim(NamedTuple):
    """Proof of holding a result, which workers check before they write."""

    folder: Folder
    prefix: str
    token: str
    staging: str = ""  # where the groups are written, if not in the folder itself

    @property
    def target(self) -> Folder:
        """The folder that takes this job's groups."""
        return self.folder.below(self.staging)

    def check(self) -> None:
        """Raise unless this job still holds the result."""
        if _holder(_newest(self.folder, self.prefix)[1]).get("token") != self.token:
            raise StoreError(f"Another job has taken over {self.folder.name}; this one stops.")


class Lease:
    """Holds the files under `prefix` from construction until `release`."""

    def __init__(self, folder: Folder, prefix: str) -> None:
        self.claim = Claim(folder, prefix, uuid.uuid4().hex)
        process = psutil.Process()
        self._holder = {
            "token": self.claim.token,
            "host": socket.gethostname(),
            "pid": process.pid,
            "started": process.create_time(),
        }
        self._key = self._acquire(folder, prefix)
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def release(self) -> None:
        """Let the next job in at once."""
        self._released.set()
        self._heart.join()
        with suppress(OSError, StoreError):
            self.claim.check()
            self.claim.folder.remove(self.claim.prefix)

    def _acquire(self, folder: Folder, prefix: str) -> str:
        while True:
            number, content = _newest(folder, prefix)
            if content is not None and not _is_abandoned(folder, prefix, number, content):
                continue
            if folder.create(key := f"{prefix}/{number + 1}", json.dumps(self._holder).encode()):
                return key

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            # A missed beat does no harm, and the job itself notices a lost claim.
            with suppress(OSError, StoreError):
                self.claim.check()
                self.claim.folder.put_json(self._key, self._holder | {"beat": time.time()})


def _newest(folder: Folder, prefix: str) -> tuple[int, bytes | None]:
    number = max((int(name) for name in folder.names(prefix) if name.isdecimal()), default=0)
    return number, folder.get(f"{prefix}/{number}") if number else None


def _holder(content: bytes | None) -> dict[str, Any]:
    """Parse a lease. One that is garbled, or empty as just after it is created, has no holder."""
    with suppress(ValueError):
        match holder := json.loads(content or "{}"):
            case {"token": str(), "host": str(), "pid": int(pid), "started": float()} if pid > 0:
                return holder
    return {}


def _is_abandoned(folder: Folder, prefix: str, number: int, content: bytes) -> bool:
    """Watch a lease. Raise if its holder is alive, and return False if it has been released."""
    holder = _holder(content)
    if holder.get("host") == socket.gethostname() and not _is_running(holder):
        return True
    # A job whose lease stays garbled stops by itself, so there is little to wait for.
    patience = STALE_SECONDS if holder else 2 * BEAT_SECONDS
    logger.info("Waiting up to %d s to see whether another job is still writing.", patience)
    # Watching for a change needs no agreement between the clocks of two machines.
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        now = _newest(folder, prefix)
        if now != (number, content):
            if not (holder := _holder(now[1])):
                return False
            raise StoreError(
                f"Another job (process {holder['pid']} on {holder['host']}) is writing "
                f"{folder.name}. Wait for it, or choose another output."
            )
    return True


def _is_running(holder: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(holder["pid"])
        same = abs(process.create_time() - holder["started"]) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

"""End a run that has no workers, which Dask would leave waiting for ever."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from distributed import Client, Future, KilledWorker

from dspherelets.exceptions import ClusterError

INTERVAL = 0.5
RESUME = "Finished work is kept: run the same command again to resume."

# Is shown the names of the live workers. Returns why no more will come, if it knows.
Keeper = Callable[[set[str]], str | None]


@contextmanager
def watched(client: Client, patience: float, keeper: Keeper | None = None) -> Iterator[None]:
    """Cancel work that waits `patience` seconds with no worker, and explain cluster failures."""
    watchdog = _Watchdog(client, patience, keeper)
    watchdog.start()
    try:
        yield
    except CancelledError as error:
        reason = watchdog.reason or f"The Dask scheduler was lost or cancelled the work. {RESUME}"
        raise ClusterError(reason) from error
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running one task, most likely out "
            "of memory or time. Give each more, or lower `memory_limit` for smaller blocks. "
            + RESUME
        ) from error
    finally:
        watchdog.stopped.set()
        watchdog.join(timeout=5)


class _Watchdog(threading.Thread):
    def __init__(self, client: Client, patience: float, keeper: Keeper | None) -> None:
        super().__init__(name="dspherelets-watchdog", daemon=True)
        self.client, self.patience, self.keeper = client, patience, keeper
        self.stopped = threading.Event()
        self.reason: str | None = None
        self.served = time.monotonic()

    def run(self) -> None:
        while not self.stopped.wait(INTERVAL) and self.client.status != "closed":
            # A client that loses its scheduler cancels its own futures.
            with suppress(OSError, RuntimeError, CancelledError):
                self._look()

    def _look(self) -> None:
        workers = self.client.scheduler_info(n_workers=-1).get("workers", {})
        hopeless = self.keeper and self.keeper({str(each["name"]) for each in workers.values()})
        waiting = list(self.client.futures)
        if workers or not waiting:
            self.served = time.monotonic()
        elif hopeless or time.monotonic() - self.served > self.patience:
            self.reason = hopeless or (
                f"No Dask worker was available for {self.patience:g} s. Look at the workers' "
                f"logs, or raise worker_timeout in the cluster file. {RESUME}"
            )
            self.client.cancel([Future(key, self.client) for key in waiting])

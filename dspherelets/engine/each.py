"""Run one function on each of some items, as tasks that share nothing else."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.delayed import delayed

from dspherelets.engine import tasks
from dspherelets.engine.workers import active_client, find_workers

logger = logging.getLogger("dspherelets.progress")

# Tasks are started in rounds, so that progress shows and the graph stays small.
_ROUND_TASKS_PER_THREAD = 32


def run_each(function: Callable[[Any], Any], items: Sequence[Any], stage: str | None) -> list[Any]:
    """Return the function's result for each item, and show progress under the name `stage`."""
    if len(items) == 1:
        return [function(items[0])]
    size, results = _ROUND_TASKS_PER_THREAD * find_workers().total_threads, list[Any]()
    shared, scheduler = tasks.opaque(function), active_client() or "threads"
    for start in range(0, len(items), size):
        calls = [delayed(_call)(shared, tasks.opaque(item)) for item in items[start : start + size]]
        results += dask.compute(*calls, scheduler=scheduler)
        if stage:
            state = {"stage": stage, "done": len(results), "total": len(items)}
            logger.info("%s: %d of %d", stage, len(results), len(items), extra=state)
    return results


def _call(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)

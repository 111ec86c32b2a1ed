"""What surrounds a command that goes over an input: its messages and its cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dspherelets.checks import take
from dspherelets.cli.messages import show_messages
from dspherelets.engine.clusters.starting import start_cluster
from dspherelets.engine.job import RunOptions


@contextmanager
def session(options: dict[str, Any], *, dry_run: bool = False) -> Iterator[RunOptions]:
    """Show progress and start the workers, as a command's options say."""
    running = take(RunOptions, options)
    where = {name: options[name] for name in ("workers", "processes", "cluster", "scheduler")}
    with (
        show_messages(),
        start_cluster(**where, memory_limit=running.memory_limit, dry_run=dry_run),
    ):
        yield running

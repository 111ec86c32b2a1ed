"""What surrounds a command that goes over an input: its messages and its cluster."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from dspherelets.cli.messages import show_messages
from dspherelets.engine.clusters.starting import start_cluster
from dspherelets.engine.job import RunOptions
from dspherelets.keywords import split_keywords

CLUSTER = ("workers", "processes", "cluster", "scheduler")
_RUNNING = tuple(field.name for field in fields(RunOptions))


def split_flags(given: Mapping[str, Any], *declarations: Any) -> list[Any]:
    """Share out, as `split_keywords` does, the options of a command that `session` leaves."""
    rest = {name: value for name, value in given.items() if name not in (*CLUSTER, *_RUNNING)}
    return split_keywords(rest, *declarations)


@contextmanager
def session(given: Mapping[str, Any], *, dry_run: bool = False) -> Iterator[RunOptions]:
    """Show progress and start the workers, as a command's options say."""
    running = RunOptions(**{name: given[name] for name in _RUNNING})
    where = {name: given[name] for name in CLUSTER}
    with (
        show_messages(),
        start_cluster(**where, memory_limit=running.memory_limit, dry_run=dry_run),
    ):
        yield running

"""Options that several commands share."""

import csv
import json
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import click

T = TypeVar("T")
Command = Callable[..., Any]


class Listed(click.ParamType):
    """Values between commas. A name that has a comma goes in double quotes."""

    name = "list"

    def __init__(self, item: click.ParamType, *words: str) -> None:
        self.item, self.words = item, words

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not isinstance(value, str) or value in self.words:
            return value
        items = next(csv.reader([value], skipinitialspace=True))
        return [self.item.convert(item.strip(), param, ctx) for item in items]


def dimension(text: Any) -> int | str:
    """Parse a manifold dimension."""
    if text != "auto" and not str(text).lstrip("-").isdecimal():
        raise ValueError(f"{text!r} is neither a whole number nor auto.")
    return text if text == "auto" else int(text)


def _json_object(text: str) -> dict[str, Any]:
    # The text may hold credentials, so the message must not repeat it.
    try:
        return dict(json.loads(text).items())
    except (AttributeError, ValueError):
        raise click.BadParameter('it must be a JSON object, such as {"anon": true}.') from None


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator for several options, which keep their order in the help."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def take(cls: Callable[..., T], options: dict[str, Any]) -> T:
    """Build a dataclass from the options that are its fields, and remove them from `options`."""
    names = [field.name for field in fields(cls) if field.name in options]  # type: ignore[arg-type]
    return cls(**{name: options.pop(name) for name in names})


input_and_output = together(
    click.argument("source", metavar="INPUT"), click.argument("store", metavar="OUTPUT")
)

#: The fields of `Selection`, except the weights.
selection = together(
    click.option("--group", metavar="G", help="The group of the input that holds the data."),
    click.option(
        "--variables",
        type=Listed(click.STRING),
        metavar="A,B",
        help="The arrays or columns that are the features.",
    ),
    click.option(
        "--sample-dims",
        type=Listed(click.STRING),
        metavar="A,B",
        help="The dimensions that count rows; the others are features.",
    ),
    click.option(
        "--sample-axes", type=Listed(click.INT), metavar="I,J", help="The same by position."
    ),
)

weights = click.option("--weights", metavar="NAME", help="The variable or column of row weights.")

#: What the survey is told.
preparation = together(
    click.option(
        "--missing",
        type=click.Choice(["drop", "error"]),
        default="drop",
        show_default=True,
        help="What to do about rows with NaN or infinity.",
    ),
    click.option("--standardize", is_flag=True, help="Give each feature mean 0 and variance 1."),
    click.option("--random-state", default=0, show_default=True, metavar="SEED", help="The seed."),
)

tree_size = together(
    click.option(
        "--max-depth", type=int, metavar="J", help="The last level.  [default: by size, up to 12]"
    ),
    click.option(
        "--min-samples-leaf",
        type=int,
        metavar="N",
        help="The fewest training rows in a leaf.  [default: 4 (d + 2)]",
    ),
)

holdout_groups = together(
    click.option(
        "--holdout-dim", metavar="DIM", help="Hold out whole steps along this sample dimension."
    ),
    click.option(
        "--holdout-span",
        default=1,
        show_default=True,
        metavar="N",
        help="Consecutive steps that are held out together.",
    ),
)

adaptive_cut = together(
    click.option(
        "--tolerance",
        type=float,
        metavar="MSE",
        help="Cut where a node's training MSE is this low.",
    ),
    click.option("--pieces", type=int, metavar="K", help="Cut to the best K pieces."),
)

storage_options = click.option(
    "--storage-options",
    callback=lambda _context, _option, text: text and _json_object(text),
    metavar="JSON",
    help="Options for the fsspec file system of URLs.",
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

#: The fields of `RunOptions`, and what `session` takes.
running = together(
    click.option("--workers", type=int, metavar="N", help="Local threads.  [default: all cores]"),
    click.option("--processes", is_flag=True, help="Use local processes in place of threads."),
    click.option("--cluster", metavar="FILE", help="A cluster-config.yaml."),
    click.option("--scheduler", metavar="ADDRESS", help="A running Dask scheduler."),
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Memory for each worker process, such as 4GB. An input that fits is decoded once.",
    ),
    click.option("--checkpoint-rows", type=int, metavar="N", help="Rows between checkpoints."),
    storage_options,
    click.option("--overwrite", is_flag=True, help="Replace the result in OUTPUT."),
    click.option("--dry-run", is_flag=True, help="Print the plan, and read no rows."),
    as_json,
)

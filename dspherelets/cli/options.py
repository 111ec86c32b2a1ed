"""Options that several commands share, and the headings that they stand under in the help."""

import csv
import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from dspherelets import defaults

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_OWN = "The method"
_ALL_COORDS = "*"
#: By the names of the options. One that is not listed stands under `_OWN`.
_HEADINGS = {
    "Most used": "manifold_dim variables sample_dims missing standardize outputs overwrite",
    _OWN: "",
    "The input": "group sample_axes use_coords select missing_value weights feature_weights "
    "outliers storage_options",
    "Testing": "holdout holdout_dim holdout_span folds random_state",
    "The cut, by default the recommended level": "level tolerance pieces max_error",
    "The output": "points noise toward levels figure output_storage_options as_json",
    "Running": "dry_run memory_limit workers processes cluster scheduler checkpoint_rows help",
}
_HEADING_OF = {name: heading for heading, names in _HEADINGS.items() for name in names.split()}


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


def whole_or_auto(text: Any) -> int | str:
    """Parse a whole number, or the word auto."""
    if text != "auto" and not str(text).lstrip("-").isdecimal():
        raise ValueError(f"{text!r} is neither a whole number nor auto.")
    return text if text == "auto" else int(text)


def _json_object(text: str) -> dict[str, Any]:
    # The text may hold credentials, so the message must not repeat it.
    try:
        return dict(json.loads(text).items())
    except (AttributeError, ValueError):
        raise click.BadParameter('it must be a JSON object, such as {"anon": true}.') from None


def together(*options: Decorator) -> Decorator:
    """Return one decorator for several options, which keep their order in the help."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _one_or_all(_context: Any, _parameter: Any, inputs: tuple[str, ...]) -> str | list[str]:
    return inputs[0] if len(inputs) == 1 else list(inputs)


def _names_or_false(_context: Any, _parameter: Any, names: list[str] | None) -> Any:
    return False if names in (["false"], ["False"]) else names


def with_default(
    names: str, default: Any, metavar: str | None, text: str, **more: Any
) -> Decorator:
    """Return an option, or a short and a long one with a space between, that shows its default."""
    flags = names.split()
    return click.option(
        *flags, default=default, show_default=True, metavar=metavar, help=text, **more
    )


def one_of(flag: str, choices: list[str], default: str, text: str) -> Decorator:
    """Return an option that takes one of some words, and shows its default."""
    return with_default(flag, default, None, text, type=click.Choice(choices))


def _is_path(word: str) -> bool:
    return bool(set(word) & set("/*")) or word.endswith(".zarr") or Path(word).exists()


class Grouped(click.Command):
    """A command with too many flags for one list."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take `--use-coords` as a flag if a path follows it, and not names."""
        words = list(args)
        for k, (word, after) in enumerate(pairwise(args)):
            if word == "--use-coords" and _is_path(after):
                words[k] = f"{word}={_ALL_COORDS}"
        return super().parse_args(ctx, words)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                name = "help" if option.is_eager else str(option.name)
                groups[_HEADING_OF.get(name, _OWN)].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


class WithPoints(Grouped):
    """Takes `--points compact`, although `--points` alone is a flag that INPUT may follow."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if word == "compact" and words[-1:] == ["--points"] and not Path(word).exists():
                word = f"{words.pop()}=compact"
            words.append("--compact" if word == "--points=compact" else word)
        rest = super().parse_args(ctx, words)
        if ctx.params.pop("compact", False):
            ctx.params["points"] = "compact"
        return rest


input_and_output = together(
    click.argument("source", metavar="INPUT...", nargs=-1, required=True, callback=_one_or_all),
    click.argument("store", metavar="OUTPUT"),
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
        "--sample-axes",
        type=Listed(click.INT),
        metavar="I,J",
        help="The dimensions that count rows, by position.",
    ),
    click.option(
        "--select",
        multiple=True,
        callback=lambda _, __, given: given or None,
        metavar="NAME=A,B|NAME=A:B",
        help="Keep these labels, or this range, of a dimension or column. May be repeated.",
    ),
    click.option(
        "--missing-value",
        multiple=True,
        callback=lambda _, __, given: ",".join(given) or None,
        metavar="X,Y",
        help="Values that mean missing, such as -9999.",
    ),
)

use_coords = click.option(
    "--use-coords",
    type=Listed(click.STRING),
    is_flag=False,
    flag_value=_ALL_COORDS,
    callback=lambda _, __, names: names == [_ALL_COORDS] or names or False,
    metavar="[A,B]",
    help="Fit the rows' coordinates with them: all, or these. A grid of heights becomes terrain.",
)

weights = click.option("--weights", metavar="NAME", help="The variable or column of row weights.")

feature_weights = click.option(
    "--feature-weights",
    metavar="A=W,B=W|NAME",
    help="How much each variable or feature counts, or the variable that says so.",
)

outliers = one_of(
    "--outliers",
    ["exclude", "keep", "error"],
    defaults.OUTLIERS,
    "What to do about rows that lie far from all others.",
)


def preparation(*missing: str, standardize: bool | None = False) -> Decorator:
    """Return what the survey is told, with these further ways to treat gaps."""
    ways = ["drop", "error", *missing]
    return together(
        one_of("--missing", ways, defaults.MISSING, "What to do about rows with NaN or infinity."),
        click.option(
            "--standardize/--no-standardize",
            default=standardize,
            help="Give each feature mean 0 and variance 1. A fit or a study does so by default if "
            "the variables' units cannot be converted into each other.",
        ),
        with_default("--random-state", defaults.RANDOM_STATE, "SEED", "The seed."),
    )


kinds = click.option(
    "--kinds",
    type=Listed(click.STRING),
    metavar="all",
    help="Fit further kinds of piece than planes and spheres.",
)

tree_size = together(
    click.option(
        "--max-depth",
        type=int,
        metavar="J",
        help="The last level, at most 64.  [default: as deep as the data bears out]",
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
        "--holdout-dim",
        type=Listed(click.STRING),
        callback=_names_or_false,
        metavar="A,B",
        help="Hold out whole steps along these sample dimensions, or with false single rows. "
        "By default the data decides.",
    ),
    with_default(
        "--holdout-span",
        str(defaults.HOLDOUT_SPAN),
        "N,M",
        "Consecutive steps that are held out together: one number, or one for each dimension.",
        type=Listed(click.INT),
    ),
)

adaptive_cut = together(
    click.option(
        "--tolerance",
        type=float,
        metavar="MSE",
        help="Cut where a node's training MSE is this low.",
    ),
    click.option(
        "--pieces",
        type=whole_or_auto,
        metavar="K|auto",
        help="Cut to the best K pieces, or choose node by node.",
    ),
    click.option(
        "--max-error", type=float, metavar="DISTANCE", help="Cut where every row is this near."
    ),
)


def points(more: str = "") -> Decorator:
    """Return the switch for per-row outputs, with more to say about it."""
    text = f"Write per-row outputs.{more}  [default: yes]"
    return click.option("--points/--no-points", default=defaults.POINTS, help=text)


def outputs(text: str) -> Decorator:
    """Return the option that names per-row outputs."""
    return click.option("--outputs", type=Listed(click.STRING), metavar="A,B", help=text)


def overwrite(text: str = "Replace the result in OUTPUT.") -> Decorator:
    """Return the flag that lets a command replace its output."""
    return click.option("--overwrite", is_flag=True, help=text)


#: For a command of the class `WithPoints`.
per_row = together(
    points(" `--points compact` keeps only node, residual and d coordinates."),
    click.option("--compact", is_flag=True, hidden=True),
    outputs(
        "More per-row outputs: filled, filled_std, denoised, log_density, p_value, normal, "
        "principal_curvatures, signed_distance, signed_distance_std or held_out."
    ),
    click.option(
        "--noise",
        type=float,
        metavar="SIGMA",
        help="The noise that `denoised` removes.  [default: estimated]",
    ),
    click.option(
        "--toward",
        type=Listed(click.FLOAT, "up"),
        metavar="up|X,Y,Z",
        help="What normals face: the sky, or a point such as the scanner's.  [default: up from "
        "terrain, and else outward]",
    ),
)


def _json_option(flag: str, text: str) -> Decorator:
    return click.option(
        flag, callback=lambda _, __, given: given and _json_object(given), metavar="JSON", help=text
    )


storage_options = _json_option("--storage-options", "Options for the fsspec file system of URLs.")


def output_storage_options(text: str) -> Decorator:
    """Return the option for outputs that lie in another file system than the input."""
    return _json_option("--output-storage-options", text)


figure = click.option("--figure", metavar="FILE", help="Also draw the result, as PNG, SVG or PDF.")

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

#: The fields of `RunOptions`, and what `session` takes.
workers = together(
    click.option("--workers", type=int, metavar="N", help="Local threads.  [default: all cores]"),
    click.option("--processes", is_flag=True, help="Use local processes in place of threads."),
    click.option("--cluster", metavar="FILE", help="A cluster-config.yaml."),
    click.option("--scheduler", metavar="ADDRESS", help="A running Dask scheduler."),
)
running = together(
    workers,
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Memory for each worker process, such as 4GB.",
    ),
    click.option("--checkpoint-rows", type=int, metavar="N", help="Rows between checkpoints."),
    storage_options,
    output_storage_options("The storage options of results, if they differ."),
    overwrite(),
    click.option("--dry-run", is_flag=True, help="Print the plan, and read no rows."),
    as_json,
)

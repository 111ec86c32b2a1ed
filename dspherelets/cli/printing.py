"""Results on stdout: tables for people, and JSON for scripts."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
from dask.utils import format_bytes

from dspherelets.cli.messages import harmless, worded

_INTERNAL = ("arrays", "fingerprint", "groups", "job", "replaces")


def print_json(value: Any) -> None:
    """Print strict JSON, with null for NaN and infinity."""
    click.echo(json.dumps(_plain(value), indent=1, allow_nan=False))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def public_header(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return the root attributes that scripts may rely on."""
    public = {k: v for k, v in header.items() if k not in _INTERNAL}
    if "earlier_inputs" in header:
        public["earlier_inputs"] = list(map(_described, header["earlier_inputs"]))
    return public | {"input": _described(header["input"])}


def _described(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if key != "layout"}


def units(header: Mapping[str, Any]) -> str:
    """Return what follows a table's title, if its numbers are not in the input's units."""
    return " (standardized)" if header["settings"]["standardize"] else ""


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print right-aligned columns. Text is never cut, or read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(harmless(heading), justify="right" if heading else "left", no_wrap=True)
    for row in rows:
        table.add_row(*map(harmless, row))
    click.echo(harmless(title))
    console = Console(width=1000, markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())


def print_text(*paragraphs: str) -> None:
    """Print the library's sentences after an empty line, with flags in place of keywords."""
    click.echo()
    for paragraph in paragraphs:
        click.echo(worded(paragraph))


def print_facts(facts: Mapping[str, Any]) -> None:
    """Print names and values in two columns."""
    width = max(map(len, facts))
    for name, value in facts.items():
        click.echo(f"{name:<{width}}  {harmless(str(value))}")


def print_record(header: Mapping[str, Any], *, as_json: bool) -> None:
    """Print how any result was made."""
    if as_json:
        print_json(public_header(header))
        return
    settings = {name: value for name, value in header["settings"].items() if value is not None}
    print_facts(
        {
            "command": header["dspherelets"],
            "input": f"{header['input']['name']}: {header['input']['description']}",
            "settings": ", ".join(f"{name}={value}" for name, value in settings.items()),
            "seconds": ", ".join(f"{name} {time:.2f}" for name, time in header["seconds"].items()),
            "versions": ", ".join(map(" ".join, header["versions"].items())),
        }
    )


def print_outline(outline: Mapping[str, Any], *, as_json: bool) -> None:
    """Print a dry run."""
    if as_json:
        print_json(outline)
        return
    reads = "once" if outline["reads"] == 1 else f"{outline['reads']} times"
    print_facts(
        {
            "input": outline["input"],
            "rows": f"{outline['rows']:,}",
            "features": f"{outline['features']:,}",
            "blocks": f"{outline['blocks']:,} of up to {outline['block_rows']:,} rows",
            "passes": f"{', '.join(outline['passes'])} (the input is read {reads})",
            "workers": f"{outline['workers']:,} × {outline['threads']} threads",
            "worker memory": format_bytes(outline["worker_memory"]),
            "driver memory": format_bytes(outline["driver_memory"]),
            "output size": f"{format_bytes(outline['output_size'])} before compression",
            "scratch space": f"at most {format_bytes(outline['scratch_size'])}",
        }
    )

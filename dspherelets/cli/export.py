"""`dspherelets export`."""

from typing import Any

import click

from dspherelets.cli import options
from dspherelets.cli.messages import harmless, show_messages


@click.command()
@click.argument("store")
@click.argument("output")
@options.outputs("Write only these outputs.  [default: all that STORE holds]")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="PATH",
    help="For a point cloud: where STORE's input is now, if it has moved. Repeat it for several.",
)
@click.option(
    "--position",
    metavar="NAME",
    help="For a point cloud: place the points at this output, such as approximation.  "
    "[default: where the input has them]",
)
@options.overwrite("Replace OUTPUT.")
@options.storage_options
@options.output_storage_options("The same for OUTPUT, where they differ.")
def export(store: str, output: str, **given: Any) -> None:
    """Write the per-row outputs in STORE as one file.

    The suffix of OUTPUT chooses the format: .csv, .parquet, .nc, .ply, .las or .laz.
    A LAS or LAZ file keeps the attributes and the coordinate system of a LAS or LAZ input.
    """
    from dspherelets.locations.paths import public_name
    from dspherelets.store.exports import exporting

    with show_messages():
        rows = exporting.export(store, output, **given)
    names = ", ".join(series.name for series in rows.outputs)
    click.echo(harmless(f"Wrote {rows.layout.n_rows:,} rows of {names} to {public_name(output)}"))

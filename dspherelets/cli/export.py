"""`dspherelets export`."""

from typing import Any

import click

from dspherelets.cli import options
from dspherelets.cli.messages import harmless, show_messages


@click.command()
@click.argument("store")
@click.argument("output")
@click.option(
    "--outputs",
    type=options.Listed(click.STRING),
    metavar="A,B",
    help="Write only these outputs.  [default: all that STORE holds]",
)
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
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT.")
@options.storage_options
@options._json_option("--output-storage-options", "The same for OUTPUT, where they differ.")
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

"""`dspherelets export`."""

from typing import Any

import click

from dspherelets.cli import options
from dspherelets.cli.messages import harmless, show_messages


@click.command()
@click.argument("store")
@click.argument("output")
@click.option(
    "--format",
    "file_format",
    metavar="FORMAT",
    help="For a folder: csv, parquet, nc, ply, las or laz.",
)
@options.outputs("Write only these outputs.  [default: all but those that only rebuild others]")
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
@options.workers
@options.storage_options
@options.output_storage_options("The same for OUTPUT, where they differ.")
def export(store: str, output: str, **given: Any) -> None:
    """Write the per-row outputs in STORE as one file, or as a folder of files.

    The suffix of OUTPUT chooses the format: .csv, .parquet, .nc, .ply, .las or .laz.
    If OUTPUT is a folder, it gets a file of --format for each file of the input, in parallel.
    A LAS or LAZ file keeps the attributes and the coordinate system of a LAS or LAZ input.
    """
    from dspherelets.cli.session import CLUSTER
    from dspherelets.engine.clusters.starting import start_cluster
    from dspherelets.engine.each import run_each
    from dspherelets.locations.paths import public_name
    from dspherelets.store.exports import exporting

    where = {name: given.pop(name) for name in CLUSTER}
    with show_messages(), start_cluster(**where):
        rows, files = exporting.export(store, output, run_each, **given)
    names, target = ", ".join(series.name for series in rows.outputs), public_name(output)
    if files != [target]:
        target = f"{len(files):,} {'file' if len(files) == 1 else 'files'} in {target}"
    click.echo(harmless(f"Wrote {rows.n_rows:,} rows of {names} to {target}"))

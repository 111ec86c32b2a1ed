"""`dspherelets report`."""

from typing import Any

import click

from dspherelets.cli import options


@click.command()
@click.argument("store")
@click.argument("output", metavar="OUTPUT.html")
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT.html even if it is no report.")
@options.storage_options
def report(store: str, output: str, overwrite: bool, storage_options: Any) -> None:
    """Write a fit's findings and figures as one HTML page.

    The page is made from STORE alone, and needs no network.
    """
    from dspherelets.io.paths import public_name
    from dspherelets.pipeline.model.model import load
    from dspherelets.report.findings import headline
    from dspherelets.report.page import write_report

    model = load(store, storage_options=storage_options)
    write_report(model, output, overwrite=overwrite, storage_options=storage_options)
    click.echo(f"{headline(model)}\nWrote {public_name(output)}")

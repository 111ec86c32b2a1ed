"""`dspherelets report`."""

from typing import Any

import click

from dspherelets.cli import options


@click.command()
@click.argument("store")
@click.argument("output", metavar="OUTPUT.html")
@options.overwrite("Replace OUTPUT.html even if it is no report.")
@options.storage_options
def report(store: str, output: str, overwrite: bool, storage_options: Any) -> None:
    """Write a result's findings and figures as one HTML page.

    STORE comes from fit, update, project or study. The page is made from it alone, and needs no
    network.
    """
    from dspherelets.cli.messages import harmless, worded
    from dspherelets.locations.paths import public_name
    from dspherelets.report.page import write_page

    lead = write_page(store, output, overwrite=overwrite, storage_options=storage_options)
    click.echo(f"{worded(lead)}\nWrote {harmless(public_name(output))}")

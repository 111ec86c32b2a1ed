"""`dspherelets report`."""

from typing import Any

import click

from dspherelets.cli import options


@click.command()
@click.argument("store")
@click.argument("output", metavar="OUTPUT.html")
@click.option("--figures", metavar="FOLDER", help="Also write each figure there, as PDF.")
@options.overwrite("Replace OUTPUT.html and the figures even if report did not write them.")
@options.storage_options
def report(
    store: str, output: str, figures: str | None, overwrite: bool, storage_options: Any
) -> None:
    """Write a result's findings and figures as one HTML page.

    STORE comes from fit, update, project or study. The page is made from it alone, and needs no
    network.
    """
    from dspherelets.cli.messages import harmless, worded
    from dspherelets.locations.paths import public_name
    from dspherelets.report.page import write_page

    page = write_page(store, output, figures, overwrite=overwrite, storage_options=storage_options)
    also = "" if figures is None else f", and its figures to {public_name(figures)}"
    if also and not any(section.images for section in page.sections):
        also = ", which has no figures"
    click.echo(f"{worded(page.lead)}\nWrote {harmless(public_name(output) + also)}")

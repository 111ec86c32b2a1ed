"""`dspherelets fetch`."""

import click

from dspherelets import downloads


@click.command()
@click.argument("name", required=False)
def fetch(name: str | None) -> None:
    """Download a real dataset of the guides, and print its path.

    Without NAME, list the datasets with their credits and terms. A file is downloaded once and
    checked against its SHA-256. It is kept in the folder DSPHERELETS_DATA if that variable is
    set, and otherwise in your user cache.
    """
    if name is None:
        for known, download in downloads.DOWNLOADS.items():
            click.echo(f"{known}: {download.credit}")
    else:
        click.echo(downloads.fetch(name))
        click.echo(f"{name}: {downloads.DOWNLOADS[name].credit}", err=True)

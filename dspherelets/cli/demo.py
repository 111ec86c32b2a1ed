"""`dspherelets demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from dspherelets.cli import options
from dspherelets.cli.fit import fit

_ROWS, _CHUNK_ROWS, _NOISE = 1_000_000, 125_000, 0.1


@click.command()
@click.argument("store", metavar="[OUTPUT]", required=False)
@options.overwrite()
@click.pass_context
def demo(context: click.Context, store: str | None, overwrite: bool) -> None:
    """Fit a Swiss roll of a million rows, generated as a Zarr store.

    The result is kept in OUTPUT if that is given.
    """
    from dspherelets.datasets import swiss_roll
    from dspherelets.store.examples import save_example

    click.echo(f"Generating a Swiss roll with noise {_NOISE}.", err=True)
    with TemporaryDirectory(prefix="dspherelets-demo-") as scratch:
        source = Path(scratch, "swiss-roll.zarr")
        save_example(source, swiss_roll(_ROWS, noise=_NOISE), _CHUNK_ROWS)
        store = store or str(Path(scratch, "result.zarr"))
        arguments = ["-d", "2", *(["--overwrite"] if overwrite else []), "--", str(source), store]
        with fit.make_context("fit", arguments, parent=context) as fitting:
            fit.invoke(fitting)

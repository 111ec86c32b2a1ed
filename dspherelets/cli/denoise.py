"""`dspherelets denoise`."""

from typing import Any

import click

from dspherelets import defaults
from dspherelets.cli import options, shared
from dspherelets.cli.help import Grouped


@click.command(cls=Grouped)
@options.input_and_output
@shared.neighborhoods(defaults.Denoise)
@options.with_default("--n-iter", defaults.Denoise.N_ITER, "N", "How often each row is moved.")
@click.option(
    "--method",
    type=click.Choice(["smbms", "mbms"]),
    default=defaults.Denoise.METHOD,
    show_default=True,
    help="Move rows onto spheres, or onto planes.",
)
@options.selection
@options.feature_weights
@options.preparation()
@options.running
def denoise(source: Any, store: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Move each row onto a sphere that fits its neighbours.

    The rows are written to OUTPUT as points/denoised, in the shape and units of INPUT.
    """
    from dspherelets.checks import take
    from dspherelets.cli.session import session
    from dspherelets.methods.denoise import DenoiseSettings, plan_denoise
    from dspherelets.sources import Selection

    settings, selection = take(DenoiseSettings, given), take(Selection, given)
    with session(given, dry_run=dry_run) as running:
        job = plan_denoise(source, store, settings, selection, running)
        shared.run_local(job, settings, dry_run=dry_run, as_json=as_json)

"""`dspherelets embed`."""

from functools import partial
from typing import Any

import click

from dspherelets import defaults
from dspherelets.cli import options, shared
from dspherelets.cli.help import Grouped


@click.command(cls=Grouped)
@options.input_and_output
@shared.neighborhoods(defaults.Embed)
@options.with_default("--n-components", defaults.Embed.N_COMPONENTS, "C", "Coordinates: 1, 2 or 3.")
@options.with_default(
    "--perplexity",
    defaults.Embed.PERPLEXITY,
    "P",
    "About how many rows each row tries to stay near.",
)
@click.option(
    "--edges",
    type=click.Choice(["arcs", "chords"]),
    default=defaults.Embed.EDGES,
    show_default=True,
    help="Link neighbours along local spheres, or straight.",
)
@click.option(
    "--label", metavar="NAME", help="A column or variable that is no feature, and gives the colors."
)
@options.selection
@options.feature_weights
@options.preparation()
@shared.figure
@options.running
def embed(
    source: Any, store: str, figure: str | None, dry_run: bool, as_json: bool, **given: Any
) -> None:
    """Lay the rows out by t-SNE on distances along local spheres.

    The coordinates are written to OUTPUT as points/embedding.
    """
    from dspherelets.checks import take
    from dspherelets.cli.session import session
    from dspherelets.methods.embed import EmbedSettings, plan_embed
    from dspherelets.report.embedding import plot_embedding
    from dspherelets.report.files import check_figure, write_figure
    from dspherelets.sources import Selection
    from dspherelets.store.points import GROUP
    from dspherelets.store.tables import open_dataset

    settings, selection = take(EmbedSettings, given), take(Selection, given)
    with session(given, dry_run=dry_run) as running:
        job = plan_embed(source, store, settings, selection, running)
        if figure:
            check_figure(figure, job)
        shared.run_local(job, settings, dry_run=dry_run, as_json=as_json)
    if figure and job.folder and not dry_run:
        points = open_dataset(job.folder, GROUP)
        write_figure(figure, job, partial(plot_embedding, points, settings.label))

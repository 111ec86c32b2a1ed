"""`dspherelets denoise` and `dspherelets embed`, which fit a piece to each row's neighbours."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from dspherelets import defaults
from dspherelets.cli import options

if TYPE_CHECKING:
    from dspherelets.engine.job import Job
    from dspherelets.methods.denoise import DenoiseSettings
    from dspherelets.methods.embed import EmbedSettings

_DIMENSION = "The dimension of the local pieces."
_NEIGHBORS = "The rows that each piece is fitted to."


def _reference_size(default: int) -> options.Decorator:
    text = "The most rows to seek neighbours among."
    return options.with_default("--reference-size", default, "N", text)


@click.command(cls=options.Grouped)
@options.input_and_output
@options.with_default(
    "-d --manifold-dim",
    defaults.Denoise.MANIFOLD_DIM,
    "D|auto",
    _DIMENSION,
    type=options.whole_or_auto,
)
@click.option("--n-neighbors", type=int, metavar="K", help=f"{_NEIGHBORS}  [default: by the noise]")
@_reference_size(defaults.Denoise.REFERENCE_SIZE)
@click.option(
    "--n-iter", type=int, metavar="N", help="How often each row is moved.  [default: by the noise]"
)
@options.one_of(
    "--method",
    ["smbms", "mbms"],
    defaults.Denoise.METHOD,
    "Move rows onto spheres, or onto planes.",
)
@options.selection
@options.feature_weights
@options.preparation()
@options.running
def denoise(source: Any, store: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Move each row onto a sphere that fits its neighbours.

    The rows are written to OUTPUT as points/denoised, in the shape and units of INPUT.
    They move only as far as their noise explains, unless you give --n-neighbors or --n-iter.
    """
    from dspherelets.cli.session import session, split_flags
    from dspherelets.methods.denoise import DenoiseSettings, plan_denoise
    from dspherelets.sources import Selection

    settings, selection = split_flags(given, DenoiseSettings, Selection)
    with session(given, dry_run=dry_run) as running:
        job = plan_denoise(source, store, settings, selection, running)
        _run_local(job, settings, dry_run=dry_run, as_json=as_json)


@click.command(cls=options.Grouped)
@options.input_and_output
@options.with_default("-d --manifold-dim", defaults.Embed.MANIFOLD_DIM, "D", _DIMENSION)
@options.with_default("--n-neighbors", defaults.Embed.N_NEIGHBORS, "K", _NEIGHBORS)
@_reference_size(defaults.Embed.REFERENCE_SIZE)
@options.with_default("--n-components", defaults.Embed.N_COMPONENTS, "C", "Coordinates: 1, 2 or 3.")
@options.with_default(
    "--perplexity",
    defaults.Embed.PERPLEXITY,
    "P",
    "About how many rows each row tries to stay near.",
)
@options.one_of(
    "--edges",
    ["arcs", "chords"],
    defaults.Embed.EDGES,
    "Link neighbours along local spheres, or straight.",
)
@click.option(
    "--label", metavar="NAME", help="A column or variable that is no feature, and gives the colors."
)
@options.selection
@options.feature_weights
@options.preparation()
@options.figure
@options.running
def embed(
    source: Any, store: str, figure: str | None, dry_run: bool, as_json: bool, **given: Any
) -> None:
    """Lay the rows out by t-SNE on distances along local spheres.

    The coordinates are written to OUTPUT as points/embedding.
    """
    from dspherelets.cli.session import session, split_flags
    from dspherelets.methods.embed import EmbedSettings, plan_embed
    from dspherelets.report.embedding import plot_embedding
    from dspherelets.report.files import check_figure, write_figure
    from dspherelets.sources import Selection
    from dspherelets.store.points import GROUP
    from dspherelets.store.tables import open_dataset

    settings, selection = split_flags(given, EmbedSettings, Selection)
    with session(given, dry_run=dry_run) as running:
        job = plan_embed(source, store, settings, selection, running)
        if figure:
            check_figure(figure, job)
        _run_local(job, settings, dry_run=dry_run, as_json=as_json)
    if figure and job.folder and not dry_run:
        points = open_dataset(job.folder, GROUP)
        write_figure(figure, job, partial(plot_embedding, points, settings.label))


def _run_local(
    job: "Job", settings: "DenoiseSettings | EmbedSettings", *, dry_run: bool, as_json: bool
) -> None:
    """Print a local method's plan, or run it and print its record."""
    from dspherelets.cli.printing import print_outline, print_record
    from dspherelets.methods.reference import write_result
    from dspherelets.store.header import read_header

    if dry_run:
        print_outline(job.outline(), as_json=as_json)
        return
    write_result(job, settings, settings.row_map)
    assert job.folder is not None
    print_record(read_header(job.folder), as_json=as_json)

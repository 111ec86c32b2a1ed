"""`dspherelets project`."""

from typing import Any

import click

from dspherelets import defaults
from dspherelets.cli import options


@click.command(cls=options.WithPoints)
@click.argument("model")
@options.input_and_output
@click.option("--level", type=int, metavar="J", help="Cut at this level.")
@options.adaptive_cut
@options.with_default("--kind", defaults.KIND, "KIND", "The kind of piece: any that MODEL has.")
@options.with_default(
    "--search",
    defaults.SEARCH,
    None,
    "Take the piece of a row's own cell, or the nearest among neighbouring cells.",
    type=click.Choice(["routed", "nearest"]),
)
@options.per_row
@options.selection
@options.running
def project(
    model: str, source: Any, store: str, dry_run: bool, as_json: bool, **given: Any
) -> None:
    """Project the rows of INPUT onto a fitted MODEL.

    INPUT's features are selected as the fit's were, unless options say otherwise.
    With no cut given, the model's default one is used.
    """
    from dspherelets.cli.printing import print_outline, print_record
    from dspherelets.cli.session import session, split_flags
    from dspherelets.model.cuts import Cut
    from dspherelets.model.projecting import (
        ProjectionSettings,
        plan_projection,
        run_projection,
    )
    from dspherelets.sources import Selection
    from dspherelets.store.header import read_header

    cut, settings, selection = split_flags(given, Cut, ProjectionSettings, Selection)
    with session(given, dry_run=dry_run) as running:
        projection = plan_projection(model, source, store, cut, settings, selection, running)
        job = projection.job
        if dry_run:
            print_outline(job.outline(), as_json=as_json)
            return
        run_projection(projection)
    assert job.folder is not None
    print_record(read_header(job.folder), as_json=as_json)

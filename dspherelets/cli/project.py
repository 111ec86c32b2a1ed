"""`dspherelets project`."""

from typing import Any

import click

from dspherelets.cli import options


@click.command()
@click.argument("model")
@options.input_and_output
@click.option("--level", type=int, metavar="J", help="Cut at this level.")
@options.adaptive_cut
@click.option(
    "--kind",
    type=click.Choice(["best", "spca", "pca"]),
    default="best",
    show_default=True,
    help="The kind of piece.",
)
@options.selection
@options.running
def project(
    model: str, source: str, store: str, kind: str, dry_run: bool, as_json: bool, **given: Any
) -> None:
    """Project the rows of INPUT onto a fitted MODEL.

    INPUT is selected as the fit's was, unless options say otherwise.
    With no cut given, the model's default one is used.
    """
    from dspherelets.cli.printing import print_outline, print_record
    from dspherelets.cli.session import session
    from dspherelets.io.inputs import Selection
    from dspherelets.io.results.header import read_header
    from dspherelets.pipeline.model.cut import Cut
    from dspherelets.pipeline.model.projecting import plan_projection, run_projection

    cut, selection = options.take(Cut, given), options.take(Selection, given)
    with session(given, dry_run=dry_run) as running:
        job, maker = plan_projection(model, source, store, cut, kind, selection, running)
        if dry_run:
            print_outline(job.outline(), as_json=as_json)
            return
        run_projection(job, maker)
    assert job.folder is not None
    print_record(read_header(job.folder), as_json=as_json)

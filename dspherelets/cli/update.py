"""`dspherelets update`."""

from typing import Any

import click

from dspherelets.cli import options


@click.command(cls=options.WithPoints)
@click.argument("model")
@options.input_and_output
@options.per_row
@options.selection
@options.weights
@click.option(
    "--outliers",
    type=click.Choice(["exclude", "keep", "error"]),
    help="What to do about rows that lie far from all others.  [default: as the model did]",
)
@options.running
def update(model: str, source: Any, store: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Add the rows of INPUT to a fitted MODEL, without reading the old ones.

    OUTPUT is the new model, with the per-row outputs of the new rows. MODEL is not changed.
    INPUT is selected and weighted as the fit's was, unless options say otherwise.
    Conditions on time, file or position do not hold again.
    """
    from dspherelets.cli.printing import print_outline
    from dspherelets.cli.session import session, split_flags
    from dspherelets.cli.summary import print_fit
    from dspherelets.fitting.update.updating import UpdateOutputs, plan_update, run_update
    from dspherelets.sources import Selection

    asked, selection = split_flags(given, UpdateOutputs, Selection)
    with session(given, dry_run=dry_run) as running:
        plan = plan_update(model, source, store, asked, selection, running)
        if dry_run:
            print_outline(plan.job.outline(), as_json=as_json)
            return
        result = run_update(plan)
    print_fit(result.record, result.errors, as_json=as_json)

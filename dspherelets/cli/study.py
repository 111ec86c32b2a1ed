"""`dspherelets study`."""

from collections.abc import Mapping
from typing import Any

import click

from dspherelets import defaults
from dspherelets.cli import options


@click.command(cls=options.Grouped)
@options.input_and_output
@click.option(
    "-d",
    "--manifold-dim",
    type=options.Listed(click.INT),
    required=True,
    metavar="D,E",
    help="The dimensions to compare.",
)
@click.option(
    "--split",
    type=options.Listed(click.STRING),
    default=defaults.SPLIT,
    show_default=True,
    metavar="A,B",
    help="The rules to compare: two-means, pca, cube, metis or cover-tree.",
)
@options.with_default(
    "--folds", defaults.FOLDS, "K", "Folds of cross-validation. 1 holds out a tenth, once."
)
@options.kinds
@options.tree_size
@options.holdout_groups
@options.selection
@options.use_coords
@options.weights
@options.feature_weights
@options.preparation("fill", standardize=None)
@options.outliers
@options.running
def study(
    source: Any,
    store: str,
    manifold_dim: list[int],
    split: list[str],
    folds: int,
    dry_run: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Compare dimensions and splits by cross-validation.

    INPUT is anything that fit reads. OUTPUT is a Zarr store that gets the errors at every level.
    Each fold reads the input at most four times, however many settings are compared.
    """
    from dspherelets.cli.printing import print_outline
    from dspherelets.cli.session import session, split_flags
    from dspherelets.fitting.settings import Settings
    from dspherelets.methods.study import Design, plan_study, run_study
    from dspherelets.sources import Selection

    common, selection = split_flags(given | {"manifold_dim": 1}, Settings, Selection)
    design = Design(manifold_dim, split, folds, common)
    with session(given, dry_run=dry_run) as running:
        job = plan_study(source, store, design, selection, running)
        if dry_run:
            print_outline(job.outline(), as_json=as_json)
            return
        header, errors = run_study(job, design)
    print_study(header, errors, as_json=as_json)


def print_study(header: Mapping[str, Any], errors: Mapping[str, Any], *, as_json: bool) -> None:
    """Print each dimension and split at its chosen level, and the setting to prefer."""
    from dspherelets.arrays import values_of
    from dspherelets.cli.printing import print_json, print_table, print_text, public_header
    from dspherelets.methods import folds

    if as_json:
        print_json(public_header(header) | {"errors": values_of(errors)})
        return
    columns = folds.summary(errors)
    print_table(folds.title(header, errors), list(columns), zip(*columns.values(), strict=True))
    warnings = [f"Warning: {text}" for text in header.get("warnings", ())]
    print_text(*folds.remarks(header, errors), *warnings)

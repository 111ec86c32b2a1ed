"""`dspherelets fit`."""

from typing import Any

import click

from dspherelets import defaults
from dspherelets.cli import options


@click.command(cls=options.WithPoints)
@options.input_and_output
@click.option(
    "-d",
    "--manifold-dim",
    type=options.whole_or_auto,
    required=True,
    metavar="D|auto",
    help="The dimension of the pieces: 1 for a curve, 2 for a surface.",
)
@options.tree_size
@click.option(
    "--split",
    default=defaults.SPLIT,
    show_default=True,
    metavar="RULE",
    help="two-means, pca, cube, metis or cover-tree.",
)
@options.kinds
@options.with_default("--holdout", defaults.HOLDOUT, "SHARE", "Rows kept for testing.")
@options.holdout_groups
@options.selection
@options.use_coords
@options.weights
@options.feature_weights
@options.preparation("fill", standardize=None)
@options.outliers
@options.adaptive_cut
@options.per_row
@click.option(
    "--levels",
    type=options.Listed(click.INT, "all"),
    metavar="I,J|all",
    help="Levels whose approximation is also written in full.",
)
@options.running
def fit(source: Any, store: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Fit spheres and planes at every scale, and print their errors.

    INPUT is Zarr, NetCDF, .npy, .h5ad, Parquet, CSV, LAS, LAZ, PLY or PCD, as a path or a URL.
    A glob, a folder or several files are joined. OUTPUT is a Zarr store. Run the same command
    again to resume a job that was stopped.
    """
    from dspherelets.cli.printing import print_outline
    from dspherelets.cli.session import session, split_flags
    from dspherelets.cli.summary import print_fit
    from dspherelets.fitting.fitting import plan_fit, run_fit
    from dspherelets.fitting.settings import Settings
    from dspherelets.sources import Selection

    settings, selection = split_flags(given, Settings, Selection)
    with session(given, dry_run=dry_run) as running:
        plan = plan_fit(source, store, settings, selection, running)
        if dry_run:
            print_outline(plan.job.outline(), as_json=as_json)
            return
        result = run_fit(plan)
    print_fit(result.record, result.errors, as_json=as_json)

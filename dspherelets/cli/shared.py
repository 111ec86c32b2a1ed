"""What the commands of the methods share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from dspherelets.cli.options import Decorator, together, with_default

if TYPE_CHECKING:
    from dspherelets.engine.job import Job
    from dspherelets.methods.denoise import DenoiseSettings
    from dspherelets.methods.embed import EmbedSettings

figure = click.option("--figure", metavar="FILE", help="Also draw the result, as PNG, SVG or PDF.")


def neighborhoods(of: Any) -> Decorator:
    """Return the options that say what a local sphere is fitted to, with a method's defaults."""
    return together(
        with_default(
            "-d --manifold-dim", of.MANIFOLD_DIM, "D", "The dimension of the local pieces."
        ),
        with_default(
            "--n-neighbors", of.N_NEIGHBORS, "K", "The rows that each piece is fitted to."
        ),
        with_default(
            "--reference-size", of.REFERENCE_SIZE, "N", "The most rows to seek neighbours among."
        ),
    )


def units(header: Mapping[str, Any]) -> str:
    """Return what follows a table's title, if its numbers are not in the input's units."""
    return " (standardized)" if header["settings"]["standardize"] else ""


def run_local(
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

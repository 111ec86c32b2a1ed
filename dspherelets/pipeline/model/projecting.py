"""The command `project`: a model's per-row outputs for another input, written to a store."""

import logging
from typing import Any

from dspherelets.engine.per_row import write_rows
from dspherelets.engine.plan import Demand
from dspherelets.io.inputs import Selection, open_source
from dspherelets.io.paths import Location, public_name
from dspherelets.io.results.folder import Folder
from dspherelets.io.results.points import output_row_bytes
from dspherelets.pipeline.job import Job, RunOptions, selection_record
from dspherelets.pipeline.model.cut import Cut
from dspherelets.pipeline.model.projector import PointMaker, point_columns
from dspherelets.pipeline.model.result import FitResult

logger = logging.getLogger(__name__)


def plan_projection(
    model_store: Location,
    data: Any,
    store: Location,
    cut: Cut,
    kind: str,
    selection: Selection,
    running: RunOptions,
) -> tuple[Job, PointMaker]:
    """Load the model, match the input with it, and size the job."""
    result = FitResult.read(Folder(model_store, running.storage_options))
    projector, best = result.projector(cut, kind), result.pieces_of("best")
    source = open_source(
        data, selection, like=result.layout, storage_options=running.storage_options
    )
    columns = point_columns(source.dtype, result.manifold_dim, result.depth + 1, [])
    demand = Demand(
        row=16 * source.layout.n_features,
        output_row=output_row_bytes(source.layout, columns),
        model=2 * projector.frames.basis.nbytes,
    )
    attrs, name = result.header, public_name(model_store)
    settings = {
        "model": name,
        "model_job": attrs["job"],
        "cut": cut.given or attrs["model"]["cut"],
        "kind": kind,
        **selection_record(source, selection),
    }
    job = Job(
        "project", source, store, settings, demand, running, ["write"], columns, also_reads=name
    )
    return job, PointMaker(projector, best, result.depth + 1, [])


def run_projection(job: Job, maker: PointMaker) -> None:
    """Run or resume a planned projection."""
    with job.start() as work:
        if work and work.output:
            if gaps := write_rows(work.scan, work.output, maker, job.columns):
                logger.warning(
                    "%s of %s rows lack a value that the model uses, and get NaN or -1.",
                    *(f"{count:,}" for count in (gaps, job.source.layout.n_rows)),
                )
            work.output.finish({})

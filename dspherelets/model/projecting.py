"""The command `project`: a model's per-row outputs for another input, written to a store."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from dspherelets import defaults
from dspherelets.engine.grouping import scratch_bytes
from dspherelets.engine.job import Job, RunOptions, selection_record
from dspherelets.engine.plan import Demand
from dspherelets.exceptions import SettingError
from dspherelets.locations.paths import Location, public_name
from dspherelets.model.answering import branch_demand
from dspherelets.model.cuts import Cut
from dspherelets.model.density_outputs import memory_for
from dspherelets.model.matching import open_for_job, selection_for
from dspherelets.model.outputs import checked_noise, checked_outputs, stored_outputs
from dspherelets.model.recognising import own_holdout
from dspherelets.model.region import Region
from dspherelets.model.row_output import OutputMaker, Outputs, Query, TreeShape
from dspherelets.model.surface_outputs import checked_toward
from dspherelets.model.writing import write_points
from dspherelets.notices import warn
from dspherelets.sources import Selection
from dspherelets.store.fits.storage import read_fit
from dspherelets.store.folder import Folder
from dspherelets.store.points import output_row_bytes


@dataclass
class ProjectionSettings:
    """The flags of the same names."""

    kind: str = defaults.KIND
    search: str = defaults.SEARCH
    points: bool | str = defaults.POINTS
    outputs: Any = None
    noise: float | None = None
    toward: Any = None

    def __post_init__(self) -> None:
        self.outputs = checked_outputs(self.outputs)
        self.noise = checked_noise(self.noise, self.outputs)
        self.toward = checked_toward(self.toward, self.outputs or ())
        if not self.points and not self.outputs:
            raise SettingError("There is nothing to write: turn `points` on, or name `outputs`.")


class Projection(NamedTuple):
    """A planned projection."""

    job: Job
    query: Query
    outputs: Outputs


def plan_projection(
    model_store: Location,
    data: Any,
    store: Location,
    cut: Cut,
    settings: ProjectionSettings,
    selection: Selection,
    options: RunOptions,
) -> Projection:
    """Load the model, match the input with it, and size the job."""
    fit = read_fit(Folder(model_store, options.result_options))
    selection = selection_for(fit.record, selection)
    source = open_for_job(fit.record, data, selection, options.storage_options)
    outputs = stored_outputs(settings.points, settings.outputs, (), TreeShape.of(fit))
    holdout = own_holdout(fit, source) if outputs.keys() & {"held_out", "p_value"} else None
    query = Query(Region(fit), cut, settings.kind, settings.search, settings.noise, holdout=holdout)
    query.toward = settings.toward
    columns = OutputMaker(query, outputs, source.dtype).columns
    p, axes = len(fit.features.scale), fit.moments.factor.shape[1] if fit.moments else 0
    distribution = memory_for(outputs, len(fit.trunk.tree.parent), p, axes or p)
    demand = Demand(
        row=(48 if distribution else 16) * source.layout.n_features,
        output_row=output_row_bytes(source.layout, columns),
        model=2 * fit.trunk.frames.basis.nbytes + distribution,
        branch=branch_demand(fit),
    )
    name = public_name(model_store)
    record = {
        "model": name,
        "model_job": fit.record.job,
        "cut": cut.or_default(fit.record.findings, settings.kind).given,
        **vars(settings),
        **selection_record(source, selection),
    }
    job = Job(
        "project",
        source,
        store,
        record,
        demand,
        options,
        ["write"],
        columns,
        scratch_bytes=scratch_bytes(source, columns) if fit.branches else 0,
        also_reads=name,
    )
    return Projection(job, query, outputs)


def run_projection(projection: Projection) -> None:
    """Run or resume a planned projection."""
    job, query, outputs = projection
    with job.start() as work:
        if work and work.output:
            if gaps := write_points(work.scan, work.output, query, outputs):
                warn(
                    f"{gaps:,} of {job.source.layout.n_rows:,} rows lack a value that the model "
                    "uses, and get NaN or -1."
                )
            work.finish({})

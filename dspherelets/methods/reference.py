"""What the local methods share: a bounded reference sample, and rows streamed past it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from dspherelets import checks, defaults
from dspherelets.arrays import Array, with_gaps
from dspherelets.engine.blocks import Rows
from dspherelets.engine.job import Job, RunOptions, selection_record
from dspherelets.engine.per_row import Uncounted, write_rows
from dspherelets.engine.plan import Demand
from dspherelets.engine.scan import Scan
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.survey import run_survey
from dspherelets.geometry.local.neighborhoods import BATCH_VALUES
from dspherelets.geometry.rows.features import Features, complete_rows
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.rows.sampling import Quota
from dspherelets.locations.paths import Location
from dspherelets.model.like_input import map_like_input
from dspherelets.sources import Selection, Source
from dspherelets.store.fits.record import Counts
from dspherelets.store.points import GROUP, Columns, output_row_bytes
from dspherelets.store.tables import open_dataset

logger = logging.getLogger(__name__)

#: The fields of `Selection` that no local method takes.
NOT_TAKEN = ("weights", "n_files")
#: A row costs microseconds here, so smaller blocks than a fit's share the work out better.
_BLOCK_ROWS = 2**15
#: The temporary arrays of a batch of neighbourhoods.
_BATCH_BYTES = 16 * 8 * BATCH_VALUES


@dataclass(kw_only=True)
class LocalSettings:
    """The keywords of the same names that every local method takes."""

    manifold_dim: Any
    reference_size: int
    random_state: int = defaults.RANDOM_STATE
    missing: str = defaults.MISSING
    standardize: bool = False

    def __post_init__(self) -> None:
        self.random_state = checks.whole("random_state", self.random_state, 0, 2**63 - 1)
        self.missing = checks.choice("missing", self.missing, ("drop", "error"))
        self.standardize = bool(self.standardize)

    def reference_rows(self, source: Source) -> int:
        """Return the most rows that the reference can have."""
        return min(self.reference_size, source.layout.n_rows)


class Reference(NamedTuple):
    """A uniform sample of the complete rows, or all of them, in fitted coordinates."""

    rows: Array
    features: Features
    counts: Counts

    def record(self) -> dict[str, Any]:
        """Return the root attributes that say what was sampled from what."""
        counts = {"total": self.counts.total, "complete": self.counts.complete}
        return {"rows": counts | {"reference": len(self.rows)}}


def plan_job(
    command: str,
    source: Source,
    store: Location | None,
    settings: LocalSettings,
    selection: Selection,
    running: RunOptions,
    columns: Columns,
    *,
    model_bytes: int,
    driver_bytes: int = 0,
) -> Job:
    """Check and size a job, given the memory of what it makes of the reference."""
    layout = source.layout
    Settings(settings.manifold_dim).check_shape(layout.n_rows, layout.n_features)
    demand = Demand(
        row=32 * layout.n_features,
        output_row=output_row_bytes(layout, columns),
        sums=settings.reference_rows(source) * (layout.n_features * source.dtype.itemsize + 16),
        model=model_bytes + _BATCH_BYTES,
        driver=model_bytes + driver_bytes,
        block_rows=_BLOCK_ROWS,
        remedy="lower `reference_size`",
    )
    record = asdict(settings) | selection_record(source, selection)
    return Job(command, source, store, record, demand, running, ("survey", "write"), columns)


def draw_reference(scan: Scan, settings: LocalSettings) -> Reference:
    """Survey the input, and refuse it if too little of it is usable."""
    size, holdout = settings.reference_size, Holdout(settings.random_state, 0, 0)
    found = run_survey(
        scan, holdout, Quota(size, size), missing=settings.missing, standardize=settings.standardize
    )
    rows, complete = found.rows(size)[1], found.counts.complete
    Settings(settings.manifold_dim).check_shape(complete, rows.shape[1], "complete rows")
    if len(rows) < complete:
        logger.info("Neighbours come from %s of %s rows.", f"{len(rows):,}", f"{complete:,}")
    return Reference(rows, found.features, found.counts)


@dataclass(frozen=True)
class RowMap:
    """Gives the output `name` for a block: a function of its complete rows, and NaN for others."""

    name: str
    function: Callable[[Array], Array]
    features: Features
    in_input_units: bool = False

    def __call__(self, rows: Rows) -> dict[str, Array]:
        X = self.features.prepare(rows.values)
        complete = complete_rows(X)
        values = with_gaps(self.function(X[complete]), complete)
        return {self.name: self.features.restore(values) if self.in_input_units else values}


#: Makes, of the reference, the function that gives each block's output.
Method = Callable[[Scan, Reference], RowMap]


def write_result(job: Job, settings: LocalSettings, method: Method) -> None:
    """Run or resume a job that has a store."""
    with job.start() as work:
        if work and work.output:
            reference = draw_reference(work.scan, settings)
            write_rows(work.scan, work.output, Uncounted(method(work.scan, reference)), job.columns)
            work.finish(reference.record())


@contextmanager
def in_memory(job: Job, settings: LocalSettings, method: Method) -> Iterator[tuple[Scan, RowMap]]:
    """Start a job that has no store, and yield what its last pass needs."""
    with job.start() as work:
        assert work is not None
        yield work.scan, method(work.scan, draw_reference(work.scan, settings))


def result_for(data: Any, job: Job, settings: LocalSettings, method: Method) -> Any:
    """Run a job. Return its store's group `points`, or else its output in the form of `data`."""
    if job.folder is not None:
        write_result(job, settings, method)
        return open_dataset(job.folder, GROUP)
    with in_memory(job, settings, method) as (_, function):
        return map_like_input(data, job.source, function, job.columns)[0]

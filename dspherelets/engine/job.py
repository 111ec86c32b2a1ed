"""What every command that goes over an input shares: its plan, its output and its record."""

import json
import logging
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from dask.utils import format_bytes

import dspherelets
from dspherelets import checks
from dspherelets.engine.plan import Demand, Plan, make_plan
from dspherelets.engine.scan import Scan
from dspherelets.engine.workers import find_workers, serial_blas
from dspherelets.exceptions import InputError, SettingError, StoreError
from dspherelets.locations.paths import Location, Options
from dspherelets.notices import kept_by, warn
from dspherelets.sources import Inventory, Selection, Source
from dspherelets.sources.checksums import MOST_FEATURES, checksums
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.folder import Folder
from dspherelets.store.header import Header, read_header
from dspherelets.store.output import Output, check_output, open_output
from dspherelets.store.points import Columns

logger = logging.getLogger(__name__)

_LIBRARIES = ("dask", "numba", "numpy", "scipy", "zarr")
_LARGE_OUTPUT = 2**28
_OTHER_FORMATS = (".csv", ".h5", ".html", ".nc", ".npy", ".parquet", ".zip")


@dataclass
class RunOptions:
    """The keywords of `fit` that say how to run, and do not change the result."""

    memory_limit: Any = None
    overwrite: bool = False
    checkpoint_rows: int | None = None
    storage_options: Options = None
    output_storage_options: Options = None

    def __post_init__(self) -> None:
        if self.memory_limit is not None:
            self.memory_limit = checks.size_in_bytes("memory_limit", self.memory_limit)
        if self.checkpoint_rows is not None:
            self.checkpoint_rows = checks.whole("checkpoint_rows", self.checkpoint_rows, 1)

    @property
    def result_options(self) -> Options:
        """The storage options of results, which are the input's unless they have their own."""
        own = self.output_storage_options
        return self.storage_options if own is None else own


@dataclass
class StartedJob:
    """A started job. It has no output if its result stays in memory."""

    scan: Scan
    output: Output | None
    header: Header
    writes_points: bool = False
    warnings: list[str] = field(init=False)

    def __post_init__(self) -> None:
        # A resumed run skips stages, and with them their warnings.
        self.warnings = self.scan.checkpoints.load("warnings") or []

    def keep(self, warning: str) -> None:
        """Keep a warning for the result."""
        if warning not in self.warnings:
            self.warnings.append(warning)
            self.scan.checkpoints.save("warnings", self.warnings)

    def check_input(self) -> None:
        """Refuse an input whose files are no longer those that the job started with."""
        source = self.scan.source
        if source.may_change and source.inventory().fingerprint != self.header["fingerprint"]:
            raise InputError(
                f"The input {source.name} changed while it was being read, so the result would "
                "mix old and new rows. Run again once nothing writes to it."
            )

    def finish(self, found: Mapping[str, Any]) -> Header:
        """Publish the result with these further root attributes, and return all of them."""
        found = {**found, "warnings": self.warnings}
        source = self.scan.source
        # An export may be shown a copy of the input. A fit's own sample tells whether it is one,
        # and Dask's rows would have to be computed again.
        is_sampled = self.header["dspherelets"] == "fit" and "earlier_inputs" not in found
        may_be_cloud = self.writes_points and source.layout.n_features <= MOST_FEATURES
        if self.output and may_be_cloud and not (is_sampled or source.is_dask):
            found["checksums"] = checksums(source)
        self.check_input()
        if self.output is None:
            return self.header | found | {"seconds": self.scan.checkpoints.seconds}
        self.output.finish(found)
        return read_header(self.output.folder)


@dataclass
class Job:
    """A job that has been checked and planned, but has read no rows and written nothing."""

    command: str
    source: Source
    store: Location | None
    settings: Mapping[str, Any]  # JSON values; a rerun with other ones is refused
    demand: Demand
    options: RunOptions
    passes: Sequence[str]
    columns: Columns = field(default_factory=dict)
    other_output_bytes: int = 0
    scratch_bytes: int = 0  # at most, in the result's folder while the job runs
    also_reads: str | None = None  # a location that must survive --overwrite, like the input
    plan: Plan = field(init=False)
    folder: Folder | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if self.store is not None:
            self.folder = Folder(self.store, self.options.result_options)
            for location in filter(None, (*self.source.origins(), self.also_reads)):
                _check_apart(location, self.folder.name)
        limits = self.options.memory_limit, self.options.checkpoint_rows
        self.plan = make_plan(
            self.source, self.demand, find_workers(), *limits, rereads=self.rereads
        )

    @property
    def rereads(self) -> bool:
        """Whether any pass follows the first."""
        return list(self.passes) != ["write"]

    @property
    def output_bytes(self) -> int:
        """The size of the result before compression."""
        layout = self.source.layout
        row = sum(column.stored_row_bytes(layout) for column in self.columns.values())
        return layout.n_rows * row + self.other_output_bytes

    def outline(self) -> dict[str, Any]:
        """Log the notices, and return what a dry run reports. Sizes are bytes, uncompressed."""
        layout, plan = self.source.layout, self.plan
        self._show_notices()
        self._warn_of_taken_output()
        return {
            "input": layout.describe(),
            "rows": layout.n_rows,
            "features": layout.n_features,
            "blocks": len(plan.grid),
            "block_rows": plan.grid.block_rows,
            "passes": list(self.passes),
            "reads": 1 if plan.keep else len(self.passes),
            "workers": plan.workers.processes,
            "threads": plan.workers.threads,
            "worker_memory": plan.worker_bytes,
            "driver_memory": plan.driver_bytes,
            "output_size": self.output_bytes,
            "scratch_size": self.scratch_bytes if self.folder else 0,
        }

    @contextmanager
    def start(self) -> Iterator[StartedJob | None]:
        """Start or resume. Yields None if the store holds this job's finished result."""
        source = self.source
        # Digesting data in memory takes a while, and serves only to compare runs.
        needless = not source.may_change and self.folder is None
        inventory = Inventory({}, []) if needless else source.inventory()
        logger.info("%s: %s", source.name, source.layout.describe())
        header, folder, overwrite = self._header(inventory), self.folder, self.options.overwrite
        holding = open_output(folder, header, overwrite=overwrite) if folder else nullcontext()
        with serial_blas(), holding as output:
            if folder and output is None:
                logger.warning("%s is finished already; nothing to do.", folder.name)
                yield None
                return
            checkpoints = output.checkpoints if output else Checkpoints()
            work = StartedJob(
                Scan(source, self.plan, checkpoints), output, header, bool(self.columns)
            )
            with kept_by(work.keep):
                self._show_notices(*inventory.notices)
                try:
                    yield work
                except (ValueError, LookupError, RuntimeError):
                    # A file that was replaced fails in many ways, none of which names the cause.
                    with suppress(OSError):
                        work.check_input()
                    raise

    def _header(self, inventory: Inventory) -> dict[str, Any]:
        source = self.source
        behind = sorted(source.origins() - {source.name, *source.locations})
        return {
            "dspherelets": self.command,
            "settings": json.loads(json.dumps(self.settings)),
            "input": {
                "name": source.name,
                "description": source.layout.describe(),
                "notices": [*source.notices, *inventory.notices],
                "layout": source.layout.to_json(),
                **({"files": source.locations} if source.locations else {}),
                **({"behind": behind} if behind else {}),
            },
            "fingerprint": inventory.fingerprint,
            "versions": _versions(),
        }

    def _warn_of_taken_output(self) -> None:
        """Say now what a batch job would only find out after its wait in the queue."""
        if self.folder and (self.folder.is_file() or self.folder.names()):
            header = self._header(self.source.inventory())
            try:
                check_output(self.folder, header, overwrite=self.options.overwrite)
            except StoreError as error:
                logger.warning("The job itself would be refused. %s", error)

    def _show_notices(self, *others: str) -> None:
        for notice in (*self.source.notices, *others):
            warn(notice)
        sizes = zip(self.plan.grid.block_shape, self.source.chunk_shape, strict=True)
        if any(block < chunk for block, chunk in sizes):
            logger.warning(
                "The input's chunks span more rows than fit in memory, so each is decoded several "
                "times in a pass. Raise `memory_limit`, or rechunk the input by rows."
            )
        if self.folder and self.folder.name.lower().endswith(_OTHER_FORMATS):
            logger.warning("Whatever its name, %s is a folder in Zarr format.", self.folder.name)
        self._note_large_output()

    def _note_large_output(self) -> None:
        layout, size = self.source.layout, self.output_bytes - self.other_output_bytes
        times = size / max(layout.n_rows * layout.n_features * self.source.dtype.itemsize, 1)
        if self.settings.get("points") is True and times > 2 and size > _LARGE_OUTPUT:
            logger.warning(
                "The per-row outputs take %s before compression, %.0f times the input. "
                '`points="compact"` writes much less.',
                *(format_bytes(size), times),
            )


def selection_record(source: Source, selection: Selection) -> dict[str, Any]:
    """Return the selection as it was understood, for a job's settings."""
    layout = source.layout
    return {
        "group": layout.group,
        "variables": layout.to_json()["variables"],
        "sample_dims": layout.sample_dims,
        "weights": selection.weights_name or ("an array" if source.weighted else None),
        **selection.record(source.feature_weights),
    }


def _check_apart(source: str, output: str) -> None:
    if source == output:
        raise SettingError(f"{output} is both the input and the output. Choose another output.")
    if source.startswith(f"{output}/") or output.startswith(f"{source}/"):
        raise StoreError(
            f"The input {source} and the output {output} lie one inside the other. "
            "Choose an output elsewhere."
        )


def _versions() -> dict[str, str]:
    own = {"dspherelets": dspherelets.__version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}

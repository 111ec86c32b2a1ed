"""`fit`: from an input to a model, and to a result store."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dspherelets.engine.per_row import write_rows
from dspherelets.io.inputs import Selection, Source, open_source
from dspherelets.io.paths import Location, Options
from dspherelets.io.results.header import read_header
from dspherelets.io.results.output import Output
from dspherelets.io.results.points import Columns, output_row_bytes
from dspherelets.pipeline.fit import sizing
from dspherelets.pipeline.fit import tabulating as tables
from dspherelets.pipeline.fit.settings import Settings
from dspherelets.pipeline.fit.stages import Fitted, fit_arrays, passes_for
from dspherelets.pipeline.job import Job, RunOptions, StartedJob, selection_record
from dspherelets.pipeline.model.cut import Cut
from dspherelets.pipeline.model.model import Model
from dspherelets.pipeline.model.projector import PointMaker, point_columns
from dspherelets.pipeline.model.result import FitResult


def fit(
    source: Any,
    store: Location | None = None,
    *,
    manifold_dim: int | str,
    max_depth: int | None = None,
    min_samples_leaf: int | None = None,
    split: str = "two-means",
    holdout: float = 0.1,
    holdout_dim: str | None = None,
    holdout_span: int = 1,
    random_state: int = 0,
    group: str | None = None,
    variables: Sequence[str] | None = None,
    sample_dims: Sequence[str] | None = None,
    sample_axes: Sequence[int] | None = None,
    weights: Any = None,
    missing: str = "drop",
    standardize: bool = False,
    tolerance: float | None = None,
    pieces: int | None = None,
    points: bool = True,
    levels: Sequence[int] | str | None = None,
    memory_limit: int | str | None = None,
    overwrite: bool = False,
    checkpoint_rows: int | None = None,
    storage_options: Options = None,
) -> Model:
    """Fit planes and spheres in every cell of a tree, and measure their errors.

    The work runs on the active Dask client if there is one, and otherwise on local threads.

    Parameters
    ----------
    source : path, URL, or NumPy, Dask, Zarr, xarray or pandas object
        The data, understood as n rows of p features.
    store : path or URL, optional
        Where to write the result. The same call resumes an unfinished one, and loads a
        finished one. Without a store the model stays in memory and has no per-row outputs.
    manifold_dim : int or "auto"
        The dimension d of the pieces, below p. "auto" estimates it from a sample.
    max_depth : int, optional
        The last level, at most 20. By default the deepest that the rows can fill, at most 12.
    min_samples_leaf : int, optional
        The fewest training rows in a leaf. By default 4 (d + 2), or fewer for tiny inputs.
    split : {"two-means", "pca", "cube", "metis", "cover-tree"}
        How cells are cut.
    holdout : float
        The share of rows that is kept out of the fit to measure the test error.
    holdout_dim : str, optional
        Hold out whole steps along this sample dimension, such as times, instead of rows.
    holdout_span : int
        The consecutive steps along `holdout_dim` that are held out together.
    random_state : int
        Seeds the holdout and the sample that the tree is grown on.
    group, variables : str, list of str, optional
        The group of a store, and the arrays or columns in it, that hold the features.
    sample_dims, sample_axes : list of str, list of int, optional
        The dimensions that count rows, by name or by position. The others are features.
    weights : str or array of shape (n,), optional
        Row weights, or their name in the input.
    missing : {"drop", "error"}
        What to do about rows with NaN or infinity.
    standardize : bool
        Give each feature mean 0 and variance 1. Errors are then in those units.
    tolerance, pieces : float, int, optional
        Make an adaptive cut the model's default, in place of the recommended level. See `Model`.
    points : bool
        Write the per-row outputs.
    levels : list of int or "all", optional
        Levels whose approximation is also written in full, at n × p values each.
    memory_limit : int or str, optional
        Memory for each worker process, such as "4GB". An input that fits is decoded only once.
    overwrite : bool
        Replace the result, or another job's unfinished work, in `store`.
    checkpoint_rows : int, optional
        Rows between checkpoints. By default about 2 GiB of input for each thread.
    storage_options : dict, optional
        For the fsspec file systems of URLs.

    Returns
    -------
    Model

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.sphere(2000, noise=0.01)
    >>> model = dspherelets.fit(X, manifold_dim=2)
    >>> round(float(model.nodes.radius.sel(node=0, kind="best")), 2)
    1.0
    """
    settings = Settings(
        manifold_dim=manifold_dim,
        max_depth=max_depth,
        min_samples_leaf=min_samples_leaf,
        split=split,
        holdout=holdout,
        holdout_dim=holdout_dim,
        holdout_span=holdout_span,
        random_state=random_state,
        missing=missing,
        standardize=standardize,
        tolerance=tolerance,
        pieces=pieces,
        points=points,
        levels=levels,
    )
    selection = Selection(group, variables, sample_dims, sample_axes, weights)  # type: ignore[arg-type]
    running = RunOptions(memory_limit, overwrite, checkpoint_rows, storage_options)
    return Model(run_fit(plan_fit(source, store, settings, selection, running), settings))


def plan_fit(
    data: Any, store: Location | None, settings: Settings, selection: Selection, running: RunOptions
) -> Job:
    """Open the input, and check and size the job."""
    source = open_source(data, selection, storage_options=running.storage_options)
    settings.check_shape(source.layout.n_rows, source.layout.n_features)
    columns: Columns = {}
    if settings.points and store is not None:
        depth = sizing.largest_sizes(settings, source).max_depth
        columns = _columns(settings, source, sizing.planned_dim(settings, source), depth)
    passes = passes_for(source.layout.n_features, settings.least_dim)
    record = {name: value for name, value in asdict(settings).items() if name != "fold"}
    return Job(
        "fit",
        source,
        store,
        record | selection_record(source, selection),
        sizing.fit_demand(settings, source, output_row_bytes(source.layout, columns)),
        running,
        passes=[*passes, "write"] if columns else passes,
        columns=columns,
        other_output_bytes=sizing.model_bytes(settings, source),
    )


def run_fit(job: Job, settings: Settings) -> FitResult:
    """Run, resume or load a planned fit."""
    with job.start() as work:
        if work is None:
            assert job.folder is not None
            return FitResult.read(job.folder)
        with work.scan.checkpoints.clock("tables"):
            result = make_result(work, fit_arrays(work.scan, settings), settings)
        if work.output is None:
            return result
        _write(work, work.output, result, settings)
        return FitResult(read_header(work.output.folder), result.groups, work.output.folder)


def make_result(work: StartedJob, fitted: Fitted, settings: Settings) -> FitResult:
    """Return a fit's arrays as tables in memory."""
    partition, names = fitted.partition, work.scan.source.layout.feature_names()
    errors, scale = tables.errors_table(fitted, settings)
    groups = {
        "errors": errors,
        "nodes": tables.nodes_table(fitted, names),
        "curve": tables.curve_table(fitted),
        "features": tables.features_table(partition.features, names),
        "sample": tables.sample_table(partition, names),
    }
    facts = {
        "manifold_dim": partition.manifold_dim,
        "max_depth": partition.sizes.max_depth,
        "min_samples_leaf": partition.sizes.min_samples_leaf,
        "sample_rows": partition.sizes.sample,
        "recommended_level": scale.level,
        "noise": scale.noise if scale.reached_noise and math.isfinite(scale.noise) else None,
        "cut": Cut(None, settings.tolerance, settings.pieces).given or {"level": scale.level},
    }
    found = {"rows": partition.counts._asdict(), "model": facts}
    return FitResult(work.header | found | {"seconds": work.scan.checkpoints.seconds}, groups, None)


def _write(work: StartedJob, output: Output, result: FitResult, settings: Settings) -> None:
    def write_tables() -> bool:
        for name, table in result.groups.items():
            output.write_table(name, table)
        return True

    output.checkpoints.stage("tables", bool, write_tables)
    if settings.points:
        projector = result.projector(Cut(), "best")
        dense = _dense_levels(settings, result.depth)
        columns = _columns(settings, work.scan.source, result.manifold_dim, result.depth)
        maker = PointMaker(projector, projector.pieces, result.depth + 1, dense)
        write_rows(work.scan, output, maker, columns)
    output.finish({name: result.header[name] for name in ("rows", "model")})


def _dense_levels(settings: Settings, depth: int) -> Sequence[int]:
    return range(depth + 1) if settings.levels == "all" else settings.levels or []


def _columns(settings: Settings, source: Source, manifold_dim: int, depth: int) -> Columns:
    return point_columns(source.dtype, manifold_dim, depth + 1, _dense_levels(settings, depth))

"""`fit`: from an input to a model, and to a result store."""

from collections.abc import Mapping, Sequence
from typing import Any

from dspherelets import defaults
from dspherelets.checks import take
from dspherelets.engine.job import Job, RunOptions, StartedJob, selection_record
from dspherelets.exceptions import SettingError
from dspherelets.fitting import sizing, tabulating
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.stages import Fitted, fit_trials, passes_for
from dspherelets.locations.paths import Location, Options
from dspherelets.model.holdouts import holdout_rule
from dspherelets.model.model import Model
from dspherelets.model.result import FitResult
from dspherelets.model.row_output import Outputs, Query
from dspherelets.model.writing import write_points
from dspherelets.sources import Layout, Selection, Source, open_source
from dspherelets.store.points import Columns, output_row_bytes


def fit(
    source: Any,
    store: Location | None = None,
    *,
    manifold_dim: int | str,
    max_depth: int | None = None,
    min_samples_leaf: int | None = None,
    split: str = defaults.SPLIT,
    kinds: Sequence[str] | str | None = None,
    holdout: float = defaults.HOLDOUT,
    holdout_dim: str | None = None,
    holdout_span: int = defaults.HOLDOUT_SPAN,
    random_state: int = defaults.RANDOM_STATE,
    group: str | None = None,
    variables: Sequence[str] | None = None,
    sample_dims: Sequence[str] | None = None,
    sample_axes: Sequence[int] | None = None,
    select: Mapping[str, Any] | None = None,
    weights: Any = None,
    feature_weights: Any = None,
    missing: str = defaults.MISSING,
    missing_value: float | Sequence[float] | None = None,
    outliers: str = defaults.OUTLIERS,
    standardize: bool = False,
    tolerance: float | None = None,
    pieces: int | str | None = None,
    max_error: float | None = None,
    points: bool | str = defaults.POINTS,
    levels: Sequence[int] | str | None = None,
    outputs: Sequence[str] | None = None,
    noise: float | None = None,
    memory_limit: int | str | None = None,
    overwrite: bool = False,
    checkpoint_rows: int | None = None,
    storage_options: Options = None,
    output_storage_options: Options = None,
) -> Model:
    """Fit planes and spheres in every cell of a tree, and measure their errors.

    The work runs on the active Dask client if there is one, and otherwise on local threads.

    Parameters
    ----------
    source : path, URL, list of them, or NumPy, Dask, Zarr, xarray, pandas or AnnData object
        The data, understood as n rows of p features. A glob, a folder or a list of files of one
        format is joined into one input.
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
    kinds : "all" or list of str, optional
        Further kinds of piece beside planes and spheres. "all" adds "quadratic".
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
    select : dict, optional
        For a dimension, column or attribute, the label, list of labels or slice to keep.
    weights : str or array of shape (n,), optional
        Row weights, or their name in the input.
    feature_weights : dict, str or array of shape (p,), optional
        How much each variable or feature counts in a squared distance.
    missing : {"drop", "error", "fill"}
        What to do about rows with NaN or infinity. With "fill" they are fitted and get outputs,
        and errors are measured over the observed values.
    missing_value : float or list of float, optional
        Values that mean missing, beside those that the input declares.
    outliers : {"exclude", "keep", "error"}
        What to do about rows that lie far from all others. Excluded rows still get outputs.
    standardize : bool
        Give each feature mean 0 and variance 1. Errors are then in those units.
    tolerance, pieces, max_error : float, int or "auto", float, optional
        Make an adaptive cut the model's default, in place of the recommended level. See `Model`.
    points : bool or "compact"
        Write the per-row outputs. "compact" keeps only each row's node, residual and d
        coordinates at the default cut, in 4 d + 8 bytes.
    levels : list of int or "all", optional
        Levels whose approximation is also written in full, at n × p values each.
    outputs : list of str, optional
        Further per-row outputs: "filled", "denoised", "log_density", "p_value", "normal",
        "principal_curvatures", "signed_distance" and "held_out".
    noise : float, optional
        For the output "denoised", as in `Model.denoise`.
    memory_limit : int or str, optional
        Memory for each worker process, such as "4GB". An input that fits in half of it, or by
        default in half of the free memory, is decoded only once.
    overwrite : bool
        Replace the result, or another job's unfinished work, in `store`.
    checkpoint_rows : int, optional
        Rows between checkpoints. By default about 2 GiB of input for each thread.
    storage_options, output_storage_options : dict, optional
        For the fsspec file systems of URLs. The second is for `store`, where it needs others.

    Returns
    -------
    Model

    Raises
    ------
    SettingError
        If a keyword is wrong, or the job needs more memory than the workers have.
    InputError
        If the input cannot be read or understood, or has too few usable rows.
    StoreError
        If `store` holds something else, or another job is writing to it.

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.sphere(2000, noise=0.01)
    >>> model = dspherelets.fit(X, manifold_dim=2)
    >>> round(float(model.nodes.radius.sel(node=0, kind="best")), 2)
    1.0
    """
    given = locals()
    settings = take(Settings, given)
    job = plan_fit(source, store, settings, take(Selection, given), take(RunOptions, given))
    return Model(run_fit(job, settings))


def plan_fit(
    data: Any, store: Location | None, settings: Settings, selection: Selection, options: RunOptions
) -> Job:
    """Open the input, and check and size the job."""
    source = open_source(data, selection, storage_options=options.storage_options)
    layout, d = source.layout, sizing.planned_dim(settings, source)
    settings.check_shape(layout.n_rows, layout.n_features)
    depth = sizing.largest_sizes(settings, source).max_depth
    if store is None and settings.outputs:
        raise SettingError(
            "`outputs` are written to a `store`. Give one, or call the model's methods."
        )
    outputs = {} if store is None else settings.stored_outputs(depth)
    columns = columns_for(outputs, source, d, depth, settings.dense_levels(depth))
    passes = passes_for(settings, layout.n_features, settings.least_dim)
    record = {name: value for name, value in vars(settings).items() if name != "fold"}
    return Job(
        "fit",
        source,
        store,
        record | selection_record(source, selection),
        sizing.fit_demand([settings], source, output_row_bytes(layout, columns)),
        options,
        passes=[*passes, "write"] if columns else passes,
        columns=columns,
        other_output_bytes=sizing.model_bytes(settings, source),
    )


def columns_for(
    outputs: Outputs, source: Source, manifold_dim: int, depth: int, dense: Sequence[int]
) -> Columns:
    """Return the form of the per-row outputs, before there is a model to make them."""
    return {n: one.column(source.dtype, manifold_dim, depth, dense) for n, one in outputs.items()}


def run_fit(job: Job, settings: Settings) -> FitResult:
    """Run, resume or load a planned fit."""
    with job.start() as work:
        if work is None:
            assert job.folder is not None
            return FitResult.read(job.folder)
        with work.scan.checkpoints.clock("tables"):
            [fitted] = fit_trials(work.scan, [settings])
            # Levels that were asked for by number are there even if the tree stops above them.
            asked = settings.levels if isinstance(settings.levels, list) else []
            depth = max([settings.max_depth or 0, *asked])
            result = make_result(work, fitted, settings, job.source.layout, depth)
            del fitted
        return publish(work, result, settings)


def make_result(
    work: StartedJob, fitted: Fitted, settings: Settings, layout: Layout, depth: int
) -> FitResult:
    """Return a fit's arrays as tables in memory, with errors down to `depth` at least."""
    judged, facts = tabulating.judged_tables(fitted, depth)
    tables = tabulating.all_tables(fitted, judged, layout.feature_names())
    facts["cut"] = settings.cut.given or {"level": facts["recommended_level"]}
    header = work.header | {"rows": fitted.overview.counts._asdict(), "model": facts}
    return FitResult(header, tables, None)


def publish(work: StartedJob, result: FitResult, settings: Settings) -> FitResult:
    """Write the tables and the per-row outputs if the job has a store, and finish it."""
    result.warn_if_unmet(settings.cut, defaults.KIND)
    if output := work.output:

        def write_tables() -> None:
            for name, table in result.groups.items():
                output.write_table(name, table)

        output.checkpoints.stage("tables", write_tables)
        if outputs := settings.stored_outputs(result.depth):
            holdout = holdout_rule(vars(settings), result.last_layout, len(result.inputs) - 1)
            dense = settings.dense_levels(result.depth)
            query = Query(result, noise=settings.noise, dense=dense, holdout=holdout)
            write_points(work.scan, output, query, outputs)
    found = {name: value for name, value in result.header.items() if name not in work.header}
    result.header, result.folder = work.finish(found), output.folder if output else None
    return result

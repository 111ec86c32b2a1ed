"""`fit`: from an input to a model, and to a result store."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dspherelets import defaults
from dspherelets.engine.grouping import Grouped, scratch_bytes
from dspherelets.engine.job import Job, RunOptions, StartedJob, selection_record
from dspherelets.exceptions import SettingError
from dspherelets.fitting import sizing, tabulating
from dspherelets.fitting.branches.running import BranchWork, add_branches, plan_branches
from dspherelets.fitting.rehearsal import rehearsing
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.sizing import Trial
from dspherelets.fitting.trunk import Trunk, fit_trunks, passes_for
from dspherelets.fitting.variable_units import settle_units
from dspherelets.geometry.tree.splits import HYPERPLANE_SPLITS
from dspherelets.keywords import split_keywords
from dspherelets.locations.paths import Location
from dspherelets.model.cuts import warn_if_unmet
from dspherelets.model.holdouts import holdout_of
from dspherelets.model.model import Model
from dspherelets.model.region import Region
from dspherelets.model.row_output import Outputs, Query, TreeShape
from dspherelets.model.writing import write_points
from dspherelets.notices import warn
from dspherelets.sources import Selection, Source, open_source
from dspherelets.store.fits.parts import Fit
from dspherelets.store.fits.record import Record
from dspherelets.store.fits.storage import at_home, read_fit, write_fit
from dspherelets.store.points import Columns, output_row_bytes

#: Fields of the declarations that are no keywords of a fit.
NOT_KEYWORDS = ("fold", "label", "n_files")


class PlannedFit(NamedTuple):
    """A fit that has been checked and sized."""

    job: Job
    trial: Trial


def fit(
    source: Any, store: Location | None = None, *, manifold_dim: int | str, **keywords: Any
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

    Other Parameters
    ----------------
    max_depth : int, optional
        The last level, at most 64. By default each node splits until its rows run out or its
        error reaches a floor, within a model of 2.5 times the input or 256 MB.
    min_samples_leaf : int, optional
        The fewest fitted rows in a leaf. By default 4 (d + 2), or fewer for tiny inputs.
    split : {"two-means", "pca", "cube", "metis", "cover-tree"}
        How cells are cut.
    kinds : "all" or list of str, optional
        Further kinds of piece beside planes and spheres. "all" adds "quadratic".
    holdout : float, default 0.1
        The share of rows that is kept out of the fit to measure the test error.
    holdout_dim : str, list of str or False, optional
        Hold out whole steps along these sample dimensions, or with False single rows. By default
        the data decides: steps of a time, runs of rows that depend on each other, exact copies
        together, or else single rows. Held-out blocks join the model once they are measured.
    holdout_span : int or list of int, default 1
        The consecutive steps that are held out together, along all of `holdout_dim` or along each.
    random_state : int, default 0
        Seeds the holdout and the sample that the tree is grown on.
    group, variables : str, list of str, optional
        The group of a store, and the arrays or columns in it, that hold the features.
    sample_dims, sample_axes : list of str, list of int, optional
        The dimensions that count rows, by name or by position. The others are features.
    use_coords : bool or list of str, default False
        Fit the coordinates of the sample dimensions, or these coordinates or columns, with the
        features. A grid of heights becomes terrain. Other coordinates get a weight that is chosen
        on hidden values. Outputs such as "filled" keep the input's own variables.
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
    standardize : bool, optional
        Give each feature mean 0 and variance 1. Errors are then in those units. By default this
        is done if variables declare units that cannot be converted into each other.
    tolerance, pieces, max_error : float, int or "auto", float, optional
        Make an adaptive cut the model's default, in place of the recommended level. See `Model`.
    points : bool or "compact", default True
        Write the per-row outputs. "compact" keeps only each row's node, residual and d
        coordinates at the default cut, in 4 d + 8 bytes.
    levels : list of int or "all", optional
        Levels whose approximation is also written in full, at n × p values each.
    outputs : list of str, optional
        Further per-row outputs: "filled", "filled_std", "denoised", "log_density", "p_value",
        "normal", "principal_curvatures", "signed_distance", "signed_distance_std", "held_out"
        and "coordinates".
    noise : float, optional
        For the output "denoised", as in `Model.denoise`.
    toward : "up" or sequence of float, optional
        What the normals face, as in `Model.geometry`.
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
    keywords["manifold_dim"] = manifold_dim
    given = split_keywords(keywords, Settings, Selection, RunOptions, without=NOT_KEYWORDS)
    return Model(run_fit(plan_fit(source, store, *given)))


def plan_fit(
    data: Any, store: Location | None, settings: Settings, selection: Selection, options: RunOptions
) -> PlannedFit:
    """Open the input, and check and size the job."""
    source = open_source(data, selection, storage_options=options.storage_options)
    settle_units(settings, source)
    trial = Trial.of(settings, source)
    if store is None and settings.outputs:
        raise SettingError(
            "`outputs` are written to a `store`. Give one, or call the model's methods."
        )
    shape, passes = (
        TreeShape(trial.manifold_dim, trial.n_features, trial.likely_depth),
        passes_for(trial),
    )
    outputs = {} if store is None else settings.stored_outputs(shape)
    columns = columns_for(outputs, source, shape, settings.dense_levels(shape.depth))
    record = {name: value for name, value in vars(settings).items() if name != "fold"}
    job = Job(
        "fit",
        source,
        store,
        record | selection_record(source, selection),
        sizing.fit_demand([trial], output_row_bytes(source.layout, columns)),
        options,
        passes=[*passes, "write"] if columns else passes,
        columns=columns,
        other_output_bytes=sizing.model_bytes(trial),
        scratch_bytes=scratch_bytes(source, columns) * trial.sizes.may_branch,
    )
    return PlannedFit(job, trial)


def columns_for(
    outputs: Outputs, source: Source, shape: TreeShape, dense: Sequence[int]
) -> Columns:
    """Return the form of the per-row outputs, before there is a model to make them."""
    return {n: one.column(source.dtype, shape, dense) for n, one in outputs.items()}


def run_fit(plan: PlannedFit) -> Fit:
    """Run, resume or load a planned fit."""
    job = plan.job
    with job.start() as work:
        if work is None:
            assert job.folder is not None
            return read_fit(job.folder)
        with rehearsing(job, plan.trial):
            return _fit_and_publish(plan, work)


def _fit_and_publish(plan: PlannedFit, work: StartedJob) -> Fit:
    job, settings = plan.job, plan.trial.settings
    with work.scan.checkpoints.clock("tables"):
        [trunk] = fit_trunks(work.scan, [plan.trial])
        # Levels that were asked for by number are there even if the tree stops above them.
        asked = settings.levels if isinstance(settings.levels, list) else []
        depth, names = max([settings.max_depth or 0, *asked]), job.source.layout.feature_names()
        fit = tabulating.make_fit(trunk, work.header, names, settings.cut.given, depth)
        branches = plan_branches(trunk, fit.trunk, plan.trial)
        fit, grouped = with_branches(job, work, fit, trunk, branches, settings)
        del trunk
    stopped = settings.max_depth is None and fit.record.findings.verdict == "too-shallow"
    if stopped and settings.split not in HYPERPLANE_SPLITS:
        warn(
            f"The split {settings.split} stops at the trunk, and grows no branches. "
            "Another `split` goes as deep as the rows bear out."
        )
    return publish(work, fit, settings, grouped)


def with_branches(
    job: Job, work: StartedJob, fit: Fit, trunk: Trunk, plan: BranchWork | None, settings: Settings
) -> tuple[Fit, Grouped | None]:
    """Return a trunk's fit with the branches that are planned, and the rows by branch."""
    if plan is None:
        return fit, None
    outputs = settings.stored_outputs(TreeShape.of(fit)) if work.output else {}
    disk = job.output_bytes + job.scratch_bytes
    return add_branches(work.scan, fit, trunk, plan, work.output, outputs, disk_bytes=disk)


def publish(work: StartedJob, fit: Fit, settings: Settings, grouped: Grouped | None) -> Fit:
    """Write the tables and the per-row outputs if the job has a store, and finish it."""
    region, inputs, shape = Region(fit), fit.record.inputs, TreeShape.of(fit)
    warn_if_unmet(region, settings.cut, defaults.KIND)
    if output := work.output:
        output.checkpoints.stage("tables", partial(write_fit, output, fit))
        if outputs := settings.stored_outputs(shape):
            holdout = holdout_of(fit.record, len(inputs) - 1)
            dense = settings.dense_levels(shape.depth)
            query = Query(
                region, noise=settings.noise, toward=settings.toward, dense=dense, holdout=holdout
            )
            write_points(work.scan, output, query, outputs, grouped)
    found = {name: value for name, value in fit.record.header.items() if name not in work.header}
    fit = replace(fit, record=Record(work.finish(found)))
    return at_home(fit, output.folder if output else None)

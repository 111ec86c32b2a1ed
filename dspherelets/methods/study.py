"""`study`: cross-validated errors of several dimensions and splits, in one table."""

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from dspherelets import checks, defaults
from dspherelets.engine.grouping import scratch_bytes
from dspherelets.engine.job import Job, RunOptions, StartedJob, selection_record
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import SettingError
from dspherelets.fitting import sizing
from dspherelets.fitting.branches.running import add_branches, plan_branches
from dspherelets.fitting.settings import SPLITS, Settings
from dspherelets.fitting.sizing import Trial
from dspherelets.fitting.tabulating import make_fit
from dspherelets.fitting.trunk import fit_trunks, passes_for
from dspherelets.fitting.variable_units import settle_units
from dspherelets.geometry.pieces.registry import kinds_of
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.keywords import split_keywords
from dspherelets.locations.paths import Location
from dspherelets.methods.folds import FoldResult, as_study, fold_result, stacked, study_table
from dspherelets.notices import not_repeating
from dspherelets.sources import Selection, Source, open_source
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.header import Header, read_header
from dspherelets.store.tables import Table, read_table

if TYPE_CHECKING:
    import xarray

logger = logging.getLogger(__name__)

MAX_FOLDS = 100
_FIT_ONLY = {"holdout", "fold", "tolerance", "pieces", "max_error"}
_FIT_ONLY |= {"points", "levels", "outputs", "noise", "toward"}


def study(
    source: Any,
    store: Location | None = None,
    *,
    manifold_dim: int | Sequence[int],
    split: str | Sequence[str] = defaults.SPLIT,
    folds: int = defaults.FOLDS,
    **keywords: Any,
) -> "xarray.Dataset":
    """Cross-validate a fit for every pair of dimension and split.

    Each fold takes at most four passes over the input, however many pairs there are, and one
    more for each pair whose tree has branches.

    Parameters
    ----------
    source : path, URL, list of them, or NumPy, Dask, Zarr, xarray, pandas or AnnData object
        The data, understood as n rows of p features.
    store : path or URL, optional
        Where to write the table. The same call resumes an unfinished study, and loads a
        finished one.
    manifold_dim : int or list of int
        The dimensions to compare, each below p.
    split : str or list of str
        The rules for cutting cells to compare.
    folds : int
        Each row, or each block that `fit` would choose, is held out in one of this many fits, at
        most 100. With 1 there is a single fit, which holds out a tenth as `fit` does.

    Other Parameters
    ----------------
    kinds, max_depth, min_samples_leaf, holdout_dim, holdout_span, random_state
        As for `fit`.
    group, variables, sample_dims, sample_axes, select, use_coords, weights, feature_weights
        As for `fit`.
    missing, missing_value, outliers, standardize
        As for `fit`.
    memory_limit, overwrite, checkpoint_rows, storage_options, output_storage_options
        As for `fit`.

    Returns
    -------
    xarray.Dataset
        By (manifold_dim, split, level, kind), `cv_mse` and `gain`, the share of the planes' error
        that is saved, with their standard errors `cv_mse_se` and `gain_se`. `cv_level` is the
        coarsest level within one standard error of the best. Each fold has its own errors,
        verdict, recommended level and noise. The attributes `held_out` and `warnings` say what
        was held out together, and list the run's warnings.

    Raises
    ------
    SettingError, InputError, StoreError
        As `fit` does.

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.sphere(2000, noise=0.1)
    >>> table = dspherelets.study(X, manifold_dim=[1, 2], folds=3, max_depth=2)
    >>> table.cv_mse.sel(split="two-means", level=0, kind="best").values.round(1)
    array([0.4, 0. ])
    """
    refused = (*_FIT_ONLY, "label", "n_files")
    keywords["manifold_dim"] = 1  # Each trial has its own.
    shared, *others = split_keywords(keywords, Settings, Selection, RunOptions, without=refused)
    design = Design(manifold_dim, split, folds, shared)
    header, table = run_study(plan_study(source, store, design, *others), design)
    return as_study(header, table)


@dataclass
class Design:
    """What a study compares, and the settings of which each fit changes only those."""

    manifold_dim: Any
    split: Any
    folds: int
    shared: Settings

    def __post_init__(self) -> None:
        dims = _listed("manifold_dim", self.manifold_dim)
        self.manifold_dim = sorted({checks.whole("manifold_dim", d, 1) for d in dims})
        splits = [checks.choice("split", rule, SPLITS) for rule in _listed("split", self.split)]
        self.split = list(dict.fromkeys(splits))
        self.folds = checks.whole("folds", self.folds, 1, MAX_FOLDS)

    def trials(self, fold: int, source: Source) -> list[Trial]:
        """Return one fold's fits, by dimension and then by split."""
        held_out = (fold, self.folds) if self.folds > 1 else None
        return [
            Trial.of(replace(self.shared, manifold_dim=d, split=split, fold=held_out), source)
            for d in self.manifold_dim
            for split in self.split
        ]


def _listed(name: str, value: Any) -> list[Any]:
    values = checks.several(value)
    if not values:
        raise SettingError(f"{name} is empty, but needs at least one value to study.")
    return values


def plan_study(
    data: Any, store: Location | None, design: Design, selection: Selection, options: RunOptions
) -> Job:
    """Open the input, and check and size the job."""
    source = open_source(data, selection, storage_options=options.storage_options)
    settle_units(design.shared, source)
    trials = design.trials(0, source)
    compared = {"manifold_dim": design.manifold_dim, "split": design.split, "folds": design.folds}
    shared = {name: value for name, value in asdict(design.shared).items() if name not in _FIT_ONLY}
    record = shared | compared | selection_record(source, selection)
    passes = passes_for(trials[0]) * design.folds
    scratch = scratch_bytes(source, {}) * any(trial.sizes.may_branch for trial in trials)
    demand = sizing.fit_demand(trials)
    return Job("study", source, store, record, demand, options, passes, scratch_bytes=scratch)


def run_study(job: Job, design: Design) -> tuple[Header, Table]:
    """Run, resume or load a planned study."""
    with job.start() as work:
        if work is None:
            assert job.folder is not None
            return read_header(job.folder), read_table(job.folder, "errors")
        stage, folds, first = work.scan.checkpoints.stage, [], None
        for fold in range(design.folds):
            with not_repeating(work.warnings):
                done = stage(f"fold-{fold}", partial(_run_fold, job, work, design, fold, first))
            folds.append(done.results)
            first = first or done.holdout
        assert first is not None
        table = study_table(
            folds, design.manifold_dim, design.split, kinds_of(design.shared.families)
        )
        if work.output:
            work.output.write_table("errors", table)
        return work.finish({"holdouts": [first.to_json()]}), table


class _Fold(NamedTuple):
    results: FoldResult
    holdout: Holdout


def _run_fold(
    job: Job, work: StartedJob, design: Design, fold: int, first: Holdout | None
) -> _Fold:
    """Fit one fold. The `first` chose what is held out together, so that folds never overlap."""
    logger.info("Fold %d of %d", fold + 1, design.folds)
    scan, results = _with_own_checkpoints(work.scan, f"fold-{fold}"), []
    trials, names = design.trials(fold, scan.source), scan.source.layout.feature_names()
    if first:
        trials = [trial._replace(holdout=trial.holdout.in_units_of(first)) for trial in trials]
    depth = design.shared.max_depth or max(trial.sizes.trunk_depth for trial in trials)
    for k, (trial, trunk) in enumerate(zip(trials, fit_trunks(scan, trials), strict=True)):
        fit = make_fit(trunk, work.header, names, {}, depth)
        if branches := plan_branches(trunk, fit.trunk, trial):
            own, disk = _with_own_checkpoints(scan, f"trial-{k}"), job.scratch_bytes
            fit, grouped = add_branches(own, fit, trunk, branches, keep=False, disk_bytes=disk)
            grouped.spill.remove()
        results.append(fold_result(fit))
    return _Fold(stacked(results), trunk.overview.screening.holdout)


def _with_own_checkpoints(scan: Scan, name: str) -> Scan:
    """The stages of every fold and trial have the same names."""
    outer, scan = scan.checkpoints, copy(scan)
    scan.checkpoints = Checkpoints(outer.claim, f"{outer.prefix}/{name}")
    return scan

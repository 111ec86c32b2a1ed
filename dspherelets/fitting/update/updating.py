"""`update`: from a model and new rows to a new model, and to a result store."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.engine.grouping import scratch_bytes
from dspherelets.engine.job import Job, RunOptions, StartedJob, selection_record
from dspherelets.engine.plan import Demand
from dspherelets.exceptions import SettingError
from dspherelets.fitting.branches.growing import Growth
from dspherelets.fitting.fitting import columns_for, publish, with_branches
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.stages import sums_passes
from dspherelets.fitting.tabulating import make_fit
from dspherelets.fitting.update import review
from dspherelets.fitting.update.branches import growth_for, plan_merging
from dspherelets.fitting.update.fencing import widened_fence
from dspherelets.fitting.update.merging import first_pass_for, merged
from dspherelets.keywords import split_keywords
from dspherelets.locations.paths import Location
from dspherelets.model.answering import branch_demand
from dspherelets.model.matching import FIT_ONLY, open_for_job, selection_for
from dspherelets.model.model import Model, trunk_of
from dspherelets.model.recognising import signature_among, signatures_of
from dspherelets.model.region import Region
from dspherelets.model.row_output import TreeShape
from dspherelets.sources import Selection
from dspherelets.store.fits.parts import Fit
from dspherelets.store.fits.record import Record
from dspherelets.store.fits.storage import read_fit, tables_of
from dspherelets.store.folder import Folder
from dspherelets.store.points import output_row_bytes


@dataclass
class UpdateOutputs:
    """The keywords of `fit` that an update need not take from its model."""

    points: bool | str = defaults.POINTS
    outputs: Any = None
    noise: float | None = None
    toward: Any = None
    outliers: str | None = None  # the model's


class PlannedUpdate(NamedTuple):
    """An update that has been checked and sized."""

    job: Job
    old: Region
    settings: Settings
    growth: Growth | None


def update(
    model: Model | Location, source: Any, store: Location | None = None, **keywords: Any
) -> Model:
    """Add new rows to a model, without reading the old ones.

    The cells and the scaling stay, and every piece is fitted again. Rows in a new region get new
    cells. The old model is not changed.

    Parameters
    ----------
    model : Model, path or URL
    source
        The new rows, in any form that `fit` takes.
    store : path or URL, optional
        Where to write the new model, with the per-row outputs of the new rows. The same call
        resumes an unfinished one.

    Other Parameters
    ----------------
    group, variables, sample_dims, sample_axes, select, weights, missing_value
        As for `fit`. By default the new rows are selected and weighted as the fit's were,
        but conditions on time, `file` or position do not hold again. ``select={}`` drops all.
    outliers : {"exclude", "keep", "error"}, optional
        What to do about lone rows that lie far from both the old rows and the new. By default
        the same as for the model's last rows.
    points, outputs, noise, toward
        As for `fit`.
    memory_limit, overwrite, checkpoint_rows, storage_options, output_storage_options
        As for `fit`.

    Returns
    -------
    Model
        Its ``attrs["updates"][-1]`` says how much worse the new rows fitted than the old, as
        ``"ratio"``, and whether to fit again, as ``"refit"``.

    Raises
    ------
    InputError
        If the features or their units do not match, or the model has these rows already.
    StoreError
        If the model comes from release 1.0.0, or `store` holds something else.

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.circle(4000, noise=0.02)
    >>> first = dspherelets.fit(X[:3000], manifold_dim=1)
    >>> both = dspherelets.update(first, X[3000:])
    >>> both.attrs["rows"]["total"], both.attrs["updates"][-1]["refit"]
    (4000, False)
    """
    given = split_keywords(keywords, UpdateOutputs, Selection, RunOptions, without=FIT_ONLY)
    return Model(run_update(plan_update(model, source, store, *given)))


def added(model: Model, X: Any, weights: Any = None) -> Model:
    """Return a model with more rows. As in any `partial_fit`, rows may come a second time."""
    plan = plan_update(model, X, None, UpdateOutputs(), Selection(weights=weights), RunOptions())
    with plan.job.start() as work:
        assert work is not None
        return Model(_updated(work, plan, may_repeat=True))


def plan_update(
    model: Model | Location,
    data: Any,
    store: Location | None,
    asked: UpdateOutputs,
    selection: Selection,
    options: RunOptions,
) -> PlannedUpdate:
    """Load the model, match the input with it, and size the job."""
    if not isinstance(model, Model):
        model = Model(read_fit(Folder(model, options.result_options)))
    old = trunk_of(model).fit
    if old.sums is None:
        raise old.lacks("an update")
    d, p, _ = shape = TreeShape.of(old)
    outliers = asked.outliers or old.record.settings["outliers"]
    own = vars(asked) | {"levels": None, "outliers": outliers}
    stored = {**old.record.settings, **own, "manifold_dim": d}
    settings = Settings(**{f.name: stored[f.name] for f in fields(Settings) if f.name in stored})
    settings.check_kinds(d, p)
    selection = _weighted(old.record, selection_for(old.record, selection))
    source = open_for_job(old.record, data, selection, options.storage_options, adding=True)
    if inherited := source.layout.row_select:
        # The record has them too, since `export` finds the rows again by it.
        selection = replace(selection, select={**inherited, **(selection.select or {})})
    outputs = {} if store is None else settings.stored_outputs(shape)
    columns = columns_for(outputs, source, shape, ())

    growth, layout = growth_for(old, source, settings), source.layout
    growing = growth.sizes.task_bytes(layout.n_rows, p, 8, 1) if growth else 0
    size = {
        name: sum(v.values.nbytes for v in own.values()) for name, own in tables_of(old).items()
    }
    demand = Demand(
        row=80 + 8 * source.layout.n_features * (6 + 4 * (settings.missing == "fill")),
        output_row=output_row_bytes(source.layout, columns),
        sums=2 * (1 + ("tested_moments" in size)) * max(size["moments"], size["sums"])
        + 2 * size["held_out"],
        model=size["nodes"] + size["moments"],
        driver=4 * sum(size.values()),
        branch=branch_demand(old) + growing,
        together=128 * len(old.trunk.tree.leaves()),
    )
    record = {**old.record.settings, **{name: getattr(settings, name) for name in own}}
    record |= selection_record(source, selection) | {"updated_model": old.digest}
    passes = sums_passes(settings.families, p, d)
    job = Job(
        "fit",
        source,
        store,
        record,
        demand,
        options,
        passes=[*passes, "write"] if columns else passes,
        columns=columns,
        other_output_bytes=sum(size.values()) + old.branch_bytes,
        scratch_bytes=scratch_bytes(source, columns) if old.branches or growth else 0,
        also_reads=old.folder.name if old.folder else None,
    )
    return PlannedUpdate(job, trunk_of(model), settings, growth)


def _weighted(old: Record, selection: Selection) -> Selection:
    """Return a selection with the fit's weights, if they have a name and no others are given."""
    weights = old.settings["weights"]
    if selection.weights is not None or weights is None:
        return selection
    if weights == "an array":
        raise SettingError("The model's rows have weights, so give the new rows `weights` too.")
    return replace(selection, weights=weights)


def run_update(plan: PlannedUpdate) -> Fit:
    """Run, resume or load a planned update."""
    with plan.job.start() as work:
        if work is None:
            assert plan.job.folder is not None
            return read_fit(plan.job.folder)
        review.refuse_if_added(plan.old.fit, work.scan.source)
        return _updated(work, plan, may_repeat=False)


def _updated(work: StartedJob, plan: PlannedUpdate, *, may_repeat: bool) -> Fit:
    old, settings, scan = plan.old.fit, plan.settings, work.scan
    total, first = scan.source.layout.n_rows, first_pass_for(plan.old, scan, settings)
    with scan.checkpoints.clock("tables"):
        rows = scan.reduce("moments", review.watching(old, first))
        fence = old.fence
        if rows.counted(total).stray and (wider := widened_fence(old, scan, settings)):
            fence, first = wider, first._replace(screening=first.screening._replace(fence=wider))
            rows = scan.reduce(None, review.watching(old, first))
        review.check_rows(rows, total, settings)
        review.warn_of_unused_values(rows, scan.source.layout)
        if not may_repeat:
            of_sample, of_traces = np.split(rows.met, [len(first.known)])
            review.refuse_if_partly_added(old, scan, of_traces)
            review.warn_of_copies(old, of_sample, total)
        trunk = merged(old, scan, settings, first, rows)
        new = make_fit(trunk, work.header, old.feature_names, settings.cut.given, old.errors.depth)
        branches = plan_merging(old, new.trunk, rows.moments[-1], plan.growth, settings.split)
        new, grouped = with_branches(plan.job, work, new, trunk, branches, settings)

    signatures, shown = signatures_of(old), rows.shown.first(total)
    if len(shown.keys):
        signatures[len(old.record.inputs)] = signature_among(shown.positions, shown.values)
    record = new.record.after(old.record, review.record(plan.old, new.record, rows, total))
    new = replace(new, record=record, fence=fence, signatures=signatures)
    return publish(work, new, settings, grouped)

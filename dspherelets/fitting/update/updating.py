"""`update`: from a model and new rows to a new model, and to a result store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.checks import take
from dspherelets.engine.job import Job, RunOptions, StartedJob, selection_record
from dspherelets.engine.plan import Demand
from dspherelets.exceptions import SettingError
from dspherelets.fitting.fitting import columns_for, make_result, publish
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.update import review
from dspherelets.fitting.update.merging import PASSES, arriving_for, merged
from dspherelets.locations.paths import Location, Options
from dspherelets.model.model import Model, result_of
from dspherelets.model.recognising import Marks, marks_of, marks_table
from dspherelets.model.result import FitResult
from dspherelets.sources import Selection
from dspherelets.store.folder import Folder
from dspherelets.store.points import output_row_bytes

_OWN_SETTINGS = ("points", "outputs", "noise")


class Update(NamedTuple):
    """A planned update."""

    job: Job
    old: FitResult
    settings: Settings


def update(
    model: Model | Location,
    source: Any,
    store: Location | None = None,
    *,
    group: str | None = None,
    variables: Sequence[str] | None = None,
    sample_dims: Sequence[str] | None = None,
    sample_axes: Sequence[int] | None = None,
    select: Mapping[str, Any] | None = None,
    weights: Any = None,
    missing_value: float | Sequence[float] | None = None,
    points: bool | str = defaults.POINTS,
    outputs: Sequence[str] | None = None,
    noise: float | None = None,
    memory_limit: int | str | None = None,
    overwrite: bool = False,
    checkpoint_rows: int | None = None,
    storage_options: Options = None,
    output_storage_options: Options = None,
) -> Model:
    """Add new rows to a model, without reading the old ones.

    The tree and the scaling stay, and every piece is fitted again. The old model is not changed.

    Parameters
    ----------
    model : Model, path or URL
    source
        The new rows, in any form that `fit` takes.
    store : path or URL, optional
        Where to write the new model, with the per-row outputs of the new rows. The same call
        resumes an unfinished one.
    group, variables, sample_dims, sample_axes, select, weights, missing_value
        As for `fit`. By default the new rows are selected and weighted as the fit's were,
        but conditions on time, `file` or position do not hold again. ``select={}`` drops all.
    points, outputs, noise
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
    given = locals()
    options = take(RunOptions, given)
    return Model(run_update(plan_update(model, source, store, given, options)))


def added(model: Model, X: Any, weights: Any = None) -> Model:
    """Return a model with more rows. As in any `partial_fit`, rows may come a second time."""
    plan = plan_update(model, X, None, {"weights": weights}, RunOptions())
    with plan.job.start() as work:
        assert work is not None
        return Model(_updated(work, plan, may_repeat=True))


def plan_update(
    model: Model | Location,
    data: Any,
    store: Location | None,
    keywords: Mapping[str, Any],
    options: RunOptions,
) -> Update:
    """Load the model, match the input with it, and size the job."""
    if isinstance(model, Model):
        old = result_of(model)
    else:
        old = FitResult.read(Folder(model, options.result_options))
    old.group("sums", "an update")
    own = {name: keywords.get(name) for name in _OWN_SETTINGS} | {"levels": None}
    settings = take(Settings, old.header["settings"] | own | {"manifold_dim": old.manifold_dim})
    settings.check_kinds(old.manifold_dim, len(old.features.scale))
    selection = _weighted(old, old.selection(take(Selection, keywords)))
    source = old.open(data, selection, options.storage_options, adding=True)
    if inherited := source.layout.row_select:
        # The record has them too, since `export` finds the rows again by it.
        selection = replace(selection, select={**inherited, **(selection.select or {})})
    outputs = {} if store is None else settings.stored_outputs(old.depth)
    columns = columns_for(outputs, source, old.manifold_dim, old.depth, ())

    tables = {name: sum(v.values.nbytes for v in own.values()) for name, own in old.groups.items()}
    p = source.layout.n_features
    demand = Demand(
        row=80 + 8 * p * (6 + 4 * (settings.missing == "fill")),
        output_row=output_row_bytes(source.layout, columns),
        sums=2 * max(tables["moments"], tables["sums"]) + 2 * tables["held_out"],
        model=tables["nodes"] + tables["moments"],
        driver=4 * sum(tables.values()),
        together=128 * len(old.tree.leaves()),
    )
    record = old.header["settings"] | {name: getattr(settings, name) for name in own}
    record |= selection_record(source, selection) | {"updated_model": old.digest}
    job = Job(
        "fit",
        source,
        store,
        record,
        demand,
        options,
        passes=[*PASSES, "write"] if columns else PASSES,
        columns=columns,
        other_output_bytes=sum(tables.values()),
        also_reads=old.folder.name if old.folder else None,
    )
    return Update(job, old, settings)


def _weighted(old: FitResult, selection: Selection) -> Selection:
    """Return a selection with the fit's weights, if they have a name and no others are given."""
    weights = old.header["settings"]["weights"]
    if selection.weights is not None or weights is None:
        return selection
    if weights == "an array":
        raise SettingError("The model's rows have weights, so give the new rows `weights` too.")
    return replace(selection, weights=weights)


def run_update(plan: Update) -> FitResult:
    """Run, resume or load a planned update."""
    with plan.job.start() as work:
        if work is None:
            assert plan.job.folder is not None
            return FitResult.read(plan.job.folder)
        review.refuse_if_added(plan.old, work.scan.source)
        return _updated(work, plan, may_repeat=False)


def _updated(work: StartedJob, plan: Update, *, may_repeat: bool) -> FitResult:
    (_, old, settings), scan = plan, work.scan
    total, arriving = scan.source.layout.n_rows, arriving_for(old, scan, settings)
    with scan.checkpoints.clock("tables"):
        arrival = scan.reduce("moments", review.watching(old, arriving))
        review.check_rows(old, arrival, total, settings)
        if not may_repeat:
            of_sample, of_traces = np.split(arrival.met, [len(arriving.known)])
            review.refuse_if_partly_added(old, scan, of_traces)
            review.warn_of_copies(old, of_sample, total)
        fitted = merged(old, scan, settings, arriving, arrival)
        made = make_result(work, fitted, settings, old.layout, old.depth)

    marks, shown = marks_of(old), arrival.shown.first(total)
    if len(shown.keys):
        marks[len(old.inputs)] = Marks.among(shown.positions, shown.values)
    entry = review.record(old, made, arrival, total)
    history = {"earlier_inputs": old.inputs, "updates": [*old.header.get("updates", ()), entry]}
    tables = {**made.groups, "features": old.groups["features"], "marks": marks_table(marks)}
    return publish(work, FitResult(made.header | history, tables, None), settings)

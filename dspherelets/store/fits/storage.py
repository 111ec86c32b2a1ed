"""Read and write a whole fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from dspherelets.store.fits import groups, pages
from dspherelets.store.fits.parts import Branches, Fit, LevelErrors
from dspherelets.store.fits.record import Record
from dspherelets.store.folder import Folder
from dspherelets.store.header import check_same_job, find_header, read_header
from dspherelets.store.output import Output
from dspherelets.store.points import GROUP
from dspherelets.store.saving import save_tables
from dspherelets.store.tables import Table, naming_damage, read_table

#: The parts that a store may lack: each one's group, and its way there and back.
_OPTIONAL = {
    "held_out": ("held_out", groups.held_out_table, groups.kept_rows_from),
    "dropped": ("dropped", groups.dropped_table, groups.kept_rows_from),
    "moments": ("moments", groups.moments_table, groups.moments_from),
    "tested_moments": ("tested_moments", groups.tested_moments_table, groups.moments_from),
    "sums": ("sums", groups.sums_table, groups.sums_from),
    "fillers": ("filler", groups.fillers_table, groups.fillers_from),
    "signatures": ("marks", groups.signatures_table, groups.signatures_from),
}


def read_errors(folder: Folder) -> tuple[Record, LevelErrors]:
    """Read a finished fit's record and its table of errors, and nothing else."""
    with naming_damage(folder):
        return Record(read_header(folder, "fit")), groups.errors_from(read_table(folder, "errors"))


def read_fit(folder: Folder) -> Fit:
    """Read a finished fit."""
    header = read_header(folder, "fit")
    with naming_damage(folder):
        names = (name for name in header["groups"] if name not in (GROUP, pages.GROUP))
        tables = {name: read_table(folder, name) for name in names}
        check_same_job(folder, header["job"])
        optional: dict[str, Any] = {
            part: read(tables[group])
            for part, (group, _, read) in _OPTIONAL.items()
            if group in tables
        }
        if "forks" in tables:
            roots, sizes, forks, totals = groups.forks_from(tables["forks"])
            values, trunk = pages.node_names(header["arrays"][pages.GROUP]), tables["nodes"]["node"]
            stored = pages.StoredPages(folder, header["job"], values, sizes, len(trunk.values))
            optional["branches"] = Branches(roots, sizes, forks, totals, stored)
        return Fit(
            record=Record(header),
            feature_names=tables["features"]["feature"].values.tolist(),
            features=groups.features_from(tables["features"]),
            fence=groups.fence_from(tables["features"]),
            trunk=groups.nodes_from(tables["nodes"]),
            errors=groups.errors_from(tables["errors"]),
            curve=groups.curve_from(tables["curve"]),
            sample=groups.kept_rows_from(tables["sample"]),
            folder=folder,
            **optional,
        )


def table_of(fit: Fit, group: str) -> Table:
    """Return one of the groups that `Model` shows."""
    make = {
        "errors": lambda: groups.errors_table(fit.errors),
        "nodes": lambda: groups.nodes_table(fit.trunk),
        "curve": lambda: groups.curve_table(fit.curve, fit.trunk.kinds),
        "sample": lambda: groups.sample_table(fit),
    }
    return groups.with_feature_names(make[group](), fit)


def tables_of(fit: Fit) -> Mapping[str, Table]:
    """Return all groups but `points` and `branches`."""
    tables = {name: table_of(fit, name) for name in ("errors", "nodes", "curve", "sample")}
    for part, (group, write, _) in _OPTIONAL.items():
        if getattr(fit, part) is not None:
            tables[group] = groups.with_feature_names(write(fit), fit)
    if fit.branches:
        tables["forks"] = groups.with_feature_names(groups.forks_table(fit), fit)
    features = groups.features_table(fit.features, fit.feature_names)
    return tables | {"features": {**features, **groups.fence_variables(fit.fence)}}


def write_fit(output: Output, fit: Fit) -> None:
    """Write a job's groups, but for those that its tasks write."""
    for name, table in tables_of(fit).items():
        output.write_table(name, table)


def save_fit(fit: Fit, folder: Folder, *, overwrite: bool) -> None:
    """Write a fit as a result of its own, without per-row outputs."""
    # Saving a model over its own store would lose the per-row outputs.
    is_home = fit.folder and fit.folder.name == folder.name and not folder.is_file()
    standing = find_header(folder) if is_home and fit.record.has_points else None
    if standing and standing["job"] == fit.record.job:
        return

    def is_saved() -> bool:
        return read_fit(folder).digest == fit.digest

    header, more = fit.record.header, partial(_copy_branches, fit)
    save_tables(folder, header, tables_of(fit), is_saved, overwrite=overwrite, write_more=more)


def _copy_branches(fit: Fit, output: Output) -> None:
    if branches := fit.branches:
        count, like, room = len(branches.roots), branches.pages[0], branches.pages.room
        pages.create_pages(output, like, fit.trunk.kinds, count, room)
        write = pages.PageWriter(output.claim, like, room)
        for number in range(count):
            write(number, branches.pages[number])


def at_home(fit: Fit, folder: Folder | None) -> Fit:
    """Return a finished fit that reads from this folder what it does not hold."""
    branches = fit.branches
    if folder and branches and isinstance(branches.pages, pages.StoredPages):
        moved = replace(branches.pages, folder=folder, job=fit.record.job)
        branches = replace(branches, pages=moved)
    return replace(fit, branches=branches, folder=folder)


def without_credentials(fit: Fit) -> Fit:
    """Return a fit that knows its store by name alone."""
    return at_home(fit, fit.folder and Folder(fit.folder.name))

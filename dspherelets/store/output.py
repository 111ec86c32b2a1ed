"""A job's hold on its output: start, resume or refuse, and publish last.

A result that replaces another is written to a staging folder. One write of the header, with the
status `moving`, then makes it the result. So one of the two is whole at every moment.
"""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import dspherelets
from dspherelets.exceptions import InputError, SettingError, StoreError
from dspherelets.locations.paths import remote_errors
from dspherelets.store.checkpoints import Checkpoints
from dspherelets.store.folder import Folder
from dspherelets.store.header import (
    COMPLETE,
    FORMAT_VERSION,
    HEADER_FILE,
    MOVING,
    UNFINISHED,
    WORK,
    Header,
    damaged,
    find_header,
    has_lost_header,
    is_header,
    staging,
    write_header,
)
from dspherelets.store.integrity import Sizes, check_group, check_result, stored_sizes
from dspherelets.store.lease import Claim, Lease
from dspherelets.store.tables import Table, create_group, write_variables

logger = logging.getLogger(__name__)

_JOB_FILE, _LEASE = f"{WORK}/job.json", f"{WORK}/lease"
# What may be deleted of a result whose header, which would tell, is lost.
_USUAL_GROUPS = ["curve", "errors", "features", "nodes", "points", "sample"]
_USUAL_GROUPS += [
    "dropped",
    "filler",
    "held_out",
    "marks",
    "moments",
    "tested_moments",
    "sums",
    "forks",
    "branches",
]
_USUAL_GROUPS += ["constant_data", "em", "posterior"]
# These change what is read of an input, and so its fingerprint.
_SELECTING = {"group", "variables", "sample_dims", "weights", "label", "select", "missing_value"}
_SELECTING |= {"feature_weights"}


class Output:
    """A result in the making. An older result at its place stays whole until this one is.

    The job's record is its header so far, and lists under `replaces` an older result's groups.
    """

    def __init__(self, claim: Claim, record: Header) -> None:
        self.claim = claim._replace(staging=staging(record) if "replaces" in record else "")
        self.folder, self._record = claim.folder, record
        self.checkpoints = Checkpoints(claim, f"{WORK}/{record['job']}")

    def write_table(self, name: str, table: Table, attrs: Mapping[str, Any] | None = None) -> None:
        """Write a group of labelled arrays."""
        self._begin(name)
        create_group(self.claim.target, name, attrs)
        write_variables(self.claim.target, name, table)
        self._note(name, stored_sizes(self.claim.target, name))

    def create_unwritten(
        self, group: str, create: Callable[[Folder], None], unwritten: Iterable[str]
    ) -> None:
        """Make a group, of which tasks will fill the arrays that are named."""
        self._begin(group)
        with remote_errors(self.folder.name):
            create(self.claim.target)
        self._note(group, {**stored_sizes(self.claim.target, group), **dict.fromkeys(unwritten)})

    def finish(self, attrs: Mapping[str, Any]) -> None:
        """Mark the result complete, with these further root attributes."""
        done = {"arrays": self._checked_sizes(), "seconds": self.checkpoints.seconds}
        header = self._record | dict(attrs) | done
        self.claim.check()
        if self.claim.staging:
            moving = header | {"status": MOVING, "replaces": self._record["replaces"]}
            write_header(self.folder, moving)
            _finish_moving(self.claim, moving)
        else:
            write_header(self.folder, header | {"status": COMPLETE})

    def _checked_sizes(self) -> dict[str, Sizes]:
        groups = self._record["arrays"].items()
        try:
            return {name: check_group(self.claim.target, name, sizes) for name, sizes in groups}
        except StoreError as error:
            self.claim.check()
            _clear_work(self.folder)
            raise StoreError(
                f"Files that this job wrote to {self.folder.name} have since been lost or changed. "
                "The same command starts again."
            ) from error

    def _begin(self, group: str) -> None:
        """Record a group before it exists, so that a later job knows what it may delete."""
        self._record["groups"] = sorted({*self._record["groups"], group})
        if group in self._record["arrays"]:
            self._note(group, None)
        self.claim.check()
        if not self.claim.staging:
            write_header(self.folder, self._record)

    def _note(self, group: str, sizes: Sizes | None) -> None:
        others = {name: known for name, known in self._record["arrays"].items() if name != group}
        self._record["arrays"] = others if sizes is None else others | {group: sizes}
        self.claim.check()
        self.folder.put_json(_JOB_FILE, self._record)


@contextmanager
def open_output(folder: Folder, header: Header, *, overwrite: bool) -> Iterator[Output | None]:
    """Hold `folder` for the job that `header` describes. Yields None if that job is done already.

    The header has `dspherelets` (the command), `settings`, `input`, `fingerprint` and `versions`.
    """
    fresh = {"format_version": FORMAT_VERSION, "status": UNFINISHED, "groups": [], "arrays": {}}
    header = fresh | {key: header[key] for key in header if key not in (*fresh, "replaces")}
    # Remote file systems expand these when they delete, and would reach into other results.
    if not folder.local and set(folder.name) & set("*?[]"):
        raise SettingError(f"The URL {folder.name} has one of * ? [ ]. Choose another output.")
    if _is_done(folder, header, overwrite=overwrite) and not _moving(folder):
        yield None
        return
    with _leased(folder) as claim:
        if moving := _moving(folder):
            _finish_moving(claim, moving)
            _clear_work(folder)
        # The job that held the lease a moment ago may have finished.
        if _is_done(folder, header, overwrite=overwrite):
            yield None
            return
        record, resumed = _start_or_resume(claim, header, overwrite)
        try:
            yield Output(claim, record)
        except (InputError, SettingError):
            if not resumed:
                _withdraw(folder, record)
            raise
        _clear_work(folder)


def _moving(folder: Folder) -> Header | None:
    header = find_header(folder)
    return header if header and header["status"] == MOVING else None


def _finish_moving(claim: Claim, header: Header) -> None:
    """Move what is still staged to its place. This can be stopped and done again at any point."""
    folder = claim.folder
    _remove_groups(claim, set(header["replaces"]) - set(header["groups"]))
    for group in folder.names(staging(header)):
        claim.check()
        folder.promote(f"{staging(header)}/{group}", group)
    claim.check()
    write_header(
        folder, {k: v for k, v in header.items() if k != "replaces"} | {"status": COMPLETE}
    )


def _remove_groups(claim: Claim, groups: set[str]) -> None:
    """Delete groups. Only names that are really there count, so none points outside the store."""
    for group in groups.intersection(claim.folder.contents()):
        claim.check()
        claim.folder.remove(group)


@contextmanager
def _leased(folder: Folder) -> Iterator[Claim]:
    """Hold the folder, and afterwards remove what holding it created and left empty."""
    created = [folder.local / WORK, *folder.missing_folders()] if folder.local else []
    lease = Lease(folder, _LEASE)
    try:
        yield lease.claim
    finally:
        lease.release()
        for path in created:
            with suppress(OSError):
                path.rmdir()


def _withdraw(folder: Folder, record: Header) -> None:
    """Leave nothing of a job that can never succeed, unless it has begun to write its result."""
    if "replaces" not in record:
        if record["groups"]:
            return
        folder.remove(HEADER_FILE)
    _clear_work(folder)


def _is_done(folder: Folder, header: Header, *, overwrite: bool) -> bool:
    """Say whether the folder holds this job's result. Raise if it must not be written."""
    standing = None if folder.is_file() else find_header(folder)
    if standing is None:
        is_taken = folder.is_file() or folder.contents()
        if is_taken and (folder.is_file() or not has_lost_header(folder)):
            raise StoreError(
                f"{folder.name} exists and is not a dspherelets result, so it is never "
                "replaced. Choose another output."
            )
        if is_taken and not overwrite:
            raise damaged(folder, f"its {HEADER_FILE} cannot be read")
        return False
    if overwrite or standing["status"] not in (COMPLETE, MOVING):
        return False
    _check_release(folder, standing)
    if change := _change(standing, header):
        raise StoreError(
            f"{folder.name} holds another result: {change}. "
            "Pass `overwrite=True` to replace it, or choose another output."
        )
    check_result(folder)
    return True


def _is_of_this_release(header: Header) -> bool:
    return header["versions"].get("dspherelets") == dspherelets.__version__


def _check_release(folder: Folder, header: Header) -> None:
    """Refuse another release's store, whose settings and checkpoints may mean something else."""
    if not _is_of_this_release(header):
        raise StoreError(
            f"{folder.name} was written by dspherelets {header['versions'].get('dspherelets')}, "
            "and another release's store is never changed without `overwrite=True`. "
            "Pass that to replace it, or choose another output."
        )


def check_output(folder: Folder, header: Header, *, overwrite: bool) -> None:
    """Raise what `open_output` would about the folder's contents, and change nothing."""
    if not _is_done(folder, header, overwrite=overwrite):
        _resumable(folder, find_header(folder), header, overwrite)


def _resumable(
    folder: Folder, standing: Header | None, header: Header, overwrite: bool
) -> Header | None:
    """Return this job's record from an earlier run. Raise if another job's work is in the way."""
    pending, finished = _pending(folder), standing and standing["status"] in (COMPLETE, MOVING)
    if pending and standing and finished and standing["job"] == pending["job"]:
        pending = None  # It was killed while tidying up.
    unfinished = pending or (None if finished else standing)
    if unfinished is None:
        return None
    if overwrite:
        is_same = _is_of_this_release(unfinished) and not _change(unfinished, header)
        return pending if is_same else None
    _check_release(folder, unfinished)
    if change := _change(unfinished, header):
        raise StoreError(
            f"{folder.name} holds an unfinished job that differs from this one: {change}. "
            "Undo the change to resume it, or pass `overwrite=True` to start again."
        )
    return pending


def _pending(folder: Folder) -> Header | None:
    """Return the record of the last job that began here, unless it is absent or garbled."""
    with suppress(ValueError):
        record = folder.get_json(_JOB_FILE)
        if is_header(record) and record["job"].isalnum():
            return record
    return None


def _start_or_resume(claim: Claim, header: Header, overwrite: bool) -> tuple[Header, bool]:
    folder, standing = claim.folder, find_header(claim.folder)
    earlier = _resumable(folder, standing, header, overwrite)
    if earlier and _can_go_on(folder, earlier, standing):
        logger.info("Resuming the unfinished job in %s.", folder.name)
        return earlier, True
    if (earlier and standing) or (folder.get(_JOB_FILE) is not None and not _pending(folder)):
        logger.warning("The work of the earlier run is damaged, so it is done again.")
    record = header | {"job": uuid.uuid4().hex}
    if standing is None and folder.contents():
        record["replaces"] = _USUAL_GROUPS
    elif standing and standing["status"] == COMPLETE:
        record["replaces"] = standing["groups"]
    elif standing:
        _remove_groups(claim, set(standing["groups"]))
    # The record is replaced, not deleted: it alone may show that this folder is a result.
    folder.put_json(_JOB_FILE, record)
    _clear_work(folder, _JOB_FILE)
    if "replaces" not in record:
        write_header(folder, record)
    return record, False


def _can_go_on(folder: Folder, record: Header, standing: Header | None) -> bool:
    """Say whether what a stopped job wrote is still there. Its rows are checked at the end."""
    if "arrays" not in record:
        return False
    if "replaces" not in record and (standing is None or standing["job"] != record["job"]):
        return False  # Its header is lost.
    home = folder.below(staging(record)) if "replaces" in record else folder
    try:
        for group, sizes in record["arrays"].items():
            check_group(home, group, sizes, partly_written=True)
    except StoreError:
        return False
    return True


def _clear_work(folder: Folder, *kept: str) -> None:
    for key in (_JOB_FILE, *(f"{WORK}/{name}" for name in folder.names(WORK))):
        if key not in (_LEASE, *kept):
            folder.remove(key)


def _change(old: Header, new: Header) -> str:
    """Name what differs between two jobs, or return "" if nothing does."""
    if old["dspherelets"] != new["dspherelets"]:
        return f"it comes from `{old['dspherelets']}`, not `{new['dspherelets']}`"
    was, now = old["settings"], new["settings"]
    changes = {
        key: f"{key} was {was.get(key)!r} and is now {now.get(key)!r}"
        for key in now | was
        if was.get(key) != now.get(key)
    }
    of_input = "" if changes.keys() & _SELECTING else _input_change(old, new)
    return "; ".join(filter(None, [*changes.values(), of_input]))


def _input_change(old: Header, new: Header) -> str:
    before, now = old["fingerprint"], new["fingerprint"]
    parts = sorted(key for key in {*before, *now} if before.get(key) != now.get(key))
    # A saved mixture may have no fingerprint.
    is_reshaped = "shape" in parts and before and now
    shapes = f" ({before['shape']}, now {now['shape']})" if is_reshaped else ""
    return f"the input changed in its {' and '.join(parts)}{shapes}" if parts else ""

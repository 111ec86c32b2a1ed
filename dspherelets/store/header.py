"""A result's root attributes: what it is, how it was made, and whether it is finished."""

from contextlib import suppress
from typing import Any

from dspherelets.exceptions import StoreError
from dspherelets.store.folder import Folder

FORMAT_VERSION = 2
#: A result that is `MOVING` is complete, but has yet to take the place of the one before it.
COMPLETE, MOVING, UNFINISHED = "complete", "moving", "unfinished"
HEADER_FILE, WORK = "zarr.json", ".work"

Header = dict[str, Any]

_FIELDS = {"format_version": int, "dspherelets": str, "status": str, "job": str, "groups": list}
_FIELDS |= dict.fromkeys(("settings", "input", "fingerprint", "versions"), dict)
# Every result holds one of these, and so can be recognised without its header.
_MARKS = (
    *("errors/train_mse", "posterior/radius"),
    *("points/residual", "points/denoised", "points/embedding"),
)


def is_header(value: Any) -> bool:
    """Say whether a value has all that a header needs."""
    return isinstance(value, dict) and all(isinstance(value.get(k), t) for k, t in _FIELDS.items())


def find_header(folder: Folder) -> Header | None:
    """Return the root attributes, or None if the folder has none that dspherelets can use."""
    try:
        header = folder.get_json(HEADER_FILE)["attributes"]
        is_newer = "dspherelets" in header and header["format_version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError):
        return None
    if is_newer:
        raise StoreError(
            f"{folder.name} has format {header['format_version']}, but this release of "
            f"dspherelets reads formats up to {FORMAT_VERSION}. Install a newer release."
        )
    return header if is_header(header) else None


def has_lost_header(folder: Folder) -> bool:
    """Say whether a folder in which `find_header` finds nothing is a result all the same."""
    if folder.get(f"{WORK}/job.json") is not None:
        return bool(folder.contents())
    content = folder.get(HEADER_FILE)
    with suppress(KeyError, TypeError, ValueError):
        if content is None or "dspherelets" not in folder.get_json(HEADER_FILE)["attributes"]:
            return False
    return any(folder.get(f"{mark}/zarr.json") for mark in _MARKS)


def damaged(folder: Folder, how: str) -> StoreError:
    """Return the error for a result that is no longer whole."""
    return StoreError(
        f"{folder.name} is damaged: {how}. Copy it again, or make it again with `overwrite=True`."
    )


def staging(header: Header) -> str:
    """Return where a job keeps its groups while an older result stands."""
    return f"{WORK}/{header['job']}/new"


def home_of(folder: Folder, header: Header, group: str) -> Folder:
    """Return the folder that holds a group of a finished result."""
    is_staged = header["status"] == MOVING and group in folder.names(staging(header))
    return folder.below(staging(header)) if is_staged else folder


def read_header(folder: Folder, kind: str | None = None) -> Header:
    """Return the root attributes of a finished result, made by the command `kind` if given."""
    header = find_header(folder)
    if header is None:
        if not folder.is_file() and not folder.names():
            raise FileNotFoundError(f"There is no result at {folder.name}.")
        if has_lost_header(folder):
            raise damaged(folder, f"its {HEADER_FILE} cannot be read")
        raise StoreError(f"{folder.name} is not a dspherelets result.")
    if header["status"] not in (COMPLETE, MOVING):
        raise StoreError(
            f"{folder.name} is unfinished: its job is still running, or was stopped. "
            "The same command resumes it, in the release that began it."
        )
    if kind and header["dspherelets"] != kind:
        raise StoreError(
            f"{folder.name} is a result of `{header['dspherelets']}`, not of `{kind}`."
        )
    return header


def check_same_job(folder: Folder, job: str) -> Header:
    """Return the root attributes, or raise if the result has been replaced since it was loaded."""
    if (header := read_header(folder))["job"] != job:
        raise StoreError(f"{folder.name} has been replaced. Load it again.")
    return header


def write_header(folder: Folder, header: Header) -> None:
    """Replace the root attributes, in one step."""
    folder.put_json(HEADER_FILE, {"zarr_format": 3, "node_type": "group", "attributes": header})

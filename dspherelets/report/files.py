"""Figures as files: the one that a command writes beside its store, and those of a report."""

import io
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from dspherelets.engine.job import Job
from dspherelets.exceptions import SettingError, StoreError
from dspherelets.locations.paths import Options, filesystem, public_name, remote_errors
from dspherelets.report import style
from dspherelets.store.single_files import check_target, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: The key in each format's metadata that names what made the file.
_MAKER_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
_MAKER = "dspherelets figure"
# The metadata lies within this many bytes of a file's start or end.
_METADATA_BYTES = 2**18


def check_figure(path: str, job: Job) -> None:
    """Refuse, before the work, a figure that cannot be drawn or would destroy something."""
    assert job.folder is not None
    style.library("figure")
    if _suffix(path) not in _MAKER_KEYS:
        raise SettingError(f"The figure {path} must have a name that ends in .png, .svg or .pdf.")
    kept, running = [*job.source.origins(), job.folder.name], job.options
    check_replaceable(path, kept, running.overwrite, running.result_options)


def check_replaceable(path: str, kept: Iterable[str], overwrite: bool, options: Options) -> None:
    """Refuse a path among `kept`, and without `overwrite` a file that is none of our figures."""
    check_target(path, b"", kept, overwrite=True, storage_options=options)
    system, inner = filesystem(path, options)
    with remote_errors(public_name(path)):
        if overwrite or not system.isfile(inner) or not (size := system.size(inner)):
            return
        starts = 0, max(size - _METADATA_BYTES, 0)
        ends = [system.cat_file(inner, at, min(at + _METADATA_BYTES, size)) for at in starts]
    if not any(_MAKER.encode() in part for part in ends):
        raise StoreError(
            f"{public_name(path)} exists, and is another kind of file than the figures of "
            "dspherelets. Choose another name, or pass `overwrite=True`."
        )


def write_figure(path: str, job: Job, draw: Callable[["Axes"], Any]) -> None:
    """Let `draw` fill the axes of a new figure, and write that."""
    figure = style.library("figure").Figure((7.5, 6), layout="constrained")
    draw(figure.subplots())
    write_file(path, encoded(figure, _suffix(path), dpi=150), job.options.result_options)


def encoded(figure: "Figure", suffix: str, *, dpi: int) -> bytes:
    """Return the content of a figure's file, marked as ours and without a date."""
    content, undated = io.BytesIO(), {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
    metadata = {_MAKER_KEYS[suffix]: _MAKER, **undated.get(suffix, {})}
    figure.savefig(content, format=suffix[1:], dpi=dpi, metadata=metadata)
    return content.getvalue()


def _suffix(path: str) -> str:
    return PurePath(path).suffix.lower()

"""The figure that a command writes beside its store."""

import io
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from dspherelets.engine.job import Job
from dspherelets.exceptions import SettingError
from dspherelets.report import style
from dspherelets.store.single_files import check_target, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: How a file of each format starts. A figure replaces only a file of its own format.
_SIGNATURES = {".png": b"\x89PNG\r\n\x1a\n", ".svg": b"<?xml", ".pdf": b"%PDF"}


def check_figure(path: str, job: Job) -> None:
    """Refuse, before the work, a figure that cannot be drawn or would destroy something."""
    assert job.folder is not None
    style.library("figure")
    if (signature := _SIGNATURES.get(_suffix(path))) is None:
        raise SettingError(f"The figure {path} must have a name that ends in .png, .svg or .pdf.")
    kept, running = filter(None, (job.source.location, job.folder.name)), job.options
    check_target(
        path, signature, kept, overwrite=running.overwrite, storage_options=running.storage_options
    )


def write_figure(path: str, job: Job, draw: Callable[["Axes"], Any]) -> None:
    """Let `draw` fill the axes of a new figure, and write that."""
    figure, content = style.library("figure").Figure((7.5, 6), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(content, format=_suffix(path)[1:], dpi=150)
    write_file(path, content.getvalue(), job.options.result_options)


def _suffix(path: str) -> str:
    return PurePath(path).suffix.lower()

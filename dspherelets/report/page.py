"""One self-contained HTML page for a result."""

import os
import re
from typing import Any

from dspherelets.exceptions import StoreError
from dspherelets.extras import require
from dspherelets.locations.paths import Location, Options
from dspherelets.model.model import Model
from dspherelets.report import sections
from dspherelets.report.files import check_replaceable
from dspherelets.sources.wording import listed
from dspherelets.store.fits.storage import read_fit
from dspherelets.store.folder import Folder
from dspherelets.store.header import Header
from dspherelets.store.integrity import check_result
from dspherelets.store.single_files import check_target, inputs_of, without_folders, write_file
from dspherelets.store.tables import naming_damage

#: How every report starts, so that a later one may replace it.
SIGNATURE = b"<!DOCTYPE html>\n<!-- dspherelets report -->"
_LONGEST_LIST = 40
_PRINT_DPI = 300
#: What describes the result of each command.
_DESCRIBERS = {
    "fit": lambda folder, _: sections.of_model(Model(read_fit(folder))),
    "project": sections.of_projection,
    "study": sections.of_study,
}


def write_report(
    model: Model | Location,
    path: Location,
    *,
    figures: Location | None = None,
    overwrite: bool = False,
    storage_options: Options = None,
) -> None:
    """Write a result's verdict, warnings, maps, figures and settings as one HTML file.

    The page needs neither the input nor a network, and runs no script.

    Parameters
    ----------
    model : Model, path or URL
        A model, or the store of a fit, an update, a projection or a study.
    path : path or URL
        An earlier report there is replaced.
    figures : path or URL, optional
        A folder that also gets each of the page's figures, as PDF. Earlier ones are replaced.
    overwrite : bool
        Also replace a file that is no report, or none of its figures. The result's input, and
        paths within a local Zarr store, are refused even so.
    storage_options : dict, optional
        For the fsspec file system of a URL.

    Raises
    ------
    StoreError
        If the store is damaged or of another command, or `path` holds another kind of file.

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.spiral(200), manifold_dim=1, max_depth=1)
    >>> dspherelets.report.write_report(model, "memory://spiral.html")
    """
    write_page(model, path, figures, overwrite=overwrite, storage_options=storage_options)


def write_page(
    result: Model | Location,
    path: Location,
    figures: Location | None,
    *,
    overwrite: bool,
    storage_options: Options,
) -> sections.Page:
    """Do the work of `write_report`, and return what the page holds."""
    template = _template()

    def check_path(header: Header) -> Header:
        kept = inputs_of(header, storage_options)
        check_target(path, SIGNATURE, kept, overwrite=overwrite, storage_options=storage_options)
        return header

    if isinstance(result, Model):
        header, contents = check_path(result.attrs), sections.of_model(result)
    else:
        folder = Folder(result, storage_options)
        header = check_path(check_result(folder))
        if (command := header["dspherelets"]) not in _DESCRIBERS:
            raise StoreError(
                f"{folder.name} is a result of `{command}`, and a report is of `fit`, `update`, "
                "`project` or `study`."
            )
        with naming_damage(folder):
            contents = _DESCRIBERS[command](folder, header)
    warnings = dict.fromkeys([*header["input"]["notices"], *header.get("warnings", ())])
    shown = {"attrs": header, "warnings": list(warnings), **contents._asdict()}
    page = template.render(without_folders(shown, header))
    if figures is not None:
        images = [image for section in contents.sections for image in section.images]
        files = {f"{os.fspath(figures).rstrip('/')}/{one.name}.pdf": one for one in images}
        kept = inputs_of(header, storage_options)
        for file in files:
            check_replaceable(file, kept, overwrite, storage_options)
        for file, image in files.items():
            write_file(file, image.file(".pdf", _PRINT_DPI), storage_options)
    write_file(path, page.encode(errors="replace"), storage_options)
    return contents


def _template() -> Any:
    jinja2, markupsafe = require("jinja2", "report"), require("markupsafe", "report")
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("dspherelets.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "shown": _shown,
        "lines": lambda columns: zip(*columns.values(), strict=True),
        "code": lambda text: markupsafe.Markup(
            re.sub("`([^`]+)`", r"<code>\1</code>", str(markupsafe.escape(text)))
        ),
    }
    return pages.get_template("page.html")


def _shown(value: Any) -> str:
    """Return a setting as text."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(item)}" for name, item in value.items())
    if isinstance(value, list):
        return listed([_shown(item) for item in value], _LONGEST_LIST)
    return f"{value:.4g}" if isinstance(value, float) else str(value)

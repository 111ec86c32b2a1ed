"""One self-contained HTML page for a fitted model."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dspherelets.extras import require
from dspherelets.io.inputs.wording import listed
from dspherelets.io.paths import Location, Options
from dspherelets.io.single_files import check_target, write_file
from dspherelets.pipeline.model.model import Model
from dspherelets.report import findings, style
from dspherelets.report.charts import plot_covering, plot_errors, plot_spectra
from dspherelets.report.maps import plot_curvature, plot_residual, sample_sizes
from dspherelets.report.pieces import plot_pieces
from dspherelets.report.view import View

#: How every report starts, so that a later one may replace it.
SIGNATURE = b"<!DOCTYPE html>\n<!-- dspherelets report -->"
#: More pieces than this cannot be told apart in a small picture.
_LEGIBLE_PIECES = 1024
_LONGEST_LIST = 40
# The browser sets the text, and has glyphs that matplotlib's font lacks.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "dspherelets", "font.size": 10}


class Image(NamedTuple):
    """A figure as a data URL, and what it shows."""

    url: str
    caption: str


def write_report(
    model: Model, path: Location, *, overwrite: bool = False, storage_options: Options = None
) -> None:
    """Write a model's findings, figures, table and settings as one HTML file.

    The page needs neither the input nor a network, and runs no script.

    Parameters
    ----------
    model : Model
    path : path or URL
        An earlier report there is replaced.
    overwrite : bool
        Also replace a file that is no report. The fit's input, and paths within a local Zarr
        store, are refused even so.
    storage_options : dict, optional
        For the fsspec file system of a URL.

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.spiral(200), manifold_dim=1, max_depth=1)
    >>> dspherelets.report.write_report(model, "spiral.html")  # doctest: +SKIP
    """
    jinja2, attrs = require("jinja2", "report"), model.attrs
    kept = [attrs["input"]["name"]]
    check_target(path, SIGNATURE, kept, overwrite=overwrite, storage_options=storage_options)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("dspherelets.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": _number, "shown": _shown}
    page = pages.get_template("page.html").render(
        attrs=attrs,
        headline=findings.headline(model),
        remarks=findings.remarks(model),
        which=findings.measured_error(model)[1],
        units=findings.units(model),
        levels=_table(model),
        sampled=findings.counted(model.sample.sizes["row"], "row"),
        **_charts(model),
        **_pictures(model),
    )
    write_file(path, page.encode(errors="replace"), storage_options)


def _number(value: float, form: str) -> str:
    return format(value, form) if np.isfinite(value) else "–"


def _shown(value: Any) -> str:
    """Return a setting as text."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(item)}" for name, item in value.items())
    if isinstance(value, list):
        return listed([_shown(item) for item in value], _LONGEST_LIST)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _table(model: Model) -> list[dict[str, Any]]:
    errors, mse = model.errors, findings.measured_error(model)[0]
    table = errors.sel(kind="best", drop=True).assign(mse.to_dataset("kind"))
    table["ratio"] = table["best"] / table["pca"]
    return table.to_dataframe().reset_index().to_dict("records")


def _charts(model: Model) -> dict[str, list[Image]]:
    chart = partial(_image, model, 3.4)
    against = {
        "level": "Error by level. Open markers are levels that fit the noise.",
        "pieces": "Error by the number of pieces.",
        "parameters": "Error by the number of parameters in the pieces.",
        "diameter": "In theory the slope is 4, and 6 for spheres on curves.",
    }
    return {
        "errors": [chart(text, plot_errors, against=name) for name, text in against.items()],
        "scales": [
            chart("A gap that lasts over several levels marks the dimension.", plot_spectra),
            chart("The pieces that it takes to come within ε of every row.", plot_covering),
        ],
    }


def _pictures(model: Model) -> dict[str, list[Image]]:
    width, height = np.ptp(View.of(model, None).place(model.sample.observed.values)[:, :2], axis=0)
    picture = partial(_image, model, np.clip(0.5 + 4 * height / (width or 1.0), 2.8, 4.2))
    maps = [
        picture("Each row has the residual of its cell.", plot_residual),
        picture("Each row has the curvature of its piece.", plot_curvature),
    ]
    if len(dims := [dim for dim, size in sample_sizes(model).items() if size > 1]) > 1:
        caption, over = "The same rows, at their indices in the input.", (dims[-1], dims[-2])
        maps += [_image(model, 3, caption, f, over=over) for f in (plot_residual, plot_curvature)]
    levels = _pictured_levels(model)
    pieces = [picture(_level_caption(model, level), plot_pieces, level=level) for level in levels]
    return {"pieces": pieces, "maps": maps}


def _pictured_levels(model: Model) -> list[int]:
    """Return up to four levels with different pieces, ending at the recommended one if it can."""
    pieces = model.errors.pieces.values
    distinct = np.unique(pieces[pieces <= _LEGIBLE_PIECES], return_index=True)[1]
    last = min(max(int(np.searchsorted(distinct, model.recommended_level)), 3), len(distinct) - 1)
    spaced = np.linspace(last // 4, last, 4).round().astype(int)
    return np.unique(distinct[spaced]).tolist()


def _level_caption(model: Model, level: int) -> str:
    mse, which = findings.measured_error(model)
    mark = ", the recommended one" if level == model.recommended_level else ""
    return f"Level {level}{mark}: {which} MSE {float(mse.sel(level=level, kind='best')):.3g}."


def _image(
    model: Model, height: float, caption: str, plot: Callable[..., Any], **options: Any
) -> Image:
    content = io.BytesIO()
    with style.library("style").context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = style.library("figure").Figure(figsize=(4.6, height), layout="constrained")
        plot(model, figure.subplots(), **options)
        figure.savefig(content, format="svg", dpi=170, metadata={"Date": None})
    encoded = base64.b64encode(content.getvalue()).decode()
    return Image(f"data:image/svg+xml;base64,{encoded}", caption)

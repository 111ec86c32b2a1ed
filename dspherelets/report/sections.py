"""What the page says of each kind of result."""

import base64
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dspherelets import defaults
from dspherelets.arrays import Box, Floats
from dspherelets.methods import folds
from dspherelets.model.findings import advice, level_table, title
from dspherelets.model.model import Model, trunk_of
from dspherelets.model.units import units
from dspherelets.report import charts, findings, maps, style
from dspherelets.report.canvas import Projected, canvas_for
from dspherelets.report.files import encoded
from dspherelets.report.pieces import plot_pieces
from dspherelets.report.sampled import plot_curvature, plot_residual
from dspherelets.report.view import View
from dspherelets.store.exports.rows import StoredRows
from dspherelets.store.folder import Folder
from dspherelets.store.header import Header
from dspherelets.store.tables import read_table

#: More pieces than this cannot be told apart in a small picture.
_LEGIBLE_PIECES = 1024
_NARROW, _BROAD = 4.6, 8.0  # inches
# The browser sets the text, and has glyphs that matplotlib's font lacks.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "dspherelets", "font.size": 10}
_SETTINGS["pdf.fonttype"] = 42  # TrueType, since many journals refuse Type 3.


class Image(NamedTuple):
    """A figure, and what it shows."""

    size: tuple[float, float]  # inches
    name: str  # of its file, without a suffix
    caption: str
    draw: Callable[[Any], Any]  # on an axes

    @property
    def broad(self) -> bool:
        """Whether it takes the page's whole width."""
        return self.size[0] == _BROAD

    @property
    def url(self) -> str:
        """The figure as a data URL."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.file('.svg', 170)).decode()}"

    def file(self, suffix: str, dpi: int) -> bytes:
        """Draw the figure in a format."""
        with style.library("style").context(["default", _SETTINGS]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = style.library("figure").Figure(figsize=self.size, layout="constrained")
            self.draw(figure.subplots())
            return encoded(figure, suffix, dpi=dpi)


class Section(NamedTuple):
    """A part of the page. In its text, backticks mark code."""

    title: str
    text: str = ""
    images: Sequence[Image] = ()
    table: Mapping[str, list[str]] = {}  # never written to


class Page(NamedTuple):
    """All of the page but the warnings and the record of the run."""

    lead: str
    remarks: list[str]
    sections: list[Section]


def of_model(model: Model) -> Page:
    """Describe the result of a fit or an update."""
    fit, chart = trunk_of(model).fit, partial(Image, (_NARROW, 3.4))
    stored = _of_rows(fit.folder, model)[1] if fit.folder and fit.record.has_points else []
    against = {
        "level": "Error by level. Open markers are levels that fit the noise.",
        "pieces": "Error by the number of pieces.",
        "parameters": "Error by the number of parameters in the pieces.",
        "diameter": "In theory the slope is 4, and 6 where the pieces follow the curvature. "
        + findings.slopes(model),
    }
    chosen = model.errors.sel(kind=defaults.KIND)
    *usual, marks = level_table(fit.record, fit.errors).items()
    more = {
        "largest": [f"{value:#.3g}".rstrip(".") for value in chosen.max_error.values],
        "parameters": [f"{value:,}" for value in chosen.parameters.values],
    }
    sections = [
        *stored,
        Section(
            "Error and scale",
            "Each level cuts the rows into about twice as many cells, and each cell has one piece "
            "of every kind. The mean squared error (MSE) is the mean squared distance from a row "
            "to its piece.",
            [
                chart(f"error-by-{name}", text, partial(charts.plot_errors, model, against=name))
                for name, text in against.items()
            ],
        ),
        Section(
            "The table",
            f"{title(fit.record)}. The standard error, the largest distance and the "
            f"parameters are those of `{defaults.KIND}`.",
            table=dict([*usual, *more.items(), marks]),
        ),
        Section(
            "Features, dimension and covering",
            images=[
                chart(plot.__name__.removeprefix("plot_"), text, partial(plot, model))
                for plot, text in (
                    (charts.plot_features, "What the default cut leaves of each feature."),
                    (charts.plot_spectra, "A gap that lasts over levels marks the dimension."),
                    (charts.plot_covering, "The pieces it takes to come within ε of every row."),
                )
            ],
        ),
        _pieces(model),
    ]
    lead = f"Verdict: {model.verdict}. {advice(fit.record)}"
    return Page(lead, [findings.headline(model), *findings.remarks(model)], sections)


def of_projection(folder: Folder, header: Header) -> Page:
    """Describe the result of `project`."""
    settings, name = header["settings"], header["settings"]["model"]
    [(keyword, value)] = settings["cut"].items()
    remark = f"The pieces are of kind `{settings['kind']}`, cut at `{keyword}={value}`."
    found, sections = _of_rows(folder, None)
    if found is None:
        return Page(f"These outputs of the model {name} have no residuals.", [remark], [])
    lead = f"On the model {name}, {findings.counted(found.placed, 'row')} have"
    return Page(f"{lead} a mean squared error of {found.mse:.3g}.", [remark], sections)


def of_study(folder: Folder, header: Header) -> Page:
    """Describe the result of `study`."""
    errors = read_table(folder, "errors")
    table, draw = folds.summary(errors), partial(charts.plot_errors, folds.as_study(header, errors))
    images = [
        Image((_NARROW, 3.4), f"error-by-{name}", f"Error by {name}.", partial(draw, against=name))
        for name in ("level", "pieces", "parameters", "diameter")
    ]
    verdicts = table.get("verdict", [""] * len(table["d"]))  # Stores of 1.0.0 have none.
    trials = zip(table["d"], table["split"], verdicts, table["level"], strict=True)
    remarks = [
        f"d = {d}, {split}: {verdict or 'no verdict'}, at level {level}."
        for d, split, verdict, level in trials
    ]
    text = "A higher dimension always has less error, so compare at equal parameters too."
    sections = [
        Section("The table", f"{folds.title(header, errors)}.", table=table),
        Section("Error and scale", f"The pieces are of kind `{defaults.KIND}`. {text}", images),
    ]
    compared, over = len(remarks), findings.counted(len(errors["fold"].values), "fold")
    lead = f"Verdicts on {findings.counted(compared, 'setting')}, over {over}"
    return Page(lead, [*remarks, *folds.remarks(header, errors)], sections)


def _of_rows(folder: Folder, model: Model | None) -> tuple[maps.Gathered | None, list[Section]]:
    rows = StoredRows(folder)
    if "residual" not in rows.held:
        return None, []
    projected = _projected(rows, model)
    canvas = canvas_for(rows, projected)
    found, sections = maps.gather(rows, canvas), []
    if canvas and found.layers:
        height, width = (np.ptp(side.edges) for side in (canvas.up, canvas.across))
        shape = height / width if canvas.is_to_scale else 0.5
        inches = _BROAD if shape < 0.65 else _NARROW
        size = inches, float(np.clip(0.8 * inches * shape + 0.5, 2.2, 6))
        captions = dict(maps.LAYERS)
        if model is not None:
            found.layers["node"], level = maps.legible_cells(found.layers["node"], trunk_of(model))
            captions["node"] += f", down to level {level}"
        draw = partial(maps.plot_layer, canvas=canvas, unit=units(rows.header))
        images = [
            Image(size, f"map-{name}", f"{captions[name]}.", partial(draw, name, values))
            for name, values in found.layers.items()
        ]
        text = (
            f"The maps show {findings.counted(found.placed, 'row')}, {canvas.caption}. A row's "
            "residual is its distance from its piece. Gray places have no rows."
        )
        sections.append(Section("Maps", text, images))
    if found.placed:
        text = "The rows that lie furthest from their pieces. The input's first row is 0."
        sections.append(
            Section("The worst rows", text, (), maps.worst_table(rows, found.worst, projected))
        )
    return found, sections


def _projected(rows: StoredRows, model: Model | None) -> Projected | None:
    """Return what gives the projected rows of a list of points, stored or rebuilt."""
    layout = rows.layout
    if len(layout.sample_dims) > 1 or len(layout.feature_dims) > 1 or layout.n_added:
        return None
    order = list(layout.order or range(layout.n_features))
    if "approximation" in rows.held:
        return lambda box: rows.read(rows.held["approximation"], box)[order].astype(float)
    if model is None:
        return None
    lazy = model.approximation().transpose(..., rows.dims[0]).data

    def rebuilt(box: Box) -> Floats:
        return np.asarray(lazy[:, box[0]])[order]

    return rebuilt


def _pieces(model: Model) -> Section:
    width, height = np.ptp(View.of(model, None).place(model.sample.observed.values)[:, :2], axis=0)
    picture = partial(Image, (_NARROW, np.clip(0.5 + 4 * height / (width or 1.0), 2.8, 4.2)))
    images = [
        picture(f"pieces-level-{j}", _level_caption(model, j), partial(plot_pieces, model, level=j))
        for j in _pictured_levels(model)
    ]
    images += [
        picture(name, f"Each row has the {name} of its {of}.", partial(plot, model))
        for name, of, plot in (
            ("residual", "cell", plot_residual),
            ("curvature", "piece", plot_curvature),
        )
    ]
    sampled, d = findings.counted(model.sample.sizes["row"], "row"), model.manifold_dim
    text = f"The `{defaults.KIND}` pieces, over {sampled} drawn uniformly from the training rows."
    if d > 2:
        text += f" Pieces of dimension {d} cannot be drawn, so rows have their piece's color."
    return Section("The pieces", text, images)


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
    error = float(mse.sel(level=level, kind=defaults.KIND))
    return f"Level {level}{mark}: {which} MSE {error:.3g}{findings.units(model, 2)}."

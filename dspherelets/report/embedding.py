"""The figure of an embedding, colored by a label."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dspherelets.arrays import Array
from dspherelets.exceptions import SettingError
from dspherelets.methods.embed import OUTPUT
from dspherelets.report import style
from dspherelets.store.points import name_in

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_DOTS = 100_000
MOST_CLASSES = 20


def plot_embedding(
    coordinates: Any, labels: Any = None, ax: "Axes | None" = None, *, legend_title: str = ""
) -> "Axes":
    """Draw the first two coordinates of an embedding, or its only one against the rows' order.

    Parameters
    ----------
    coordinates : array of shape (..., n_components), or xarray.Dataset
        What `embed` returns. Of a Dataset, at most 100,000 random rows are read.
    labels : array of shape (...), or str, optional
        Text, or numbers with at most 20 values, get a legend. Other numbers get a color bar.
        With a Dataset, this can be the name of the `label` that `embed` was given.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    legend_title : str
        The heading of the legend or the bar.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = plot_embedding([[0, 0], [1, 2]], ["near", "far"], ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['far', 'near']
    """
    if isinstance(coordinates, xr.Dataset):
        legend_title = legend_title or (labels if isinstance(labels, str) else "")
        coordinates, labels = _read(coordinates, labels)
    places = np.asarray(coordinates).reshape(-1, np.shape(coordinates)[-1])
    _check_count(labels, len(places))
    if places.shape[1] == 1:
        places = np.column_stack([places, np.arange(len(places))])
    # In the input's order, the last class would hide the others.
    shown = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(places[:, 0])))
    ax = style.axes(ax)
    ax.set_axis_off()
    size = np.clip(20_000 / max(len(shown), 1), 0.5, 25)
    dots = ax.scatter(places[shown, 0], places[shown, 1], s=size, linewidths=0)
    if labels is None:
        return ax
    labels = np.asarray(labels).ravel()[shown]
    if labels.dtype.kind in "iuf" and len(np.unique(labels)) > MOST_CLASSES:
        dots.set(array=labels, cmap=style.library("cm").viridis.with_extremes(bad="silver"))
        ax.figure.colorbar(dots, shrink=0.7).ax.yaxis.label.set(**style.verbatim(legend_title))
    else:
        dots.set(facecolor=_class_colors(ax, labels, legend_title))
    return ax


def _check_count(labels: Any, rows: int) -> None:
    if labels is not None and np.size(labels) != rows:
        raise SettingError(f"There are {np.size(labels):,} labels for {rows:,} rows.")


def _read(points: xr.Dataset, labels: Any) -> tuple[Array, Array | None]:
    """Return the coordinates and the labels of some of a store's rows."""
    rows, shown = points[OUTPUT].isel(component=0), points[[OUTPUT]].reset_coords(drop=True)
    if isinstance(labels, str):
        if (name := name_in(points, labels)) not in rows.coords:
            raise SettingError(f"The embedding has no label {labels!r}. Give it to embed as label.")
        shown["shown_label"] = points[name].variable.set_dims(dict(rows.sizes))
    elif labels is not None:
        _check_count(labels, rows.size)
        shown["shown_label"] = rows.dims, np.asarray(labels).reshape(rows.shape)
    shown = _thinned(shown)
    return shown[OUTPUT].values, None if labels is None else shown["shown_label"].values


def _thinned(points: xr.Dataset) -> xr.Dataset:
    """Keep at most MOST_DOTS rows, at random: every k-th could miss whole classes."""
    sizes, rng = dict(points[OUTPUT].isel(component=0).sizes), np.random.default_rng(0)
    chosen, dots = {}, MOST_DOTS
    for done, (dim, size) in enumerate(sorted(sizes.items(), key=lambda item: item[1])):
        count = min(size, math.floor(dots ** (1 / (len(sizes) - done))))
        chosen[dim], dots = np.sort(rng.choice(size, count, replace=False)), dots // count
    return points.isel(chosen)


def _class_colors(ax: "Axes", labels: Array, title: str) -> Array:
    """Give the commonest classes a color each and the others gray, and add the legend."""
    labels = labels if labels.dtype.kind in "iuf" else np.array(list(map(str, labels)))
    classes, member, counts = np.unique(labels, return_inverse=True, return_counts=True)
    named = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
    paired = np.array(style.library("cm").tab20.colors)
    palette = np.full((len(classes), 3), 0.9)
    palette[named] = np.vstack([paired[::2], paired[1::2]])[: len(named)]

    entries = [(str(classes[k]), palette[k]) for k in named]
    if labels.dtype.kind == "f":
        entries = [(name.removesuffix(".0"), color) for name, color in entries]
    if len(classes) > len(named):
        entries.append((f"{len(classes) - len(named):,} others", np.full(3, 0.9)))
    marks = [style.library("lines").Line2D([], [], marker="o", ls="", color=c) for _, c in entries]
    place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
    legend = ax.legend(marks, [" "] * len(marks), title=" ", fontsize="small", **place)
    names = [title, *(name for name, _ in entries)]
    for text, name in zip([legend.get_title(), *legend.get_texts()], names, strict=True):
        text.set(**style.verbatim(name))
    return palette[member]

"""What all figures share. Nothing here changes matplotlib's settings."""

from collections.abc import Iterable
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.exceptions import SettingError
from dspherelets.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Okabe and Ito's colors, with markers that keep the kinds apart in gray.
KIND_STYLES: dict[str, dict[str, Any]] = {
    "pca": {"color": "#D55E00", "marker": "s", "label": "planes (pca)"},
    "spca": {"color": "#009E73", "marker": "^", "label": "published spheres (spca)"},
    "best": {"color": "#0072B2", "marker": "o", "label": "best piece (best)"},
}
_FURTHER_STYLES = (("#CC79A7", "D"), ("#E69F00", "v"), ("#56B4E9", "P"))
INK, FAINT = "#444444", "#E6E6E6"

_LONGEST_NAME = 28


def kind_styles(kinds: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return how to draw each of a model's kinds, also those that have no style of their own."""
    spare = ({"color": color, "marker": marker} for color, marker in cycle(_FURTHER_STYLES))
    return {kind: KIND_STYLES.get(kind) or next(spare) | {"label": kind} for kind in kinds}


def library(module: str) -> Any:
    """Return a module of matplotlib."""
    return require(f"matplotlib.{module}", "report")


def axes(ax: "Axes | None") -> "Axes":
    """Return `ax`, or the axes of a new figure."""
    if ax is None:
        return library("pyplot").subplots(figsize=(5, 3.6), layout="constrained")[1]
    if not isinstance(ax, library("axes").Axes):
        raise SettingError(
            f"ax is of type {type(ax).__name__} but must be one matplotlib Axes. "
            "Give a figure's options by keyword."
        )
    return ax


def finish_chart(ax: "Axes", xlabel: str, ylabel: str) -> "Axes":
    """Label a chart, and give it its frame and its legend."""
    # Units come from the data, and are never math.
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=FAINT, linewidth=0.6)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "log":
            _tidy_log_ticks(axis)
    ax.legend(fontsize="small", edgecolor="none", framealpha=0.85, labelspacing=0.3)
    return ax


def _tidy_log_ticks(axis: Any) -> None:
    """Label a short logarithmic axis with plain numbers, since matplotlib's would collide."""
    ticker, (low, high) = library("ticker"), axis.get_view_interval()
    axis.set_minor_formatter(ticker.NullFormatter())
    if high < (200 if high < 10_000 else 20) * low:  # Long numbers need more room.
        few = high < 5 * low
        axis.set_major_locator(ticker.MaxNLocator(4) if few else ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:,g}")


def whole_ticks(axis: Any) -> None:
    """Put an axis's ticks at whole numbers."""
    axis.set_major_locator(library("ticker").MaxNLocator(integer=True, min_n_ticks=1))


def dots(ax: "Axes", points: Floats, colors: Floats | None = None, **look: Any) -> Any:
    """Draw points (n, 3) of a view, the nearest last, and smaller the more there are."""
    order, size = np.argsort(points[:, 2]), np.clip(24_000 / len(points), 6, 16)
    look = {"s": size, "linewidths": 0, "rasterized": True} | look
    right, up, _ = points[order].T
    return ax.scatter(right, up, c="0.72" if colors is None else colors[order], **look)


def verbatim(name: str) -> dict[str, Any]:
    """Return the keywords of a `Text` that shows a name from the data as it is, never as math."""
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    text = text if len(text) <= _LONGEST_NAME else f"{text[:12]}…{text[13 - _LONGEST_NAME :]}"
    return {"text": text, "parse_math": False, "usetex": False}

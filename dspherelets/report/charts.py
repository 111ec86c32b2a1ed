"""Charts of a model's tables: errors, covering numbers and spectra."""

from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Floats
from dspherelets.engine.blocks import Rows
from dspherelets.exceptions import SettingError
from dspherelets.geometry.pieces.levels import sum_by_level
from dspherelets.model.answering import maker_for
from dspherelets.model.findings import baseline
from dspherelets.model.model import Model, trunk_of
from dspherelets.model.outputs import USUAL
from dspherelets.model.row_output import Query
from dspherelets.report import style
from dspherelets.report.findings import measured_error, units
from dspherelets.store.fits.parts import Fit

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes

_ABSCISSAS = {
    "level": "level",
    "pieces": "pieces",
    "parameters": "parameters",
    "diameter": "cell diameter α",
}
_MOST_NAMED = 24
_PROJECTION = {"approximation": USUAL["approximation"]}
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 1}


def plot_errors(
    model: "Model | xarray.Dataset", ax: "Axes | None" = None, *, against: str = "level"
) -> "Axes":
    """Plot the mean squared error of each level, for each kind of piece or setting of a study.

    The error is the held-out one with its standard error, or else the training one. A ring marks
    the recommended level, and levels that fit the noise have open markers.

    Parameters
    ----------
    model : Model or xarray.Dataset
        A model, or the table of a `study`.
    ax : matplotlib.axes.Axes, optional
        By default that of a new figure.
    against : {"level", "pieces", "parameters", "diameter"}
        The horizontal axis. Against the diameter α, the slopes of α⁴ and α⁶ are drawn too.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.spiral(1000), manifold_dim=1)
    >>> dspherelets.report.plot_errors(model, against="pieces").get_ylabel()
    'held-out MSE'
    """
    against = checks.choice("against", against, tuple(_ABSCISSAS))
    if not isinstance(model, Model):
        return _plot_study(model, ax, against)
    ax, (mse, which), errors = style.axes(ax), measured_error(model), model.errors
    x, noisy = errors[against].broadcast_like(mse), errors.fits_noise.values
    for kind, look in style.kind_styles(errors.kind.values).items():
        here, y, error = (part.sel(kind=kind).values for part in (x, mse, errors.test_mse_se))
        ax.plot(here, y, ms=4, lw=1.3, **look)
        ax.plot(here[noisy], y[noisy], look["marker"], color=look["color"], ms=4, mfc="white")
        ax.vlines(here, y - error, y + error, color=look["color"], linewidth=0.8)
    fit = trunk_of(model).fit
    if (plane := baseline(fit.record, fit.errors)) is not None:
        d, p = model.manifold_dim, fit.record.findings.n_features
        # An affine plane of dimension k has (k + 1) (p − k) parameters.
        own = errors.pieces * (d + 2) * (p - d - 1)
        here = own if against == "parameters" else x.sel(kind=defaults.KIND)
        ax.plot(here, plane, c="0.35", lw=1, ls=(0, (4, 2)), label=f"planes of dimension {d + 1}")
    chosen = {"level": model.recommended_level, "kind": defaults.KIND}
    ax.plot(
        x.sel(chosen), mse.sel(chosen), "o", ms=11, mfc="none", c=style.INK, label="recommended"
    )
    if model.noise:
        floor = (model.nodes.sizes["feature"] - model.manifold_dim) * model.noise**2
        ax.axhline(floor, color=style.INK, linestyle=":", linewidth=1, label="noise floor")

    if against == "level":
        style.whole_ticks(ax.xaxis)
    else:
        ax.set_xscale(_scale(x.values))
    ax.set_yscale(_scale(mse.values))
    if against == "diameter":
        _draw_slopes(ax, errors.diameter.values, mse, 3 * model.recommended_level // 4)
    return style.finish_chart(ax, _abscissa(against, units(model)), f"{which} MSE{units(model, 2)}")


def _abscissa(against: str, unit: str) -> str:
    return _ABSCISSAS[against] + (unit if against == "diameter" else "")


def _scale(values: Floats) -> str:
    return "log" if (values > 0).any() else "linear"


def _draw_slopes(ax: "Axes", diameter: Floats, mse: "xarray.DataArray", level: int) -> None:
    """Draw the theory's slopes past one level: 4 above the planes, and 6 below the best pieces."""
    if not diameter[level] > diameter[-1] > 0:
        return
    limits = ax.get_ylim()
    for kind, shift, power, dashes in (
        (defaults.PLANE_KIND, 2, 4, "--"),
        (defaults.KIND, 0.5, 6, "-."),
    ):
        line = (
            shift * float(mse.sel(level=level, kind=kind)) * (diameter / diameter[level]) ** power
        )
        ax.plot(diameter, line, dashes, **_GUIDE, label=f"slope {power}")
    ax.set_ylim(limits)


def plot_covering(model: Model, ax: "Axes | None" = None) -> "Axes":
    """Plot N(ε), the fewest pieces of a cut that leave no row further away than ε.

    The theory's rates, ε^(-d/2) for planes and ε^(-d/3) for spheres on curves, are drawn beside it.

    Parameters
    ----------
    model : Model
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.euler_spiral(1000), manifold_dim=1)
    >>> dspherelets.report.plot_covering(model).get_ylabel()
    'pieces N(ε)'
    """
    ax, d, largest = style.axes(ax), model.manifold_dim, model.errors.max_error.values
    largest = largest[largest > 0] if largest.any() else np.ones(1)
    distances = np.geomspace(largest.min() / 1.2, largest.max() * 1.2, 200)
    for kind, look in style.kind_styles(model.errors.kind.values).items():
        pieces = model.covering_numbers(distances, kind=kind)
        ax.plot(distances, pieces, ms=0, **look)
    ax.set(xscale="log", yscale="log")
    limits, planes = ax.get_ylim(), model.covering_numbers(distances, kind=defaults.PLANE_KIND)
    if len(steps := np.flatnonzero(np.isfinite(planes) & (planes > 1))):
        middle = steps[len(steps) // 2]
        for power, dashes in ((2, "--"), (3, "-.")):
            rate = planes[middle] * (distances / distances[middle]) ** (-d / power)
            ax.plot(distances, rate, dashes, **_GUIDE, label=f"slope −{Fraction(d, power)}")
    ax.set_ylim(limits)
    return style.finish_chart(ax, f"largest distance ε{units(model)}", "pieces N(ε)")


def plot_spectra(model: Model, ax: "Axes | None" = None) -> "Axes":
    """Plot the leading eigenvalues of the cells' covariances by level, as a weighted mean.

    On a manifold of dimension d, the first d shrink slowly with the cells. Those that curvature
    causes shrink twice as fast, and those of the noise stay level.

    Parameters
    ----------
    model : Model
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.torus(1000), manifold_dim=2)
    >>> len(dspherelets.report.plot_spectra(model).lines)
    3
    """
    ax, d, levels = style.axes(ax), model.manifold_dim, model.errors.level.values
    means = _mean_spectra(trunk_of(model).fit)[levels]
    groups = {
        "along the pieces": (range(d), "#0072B2"),
        "across the pieces": (range(d, d + 1), "#D55E00"),
        "outside their frames": (range(d + 1, means.shape[1]), "0.6"),
    }
    for name, (ranks, color) in groups.items():
        if ranks:
            lines = ax.plot(levels, means[:, ranks], "o-", color=color, markersize=3, linewidth=1.1)
            span = f"{ranks[0] + 1}–{ranks[-1] + 1}" if len(ranks) > 1 else ranks[0] + 1
            lines[0].set_label(f"{span}: {name}")
    ax.set_yscale(_scale(means))
    style.whole_ticks(ax.xaxis)
    return style.finish_chart(ax, "level", f"eigenvalues of the cells{units(model, 2)}")


def _mean_spectra(fit: Fit) -> Floats:
    tree, stats = fit.trunk.tree, fit.trunk.stats
    ends, below = tree.children()[1] == 0, np.zeros(())
    if fit.branches:
        ends[fit.branches.forks.node], below = False, fit.branches.totals.levels.spectrum
    own = sum_by_level(stats.spectrum * stats.weight[:, None], tree.level, np.ones_like(ends), ends)
    return (own + below) / stats.weight[0]


def plot_features(model: Model, ax: "Axes | None" = None) -> "Axes":
    """Plot each feature's root-mean-square error at the default cut, beside its spread.

    Both are measured on the held-out rows that the model keeps, or else on its training sample.

    Parameters
    ----------
    model : Model
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import dspherelets
    >>> model = dspherelets.fit(dspherelets.datasets.torus(1000), manifold_dim=2)
    >>> dspherelets.report.plot_features(model).get_legend_handles_labels()[1]
    ['standard deviation', 'RMS held-out error']
    """
    ax, (which, spread, error) = style.axes(ax), _by_feature(model)
    names, places = model.nodes.feature.values, np.arange(len(error))
    lines = [(spread, "0.6", "standard deviation"), (error, "#0072B2", f"RMS {which} error")]
    scale, size = _scale(error), f"size{units(model)}"
    if len(names) > _MOST_NAMED:
        for values, color, label in lines:
            ax.plot(places, values, lw=0.8, c=color, label=label)
        ax.set_yscale(scale)
        return style.finish_chart(ax, "feature", size)
    for values, color, label in lines:
        ax.plot(values, places, "o", ms=5, c=color, label=label)
    ax.hlines(places, error, spread, color=style.FAINT, zorder=1)
    ax.set(xscale=scale, ylim=(len(names) - 0.5, -0.5))
    shown = [style.verbatim(str(name))["text"] for name in names]
    ax.set_yticks(places, shown, parse_math=False, usetex=False, fontsize="small")
    style.finish_chart(ax, size, "")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize="small", frameon=False)
    return ax


def _by_feature(model: Model) -> tuple[str, Floats, Floats]:
    trunk = trunk_of(model)
    held_out = () if trunk.fit.held_out is None else trunk.fit.held_out.observed
    which = "held-out" if len(held_out) else "training"
    observed = np.asarray(held_out if len(held_out) else model.sample.observed, float)
    features, maker = trunk.fit.features, maker_for(Query(trunk), _PROJECTION, np.float64)
    rows = Rows(features.restore(observed), None, (slice(0, len(observed)),), (len(observed),))
    gap = np.ma.masked_invalid(observed - features.prepare(maker(rows)["approximation"]))
    spread, error = np.ma.masked_invalid(observed).std(axis=0), np.ma.sqrt((gap**2).mean(axis=0))
    return which, spread.filled(np.nan), error.filled(np.nan)


def _plot_study(table: "xarray.Dataset", ax: "Axes | None", against: str) -> "Axes":
    """Plot the cross-validated error of each dimension and split that a study compared."""
    if "cv_mse" not in getattr(table, "data_vars", ()):
        raise SettingError(
            f"model is of type {type(table).__name__} but must be a Model or a study's table."
        )
    # A selection may have left a dimension as a single label.
    single = [dim for dim in ("manifold_dim", "split", "fold", "kind") if dim not in table.dims]
    ax, table = style.axes(ax), table.expand_dims(single)
    table = table.sel(kind=defaults.KIND if defaults.KIND in table.kind else table.kind[0])
    for i, j in np.ndindex(table.sizes["manifold_dim"], table.sizes["split"]):
        trial = table.isel(manifold_dim=i, split=j)
        x = trial[against].broadcast_like(trial.pieces).mean("fold")
        y, error = trial.cv_mse, trial.cv_mse_se
        label = f"d = {trial.manifold_dim.item()}, {trial.split.item()}"
        ax.plot(x, y, marker="osD^v"[j], ls="--" if j else "-", ms=3, c=f"C{i}", label=label)
        ax.vlines(x, y - error, y + error, color=f"C{i}", linewidth=0.8)
        if "cv_level" in trial:
            chosen = trial.level == trial.cv_level
            ax.plot(x[chosen], y[chosen], "o", ms=9, mfc="none", c=f"C{i}")
    ax.set(xscale="linear" if against == "level" else "log", yscale=_scale(table.cv_mse.values))
    if against == "level":
        style.whole_ticks(ax.xaxis)
    length, square = (table.attrs.get(name) for name in ("units", "mse_units"))
    xlabel = _abscissa(against, f" ({length})" if length else "")
    return style.finish_chart(
        ax, xlabel, "cross-validated MSE" + (f" ({square})" if square else "")
    )

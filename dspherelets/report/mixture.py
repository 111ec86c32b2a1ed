"""The figure of a mixture: rows colored by sphere, and the arcs that the kernels cover."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.engine.per_row import map_rows
from dspherelets.exceptions import InputError
from dspherelets.geometry.mixture.density import predict
from dspherelets.geometry.mixture.parameters import MixtureParameters
from dspherelets.geometry.rows.features import complete_rows
from dspherelets.methods.mixture.estimator import SphereletMixture, posterior_of
from dspherelets.methods.mixture.posterior import Posterior
from dspherelets.report import style
from dspherelets.report.findings import counted
from dspherelets.report.view import principal_axes
from dspherelets.sources import open_source
from dspherelets.store.points import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_DRAWS = 3000, 8
#: Kernels with less of the whole mass are not drawn.
_LEAST_MASS = 0.002


def plot_mixture(mixture: SphereletMixture, X: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Draw a fitted mixture. Wider data is seen along its first two principal axes.

    Lines run two standard deviations each way from each kernel's middle. After Gibbs sampling
    several draws lie on top of each other, so their spread shows the uncertainty.

    Parameters
    ----------
    mixture : SphereletMixture
    X : anything that `SphereletMixture.predict` takes, optional
        Rows to show, thinned to 3,000. By default rows are drawn from the mixture.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.circle(500, noise=0.05)
    >>> plot_mixture(dspherelets.SphereletMixture().fit(X), X).get_title()[:15]
    '1 sphere in use'
    """
    result = posterior_of(mixture)
    rows = _typical_rows(result) if X is None else _thinned(result, X)
    draws = result.mixtures(_MOST_DRAWS)
    view, names = _view(result, rows)
    labels = predict(draws, rows).probabilities.argmax(axis=1)
    ax = style.axes(ax)
    x, y = (rows @ view).T
    ax.scatter(x, y, s=5, c=[f"C{k}" for k in labels], alpha=0.5, linewidths=0)
    for draw in draws:
        for arc in _arcs(draw):
            ax.plot(*(arc @ view).T, color="black", linewidth=0.6, alpha=len(draws) ** -0.7)
    used = counted(int(mixture.in_use_.argmax()), "sphere")
    origin = ", simulated rows" if X is None else ""
    ax.set_title(f"{used} in use, noise {mixture.noise_:.2g}{origin}")
    ax.xaxis.label.set(**style.verbatim(names[0]))
    ax.yaxis.label.set(**style.verbatim(names[1]))
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def _typical_rows(result: Posterior) -> Floats:
    """Draw rows, without the rare far ones of emptied spheres, which would shrink the picture."""
    rows, spheres = result.sample(_MOST_ROWS, 0)
    return rows[result.draws.weight.mean(axis=(0, 1))[spheres] > _LEAST_MASS]


def _thinned(result: Posterior, X: Any) -> Floats:
    """Return evenly spaced complete rows of X, with features matched as for `predict`."""
    source = open_source(X, like=result.layout)
    n, p = source.layout.n_rows, source.layout.n_features
    column = Column(np.float64, inner=("feature", p))
    values = map_rows(source, lambda rows: {"values": rows.values}, {"values": column})["values"]
    rows = result.features.prepare(np.asarray(values.reshape(n, p)[:: -(-n // _MOST_ROWS)]))
    if not (complete := complete_rows(rows)).any():
        raise InputError("X has no complete rows to draw. Leave it out to draw new ones.")
    return rows[complete]


def _view(result: Posterior, rows: Floats) -> tuple[Floats, list[str]]:
    """Return the (p, 2) projection to the page, and the names of its axes."""
    unit = " (s.d.)" if result.features.standardized else ""
    if rows.shape[1] == 2:
        return np.eye(2), [f"{name}{unit}" for name in result.groups["posterior"]["feature"].values]
    view = principal_axes(rows, rows.mean(axis=0))[:2].T
    return view, [f"PC {number}{unit}" for number in (1, 2)]


def _arcs(mixture: MixtureParameters) -> Iterator[Floats]:
    """Yield points (m, p) on arcs through each kernel's middle, in up to two directions."""
    for k, m in np.argwhere(mixture.weights[:, None] * mixture.kernel_weights > _LEAST_MASS):
        middle = mixture.directions[k, m]
        angle = np.linspace(-1, 1, 80)[:, None] * min(
            2 / mixture.concentrations[k, m] ** 0.5, np.pi
        )
        for tangent in np.linalg.svd(middle[None])[2][1:3]:
            u = np.cos(angle) * middle + np.sin(angle) * tangent
            yield mixture.centers[k] + mixture.radii[k] * u @ mixture.bases[k]

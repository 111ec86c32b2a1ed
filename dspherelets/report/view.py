"""Look at fitted coordinates from one direction, so that any data draws on flat axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.exceptions import SettingError
from dspherelets.report import style
from dspherelets.report.findings import units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dspherelets.model.model import Model

#: Degrees by which a surface is turned to the side and tipped forward, to show its depth.
SURFACE_ANGLES = (25.0, 20.0)
#: The ways to look along the first, the second and the third feature.
_FACING = np.array([np.eye(3)[[1, 2, 0]], [[1, 0, 0], [0, 0, 1], [0, -1, 0]], np.eye(3)])


class View(NamedTuple):
    """Up to three named directions in the data, and how they lie on the page."""

    origin: Floats  # (p,)
    directions: Floats  # (3, p)
    names: Sequence[str]
    rotation: Floats  # (3, 3), onto right, up and towards the viewer

    @classmethod
    def flat(cls, names: Sequence[str]) -> "View":
        """Look straight at two coordinates."""
        return cls(np.zeros(2), np.eye(3, 2), names, np.eye(3))

    @classmethod
    def of(cls, model: "Model", angles: tuple[float, float] | None) -> "View":
        """Face the data's two widest features, or its principal axes if it has over three."""
        X, p = model.sample.observed.values, model.nodes.sizes["feature"]
        if angles is None:
            angles = SURFACE_ANGLES if p == 3 or model.manifold_dim > 1 else (0.0, 0.0)
        if np.shape(angles) != (2,):
            raise SettingError(f"angles is {angles!r} but must be two numbers, such as (25, 20).")
        if p > 3:
            mean = X.mean(axis=0, dtype=np.float64)
            names = [f"PC {k}{units(model)}" for k in (1, 2, 3)]
            return cls(mean, principal_axes(X, mean), names, _rotation(*angles))
        names = [f"{name}{units(model)}" for name in model.nodes.feature.values]
        if p == 2:
            return cls.flat(names)
        # Rotations, since a mirror would show a left-handed helix as a right-handed one.
        facing = _FACING[int(X.var(axis=0, dtype=np.float64).argmin())]
        return cls(np.zeros(3), np.eye(3), names, _rotation(*angles) @ facing)

    def place(self, X: Floats) -> Floats:
        """Return points (..., p) as right, up and towards the viewer (..., 3)."""
        return self.turn(X - self.origin)

    def turn(self, vectors: Floats) -> Floats:
        """Do as `place` for vectors, which have no origin."""
        return vectors @ self.directions.T @ self.rotation.T

    def label(self, ax: "Axes") -> None:
        """Name the axes, or if the view is oblique, draw its directions in their place."""
        ax.set_aspect("equal", "datalim")
        ax.autoscale_view()
        if np.array_equal(self.rotation[:2, :2], np.eye(2)):
            ax.spines[["top", "right"]].set_visible(False)
            ax.xaxis.label.update(style.verbatim(self.names[0]))
            ax.yaxis.label.update(style.verbatim(self.names[1]))
            return
        ax.set_axis_off()
        ax.margins(0.02)
        for name, direction in zip(self.names, self.rotation[:2].T, strict=True):
            right, up = direction
            text = ax.annotate(
                "",
                (0, 0),
                xycoords="axes fraction",
                xytext=tuple(22 * direction),
                textcoords="offset points",
                arrowprops={"arrowstyle": "-", "color": "0.5", "lw": 0.7, "shrinkB": 0},
                ha="center" if abs(right) < 0.2 else "left" if right > 0 else "right",
                va="center" if abs(up) < 0.5 else "bottom" if up > 0 else "top",
            )
            text.update(style.verbatim(name) | {"fontsize": "x-small", "color": style.INK})


def principal_axes(X: Floats, mean: Floats) -> Floats:
    """Return three leading axes, by subspace iteration, since rows may be very wide."""
    centered = X - mean
    centered /= np.abs(centered).max() or 1.0
    axes = np.random.default_rng(0).normal(size=(X.shape[1], min(X.shape[1], 12)))
    for _ in range(4):
        axes = np.linalg.qr(centered.T @ (centered @ axes)).Q
    scores = centered @ axes
    leading = (axes @ np.linalg.eigh(scores.T @ scores)[1][:, :-4:-1]).T
    return leading * np.where(leading.sum(axis=1) < 0, -1.0, 1.0)[:, None]


def _rotation(turn: float, tip: float) -> Floats:
    radians = np.radians([turn, tip])
    (cos_turn, cos_tip), (sin_turn, sin_tip) = np.cos(radians), np.sin(radians)
    about_up = np.array([[cos_turn, 0, -sin_turn], [0, 1, 0], [sin_turn, 0, cos_turn]])
    about_right = np.array([[1, 0, 0], [0, cos_tip, -sin_tip], [0, sin_tip, cos_tip]])
    return about_right @ about_up

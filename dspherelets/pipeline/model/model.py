"""A fitted model: its tables, and projection onto its pieces."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dspherelets.arrays import Floats, Ints
from dspherelets.engine.blocks import Grid
from dspherelets.engine.per_row import lazy_boxes
from dspherelets.exceptions import SettingError
from dspherelets.geometry.pieces import rates
from dspherelets.geometry.pieces.spheres import KINDS
from dspherelets.io.inputs import Selection
from dspherelets.io.paths import Location, Options
from dspherelets.io.results.folder import Folder
from dspherelets.io.results.header import check_same_job
from dspherelets.io.results.points import GROUP, Column, PointReader
from dspherelets.io.results.tables import as_dataset, open_dataset
from dspherelets.pipeline import checks
from dspherelets.pipeline.fit import tabulating as tables
from dspherelets.pipeline.like_input import map_like_input, open_like
from dspherelets.pipeline.model.cut import Cut
from dspherelets.pipeline.model.projector import Rebuilder
from dspherelets.pipeline.model.result import FitResult, kind_index

if TYPE_CHECKING:
    import xarray


class Model:
    """Pieces of spheres and planes at every level of a tree. `fit` and `load` return one.

    The methods take a *cut*, a set of nodes that covers all rows, by one of three keywords:

    level : int
        All nodes of that level. Level 0 is the root.
    tolerance : float
        Split from the root while a node's training MSE is above this.
    pieces : int
        The least training error with at most this many pieces.

    With none of them the cut is the one given to `fit`, or else the recommended level.
    `kind` is ``"best"``, ``"spca"`` (the published sphere) or ``"pca"`` (the plane).

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.circle(500)
    >>> model = dspherelets.fit(X, manifold_dim=1, max_depth=2)
    >>> model.errors.pieces.values.tolist()
    [1, 2, 4]
    >>> model.project([[0.0, 3.0]], level=0).round(6) + 0
    array([[0., 1.]])
    """

    def __init__(self, result: FitResult) -> None:
        self._result = result

    @property
    def manifold_dim(self) -> int:
        """The dimension d of the pieces."""
        return self._result.manifold_dim

    @property
    def depth(self) -> int:
        """The last level."""
        return self._result.depth

    @property
    def recommended_level(self) -> int:
        """The level that follows the data's curvature without fitting its noise."""
        return self._result.header["model"]["recommended_level"]

    @property
    def noise(self) -> float | None:
        """The noise's standard deviation in each feature; None if the tree did not reach it."""
        return self._result.header["model"]["noise"]

    @property
    def attrs(self) -> dict[str, Any]:
        """The settings, the input's description, row counts, versions and times."""
        return copy.deepcopy(self._result.header)

    @cached_property
    def errors(self) -> "xarray.Dataset":
        """The errors by `level` and `kind`."""
        return as_dataset(self._result.groups["errors"])

    @cached_property
    def nodes(self) -> "xarray.Dataset":
        """The tree, the pieces and their errors, by `node`."""
        return as_dataset(self._result.groups["nodes"])

    @cached_property
    def curve(self) -> "xarray.Dataset":
        """The least training error by `pieces` and `kind`; NaN off a kind's pruning hull."""
        return as_dataset(self._result.groups["curve"])

    @cached_property
    def sample(self) -> "xarray.Dataset":
        """Up to 4,096 uniformly drawn training rows, in the coordinates of `nodes`."""
        return as_dataset(self._result.groups["sample"])

    @property
    def points(self) -> "xarray.Dataset":
        """The stored per-row outputs, opened lazily."""
        return open_dataset(self._folder_with_points(), GROUP)

    def cut(
        self,
        *,
        level: int | None = None,
        tolerance: float | None = None,
        pieces: int | None = None,
        kind: str = "best",
    ) -> Ints:
        """Return the nodes of a cut, in ascending order."""
        return self._result.nodes(Cut(level, tolerance, pieces), kind)

    def project(
        self,
        X: Any,
        *,
        level: int | None = None,
        tolerance: float | None = None,
        pieces: int | None = None,
        kind: str = "best",
        group: str | None = None,
        variables: Sequence[str] | None = None,
        sample_dims: Sequence[str] | None = None,
        sample_axes: Sequence[int] | None = None,
        storage_options: Options = None,
    ) -> Any:
        """Return each row's nearest point on the piece of its cell.

        Parameters
        ----------
        X : anything that `fit` takes
            It is selected as the fit's input was, unless the last five keywords say otherwise.
            Named features are matched by name.

        Returns
        -------
        float64 values in the shape, units and container of X, with NaN for rows that have gaps.
        NumPy and pandas inputs are computed at once; the others give lazy results.
        """
        function = self._result.projector(Cut(level, tolerance, pieces), kind).project
        selection = Selection(group, variables, sample_dims, sample_axes)  # type: ignore[arg-type]
        source = open_like(self._result.layout, X, selection, storage_options)
        return map_like_input(
            X, source, function, "approximation", Column(np.float64, features=True)
        )

    def assign(
        self,
        X: Any,
        *,
        level: int | None = None,
        tolerance: float | None = None,
        pieces: int | None = None,
        kind: str = "best",
        group: str | None = None,
        variables: Sequence[str] | None = None,
        sample_dims: Sequence[str] | None = None,
        sample_axes: Sequence[int] | None = None,
        storage_options: Options = None,
    ) -> Any:
        """Return each row's node in the cut, or -1 if it has gaps. Takes what `project` takes."""
        function = self._result.projector(Cut(level, tolerance, pieces), kind).assign
        selection = Selection(group, variables, sample_dims, sample_axes)  # type: ignore[arg-type]
        source = open_like(self._result.layout, X, selection, storage_options)
        return map_like_input(X, source, function, "node", Column(np.int64))

    def approximation(
        self, *, level: int | None = None, tolerance: float | None = None, pieces: int | None = None
    ) -> "xarray.DataArray":
        """Rebuild the fitted rows' `best` approximation at any cut, lazily, without the input."""
        folder = self._folder_with_points()
        read = PointReader(folder, self._result.header["job"], "leaf", "coordinates")
        rebuild = Rebuilder(self._result.projector(Cut(level, tolerance, pieces), "best"), read)
        grid = Grid(self._result.layout.sample_shape, read.chunk_shape("leaf"))
        column = Column(np.float64, features=True)
        values = lazy_boxes(self._result.layout, grid, rebuild, column, {folder.name})
        return self.points["approximation"].copy(data=values).drop_encoding()

    def slope(self, *, levels: Sequence[int], kind: str = "best") -> float:
        """Return the slope of log training MSE against log diameter over these levels."""
        errors = tables.values_of(self._result.groups["errors"])
        chosen = [checks.whole("levels", level, 0, self.depth) for level in np.ravel(levels)]
        return rates.slope(
            errors["diameter"][chosen], errors["train_mse"][chosen, kind_index(kind)]
        )

    def covering_numbers(self, epsilons: ArrayLike, *, kind: str = "best") -> Floats:
        """Return the fewest pieces that keep every row within each distance; inf if none do."""
        largest = self._result.groups["nodes"]["max_error"].values[:, kind_index(kind)]
        return rates.covering_numbers(self._result.tree.parent, largest, epsilons)

    def __repr__(self) -> str:
        errors, level = tables.values_of(self._result.groups["errors"]), self.recommended_level
        held_out = self._result.header["rows"]["held_out"] > 0
        mse = errors["test_mse" if held_out else "train_mse"][level]
        by_kind = ", ".join(f"{kind} {value:.3g}" for kind, value in zip(KINDS, mse, strict=True))
        lines = {
            "input": self._result.layout.describe(),
            "tree": f"levels 0 to {self.depth}, {len(self._result.tree.leaves()):,} leaves",
            "recommended": f"level {level}, {errors['pieces'][level]:,} pieces",
            "noise": "not reached: the tree is too shallow"
            if self.noise is None
            else f"{self.noise:.2g}",
            "test MSE" if held_out else "train MSE": by_kind,
            "store": self._result.folder.name if self._result.folder else "none",
        }
        body = "".join(f"\n  {name + ':':<13}{text}" for name, text in lines.items())
        return f"<dspherelets.Model of dimension {self.manifold_dim}>{body}"

    def _folder_with_points(self) -> Folder:
        if self._result.folder is None or GROUP not in self._result.header["groups"]:
            raise SettingError(
                "This model has no per-row outputs: fit it with a store and with points, "
                "or call project on the data."
            )
        check_same_job(self._result.folder, self._result.header["job"])
        return self._result.folder


def load(store: Location, *, storage_options: Options = None) -> Model:
    """Return the model that `fit` wrote. No code from the store is run.

    Parameters
    ----------
    store : path or URL
    storage_options : dict, optional
        For the fsspec file system of a URL.

    Raises
    ------
    StoreError
        If the store is unfinished, damaged, of a newer format, or not the result of a fit.

    Examples
    --------
    >>> import dspherelets
    >>> X = dspherelets.datasets.circle(100)
    >>> _ = dspherelets.fit(X, "memory://circle.zarr", manifold_dim=1, max_depth=1)
    >>> dspherelets.load("memory://circle.zarr").depth
    1
    """
    return Model(FitResult.read(Folder(store, storage_options)))

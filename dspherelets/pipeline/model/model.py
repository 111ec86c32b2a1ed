"""A fitted model: its tables, and projection onto its pieces."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dspherelets import defaults
from dspherelets.arrays import Floats, Ints, Variable, values_of
from dspherelets.exceptions import InputError, SettingError
from dspherelets.geometry.pieces import rates
from dspherelets.io.inputs import Selection
from dspherelets.io.paths import Location, Options
from dspherelets.io.results.folder import Folder
from dspherelets.io.results.header import check_same_job
from dspherelets.io.results.points import GROUP
from dspherelets.io.results.tables import as_dataset, open_dataset
from dspherelets.pickling import ByPublicName
from dspherelets.pipeline import checks
from dspherelets.pipeline.like_input import map_like_input, open_like, stacked
from dspherelets.pipeline.model import outputs
from dspherelets.pipeline.model.cut import Cut
from dspherelets.pipeline.model.keywords import CUT, INPUT, KIND, SEARCH, takes
from dspherelets.pipeline.model.outputs import OutputMaker, Outputs, Query
from dspherelets.pipeline.model.rebuilding import rebuild
from dspherelets.pipeline.model.result import FitResult

if TYPE_CHECKING:
    import xarray


class Model(ByPublicName):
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

    @takes(CUT, KIND)
    def cut(self, **keywords: Any) -> Ints:
        """Return the nodes of a cut, in ascending order."""
        query = self._query(keywords)
        self._result.warn_if_unmet(query.cut, query.kind)
        return self._result.nodes(query.cut, query.kind)

    @takes(CUT, KIND, SEARCH, INPUT)
    def project(self, X: Any, **keywords: Any) -> Any:
        """Return each row's nearest point on the piece of its cell.

        Parameters
        ----------
        X : anything that `fit` takes
            It is selected as the fit's input was, unless keywords say otherwise.
            Named features are matched by name.

        Returns
        -------
        float64 values in the shape, units and container of X, with NaN for rows that have gaps.
        NumPy and pandas inputs are computed at once; the others give lazy results.
        """
        return self._output(X, "approximation", keywords)

    @takes(CUT, KIND, SEARCH, INPUT)
    def assign(self, X: Any, **keywords: Any) -> Any:
        """Return each row's node in the cut, or -1 if it has gaps. Takes what `project` takes."""
        return self._outputs(X, {"node": outputs.WIDE_NODE}, keywords)[0]

    @takes(CUT, KIND, SEARCH, INPUT)
    def residual(self, X: Any, **keywords: Any) -> Any:
        """Return each row's distance from its projection, in fitted coordinates."""
        return self._output(X, "residual", keywords)

    @takes(CUT, KIND, SEARCH, INPUT)
    def encode(self, X: Any, **keywords: Any) -> tuple[Any, Any]:
        """Return each row's node, and the d coordinates of its projection on that node's piece."""
        t = outputs.COMPACT["coordinates"]._replace(dtype=np.float64)
        node, t = self._outputs(X, {"node": outputs.WIDE_NODE, "t": t}, keywords)
        return node, t

    @takes(CUT, KIND)
    def decode(self, node: ArrayLike, t: ArrayLike, **keywords: Any) -> Floats:
        """Return the points that `encode`'s results stand for, in the input's units."""
        result, nodes, t = self._result, np.asarray(node), np.asarray(t, dtype=np.float64)
        d, count = self.manifold_dim, len(result.tree.parent)
        if t.shape != (*nodes.shape, d):
            raise InputError(f"t has the shape {t.shape}, but must have {(*nodes.shape, d)}.")
        if nodes.size and (
            nodes.dtype.kind not in "iu" or nodes.min() < -1 or nodes.max() >= count
        ):
            raise InputError(f"node must hold whole numbers from -1 to {count - 1:,}.")
        pieces = result.pieces_of(keywords["kind"])
        rows = pieces.decode(t.reshape(-1, d), nodes.astype(np.int64).ravel())
        return result.features.restore(rows).reshape(*nodes.shape, result.layout.n_features)

    @takes(CUT, KIND, SEARCH, INPUT)
    def details(self, X: Any, **keywords: Any) -> Any:
        """Return what each level adds to the one above it. They sum to the projection."""
        query, tree = self._query(keywords), self._result.tree
        last = max(
            tree.level[self._result.nodes(query.cut, query.kind)].max(), query.cut.level or 0
        )
        levels = {str(level): outputs.detail_of(level) for level in range(last + 1)}
        return stacked(self._outputs(X, levels, keywords), "level")

    @takes(CUT)
    def approximation(self, **keywords: Any) -> "xarray.DataArray":
        """Rebuild the fitted rows' `best` approximation at any cut, lazily, without the input."""
        return rebuild(self._query(keywords), self._folder_with_points())

    def slope(self, *, levels: Sequence[int], kind: str = defaults.KIND) -> float:
        """Return the slope of log training MSE against log diameter over these levels."""
        errors, place = values_of(self._result.groups["errors"]), self._result.place_of(kind)
        chosen = [checks.whole("levels", level, 0, self.depth) for level in np.ravel(levels)]
        return rates.slope(errors["diameter"][chosen], errors["train_mse"][chosen, place])

    def covering_numbers(self, epsilons: ArrayLike, *, kind: str = defaults.KIND) -> Floats:
        """Return the fewest pieces that keep every row within each distance; inf if none do."""
        largest = self._result.by_node("max_error", kind)
        return rates.covering_numbers(self._result.tree.parent, largest, epsilons)

    def _query(self, keywords: Mapping[str, Any]) -> Query:
        query = checks.take(Query, {"result": self._result, **keywords})
        query.cut = checks.take(Cut, keywords)
        return query

    def _output(self, X: Any, name: str, keywords: Mapping[str, Any]) -> Any:
        return self._outputs(X, {name: {**outputs.USUAL, **outputs.OPTIONAL}[name]}, keywords)[0]

    def _outputs(self, X: Any, chosen: Outputs, keywords: Mapping[str, Any]) -> list[Any]:
        query = self._query(keywords)
        self._result.warn_if_unmet(query.cut, query.kind)
        maker = OutputMaker(query, chosen, np.float64)
        selection = checks.take(Selection, keywords)
        source = open_like(self._result.layout, X, selection, keywords["storage_options"])
        return map_like_input(X, source, maker, maker.columns)

    def __getstate__(self) -> dict[str, Any]:
        result = self._result
        groups = {
            group: {name: tuple(variable) for name, variable in table.items()}
            for group, table in result.groups.items()
        }
        return {
            "attrs": result.header,
            "groups": groups,
            "store": result.folder and result.folder.name,
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        groups = {
            group: {name: Variable(*fields) for name, fields in table.items()}
            for group, table in state["groups"].items()
        }
        self._result = FitResult(state["attrs"], groups, state["store"] and Folder(state["store"]))

    def __repr__(self) -> str:
        errors, level = values_of(self._result.groups["errors"]), self.recommended_level
        held_out = self._result.header["rows"]["held_out"] > 0
        mse = errors["test_mse" if held_out else "train_mse"][level]
        by_kind = ", ".join(
            f"{kind} {value:.3g}" for kind, value in zip(self._result.kinds, mse, strict=True)
        )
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

"""A fitted model: its tables, and what it says of rows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dspherelets import checks, defaults
from dspherelets.arrays import Floats, Ints, values_of
from dspherelets.exceptions import InputError, SettingError
from dspherelets.geometry.pieces import rates
from dspherelets.locations.paths import Location, Options
from dspherelets.model import findings, outputs, surface_outputs
from dspherelets.model.cut import Cut
from dspherelets.model.keywords import CUT, INPUT, KIND, SEARCH, takes
from dspherelets.model.like_input import map_labelled, map_like_input, open_like, stacked
from dspherelets.model.rebuilding import rebuild
from dspherelets.model.result import FitResult
from dspherelets.model.row_output import OutputMaker, Outputs, Query
from dspherelets.pickling import ByPublicName, plain, tables
from dspherelets.sources import Selection
from dspherelets.store.folder import Folder
from dspherelets.store.header import check_same_job
from dspherelets.store.points import GROUP
from dspherelets.store.saving import save_tables
from dspherelets.store.tables import as_dataset, open_dataset

if TYPE_CHECKING:
    import xarray


class Model(ByPublicName):
    """Pieces of spheres and planes at every level of a tree. `fit`, `update` and `load` give one.

    **Rows.** A method that takes `X` accepts anything that `fit` does, with n rows of the fit's p
    features. Named features are matched by name. `X` is selected as the fit's input was, unless
    `group`, `variables`, `sample_dims`, `sample_axes`, `select` or `missing_value` say otherwise.
    The answer comes in the container of `X`: at once for NumPy and pandas, and lazily for others.
    It raises `InputError` if the features do not match.

    **Cuts.** A cut is a set of nodes that covers all rows. At most one keyword chooses it:

    - `level`: all nodes of that level. Level 0 is the root.
    - `tolerance`: split from the root while a node's training MSE is above this.
    - `max_error`: split from the root while one of a node's rows is further away than this.
    - `pieces`: the least training error with at most this many pieces. With ``"auto"`` each node
      is split only where that should bring it closer to the noise-free rows.

    With none of them the cut is the one given to `fit`, or else the recommended level.

    **Pieces.** `kind` is ``"best"``, ``"spca"`` (the published sphere), ``"pca"`` (the plane) or,
    after a fit with ``kinds="all"``, ``"quadratic"``. With ``search="nearest"`` a row takes the
    nearest piece among neighbouring cells, and by default that of its own cell. A wrong keyword
    raises `SettingError`.

    Examples
    --------
    The members' examples all use this model of a noisy ring:

    >>> import numpy as np
    >>> import dspherelets
    >>> X = dspherelets.datasets.circle(4000, noise=0.02)
    >>> ring = dspherelets.fit(X, "memory://ring.zarr", manifold_dim=1, max_depth=5)
    """

    def __init__(self, result: FitResult) -> None:
        self._result = result

    @property
    def manifold_dim(self) -> int:
        """The dimension d of the pieces.

        Examples
        --------
        >>> ring.manifold_dim
        1
        """
        return self._result.manifold_dim

    @property
    def depth(self) -> int:
        """The last level.

        Examples
        --------
        >>> ring.depth
        5
        """
        return self._result.depth

    @property
    def verdict(self) -> str:
        """What the fit found.

        - ``"exact"``: the pieces fit the rows to rounding.
        - ``"noise-reached"``: the error has a floor, and `noise` says how high it is.
        - ``"too-shallow"``: the error still falls at the last level. Raise `max_depth`.
        - ``"too-few-rows"``: the cells run out of rows before the error reaches a floor.
        - ``"no-manifold"``: the rows show no manifold of this dimension.

        Examples
        --------
        >>> ring.verdict
        'noise-reached'
        """
        facts, nodes = self._result.header["model"], self._result.groups["nodes"]
        return facts.get("verdict") or findings.judge(nodes, facts, defaults.KIND).verdict

    @property
    def recommended_level(self) -> int:
        """The level whose projections should lie closest to the noise-free rows.

        Examples
        --------
        >>> ring.recommended_level  # One circle is all that a ring needs.
        0
        """
        return self._result.header["model"]["recommended_level"]

    @property
    def noise(self) -> float | None:
        """The noise's standard deviation in each fitted feature; None if no floor was reached.

        Examples
        --------
        >>> round(ring.noise, 2)
        0.02
        """
        return self._result.header["model"]["noise"]

    @property
    def attrs(self) -> dict[str, Any]:
        """The settings, the input's description, row counts, warnings, versions and times.

        Examples
        --------
        >>> ring.attrs["rows"]["total"], ring.attrs["warnings"]
        (4000, [])
        """
        return {"warnings": []} | copy.deepcopy(self._result.header)

    @cached_property
    def errors(self) -> "xarray.Dataset":
        """The errors by `level` and `kind`.

        Examples
        --------
        >>> ring.errors.test_mse.sel(level=0, kind="best").round(4).item()
        0.0004
        """
        return as_dataset(self._result.groups["errors"])

    @cached_property
    def nodes(self) -> "xarray.Dataset":
        """The tree, the pieces and their errors, by `node`.

        Examples
        --------
        >>> ring.nodes.radius.sel(node=0, kind="best").round(2).item()
        1.0
        """
        return as_dataset(self._result.groups["nodes"])

    @cached_property
    def curve(self) -> "xarray.Dataset":
        """The least training error by `pieces` and `kind`; NaN off a kind's pruning hull.

        Examples
        --------
        >>> ring.curve.train_mse.dims
        ('pieces', 'kind')
        """
        return as_dataset(self._result.groups["curve"])

    @cached_property
    def sample(self) -> "xarray.Dataset":
        """Up to 4,096 uniformly drawn training rows, in the coordinates of `nodes`.

        Examples
        --------
        >>> ring.sample.observed.dims
        ('row', 'feature')
        """
        return as_dataset(self._result.groups["sample"])

    @property
    def points(self) -> "xarray.Dataset":
        """The stored per-row outputs, opened lazily.

        Raises
        ------
        SettingError
            If the model has no store, or was fitted with ``points=False``.

        Examples
        --------
        >>> ring.points.residual.shape
        (4000,)
        """
        return open_dataset(self._folder_with_points(), GROUP)

    @takes(CUT, KIND)
    def cut(self, **keywords: Any) -> Ints:
        """Return the nodes of a cut.

        Returns
        -------
        ndarray of shape (pieces,)
            In ascending order.

        Examples
        --------
        >>> ring.cut(level=2)
        array([3, 4, 5, 6])
        """
        query = self._query(keywords)
        return self._result.nodes(query.cut, query.kind)

    @takes(CUT, KIND, SEARCH, INPUT)
    def project(self, X: Any, **keywords: Any) -> Any:
        """Return each row's nearest point on the piece of its cell.

        Returns
        -------
        float64 values of shape (n, p)
            In the units of X. A row with gaps is NaN, unless the fit had ``missing="fill"``.

        Examples
        --------
        >>> ring.project([[3.0, 4.0]]).round(2)
        array([[0.6, 0.8]])
        """
        return self._output(X, "approximation", keywords)

    @takes(CUT, KIND, SEARCH, INPUT)
    def assign(self, X: Any, **keywords: Any) -> Any:
        """Return each row's node in the cut.

        Returns
        -------
        integers of shape (n,)
            -1 for a row that `project` gives NaN.

        Examples
        --------
        >>> ring.assign([[1.0, 0.0], [np.nan, 0.0]], level=0)
        array([ 0, -1])
        """
        return self._outputs(X, {"node": outputs.WIDE_NODE}, keywords)[0]

    @takes(CUT, KIND, SEARCH, INPUT)
    def residual(self, X: Any, **keywords: Any) -> Any:
        """Return each row's distance from its projection.

        Pieces are unbounded, so a row far from all data can have a small residual.
        Use `p_value` to find such rows.

        Returns
        -------
        float64 values of shape (n,)
            In fitted coordinates, over the observed features.

        Examples
        --------
        >>> ring.residual([[3.0, 4.0]]).round(2)
        array([4.])
        """
        return self._output(X, "residual", keywords)

    @takes(INPUT)
    def fill(self, X: Any, **keywords: Any) -> Any:
        """Return the rows with each gap filled by its expected value, given the rest of its row.

        Returns
        -------
        float64 values of shape (n, p)
            Observed values are unchanged. A row with nothing observed stays NaN.

        Raises
        ------
        StoreError
            If the model comes from release 1.0.0, which kept no distributions. So do `denoise`,
            `score_samples`, `p_value` and `draw`.

        Examples
        --------
        >>> abs(ring.fill([[1.0, np.nan]])).round()
        array([[1., 0.]])
        """
        return self._output(X, "filled", keywords)

    @takes(INPUT)
    def denoise(self, X: Any, noise: float | None = None, **keywords: Any) -> Any:
        """Return the expected noise-free rows.

        Parameters
        ----------
        noise : float, optional
            The noise's standard deviation in each fitted feature. By default it is the fit's
            `noise`, or a cautious estimate if the fit reached no floor.

        Returns
        -------
        float64 values of shape (n, p)
            With their gaps filled.

        Examples
        --------
        >>> bool(ring.denoise([[1.04, 0.0]], noise=0.02)[0, 0] < 1.02)
        True
        """
        noise = outputs.checked_noise(noise, ["denoised"])
        return self._output(X, "denoised", keywords | {"noise": noise})

    @takes(INPUT)
    def score_samples(self, X: Any, **keywords: Any) -> Any:
        """Return the log density of each row's observed features.

        Returns
        -------
        float64 values of shape (n,)
            For the units of X, also after a standardized fit.

        Examples
        --------
        >>> on, off = ring.score_samples([[1.0, 0.0], [0.5, 0.0]])
        >>> bool(on > 0 > off)
        True
        """
        return self._output(X, "log_density", keywords)

    @takes(INPUT)
    def p_value(self, X: Any, **keywords: Any) -> Any:
        """Return the share of held-out rows that are at least as unlikely as each row.

        Returns
        -------
        float64 values of shape (n,)
            About 1% of fresh, ordinary rows get less than 0.01.

        Raises
        ------
        SettingError
            If the fit held out fewer than 20 rows.

        Examples
        --------
        >>> ring.p_value([[1.0, 0.0], [0.5, 0.0]]) < 0.01
        array([False,  True])
        """
        return self._output(X, "p_value", keywords)

    def draw(self, n: int, random_state: int = defaults.RANDOM_STATE) -> Floats:
        """Return random rows from the fitted distribution.

        Returns
        -------
        ndarray of shape (n, p)
            In the input's units.

        Examples
        --------
        >>> float(np.linalg.norm(ring.draw(1000), axis=1).mean().round(1))
        1.0
        """
        n, seed = checks.whole("n", n, 0), checks.whole("random_state", random_state, 0)
        return self._result.features.restore(self._result.density.mixture.draw(n, seed))

    @takes(CUT, KIND, SEARCH, INPUT)
    def encode(self, X: Any, **keywords: Any) -> tuple[Any, Any]:
        """Return each row's projection as a node and d coordinates on that node's piece.

        Returns
        -------
        node : integers of shape (n,)
        t : float64 values of shape (n, d)

        Examples
        --------
        >>> node, t = ring.encode([[3.0, 4.0]])
        >>> node, t.shape
        (array([0]), (1, 1))
        """
        t = outputs.COMPACT["coordinates"]._replace(dtype=np.float64)
        node, t = self._outputs(X, {"node": outputs.WIDE_NODE, "t": t}, keywords)
        return node, t

    @takes(CUT, KIND)
    def decode(self, node: ArrayLike, t: ArrayLike, **keywords: Any) -> Floats:
        """Return the points that `encode`'s results stand for. Give it the same `kind`.

        Returns
        -------
        ndarray of shape (n, p)
            In the input's units.

        Raises
        ------
        InputError
            If a node does not exist, or `t` does not have d coordinates for each.

        Examples
        --------
        >>> ring.decode(*ring.encode([[3.0, 4.0]])).round(2)
        array([[0.6, 0.8]])
        """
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
        """Return what each level adds to the one above it: GMRA's wavelet corrections.

        Returns
        -------
        float64 values of shape (levels, n, p)
            From level 0 down to the cut. They sum to the projection.

        Examples
        --------
        >>> details = ring.details([[3.0, 4.0]], level=2)
        >>> details.shape, np.allclose(details.sum(axis=0), ring.project([[3.0, 4.0]], level=2))
        ((3, 1, 2), True)
        """
        query, tree = self._query(keywords), self._result.tree
        last = max(
            tree.level[self._result.nodes(query.cut, query.kind)].max(), query.cut.level or 0
        )
        levels = {str(level): outputs.detail_of(level) for level in range(last + 1)}
        return stacked(self._made(X, levels, query, keywords), "level")

    @takes(CUT, {"kind": None}, INPUT)
    def geometry(self, X: Any, **keywords: Any) -> "xarray.Dataset":
        """Return the manifold's directions and curvatures at each row's nearest point.

        `kind` is ``"quadratic"`` if the model has it, and otherwise ``"best"``. Without a cut,
        each quantity is measured at the scale that suits it.

        Returns
        -------
        Dataset
            In the units of X. `tangents` (n, d, p) are orthonormal, and `mean_curvature` (n,) is
            the length of the mean curvature vector. Where p = d + 1 it has a sign instead, and
            there are also `normal` (n, p), `signed_distance` (n,) and, from quadratic pieces,
            `principal_curvatures` (n, d) in the order of the tangents. Normals point out of a
            closed surface and up from terrain. A ball and a hilltop have positive curvatures.

        Examples
        --------
        >>> found = ring.geometry([[3.0, 4.0]]).round(2)
        >>> found.normal.values, found.signed_distance.values, found.mean_curvature.values
        (array([[0.6, 0.8]]), array([4.]), array([1.]))
        """
        asked = keywords["kind"]
        query = self._query(
            keywords | {"kind": surface_outputs.surface_kind(self._result.kinds, asked)}
        )
        chosen, attrs = surface_outputs.geometry_outputs(query, kind_was_given=bool(asked))
        return surface_outputs.as_geometry(
            self._made(X, chosen, query, keywords, map_labelled), attrs
        )

    @takes(CUT)
    def approximation(self, **keywords: Any) -> "xarray.DataArray":
        """Rebuild the fitted rows' `best` approximation from the store, without the input.

        Returns
        -------
        DataArray
            Lazy, in the input's shape.

        Raises
        ------
        SettingError
            If there are no stored points, or they are compact and this is not the default cut.

        Examples
        --------
        >>> ring.approximation(level=1).shape
        (4000, 2)
        """
        return rebuild(self._query(keywords), self._folder_with_points())

    def slope(self, *, levels: Sequence[int], kind: str = defaults.KIND) -> float:
        """Return the slope of log training MSE against log diameter over these levels.

        Examples
        --------
        >>> round(ring.slope(levels=[1, 2], kind="pca"))
        4
        """
        errors, place = values_of(self._result.groups["errors"]), self._result.place_of(kind)
        chosen = [checks.whole("levels", level, 0, self.depth) for level in np.ravel(levels)]
        return rates.slope(errors["diameter"][chosen], errors["train_mse"][chosen, place])

    def covering_numbers(self, epsilons: ArrayLike, *, kind: str = defaults.KIND) -> Floats:
        """Return the fewest pieces that keep every row within each distance.

        Returns
        -------
        ndarray in the shape of `epsilons`
            Infinite where no cut does.

        Examples
        --------
        >>> ring.covering_numbers([0.5, 0.001])
        array([ 1., inf])
        """
        largest = self._result.by_node("max_error", kind)
        return rates.covering_numbers(self._result.tree.parent, largest, epsilons)

    def save(
        self, store: Location, *, overwrite: bool = False, storage_options: Options = None
    ) -> None:
        """Write the model as a store that `load` opens. It has no per-row outputs.

        Raises
        ------
        StoreError
            If `store` holds something else, and that is no result or `overwrite` is not set.

        Examples
        --------
        >>> ring.save("memory://saved.zarr", overwrite=True)
        >>> dspherelets.load("memory://saved.zarr").depth
        5
        """
        result, folder = self._result, Folder(store, storage_options)

        def is_saved() -> bool:
            return FitResult.read(folder).digest == result.digest

        # Saving a model over its own store would lose the per-row outputs.
        if result.folder and result.folder.name == folder.name and GROUP in result.header["groups"]:
            check_same_job(folder, result.header["job"])
        else:
            save_tables(folder, result.header, result.groups, is_saved, overwrite=overwrite)

    def _query(self, keywords: Mapping[str, Any]) -> Query:
        query = checks.take(Query, {"result": self._result, **keywords})
        query.cut = checks.take(Cut, keywords)
        self._result.warn_if_unmet(query.cut, query.kind)
        return query

    def _output(self, X: Any, name: str, keywords: Mapping[str, Any]) -> Any:
        return self._outputs(X, {name: {**outputs.USUAL, **outputs.OPTIONAL}[name]}, keywords)[0]

    def _outputs(self, X: Any, chosen: Outputs, keywords: Mapping[str, Any]) -> list[Any]:
        return self._made(X, chosen, self._query(keywords), keywords)

    def _made(
        self,
        X: Any,
        chosen: Outputs,
        query: Query,
        keywords: Mapping[str, Any],
        mapped: Callable[..., Any] = map_like_input,
    ) -> Any:
        selection = self._result.selection(checks.take(Selection, keywords))
        source = open_like(self._result.layout, X, selection, keywords["storage_options"])
        maker = OutputMaker(query, chosen, np.float64)
        return mapped(X, source, maker, maker.columns)

    def __getstate__(self) -> dict[str, Any]:
        result = self._result
        return {
            "attrs": result.header,
            "groups": plain(result.groups),
            "store": result.folder and result.folder.name,
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        groups = tables(state["groups"])
        self._result = FitResult(state["attrs"], groups, state["store"] and Folder(state["store"]))

    def __repr__(self) -> str:
        result, level = self._result, self.recommended_level
        errors, which = values_of(result.groups["errors"]), findings.measured_on(result.header)
        by_kind = zip(result.kinds, errors[f"{which}_mse"][level], strict=True)
        lines = [
            ("input", result.layout.describe()),
            ("tree", f"levels 0 to {self.depth}, {len(result.tree.leaves()):,} leaves"),
            ("verdict", f"{self.verdict}. {findings.advice(result.header)}"),
            ("recommended", f"level {level}, {errors['pieces'][level]:,} pieces"),
            ("noise", "not reached" if self.noise is None else f"{self.noise:.2g}"),
            (f"{which} MSE", ", ".join(f"{kind} {value:.3g}" for kind, value in by_kind)),
            ("store", result.folder.name if result.folder else "none"),
            *(("note", text) for text in findings.remarks(result.header, result.groups["errors"])),
            *(("warning", text) for text in result.header.get("warnings", ())),
        ]
        body = "".join(f"\n  {name + ':':<13}{text}" for name, text in lines)
        return f"<dspherelets.Model of dimension {self.manifold_dim}>{body}"

    def _folder_with_points(self) -> Folder:
        if self._result.folder is None or GROUP not in self._result.header["groups"]:
            raise SettingError(
                "This model has no per-row outputs: fit it with a store and with points, "
                "or call project on the data."
            )
        check_same_job(self._result.folder, self._result.header["job"])
        return self._result.folder


def result_of(model: Model) -> FitResult:
    """Return the arrays behind a model, for the package's own use."""
    return model._result


def load(store: Location, *, storage_options: Options = None) -> Model:
    """Return the model that `fit`, `update` or `Model.save` wrote. No code from it is run.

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

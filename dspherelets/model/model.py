"""A fitted model: its tables, and what it says of rows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dspherelets import checks, defaults
from dspherelets.arrays import Floats, Ints
from dspherelets.exceptions import InputError, SettingError
from dspherelets.geometry.choices.judging import judge
from dspherelets.geometry.pieces import rates
from dspherelets.keywords import split_keywords
from dspherelets.locations.paths import Location, Options
from dspherelets.model import findings, outputs, surface_outputs
from dspherelets.model.all_nodes import all_nodes
from dspherelets.model.answering import maker_for, regions_holding
from dspherelets.model.cuts import Cut, covering_numbers, warn_if_unmet, whole_cut
from dspherelets.model.like_input import map_like_input, map_to_dataset, open_like, stacked
from dspherelets.model.matching import FIT_ONLY, selection_for
from dspherelets.model.rebuilding import rebuild
from dspherelets.model.recognising import own_holdout
from dspherelets.model.region import Region, checked_kind
from dspherelets.model.row_output import Outputs, Query
from dspherelets.sources import Selection
from dspherelets.store.fits import storage
from dspherelets.store.fits.parts import Fit
from dspherelets.store.folder import Folder
from dspherelets.store.header import check_same_job
from dspherelets.store.points import GROUP
from dspherelets.store.tables import as_dataset, open_dataset

if TYPE_CHECKING:
    import xarray


@dataclass
class _Answering:
    """The keywords that say how a model answers, beside a cut's and a selection's."""

    kind: str = defaults.KIND
    search: str = defaults.SEARCH
    storage_options: Options = None


_OF_PIECES = (*(field.name for field in fields(Cut)), "kind", "search")
_OF_ROWS = (*(field.name for field in fields(Selection)), "storage_options")


class Model:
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

    def __init__(self, fit: Fit) -> None:
        self._fit, self._trunk = fit, Region(fit)

    @property
    def manifold_dim(self) -> int:
        """The dimension d of the pieces.

        Examples
        --------
        >>> ring.manifold_dim
        1
        """
        return self._fit.trunk.manifold_dim

    @property
    def depth(self) -> int:
        """The last level.

        Examples
        --------
        >>> ring.depth
        5
        """
        return self._fit.errors.depth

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
        found = self._fit.record.findings
        limits = found.max_depth, found.min_samples_leaf
        return found.verdict or judge(self._fit.trunk, defaults.KIND, *limits).verdict

    @property
    def recommended_level(self) -> int:
        """The level whose projections should lie closest to the noise-free rows.

        Examples
        --------
        >>> ring.recommended_level  # One circle is all that a ring needs.
        0
        """
        return self._fit.record.findings.recommended_level

    @property
    def noise(self) -> float | None:
        """The noise's standard deviation in each fitted feature; None if no floor was reached.

        Examples
        --------
        >>> round(ring.noise, 2)
        0.02
        """
        return self._fit.record.findings.noise

    @property
    def attrs(self) -> dict[str, Any]:
        """The settings, the input's description, row counts, warnings, versions and times.

        Examples
        --------
        >>> ring.attrs["rows"]["total"], ring.attrs["warnings"]
        (4000, [])
        """
        return {"warnings": []} | copy.deepcopy(self._fit.record.header)

    @cached_property
    def errors(self) -> "xarray.Dataset":
        """The errors by `level` and `kind`.

        Examples
        --------
        >>> ring.errors.test_mse.sel(level=0, kind="best").round(4).item()
        0.0004
        """
        return as_dataset(storage.table_of(self._fit, "errors"))

    @cached_property
    def nodes(self) -> "xarray.Dataset":
        """The tree, the pieces and their errors, by `node`.

        Where the tree has branches, the values are lazy.

        Examples
        --------
        >>> ring.nodes.radius.sel(node=0, kind="best").round(2).item()
        1.0
        """
        table = storage.table_of(self._fit, "nodes")
        if self._fit.branches is None:
            return as_dataset(table)
        import pandas as pd

        grafter = self._trunk.grafter
        numbers = pd.RangeIndex(grafter.first[-1])  # It takes no memory.
        return as_dataset(all_nodes(table, grafter)).assign_coords(node=numbers)

    @cached_property
    def curve(self) -> "xarray.Dataset":
        """The least training error by `pieces` and `kind`; NaN off a kind's pruning hull.

        Examples
        --------
        >>> ring.curve.train_mse.dims
        ('pieces', 'kind')
        """
        return as_dataset(storage.table_of(self._fit, "curve"))

    @cached_property
    def sample(self) -> "xarray.Dataset":
        """Up to 4,096 uniformly drawn training rows, in the coordinates of `nodes`.

        Examples
        --------
        >>> ring.sample.observed.dims
        ('row', 'feature')
        """
        return as_dataset(storage.table_of(self._fit, "sample"))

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
        query = self._query(keywords, without=(*_OF_ROWS, "search"))
        return whole_cut(self._trunk, query.cut, query.kind)[0]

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

    def fill(self, X: Any, *, return_std: bool = False, **keywords: Any) -> Any:
        """Return the rows with each gap filled by its expected value, given the rest of its row.

        Parameters
        ----------
        return_std : bool
            Also return each value's standard deviation.

        Returns
        -------
        filled : float64 values of shape (n, p)
            Observed values are unchanged. A row with nothing observed stays NaN.
        std : float64 values of shape (n, p)
            Only with `return_std`. It is 0 at observed values, and about 95% of the missing ones
            lie within two of it.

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
        if not return_std:
            return self._from_density(X, "filled", keywords)
        chosen = {name: outputs.OPTIONAL[name] for name in ("filled", "filled_std")}
        return tuple(self._made(X, chosen, self._query(keywords, without=_OF_PIECES), keywords))

    def denoise(self, X: Any, noise: float | None = None, **keywords: Any) -> Any:
        """Return the expected noise-free rows.

        Parameters
        ----------
        noise : float, optional
            The noise's standard deviation in each fitted feature. By default it is the fit's
            `noise`, or else a lower bound. If no noise can be shown, rows come back unchanged.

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
        return self._from_density(X, "denoised", keywords, noise)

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
        return self._from_density(X, "log_density", keywords)

    def p_value(self, X: Any, **keywords: Any) -> Any:
        """Return the share of ordinary rows that are at least as strange as each row.

        Returns
        -------
        float64 values of shape (n,)
            About 1% of ordinary rows get less than 0.01, among new rows and in the fit's own input.

        Raises
        ------
        SettingError
            If the fit had fewer than 20 rows.

        Examples
        --------
        >>> ring.p_value([[1.0, 0.0], [0.5, 0.0]]) < 0.01
        array([False,  True])
        """
        return self._from_density(X, "p_value", keywords)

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
        return self._restored(self._trunk.density.mixture.draw(n, seed))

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
        kind = self._query(keywords, without=(*_OF_ROWS, "search")).kind
        nodes, t = np.asarray(node), np.asarray(t, dtype=np.float64)
        d, count = self.manifold_dim, len(self._fit.trunk.tree.parent)
        count += self._fit.branches.starts[-1] if self._fit.branches else 0
        if t.shape != (*nodes.shape, d):
            raise InputError(f"t has the shape {t.shape}, but must have {(*nodes.shape, d)}.")
        if nodes.size and (
            nodes.dtype.kind not in "iu" or nodes.min() < -1 or nodes.max() >= count
        ):
            raise InputError(f"node must hold whole numbers from -1 to {count - 1:,}.")
        t, rows = t.reshape(-1, d), np.empty((nodes.size, len(self._fit.features.scale)))
        for region, at, own in regions_holding(self._trunk, nodes.astype(np.int64).ravel()):
            rows[at] = region.pieces_of(kind).decode(t[at], own)
        rows = self._restored(rows)
        return rows.reshape(*nodes.shape, rows.shape[1])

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
        query = self._query(keywords)
        last = query.cut.level or whole_cut(self._trunk, query.cut, query.kind)[1]
        levels = {str(level): outputs.detail_of(level) for level in range(last + 1)}
        return stacked(self._made(X, levels, query, keywords), "level")

    def geometry(self, X: Any, *, toward: Any = None, **keywords: Any) -> "xarray.Dataset":
        """Return the manifold's directions and curvatures at each row's nearest point.

        `kind` is ``"quadratic"`` if the model has it, and otherwise ``"best"``. Without a cut,
        each quantity is measured at the scale that suits it.

        Parameters
        ----------
        toward : "up" or sequence of float, optional
            What the normals face: the growth of the last feature, or a point such as the
            scanner's, in the units of X. By default they point up from terrain, and else outward.

        Returns
        -------
        Dataset
            In the units of X. `tangents` (n, d, p) are orthonormal, and `mean_curvature` (n,) is
            the length of the mean curvature vector. Where p = d + 1 it has a sign instead, and
            there are also `normal` (n, p), `signed_distance` (n,), its standard deviation on an
            unchanged surface `signed_distance_std` (n,) and, from quadratic pieces,
            `principal_curvatures` (n, d) in the order of the tangents. A ball and a hilltop have
            positive curvatures.

        Examples
        --------
        >>> found = ring.geometry([[3.0, 4.0]]).round(2)
        >>> found.normal.values, found.signed_distance.values, found.mean_curvature.values
        (array([[0.6, 0.8]]), array([4.]), array([1.]))
        """
        asked = keywords.get("kind")
        keywords["kind"] = surface_outputs.surface_kind(self._fit.trunk.kinds, asked)
        query = self._query(keywords, without=("search",))
        query.toward = surface_outputs.checked_toward(toward)
        chosen, attrs = surface_outputs.geometry_outputs(query, kind_was_given=bool(asked))
        return self._made(X, chosen, query, keywords, map_to_dataset).assign_attrs(attrs)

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
        query = self._query(keywords, without=(*_OF_ROWS, "kind", "search"))
        return rebuild(query, self._folder_with_points())

    def slope(
        self, *, levels: Sequence[int], kind: str = defaults.KIND, return_interval: bool = False
    ) -> Any:
        """Return the slope of log training MSE against log diameter over these levels.

        With `return_interval`, also return its 95% interval, from the scatter of the levels about
        the line. That needs three levels, and is NaN with fewer.

        Examples
        --------
        >>> round(ring.slope(levels=[1, 2], kind="pca"))
        4
        """
        errors = self._fit.errors
        place = errors.kinds.index(checked_kind(self._fit, kind))
        chosen = [checks.whole("levels", level, 0, self.depth) for level in np.ravel(levels)]
        line = errors.diameter[chosen], errors.train_mse[chosen, place]
        found = rates.slope(*line)
        return (found, rates.slope_interval(*line)) if return_interval else found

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
        return covering_numbers(self._trunk, np.asarray(epsilons, float), kind)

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
        storage.save_fit(self._fit, Folder(store, storage_options), overwrite=overwrite)

    def _restored(self, X: Floats) -> Floats:
        """Return fitted coordinates as the input's own features."""
        return self._fit.record.inputs[0].layout.restore(self._fit.features.restore(X))

    def _query(self, keywords: Mapping[str, Any], without: Sequence[str] = ()) -> Query:
        """Return what the keywords ask for, and refuse those that are named in `without`."""
        refused = (*without, *FIT_ONLY, "weights")
        cut, how, _ = split_keywords(keywords, Cut, _Answering, Selection, without=refused)
        warn_if_unmet(self._trunk, cut, how.kind)
        return Query(self._trunk, cut, how.kind, how.search)

    def _output(self, X: Any, name: str, keywords: Mapping[str, Any]) -> Any:
        return self._outputs(X, {name: outputs.USUAL[name]}, keywords)[0]

    def _outputs(self, X: Any, chosen: Outputs, keywords: Mapping[str, Any]) -> list[Any]:
        return self._made(X, chosen, self._query(keywords), keywords)

    def _from_density(
        self, X: Any, name: str, keywords: Mapping[str, Any], noise: float | None = None
    ) -> Any:
        query = self._query(keywords, without=_OF_PIECES)
        query.noise = noise
        return self._made(X, {name: outputs.OPTIONAL[name]}, query, keywords)[0]

    def _made(
        self,
        X: Any,
        chosen: Outputs,
        query: Query,
        keywords: Mapping[str, Any],
        mapped: Callable[..., Any] = map_like_input,
    ) -> Any:
        _, how, given = split_keywords(keywords, Cut, _Answering, Selection)
        record = self._fit.record
        layout, selection = record.inputs[0].layout, selection_for(record, given)
        source = open_like(layout, X, selection, how.storage_options)
        if "p_value" in chosen:
            query.holdout = own_holdout(self._fit, source)
        maker = maker_for(query, chosen, np.float64)
        return mapped(X, source, maker, maker.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (storage.without_credentials(self._fit),)

    def __repr__(self) -> str:
        fit, level = self._fit, self.recommended_level
        record, errors = fit.record, fit.errors
        by_kind = findings.shown_mse(record, errors).items()
        lines = [
            ("input", record.inputs[0].layout.describe()),
            ("tree", f"levels 0 to {self.depth}, {errors.pieces[-1]:,} leaves"),
            ("verdict", f"{self.verdict}. {findings.advice(record)}"),
            ("recommended", f"level {level}, {errors.pieces[level]:,} pieces"),
            ("noise", "not reached" if self.noise is None else f"{self.noise:.2g}"),
            (
                f"{'test' if record.counts.held_out else 'train'} MSE",
                ", ".join(f"{kind} {mse[level]:.3g}" for kind, mse in by_kind),
            ),
            ("store", fit.folder.name if fit.folder else "none"),
            *(("note", text) for text in findings.remarks(record, errors)),
            *(("warning", text) for text in record.warnings),
        ]
        body = "".join(f"\n  {name + ':':<13}{text}" for name, text in lines)
        return f"<dspherelets.Model of dimension {self.manifold_dim}>{body}"

    def _folder_with_points(self) -> Folder:
        folder, job = self._fit.folder, self._fit.record.job
        if folder is None or job is None or not self._fit.record.has_points:
            raise SettingError(
                "This model has no per-row outputs: fit it with a store and with points, "
                "or call project on the data."
            )
        check_same_job(folder, job)
        return folder


def trunk_of(model: Model) -> Region:
    """Return the arrays behind a model, for the package's own use."""
    return model._trunk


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
    return Model(storage.read_fit(Folder(store, storage_options)))

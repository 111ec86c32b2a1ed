"""`geodesic_distances`: shortest paths along arcs of local spheres."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes
from scipy.sparse.csgraph import connected_components

from dspherelets import checks, defaults
from dspherelets.arrays import Array, Floats, Ints
from dspherelets.engine.blocks import Rows
from dspherelets.engine.job import RunOptions
from dspherelets.engine.machine import usable_memory
from dspherelets.engine.per_row import collect_rows
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import SettingError
from dspherelets.geometry.local.arcs import Graph, Paths
from dspherelets.geometry.rows.features import complete_rows
from dspherelets.keywords import split_keywords
from dspherelets.methods.reference import (
    NOT_TAKEN,
    LocalSettings,
    Reference,
    RowMap,
    in_memory,
    plan_job,
)
from dspherelets.sources import Selection, open_source
from dspherelets.store.points import Column

logger = logging.getLogger(__name__)

OUTPUT = "distances"
_NEED_A_STORE = ("label", "overwrite", "checkpoint_rows", "output_storage_options")


@dataclass(kw_only=True)
class GraphSettings(LocalSettings):
    """The keywords that decide a neighbour graph."""

    manifold_dim: int = defaults.Geodesic.MANIFOLD_DIM
    n_neighbors: int = defaults.Geodesic.N_NEIGHBORS
    reference_size: int = defaults.Geodesic.REFERENCE_SIZE
    edges: str = defaults.Geodesic.EDGES

    def __post_init__(self) -> None:
        super().__post_init__()
        self.manifold_dim = checks.whole("manifold_dim", self.manifold_dim, 1)
        # With the row itself, these make the d + 2 points that determine a sphere.
        self.n_neighbors = checks.whole("n_neighbors", self.n_neighbors, self.manifold_dim + 1)
        self.reference_size = checks.whole("reference_size", self.reference_size, self.n_neighbors)
        self.edges = checks.choice("edges", self.edges, ("arcs", "chords"))

    def graph(self, rows: Array) -> Graph:
        """Return the graph of these rows."""
        return Graph(rows, self.manifold_dim, self.n_neighbors, spherical=self.edges == "arcs")

    def graph_bytes(self, vertices: int, n_features: int) -> int:
        """Return the memory that it takes to build a graph."""
        return vertices * (32 * n_features + 80 * min(self.n_neighbors + 1, vertices))


def geodesic_distances(
    source: Any, *, sources: Sequence[int] | None = None, **keywords: Any
) -> Floats:
    """Measure distances along the manifold, from some rows to all.

    Parameters
    ----------
    source : path, URL, list of them, or NumPy, Dask, Zarr, xarray, pandas or AnnData object
        The data, understood as n rows of p features, as for `fit`.
    manifold_dim : int, default 1
        The dimension d of the local spheres, below p.
    n_neighbors : int, default 20
        The other rows that each row is linked to, and that its sphere is fitted to.
    sources : list of int, optional
        The rows to measure from, numbered from 0 in C order among those that `select` keeps.
        By default all.
    edges : {"arcs", "chords"}, default "arcs"
        Whether a link follows the local sphere, or is straight. Where noise could have bent
        the sphere, it is straight in any case.
    reference_size : int, default 65536
        The most rows, besides the sources, that paths may pass through. With no more rows
        than this, the result is that of the exact algorithm.
    random_state : int, default 0
        Seeds the choice of the reference.

    Other Parameters
    ----------------
    group, variables, sample_dims, sample_axes, select
        As for `fit`.
    use_coords, feature_weights, missing, missing_value, standardize
        As for `fit`. Distances are in standardized and weighted units.
    memory_limit, storage_options
        As for `fit`.

    Returns
    -------
    ndarray of shape (sources, n)
        Infinity between parts that no path joins, and NaN for incomplete rows.

    Raises
    ------
    SettingError
        If a keyword has a value that cannot work, or the result would not fit in memory.
    InputError
        If the data cannot be read, or has too few rows.

    Examples
    --------
    >>> import dspherelets
    >>> angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    >>> X = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> dspherelets.geodesic_distances(X, sources=[0])[:, [25, 50]].round(6)
    array([[1.570796, 3.141593]])
    """
    settings, selection, running = split_keywords(
        keywords, GraphSettings, Selection, RunOptions, without=(*NOT_TAKEN, *_NEED_A_STORE)
    )
    opened = open_source(source, selection, storage_options=running.storage_options)
    n, p = opened.layout.n_rows, opened.layout.n_features

    chosen = None if sources is None else _checked_sources(sources, n)
    count = n if chosen is None else len(chosen)
    vertices = min(settings.reference_rows(opened) + count, n)
    _check_room(count, n, vertices, running.memory_limit or usable_memory())
    columns = {OUTPUT: Column(np.float64, inner=("source", count))}
    asked = opened, None, settings, selection, running, columns
    model_bytes = settings.graph_bytes(vertices, p) + 8 * count * vertices
    job = plan_job("geodesic", *asked, model_bytes=model_bytes)

    method = partial(_row_map, settings, np.arange(n) if chosen is None else chosen)
    with in_memory(job, settings, method) as (scan, function):
        return collect_rows(scan, function, columns)[OUTPUT].reshape(n, count).T


def _checked_sources(sources: Any, n_rows: int) -> Ints:
    rows = np.atleast_1d(sources)
    if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu":
        raise SettingError(
            f"sources holds {rows.dtype} values in the shape {rows.shape}, "
            "but must list one or more row numbers, such as [0, 10]."
        )
    if len(outside := rows[(rows < 0) | (rows >= n_rows)]):
        raise SettingError(f"sources has {outside[0]}, but rows run from 0 to {n_rows - 1}.")
    return rows.astype(np.int64)


def _check_room(sources: int, rows: int, vertices: int, room: int) -> None:
    # The result is there once in blocks and once whole, beside the paths to the vertices.
    each = 8 * (2 * rows + vertices)
    if sources * each > room:
        raise SettingError(
            f"Distances from {sources:,} sources to {rows:,} rows need "
            f"{format_bytes(sources * each)} of memory, and there is {format_bytes(room)}. "
            "Name fewer rows in `sources`."
        )


def _row_map(settings: GraphSettings, sources: Ints, scan: Scan, reference: Reference) -> RowMap:
    picked = dict(scan.reduce(None, _RowPicker(sources)))
    origins = reference.features.prepare(np.array([picked[row] for row in sources]))
    complete = complete_rows(origins)

    graph = settings.graph(np.vstack([reference.rows, origins[complete]]))
    if (parts := connected_components(graph.edges, directed=False)[0]) > 1:
        logger.warning(
            "The neighbour graph has %s disconnected parts, and the distances between them are "
            "infinite. A larger n_neighbors may join them.",
            f"{parts:,}",
        )
    paths = Paths.leaving(np.where(complete[:, None], origins, reference.rows[0]), graph)
    paths.lengths[~complete] = np.nan
    return RowMap(OUTPUT, paths, reference.features)


_Picked = list[tuple[int, Array]]


@dataclass(frozen=True)
class _RowPicker:
    """A pass that gathers the rows at some positions."""

    positions: Ints

    def start(self) -> _Picked:
        return []

    def add(self, picked: _Picked, rows: Rows) -> _Picked:
        found = np.isin(rows.positions, self.positions)
        return [*picked, *zip(rows.positions[found], rows.values[found], strict=True)]

    def merge(self, first: _Picked, second: _Picked) -> _Picked:
        return first + second

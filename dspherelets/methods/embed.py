"""`embed`: t-SNE on distances along local spheres."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dspherelets import checks, defaults
from dspherelets.engine.job import Job, RunOptions
from dspherelets.engine.scan import Scan
from dspherelets.exceptions import InputError
from dspherelets.extras import require
from dspherelets.geometry.local.tsne import Embedding, lay_out
from dspherelets.keywords import split_keywords
from dspherelets.locations.paths import Location
from dspherelets.methods.geodesic import GraphSettings
from dspherelets.methods.reference import NOT_TAKEN, Reference, RowMap, plan_job, result_for
from dspherelets.sources import Selection, open_source
from dspherelets.store.points import Column

logger = logging.getLogger(__name__)

OUTPUT = "embedding"
_FEWEST_ROWS = 4


@dataclass(kw_only=True)
class EmbedSettings(GraphSettings):
    """The keywords of `embed` that decide its result."""

    reference_size: int = defaults.Embed.REFERENCE_SIZE
    n_components: int = defaults.Embed.N_COMPONENTS
    perplexity: float = defaults.Embed.PERPLEXITY
    label: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_components = checks.whole("n_components", self.n_components, 1, 3)
        self.perplexity = checks.number("perplexity", self.perplexity, 1)

    def row_map(self, scan: Scan, reference: Reference) -> RowMap:
        """Embed the reference, and return what places a block."""
        graph = self.graph(reference.rows)
        perplexity, seed = self._perplexity_for(graph.tree.n), self.random_state % 2**32
        logger.info("t-SNE of %s distinct rows", f"{graph.tree.n:,}")
        # Another machine would find another layout, so a resumed job must reuse this one.
        run = partial(lay_out, graph, self.n_components, perplexity, seed)
        coordinates = scan.checkpoints.stage("tsne", run)
        return RowMap(OUTPUT, Embedding(graph.tree, coordinates), reference.features)

    def _perplexity_for(self, rows: int) -> float:
        if rows < _FEWEST_ROWS:
            raise InputError(f"t-SNE needs {_FEWEST_ROWS} distinct rows, and there are {rows}.")
        if (highest := (rows - 1) // 3) < self.perplexity:
            logger.warning("With %s distinct rows, perplexity is lowered to %s.", rows, highest)
        return min(self.perplexity, highest)


def embed(source: Any, store: Location | None = None, **keywords: Any) -> Any:
    """Give each row coordinates for a picture, by t-SNE on geodesic distances.

    Needs the extra `embed`.

    Parameters
    ----------
    source : path, URL, list of them, or NumPy, Dask, Zarr, xarray, pandas or AnnData object
        The data, understood as n rows of p features, as for `fit`.
    store : path or URL, optional
        Where to write the result. The same call resumes an unfinished one.
    manifold_dim, n_neighbors, edges
        As for `geodesic_distances`.
    n_components : {1, 2, 3}, default 2
        The number of coordinates.
    perplexity : float, default 30
        About how many rows each row tries to stay near.
    reference_size : int, default 20000
        The most rows that t-SNE arranges. The others are placed among their nearest of these.
    label : str, optional
        A column or variable that is no feature, and is copied to the store as a coordinate.
    random_state : int, default 0
        Seeds the choice of the reference, and t-SNE.

    Other Parameters
    ----------------
    group, variables, sample_dims, sample_axes, select
        As for `fit`.
    use_coords, feature_weights, missing, missing_value, standardize
        As for `fit`. Incomplete rows get NaN.
    memory_limit, overwrite, checkpoint_rows, storage_options, output_storage_options
        As for `fit`.

    Returns
    -------
    array, data frame or xarray object, of shape (n, n_components)
        Without a store, in the container of `source`: computed for NumPy and pandas, and lazy
        for the rest. With one, its group `points` as a lazy Dataset that holds `embedding`.

    Raises
    ------
    SettingError
        If a keyword has a value that cannot work.
    InputError
        If the data cannot be read, or has too few rows.
    StoreError
        If `store` is in use, or holds something else and `overwrite` is false.

    Examples
    --------
    >>> import dspherelets
    >>> dspherelets.embed(dspherelets.datasets.spiral(50), perplexity=10).shape
    (50, 2)
    """
    settings, selection, running = split_keywords(
        keywords, EmbedSettings, Selection, RunOptions, without=NOT_TAKEN
    )
    job = plan_embed(source, store, settings, selection, running)
    return result_for(source, job, settings, settings.row_map)


def plan_embed(
    data: Any,
    store: Location | None,
    settings: EmbedSettings,
    selection: Selection,
    running: RunOptions,
) -> Job:
    """Open the input, and check and size the job."""
    require("openTSNE", "embed")
    source = open_source(data, selection, storage_options=running.storage_options)
    attrs = {"long_name": "t-SNE coordinates"}
    columns = {OUTPUT: Column(np.float32, attrs, inner=("component", settings.n_components))}
    rows, p = settings.reference_rows(source), source.layout.n_features
    affinities = 100 * rows * min(round(3 * settings.perplexity), rows)
    return plan_job(
        "embed",
        *(source, store, settings, selection, running, columns),
        model_bytes=rows * (8 * p + 64),
        driver_bytes=settings.graph_bytes(rows, p) + affinities,
    )

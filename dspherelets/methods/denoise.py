"""`denoise`: move each row onto a plane or a sphere that fits its neighbours."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from dspherelets import checks, defaults
from dspherelets.arrays import Array
from dspherelets.engine.job import Job, RunOptions
from dspherelets.engine.scan import Scan
from dspherelets.geometry.local.denoising import (
    ROUND,
    denoise_rows,
    plan_steps,
    roundness,
    size_for_thin_neighborhoods,
)
from dspherelets.keywords import split_keywords
from dspherelets.locations.paths import Location
from dspherelets.methods.reference import (
    NOT_TAKEN,
    LocalSettings,
    Reference,
    RowMap,
    plan_job,
    result_for,
)
from dspherelets.sources import Selection, open_source
from dspherelets.store.points import Column

logger = logging.getLogger(__name__)

OUTPUT = "denoised"


@dataclass(kw_only=True)
class DenoiseSettings(LocalSettings):
    """The keywords of `denoise` that decide its result."""

    manifold_dim: int = defaults.Denoise.MANIFOLD_DIM
    n_neighbors: int = defaults.Denoise.N_NEIGHBORS
    reference_size: int = defaults.Denoise.REFERENCE_SIZE
    n_iter: int = defaults.Denoise.N_ITER
    method: str = defaults.Denoise.METHOD

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_iter = checks.whole("n_iter", self.n_iter, 1)
        self.method = checks.choice("method", self.method, ("smbms", "mbms"))

    @property
    def fewest_neighbors(self) -> int:
        """A row counts among its own neighbours, and a sphere through d + 2 rows moves none."""
        return self.manifold_dim + 3

    def row_map(self, scan: Scan, reference: Reference) -> RowMap:
        """Denoise the reference, and return what denoises a block."""
        sizes, spherical = (self.manifold_dim, self.n_neighbors, self.n_iter), self.method != "mbms"
        with scan.checkpoints.clock("reference"):
            _warn_if_round(reference.rows, self.manifold_dim, self.n_neighbors)
            steps = plan_steps(reference.rows, *sizes, spherical=spherical, spread=scan.spread)
        return RowMap(OUTPUT, partial(denoise_rows, steps), reference.features, in_input_units=True)


def _warn_if_round(rows: Array, manifold_dim: int, n_neighbors: int) -> None:
    if roundness(rows, manifold_dim, n_neighbors) > ROUND:
        size = size_for_thin_neighborhoods(rows, manifold_dim, n_neighbors)
        logger.warning(
            "A row's %s neighbours lie almost as thick as wide, so the pieces will follow the "
            "noise. %s",
            n_neighbors,
            f"Lower `reference_size` to about {size}, or raise `n_neighbors`."
            if size
            else "Raise n_neighbors, or check manifold_dim.",
        )


def denoise(source: Any, store: Location | None = None, **keywords: Any) -> Any:
    """Move rows towards their manifold by manifold blurring mean shift.

    Parameters
    ----------
    source : path, URL, list of them, or NumPy, Dask, Zarr, xarray, pandas or AnnData object
        The data, understood as n rows of p features, as for `fit`.
    store : path or URL, optional
        Where to write the result. The same call resumes an unfinished one.
    manifold_dim : int, default 1
        The dimension d of the local pieces, below p.
    n_neighbors : int, default 40
        The reference rows that each piece is fitted to. They should reach well past the
        noise; a warning says when they do not.
    n_iter : int, default 3
        How many times each row is moved.
    method : {"smbms", "mbms"}, default "smbms"
        Move rows onto spheres, or onto planes, which shrink curved shapes.
    reference_size : int, default 65536
        The most rows among which neighbours are sought. With no more rows than this, the
        result is that of the exact algorithm.
    random_state : int, default 0
        Seeds the choice of the reference.

    Other Parameters
    ----------------
    group, variables, sample_dims, sample_axes, select
        As for `fit`.
    feature_weights, missing, missing_value, standardize
        As for `fit`. The result is in the input's units, and is NaN for incomplete rows.
    memory_limit, overwrite, checkpoint_rows, storage_options, output_storage_options
        As for `fit`.

    Returns
    -------
    array, data frame or xarray object
        Without a store, the rows in the form of `source`: computed for NumPy and pandas, and
        lazy for the rest. With one, its group `points` as a lazy Dataset that holds `denoised`.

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
    >>> X = dspherelets.datasets.circle(500, noise=0.05)
    >>> radii = (dspherelets.denoise(X, n_neighbors=80) ** 2).sum(axis=1) ** 0.5
    >>> bool(abs(radii - 1).max() < 0.03)
    True
    """
    settings, selection, running = split_keywords(
        keywords, DenoiseSettings, Selection, RunOptions, without=(*NOT_TAKEN, "label")
    )
    job = plan_denoise(source, store, settings, selection, running)
    return result_for(source, job, settings, settings.row_map)


def plan_denoise(
    data: Any,
    store: Location | None,
    settings: DenoiseSettings,
    selection: Selection,
    running: RunOptions,
) -> Job:
    """Open the input, and check and size the job."""
    source = open_source(data, selection, storage_options=running.storage_options)
    columns = {OUTPUT: Column(source.dtype, features=True)}
    # Each iteration keeps the reference before and after blurring, and a search tree.
    step = settings.reference_rows(source) * (16 * source.layout.n_features + 32)
    asked = source, store, settings, selection, running, columns
    return plan_job("denoise", *asked, model_bytes=(settings.n_iter + 1) * step)

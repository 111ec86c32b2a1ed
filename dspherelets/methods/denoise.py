"""`denoise`: move each row onto a plane or a sphere that fits its neighbours."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dspherelets import checks, defaults
from dspherelets.arrays import Array, Spread
from dspherelets.engine.job import Job, RunOptions
from dspherelets.engine.scan import Scan
from dspherelets.fitting.settings import Settings
from dspherelets.geometry.choices.dimension import estimate_dimension
from dspherelets.geometry.choices.strays import place_fence
from dspherelets.geometry.local.cautious import ITERATIONS, plan_cautious_steps
from dspherelets.geometry.local.denoising import (
    ROUND,
    denoise_rows,
    plan_steps,
    roundness,
    size_for_thin_neighborhoods,
)
from dspherelets.geometry.rows.columns import Extremes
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
from dspherelets.notices import warn
from dspherelets.sources import Selection, open_source
from dspherelets.store.points import Column

logger = logging.getLogger(__name__)

OUTPUT = "denoised"
#: A row counts among its own neighbours, and a sphere through d + 2 rows moves none.
_SPARE_NEIGHBORS = 3
#: Among this many features, a dimension too few is not mistaken for noise.
_MANY_FEATURES = 8


@dataclass(kw_only=True)
class DenoiseSettings(LocalSettings):
    """The keywords of `denoise` that decide its result."""

    manifold_dim: int | str = defaults.Denoise.MANIFOLD_DIM
    n_neighbors: int | None = None
    reference_size: int = defaults.Denoise.REFERENCE_SIZE
    n_iter: int | None = None
    method: str = defaults.Denoise.METHOD

    def __post_init__(self) -> None:
        super().__post_init__()
        self.manifold_dim = checks.whole_or_auto("manifold_dim", self.manifold_dim)
        self.method = checks.choice("method", self.method, ("smbms", "mbms"))
        if self.n_neighbors is not None or self.n_iter is not None:
            k = defaults.Denoise.N_NEIGHBORS if self.n_neighbors is None else self.n_neighbors
            n_iter = defaults.Denoise.N_ITER if self.n_iter is None else self.n_iter
            fewest = Settings(self.manifold_dim).least_dim + _SPARE_NEIGHBORS
            self.n_neighbors = checks.whole("n_neighbors", k, fewest)
            self.n_iter = checks.whole("n_iter", n_iter, 1)
        fewest = self.n_neighbors or defaults.Denoise.N_NEIGHBORS
        self.reference_size = checks.whole("reference_size", self.reference_size, fewest)

    def row_map(self, scan: Scan, reference: Reference) -> RowMap:
        """Denoise the reference, and return what denoises a block."""
        with scan.checkpoints.clock("reference"):
            move = self._mover(reference.rows, scan.spread)
        return RowMap(OUTPUT, move, reference.features, in_input_units=True)

    def _mover(self, rows: Array, spread: Spread) -> Callable[[Array], Array]:
        usual, spherical = _without_strays(rows), self.method != "mbms"
        dims = _dimensions_of(usual) if isinstance(self.manifold_dim, str) else [self.manifold_dim]
        if self.n_neighbors and self.n_iter:
            d = min(dims[0], self.n_neighbors - _SPARE_NEIGHBORS)
            _warn_if_round(rows, d, self.n_neighbors)
            sizes = d, self.n_neighbors, self.n_iter
            steps = plan_steps(rows, *sizes, spherical=spherical, spread=spread)
            return partial(denoise_rows, steps)
        cautious = plan_cautious_steps(usual, dims, spherical=spherical, spread=spread)
        if cautious is None:
            warn(
                "No noise can be told from the shape of these rows, so they are left as they are. "
                "To smooth them all the same, give `n_neighbors`."
            )
        return cautious or np.copy


def _without_strays(rows: Array) -> Array:
    keys, (n, p) = np.random.default_rng(0).random(len(rows)), rows.shape
    usual = ~place_fence(rows, keys, Extremes.of(rows), n, np.ones(p)).outside(rows)
    return rows[usual] if usual.any() else rows


def _dimensions_of(rows: Array) -> list[int]:
    """Return the estimate, and halves of it if noise in many features may have raised it."""
    found = estimate_dimension(rows)
    logger.info("The dimension is taken to be %s: %s.", found.manifold_dim, found.reason)
    d = found.manifold_dim
    halves = 0 if found.clear or rows.shape[1] < _MANY_FEATURES else d.bit_length() - 1
    return [d >> times for times in range(halves + 1)]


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

    By default the neighbourhoods suit the noise that the rows show, and a row moves only as far
    as that noise explains. If they show none, they come back unchanged, with a warning.

    Parameters
    ----------
    source : path, URL, list of them, or NumPy, Dask, Zarr, xarray, pandas or AnnData object
        The data, understood as n rows of p features, as for `fit`.
    store : path or URL, optional
        Where to write the result. The same call resumes an unfinished one.
    manifold_dim : int or "auto", default "auto"
        The dimension d of the local pieces, below p.
    n_neighbors, n_iter : int, optional
        The reference rows that each piece is fitted to, and how many times each row is moved.
        If you give either, rows move all the way, whatever their noise, and the other is 40
        or 3. The neighbours should reach well past the noise; a warning says when they do not.
    method : {"smbms", "mbms"}, default "smbms"
        Move rows onto spheres, or onto planes, which shrink curved shapes.
    reference_size : int, default 65536
        The most rows among which neighbours are sought.
    random_state : int, default 0
        Seeds the choice of the reference.

    Other Parameters
    ----------------
    group, variables, sample_dims, sample_axes, select
        As for `fit`.
    use_coords, feature_weights, missing, missing_value, standardize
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
    >>> radii = (dspherelets.denoise(X) ** 2).sum(axis=1) ** 0.5
    >>> bool(radii.std() < 0.05 / 4)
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
    # While neighbourhoods are chosen, the best so far stand beside those that are tried.
    steps = settings.n_iter or 3 * ITERATIONS
    return plan_job("denoise", *asked, model_bytes=(steps + 1) * step)

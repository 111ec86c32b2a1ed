"""The per-row outputs that come from the cells' distributions, and not from their pieces."""

from collections.abc import Callable

import numpy as np

from dspherelets.arrays import Array
from dspherelets.exceptions import SettingError
from dspherelets.geometry.density.conformal import FEWEST_ROWS, Ranker
from dspherelets.model.projector import PlacedRows
from dspherelets.model.row_output import FEATURES, Outputs, Query, RowOutput
from dspherelets.notices import warn

OfRows = Callable[[Array], Array]

_ROWS_FOR_ONE_PERCENT = 100


def _restored(block: PlacedRows, function: OfRows) -> Array:
    return block.projector.features.restore(function(block.observed.astype(float)))


def _filled(block: PlacedRows, fill: OfRows) -> Array:
    # Scaling there and back would round the observed values.
    return np.where(np.isfinite(block.rows.values), block.rows.values, _restored(block, fill))


def _log_density(block: PlacedRows, log_density: OfRows) -> Array:
    stretch = np.isfinite(block.observed) @ np.log(block.projector.features.scale)
    return log_density(block.observed) - stretch


def _p_value(block: PlacedRows, rank: OfRows) -> Array:
    return rank(block.observed)


def _denoiser(query: Query) -> OfRows:
    denoiser = query.region.density.denoiser(query.noise)
    if query.noise is None and not (denoiser.variance.any() and denoiser.step):
        warn(
            "No noise can be told from the shape of the fitted rows, so denoising leaves rows as "
            "they are. If you know the noise, give it as `noise`."
        )
    return denoiser


def _ranker(query: Query) -> Ranker:
    count = len(query.region.density.held_out)
    few = f"P-values are ranks among the held-out rows, and this model's holdout has {count}"
    if count < FEWEST_ROWS:
        raise SettingError(
            f"{few}, which is too few. Fit again with more rows or a larger `holdout`."
        )
    if count < _ROWS_FOR_ONE_PERCENT:
        warn(f"{few}: too few for any below {1 / (count + 1):.2g}. Raise `holdout` for finer ones.")
    return query.region.density.ranker


OUTPUTS: Outputs = {
    "filled": RowOutput(
        "", _filled, FEATURES, part=lambda query: query.region.density.filling.fill
    ),
    "denoised": RowOutput("", _restored, FEATURES, part=_denoiser),
    "log_density": RowOutput(
        "log density of the observed features",
        _log_density,
        part=lambda query: query.region.density.mixture.log_density,
    ),
    "p_value": RowOutput("share of held-out rows that are as unlikely", _p_value, part=_ranker),
}

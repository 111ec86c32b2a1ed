"""The per-row outputs that come from the cells' distributions, and not from their pieces."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.exceptions import SettingError
from dspherelets.geometry.density.conformal import (
    FEWEST_ROWS,
    ROWS_FOR_ONE_PERCENT,
    DroppedRanker,
    Ranker,
)
from dspherelets.geometry.density.distribution import density_bytes
from dspherelets.geometry.kernels.groups import TRAINING
from dspherelets.geometry.rows.features import complete_rows
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.model.projector import PlacedRows
from dspherelets.model.region import Region
from dspherelets.model.row_output import FEATURES, Holds, Outputs, Query, RowOutput
from dspherelets.notices import warn

OfRows = Callable[[Array], Array]


class PValues(NamedTuple):
    """Ranks fitted rows among fitted ones, and other rows among those that were not fitted."""

    of_new: Ranker
    of_fitted: Ranker
    holdout: Holdout | None  # None for other rows than the fit's
    of_dropped: DroppedRanker | None = None  # for rows with gaps, if the fit left many out

    @classmethod
    def of(cls, region: Region, holdout: Holdout | None) -> "PValues":
        """Return what ranks a region's rows."""
        # Only the trunk knows which values of its sample were gaps.
        density = (region.trunk if region.fit.fillers else region).density
        of_fitted = density.ranker_of_fitted if holdout else density.ranker
        return cls(density.ranker, of_fitted, holdout, region.trunk.dropped_ranker)

    def is_fitted(self, positions: Ints, values: Array) -> Array:
        """Return which of an input's rows the model was made of."""
        if self.holdout is None:
            return np.zeros(len(positions), bool)
        return self.holdout.roles(positions, values) == TRAINING

    def rank(self, X: Array, is_fitted: Array) -> Floats:
        """Return (2, n) the p-value and the surprise of rows in fitted coordinates."""
        out = np.empty((2, len(X)))
        gappy = ~complete_rows(X) & (self.of_dropped is not None)
        out[:, is_fitted & ~gappy] = self.of_fitted.rank(X[is_fitted & ~gappy])
        out[:, ~is_fitted & ~gappy] = self.of_new.rank(X[~is_fitted & ~gappy])
        if self.of_dropped and gappy.any():
            out[:, gappy] = self.of_dropped.rank(X[gappy])
        return out


def _restored(block: PlacedRows, function: OfRows) -> Array:
    return block.projector.features.restore(function(block.observed.astype(float)))


def _filled(block: PlacedRows, fill: OfRows) -> Array:
    filled, features, values = _restored(block, fill), block.projector.features, block.rows.values
    if not features.standardized and features.used.all():
        return filled
    # Scaling there and back would round the observed values.
    return np.where(np.isfinite(values), values, filled)


def _filled_std(block: PlacedRows, deviations: OfRows) -> Array:
    features, values = block.projector.features, block.rows.values
    out = np.where(np.isfinite(values), 0.0, np.nan)
    out[:, features.used] = deviations(block.observed.astype(float)) * features.scale
    return out


def _log_density(block: PlacedRows, log_density: OfRows) -> Array:
    stretch = np.isfinite(block.observed) @ np.log(block.projector.features.scale)
    return log_density(block.observed) - stretch


def _p_value(block: PlacedRows, p_values: PValues) -> Array:
    is_fitted = p_values.is_fitted(block.rows.positions, block.rows.values)
    return p_values.rank(block.observed, is_fitted)[0]


def _denoiser(query: Query) -> OfRows:
    denoiser = query.region.close_density.denoiser(query.noise)
    if query.noise is None and not (denoiser.variance.any() and denoiser.step):
        warn(
            "No noise can be told from the shape of the fitted rows, so denoising leaves rows as "
            "they are. If you know the noise, give it as `noise`."
        )
    return denoiser


def _p_values(query: Query) -> PValues:
    p_values = PValues.of(query.region, query.holdout)
    count = len(p_values.of_new.among.rows)
    few = f"P-values are ranks among a model's own rows, and this one has {count}"
    if count < FEWEST_ROWS:
        raise SettingError(f"{few}, which is too few. Fit at least {FEWEST_ROWS} rows.")
    if count < ROWS_FOR_ONE_PERCENT:
        warn(f"{few}: too few for any below {1 / (count + 1):.2g}.")
    return p_values


def memory_for(outputs: Iterable[str], n_nodes: int, n_features: int, axes: int) -> int:
    """Return what those among some outputs need that come from the distribution."""
    return density_bytes(n_nodes, n_features, axes) if OUTPUTS.keys() & outputs else 0


OUTPUTS: Outputs = {
    "filled": RowOutput(
        "", _filled, FEATURES, part=lambda query: query.region.close_density.filling.fill
    ),
    "filled_std": RowOutput(
        "standard deviation of a filled value",
        _filled_std,
        FEATURES,
        part=lambda query: query.region.close_density.deviations,
        holds=Holds.DEVIATIONS,
    ),
    "denoised": RowOutput("", _restored, FEATURES, part=_denoiser),
    "log_density": RowOutput(
        "log density of the observed features",
        _log_density,
        part=lambda query: query.region.density.mixture.log_density,
    ),
    "p_value": RowOutput("share of ordinary rows that are as strange", _p_value, part=_p_values),
}

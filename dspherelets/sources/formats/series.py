"""A pandas column as the labels of rows."""

from typing import Any

import numpy as np

from dspherelets.arrays import Array
from dspherelets.sources.selecting.roles import LEAST_INEXACT


def labels_in(series: Any, as_numbers: bool | None = None) -> Array:
    """Return a column as times, numbers or text. Unless told, it is numbers if floats hold it."""
    if (kind := series.dtype.kind) in "mM":
        naive = series.dt.tz_convert(None) if kind == "M" and series.dt.tz else series
        return naive.to_numpy(f"{kind}8[{'ns' if series.dt.unit == 'ns' else 'us'}]")
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    if fits_floats(series) if as_numbers is None else as_numbers:
        return series.astype(object).to_numpy(np.float64, na_value=np.nan)
    return series.astype("string").fillna("").astype(object).to_numpy()


def fits_floats(series: Any) -> bool:
    """Say whether a column holds numbers, perhaps as categories, that floats would not round."""
    kind = getattr(series.dtype, "categories", series).dtype.kind
    return kind in "bf" or (
        kind in "iu" and not (series.dropna().astype(float).abs() >= LEAST_INEXACT).any()
    )

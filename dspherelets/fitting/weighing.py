"""Give the coordinates that are features their weight, from the survey's sample."""

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.engine.scan import Scan
from dspherelets.geometry.density.position_weights import position_scales
from dspherelets.geometry.rows.features import Features


def weights_to_begin_with(scan: Scan) -> Floats | None:
    """Return the features' weights. Until theirs is chosen, coordinates count for nothing."""
    source = scan.source
    if not (count := sum(_widths(scan))):
        return source.feature_weights
    given = source.feature_weights
    weights = np.ones(source.layout.n_features) if given is None else given.copy()
    weights[:count] = 0
    return weights


def with_coordinates_weighed(scan: Scan, features: Features, sample: Array, seed: int) -> Features:
    """Return the features, with the scales of coordinates chosen on hidden values."""
    widths = _widths(scan)
    if not (count := sum(widths)) or not features.used[:count].all():
        return features
    # The columns of a sphere must share one scale, whatever standardizing made of them.
    plain = features._replace(offset=features.offset.copy(), scale=features.scale.copy())
    plain.offset[:count], plain.scale[:count] = 0, 1
    scales = position_scales(plain.prepare(sample), widths, seed, scan.spread)
    return plain._replace(scale=np.append(scales, plain.scale[count:]))


def _widths(scan: Scan) -> list[int]:
    space = scan.source.layout.space
    return [len(group) for group in space.groups] if space else []

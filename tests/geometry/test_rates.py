"""The slope against NumPy's own line fit. Covering numbers are tested with the other cuts."""

import numpy as np
import pytest

from dspherelets.geometry.pieces.rates import slope


def test_slope_is_the_least_squares_line_through_the_usable_levels():
    diameter, mse = np.random.default_rng(0).lognormal(size=(2, 6))
    expected = np.polyfit(np.log(diameter), np.log(mse), 1)[0]
    assert slope([*diameter, 0, 1, 1], [*mse, 1, 0, np.nan]) == pytest.approx(expected)


@pytest.mark.parametrize("diameter", [[], [1], [2, 2], [1, 0]])
def test_slope_needs_two_diameters(diameter):
    assert np.isnan(slope(diameter, np.ones(len(diameter))))

"""The recommended level on tables written from the theory, and on degenerate ones."""

import numpy as np
import pytest

from dspherelets.geometry.choices.scale import choose_scale


def choose(mse, diameter, *, held_out=True, n_rows=10**7, pieces=None):
    mse = np.array(mse, dtype=float)
    return choose_scale(
        train_mse=mse,
        test_mse=mse if held_out else mse * np.nan,
        diameter=np.array(diameter, dtype=float),
        pieces=2 ** np.arange(len(mse)) if pieces is None else np.array(pieces),
        n_rows=n_rows,
        manifold_dim=1,
        n_features=2,
    )


def noisy_curve(noise, levels):
    """Curvature's error falls as α⁶, and the noise's stays until cells are no wider than it."""
    diameter = 0.5 ** np.arange(levels)
    return 0.01 * diameter**6 + np.minimum(noise**2, diameter**2 / 24), diameter


@pytest.mark.parametrize("held_out", [True, False])
def test_stops_where_curvature_falls_below_the_noise(held_out):
    # Curvature adds 4% to the noise's variance at level 3, and 0.06% at level 4.
    level, noise, reached = choose(*noisy_curve(1e-3, 13), held_out=held_out)
    assert (level, reached) == (4, True)
    assert noise == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(("noise", "levels"), [(0, 13), (1e-3, 3), (1e-3, 1)])
def test_a_tree_that_ends_above_the_noise_gives_its_last_level(noise, levels):
    scale = choose(*noisy_curve(noise, levels))
    assert (scale.level, scale.reached_noise) == (levels - 1, False)
    assert np.isnan(scale.noise)


def test_levels_that_add_no_pieces_are_no_sign_of_noise():
    scale = choose([1e-2, 1e-4, 1e-4, 1e-4], [1, 0.5, 0.5, 0.5], pieces=[1, 2, 2, 2])
    assert (scale.level, scale.reached_noise) == (3, False)


def test_cells_that_are_thick_at_every_level_show_no_manifold():
    diameter = 0.7 ** np.arange(8)
    assert choose(diameter**2 / 20, diameter)[::2] == (7, False)


@pytest.mark.parametrize(
    ("mse", "diameter", "level"),
    [([0], [0], 0), ([1e-31, 1e-32, 1e-33], [2, 1, 0.5], 0), ([0.1, 0, 0], [2, 0, 0], 1)],
)
def test_an_exact_fit_is_taken_at_once(mse, diameter, level):
    assert choose(mse, diameter) == (level, 0, True)


def test_pieces_that_pass_through_their_few_rows_are_not_exact():
    assert choose([0.1, 0], [2, 1], held_out=False, n_rows=6)[::2] == (1, False)

"""The recommended level and cut on trees written from the theory, and on degenerate ones."""

import numpy as np
import pytest

from dspherelets.geometry.choices.residuals import NodeErrors
from dspherelets.geometry.choices.scale import recommend

ROWS = 2**24


def layout(depth):
    """Return the parent and the level of each node of a full binary tree."""
    node = np.arange(2 ** (depth + 1) - 1)
    return (node - 1) // 2, np.log2(node + 1).astype(int)


def tree(mse, along, *, rows=ROWS, held_out=True, max_depth=None):
    """Describe a curve in the plane by each node's variance across its piece and along it."""
    mse, along = np.array(mse, dtype=float), np.array(along, dtype=float)
    depth = int(np.log2(len(mse)))
    parent, level = layout(depth)
    count = rows // 2**level
    return NodeErrors(
        parent=parent,
        level=level,
        rows=count,
        weight=1.0 * count,
        test_weight=count / 9 * held_out,
        train_mse=mse,
        test_mse=mse if held_out else mse * np.nan,
        variance=mse + along,
        spectrum=np.column_stack([along, mse]),
        curvature=np.zeros(len(mse)),
        manifold_dim=1,
        n_features=2,
        max_depth=depth if max_depth is None else max_depth,
        min_samples_leaf=10,
    )


def noisy_curve(noise, depth, bend=0.01, **keywords):
    """Misfit falls as α⁶, and the noise stays until cells are no wider than it."""
    length = 0.5 ** layout(depth)[1]
    along = np.maximum(length**2 / 12, noise * length / 2)
    return tree(bend * length**6 + np.minimum(noise**2, along / 4), along, **keywords)


@pytest.mark.parametrize("held_out", [True, False])
def test_stops_where_misfit_falls_below_the_noise(held_out):
    # Misfit adds 4% to the noise's variance at level 3, and 0.06% at level 4.
    nodes = noisy_curve(1e-3, 12, held_out=held_out)
    level, noise, verdict, cut, *_ = recommend(nodes)
    assert (level, verdict) == (4, "noise-reached")
    assert noise == pytest.approx(1e-3, rel=0.01)
    assert nodes.level[cut].tolist() == [4] * 16


def test_the_cut_is_finer_only_where_the_curve_bends_more():
    _, level = layout(12)
    second_half = np.arange(len(level)) + 1 >= 1.5 * 2**level
    nodes = noisy_curve(1e-3, 12, bend=np.where(second_half, 0.01, 0.01 * 4**6))
    found = recommend(nodes)
    assert found.level == 6
    assert nodes.level[found.cut[second_half[found.cut]]].tolist() == [4] * 8
    assert nodes.level[found.cut[~second_half[found.cut]]].tolist() == [6] * 32


@pytest.mark.parametrize(("noise", "depth"), [(0, 5), (1e-3, 2), (1e-3, 0)])
def test_a_tree_that_ends_above_the_noise_is_too_shallow(noise, depth):
    found = recommend(noisy_curve(noise, depth))
    assert (found.level, found.verdict) == (depth, "too-shallow")
    assert np.isnan(found.noise)


def test_a_tree_that_its_rows_end_has_too_few():
    found = recommend(noisy_curve(0, 5, rows=500, max_depth=20))
    assert (found.level, found.verdict) == (5, "too-few-rows")


def test_cells_that_thicken_steadily_show_misfit_and_not_noise():
    # Terrain: thinnest at the root, and 37 times as thick at the leaves.
    level = layout(10)[1]
    along = 0.25**level
    found = recommend(tree(1e-4 * along * 1.435**level, along))
    assert (found.level, found.verdict) == (10, "too-shallow")
    assert np.isnan(found.noise)


def test_cells_that_are_thick_at_every_level_show_no_manifold():
    along = 0.6 ** layout(7)[1]
    found = recommend(tree(along / 3, along))
    assert (found.level, found.verdict, found.cut.tolist()) == (0, "no-manifold", [0])
    assert np.isnan(found.noise)


@pytest.mark.parametrize(
    ("mse", "along", "level"),
    [([0], [0], 0), ([1e-31, 1e-32, 1e-32], [1, 0.25, 0.25], 0), ([0.1, 0, 0], [1, 0, 0], 1)],
)
def test_an_exact_fit_is_taken_at_once(mse, along, level):
    assert recommend(tree(mse, along))[:3] == (level, 0, "exact")


def test_pieces_that_pass_through_their_few_rows_are_not_exact():
    found = recommend(tree([0.1, 0, 0], [1, 0.2, 0.2], rows=6, held_out=False))
    assert (found.level, found.verdict) == (0, "too-few-rows")

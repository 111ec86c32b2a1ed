"""The search for a level in trees of very uneven depth, such as those of a region."""

import numpy as np
import pytest

from dspherelets.geometry.density.distribution import Density
from dspherelets.geometry.density.levels import Levels, part_of
from dspherelets.geometry.density.samples import grow, moments_of, serial
from dspherelets.geometry.tree.routing import Tree

NOISE = 0.01
BEST = -np.log(NOISE) - np.log(2 * np.pi * np.e) / 2  # the mean log density of the noise alone


def wave(n, seed, length=1.0):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, length, n)
    return np.column_stack([t, 0.2 * np.sin(20 * t) + rng.normal(0, NOISE, n)])


def density_of(tree, X, held_out, sample):
    slot = np.searchsorted(tree.leaves(), tree.route(X))
    moments = moments_of(X, slot, len(tree.leaves()), 0, np.ones(len(X)))
    return Density(tree, moments, 1, held_out, sample)


def lopsided(branch, above, below):
    """Cut off `above` coarse leaves before a branch, and split its last leaf `below` times more."""
    chain = np.repeat(np.r_[0, 1 + 2 * np.arange(above - 1)], 2)
    top = 2 * above - 1
    own = np.where(branch.parent[1:] > 0, branch.parent[1:] + top + 1, top)
    last = len(chain) + len(own)
    parent = np.r_[-1, chain, own, np.repeat(last + 2 * np.arange(below), 2)]
    normal, threshold = np.tile([1.0, 0.0], (len(parent), 1)), np.full(len(parent), np.inf)
    threshold[chain[::2]] = np.arange(above, 0, -1)
    place = np.r_[top, top + 1 + np.arange(1, len(branch.parent))]
    normal[place], threshold[place] = branch.normal, branch.threshold
    threshold[last + 2 * np.arange(below)] = -1.0
    return Tree.of_hyperplanes(parent, normal, threshold)


@pytest.mark.parametrize("held_out", [1000, 0], ids=["held-out rows", "folds"])
def test_a_branch_among_coarse_leaves_gets_the_level_of_its_own_cells(held_out):
    own, others = wave(4000, 0), wave(40_000, 1, 6.0) + np.array([1, 0])
    branch = grow(own, 10, 4, serial)[0]
    alone = density_of(branch, own, wave(held_out, 2), own[:2000])
    tree = lopsided(branch, 6, 8)
    among = density_of(tree, np.vstack([own, others]), wave(held_out, 2), own[:2000])
    fresh, sizes = wave(2000, 3), [len(each.mixture.parent) for each in (alone, among)]
    assert sizes[1] == sizes[0] + 12 < len(branch.parent)
    found = among.mixture.log_density(fresh).mean() + np.log(11)
    assert found == pytest.approx(alone.mixture.log_density(fresh).mean(), abs=0.02)
    assert found == pytest.approx(BEST, abs=0.2)


def test_a_part_holds_its_rows_in_their_own_leaves():
    X, tested = wave(8000, 0), wave(2000, 1)
    cells = density_of(grow(X, 10, 4, serial)[0], X, tested, X).cells
    part, inside = part_of(cells, Levels.of(cells, X), tested, 200)
    assert 200 <= inside.sum() < 260
    assert len(part.rows) < 0.3 * len(cells.rows)
    assert part.rows[part.tree.leaves()].sum() == len(X)
    here, there = (each.mean[each.tree.route(tested[inside])] for each in (part, cells))
    assert np.array_equal(here, there)

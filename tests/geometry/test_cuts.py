"""Cuts against a search through every cut of small trees."""

from itertools import chain, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dspherelets.geometry.pieces.rates import covering_numbers
from dspherelets.geometry.tree import cuts

SEEDS = range(60)


def random_tree(seed):
    """Return parent, level and loss, with only children, early leaves, ties and bad splits."""
    rng = np.random.default_rng(seed)
    parent, level, node = [-1], [0], 0
    while node < len(parent) < 22:
        children = rng.choice([0, 1, 2, 2, 2, 3])
        parent += [node] * children
        level += [level[node] + 1] * children
        node += 1
    level = np.array(level)
    loss = rng.uniform(0, 64, len(level)) / 2.5**level
    return np.array(parent), level, loss.round() if seed % 2 else loss


def binary_tree(depth):
    nodes = np.arange(2 ** (depth + 1) - 1)
    level = np.log2(nodes + 1).astype(int)
    loss = np.random.default_rng(0).lognormal(0, 1, len(nodes)) / 8.0**level
    return (nodes - 1) // 2, level, loss


def all_cuts(parent, node=0):
    below = [all_cuts(parent, child) for child in np.flatnonzero(parent == node)]
    return [[node], *(sorted(chain(*parts)) for parts in product(*below) if parts)]


def path(parent, node):
    return [*path(parent, parent[node]), node] if node >= 0 else []


def paths(parent):
    return [path(parent, node) for node in range(len(parent)) if node not in parent]


def least_loss(parent, loss, pieces):
    return min(loss[cut].sum() for cut in all_cuts(parent) if len(cut) <= pieces)


def test_a_level_keeps_the_leaves_above_it():
    for parent, level, _ in map(random_tree, SEEDS):
        for depth in range(level.max() + 2):
            expected = {nodes[: depth + 1][-1] for nodes in paths(parent)}
            assert_array_equal(cuts.by_level(parent, level, depth), sorted(expected))


def test_a_tolerance_stops_at_the_first_node_within_it():
    for parent, _, mse in map(random_tree, SEEDS):
        for tolerance in mse:
            stops = {next((v for v in p if mse[v] <= tolerance), p[-1]) for p in paths(parent)}
            assert_array_equal(cuts.by_tolerance(parent, mse, tolerance), sorted(stops))


def test_covering_names_the_ancestor_in_the_cut():
    for parent, level, _ in map(random_tree, SEEDS):
        for cut in all_cuts(parent)[::7]:
            found = [set(path(parent, node)) & set(cut) for node in range(len(parent))]
            expected = [max(ancestor, default=-1) for ancestor in found]
            assert_array_equal(cuts.covering(parent, level, np.array(cut)), expected)


def test_a_number_of_pieces_matches_brute_force():
    for parent, _, loss in map(random_tree, SEEDS):
        for pieces in range(1, len(paths(parent)) + 2):
            cut = cuts.by_pieces(parent, loss, pieces)
            assert len(cut) <= pieces
            assert cut.tolist() in all_cuts(parent)
            assert_allclose(loss[cut].sum(), least_loss(parent, loss, pieces))


def test_the_pruning_curve_is_the_lower_hull_of_all_cuts():
    for parent, _, loss in map(random_tree, SEEDS):
        pieces, curve = cuts.pruning_curve(parent, loss)
        assert pieces[0] == 1
        assert (np.diff(pieces) > 0).all()
        assert (np.diff(curve) < 0).all()
        assert (np.diff(np.diff(curve) / np.diff(pieces)) > -1e-9).all()
        assert_allclose(curve, [least_loss(parent, loss, k) for k in pieces], atol=1e-12)
        for cut in all_cuts(parent):
            assert loss[cut].sum() >= np.interp(len(cut), pieces, curve) - 1e-9


def test_the_pruning_curve_keeps_losses_far_below_the_roots():
    loss = np.array([1.0, 1e-20, 2e-20])
    assert_allclose(cuts.pruning_curve(np.array([-1, 0, 0]), loss)[1], [1, 3e-20])


def test_beyond_the_exact_limit_a_cut_is_no_worse_than_the_hull_or_a_level(monkeypatch):
    monkeypatch.setattr(cuts, "EXACT_PIECES", 0)
    for parent, level, loss in map(random_tree, SEEDS):
        levels = [cuts.by_level(parent, level, depth) for depth in range(level.max() + 1)]
        rivals = [(len(cut), loss[cut].sum()) for cut in levels]
        for pieces, rival in [*rivals, *zip(*cuts.pruning_curve(parent, loss), strict=True)]:
            cut = cuts.by_pieces(parent, loss, pieces)
            assert len(cut) <= pieces
            assert cut.tolist() in all_cuts(parent)
            assert loss[cut].sum() <= rival + 1e-9


@pytest.mark.parametrize("near", [100, cuts.EXACT_PIECES - 10, cuts.EXACT_PIECES + 10])
def test_the_search_and_the_hull_agree_on_a_large_tree(near):
    parent, _, loss = binary_tree(13)
    pieces, curve = cuts.pruning_curve(parent, loss)
    at = np.searchsorted(pieces, near)
    assert_allclose(loss[cuts.by_pieces(parent, loss, pieces[at])].sum(), curve[at])


def test_covering_numbers_match_brute_force():
    for parent, _, distance in map(random_tree, SEEDS):
        epsilons = np.append(distance, [0, 100])
        options = [(len(cut), distance[cut].max()) for cut in all_cuts(parent)]
        expected = [min((k for k, far in options if far <= e), default=np.inf) for e in epsilons]
        assert_array_equal(covering_numbers(parent, distance, epsilons), expected)

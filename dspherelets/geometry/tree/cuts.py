"""Cuts: sets of nodes that cover every row once, chosen from stored errors with no refit.

A tree is its array `parent`: -1 for the root 0, numbered breadth first, with each node's
children consecutive. A cut is a sorted array of node ids. `loss` is each node's summed squared
training error, which a split may raise.
"""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.kernels.jit import kernel
from dspherelets.geometry.tree.walks import along_paths, count_children, level_slices

#: The most pieces for which `by_pieces` searches all cuts. The search costs nodes × pieces.
EXACT_PIECES = 4096


def by_level(parent: Ints, node_level: Ints, level: int) -> Ints:
    """Return the nodes of a level, with the leaves above it."""
    return _frontier(parent, node_level < level)


def by_tolerance(parent: Ints, mse: Array, tolerance: float) -> Ints:
    """Return the cut that splitting from the root gives, while a node's MSE is above tolerance."""
    return _frontier(parent, mse > tolerance)


def by_pieces(parent: Ints, loss: Floats, pieces: int) -> Ints:
    """Return the cut with the least loss among those with at most `pieces` nodes.

    Above `EXACT_PIECES` only the levels and the cuts along the pruning hull are compared.
    """
    if pieces <= EXACT_PIECES:
        return _frontier(parent, _best_splits(parent, loss, pieces))
    growth = _grow(parent, loss)
    affordable = np.searchsorted(growth.pieces, pieces, side="right")
    nodes = np.arange(len(parent))
    splits = [np.isin(nodes, growth.order[: np.argmin(growth.loss[:affordable])])]
    splits += [nodes < level.start for level in level_slices(parent)]
    cuts = (_frontier(parent, split) for split in splits)
    return min((cut for cut in cuts if len(cut) <= pieces), key=lambda cut: loss[cut].sum())


def pruning_curve(parent: Ints, loss: Floats) -> tuple[Ints, Floats]:
    """Return pieces and loss along the lower convex hull of all cuts, from one piece upwards.

    Each point is the least loss for its number of pieces, and the last is the least of all.
    """
    growth = _grow(parent, loss)
    return growth.pieces[growth.on_hull], growth.loss[growth.on_hull]


def split_prices(parent: Ints, loss: Floats) -> Floats:
    """Return the price of a piece below which the best cut splits each node. A leaf's is -inf."""
    gain = loss - np.bincount(parent[1:], loss[1:], len(parent))
    return along_paths(parent, _prices(parent, gain, count_children(parent)), np.fmin)


def covering(parent: Ints, node_level: Ints, cut: Ints) -> Ints:
    """Return each node's ancestor in the cut: itself if it is in the cut, and -1 above it."""
    cover = np.full(len(parent), -1, dtype=np.int64)
    cover[cut] = cut
    return along_paths(parent, cover, np.fmax)


def _frontier(parent: Ints, split: Array) -> Ints:
    """Return the nodes where a descent from the root stops, if it passes those marked `split`."""
    passed = along_paths(parent, split & (count_children(parent) > 0), np.logical_and)
    reached = np.append(True, passed[parent[1:]])
    return np.flatnonzero(reached & ~passed)


class _Growth(NamedTuple):
    """The splits worth making, best first. Entry i of the rest describes the first i splits."""

    order: Ints
    pieces: Ints
    loss: Floats
    on_hull: Array


def _grow(parent: Ints, loss: Floats) -> _Growth:
    """Order the splits as weakest-link pruning (Breiman and others, 1984) does, in reverse."""
    children = count_children(parent)
    gain = loss - np.bincount(parent[1:], loss[1:], len(parent))
    own_price = _prices(parent, gain, children)
    price = along_paths(parent, own_price, np.fmin)
    # A split that pays only together with later ones forms a group with them.
    starts_group = np.append(True, own_price[1:] < price[parent[1:]])
    group = along_paths(parent, np.arange(len(parent)) * starts_group, np.fmax)
    order = np.flatnonzero(price > 0)
    order = order[np.lexsort((group[order], -price[order]))]
    pieces = np.cumsum(np.append(1, children[order] - 1))
    # Summed from the fine end, since the root's loss can be 1e16 times the last one.
    least = loss[_frontier(parent, price > 0)].sum()
    losses = np.cumsum(np.append(least, gain[order][::-1]))[::-1]
    on_hull = np.diff(group[order], prepend=-1, append=-1) != 0
    on_hull[0] = not np.isposinf(price[0])  # An only child that fits better replaces the root.
    return _Growth(order, pieces, losses, on_hull)


def _prices(parent: Ints, gain: Floats, children: Ints) -> Floats:
    """Return the most loss saved per added piece by splitting a node and any nodes below it."""
    price, lists = np.full(len(parent), -np.inf), np.full((2, len(parent) + 1), -1)
    _claim(parent, children, gain.copy(), children.astype(float) - 1, price, *lists)
    return price


@kernel
def _claim(
    parent: Ints,
    children: Ints,
    gain: Floats,
    added: Floats,
    price: Floats,
    best: Ints,
    later: Ints,
) -> None:
    """From the leaves up, join each split with the groups of splits below it that raise its price.

    A group goes by its first node. Those below a node that nothing has claimed form a list by
    falling price, which starts at best[node] and goes on through `later`.
    """
    for node in range(len(parent) - 1, -1, -1):
        if not children[node]:
            continue
        other = best[node]
        while True:
            free = np.inf if gain[node] > 0 else -np.inf  # An only child adds no piece.
            own = gain[node] / added[node] if added[node] else free
            price[node] = own if own > price[node] else price[node]
            if other < 0 or price[other] < price[node]:
                break
            gain[node], added[node] = gain[node] + gain[other], added[node] + added[other]
            other = later[other]
        # The two lists are merged behind the spare last place, which is also the root's parent.
        later[node], last, one, other = other, -1, node, best[parent[node]]
        while one >= 0 and other >= 0:
            if price[one] < price[other]:
                one, other = other, one
            later[last], last, one = one, one, later[one]
        later[last] = one if one >= 0 else other
        best[parent[node]] = later[-1]


def _best_splits(parent: Ints, loss: Floats, pieces: int) -> Array:
    """Mark the nodes that the best cut splits, by dynamic programming over all cuts."""
    first_child = np.searchsorted(parent, np.arange(len(parent)))
    first_child[count_children(parent) == 0] = -1
    has_next = np.append(parent[:-1] == parent[1:], False)
    start = _table_starts(first_child, has_next, pieces)
    return _search(first_child, has_next, start, np.asarray(loss, dtype=np.float64))


@kernel
def _table_starts(first_child: Ints, has_next: Array, pieces: int) -> Ints:
    """Lay out one table per node, with an entry for each budget that its run can spend.

    A node's run is the node and its later siblings, which makes every choice a two-way one.
    """
    n = len(first_child)
    budget, start = np.zeros(n, np.int64), np.zeros(n + 1, np.int64)
    for node in range(n - 1, -1, -1):
        own = budget[first_child[node]] if first_child[node] >= 0 else 1
        budget[node] = min(pieces, own + (budget[node + 1] if has_next[node] else 0))
    for node in range(n):
        start[node + 1] = start[node] + budget[node]
    return start


@kernel
def _search(first_child: Ints, has_next: Array, start: Ints, loss: Floats) -> Array:
    n = len(loss)
    least = np.full(start[n], np.inf)  # At start[node] + k: the run's loss with k + 1 pieces.
    spent = np.zeros(start[n], np.int16)  # The node's own share of them, less one.
    for node in range(n - 1, -1, -1):
        child, here, size = first_child[node], start[node], start[node + 1] - start[node]
        for own in range(start[child + 1] - start[child] if child >= 0 else 1):
            cost = min(loss[node], least[start[child] + own]) if child >= 0 else loss[node]
            if not has_next[node]:
                least[here + own], spent[here + own] = cost, own
                continue
            for rest in range(min(start[node + 2] - start[node + 1], size - own - 1)):
                total, at = cost + least[start[node + 1] + rest], here + own + rest + 1
                if total < least[at]:
                    least[at], spent[at] = total, own

    split, budget = np.zeros(n, np.bool_), np.full(n, -1)
    budget[0] = start[1] - 1
    for node in range(n):
        if budget[node] < 0:
            continue
        child, own = first_child[node], spent[start[node] + budget[node]]
        if has_next[node]:
            budget[node + 1] = budget[node] - own - 1
        if child >= 0 and least[start[child] + own] < loss[node]:
            split[node], budget[child] = True, own
    return split

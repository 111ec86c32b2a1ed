"""How often the rows of each cell are repeated, judged from a uniform sample.

Copies of a row add nothing to what is known of a surface, but make a piece look well founded.
"""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.walks import along_paths, over_subtrees

_MOST_COPIES = 256
# A node is judged by its own sample if two copies of each row would show this many pairs.
_PAIRS = 16
_ENOUGH_ROWS = 64


def count_copies(tree: Tree, rows: Ints, sample: Array) -> Floats:
    """Estimate how many times a row of each node stands among its training `rows`.

    The sample may cover only a part of the tree.
    """
    _, first, seen = np.unique(sample, axis=0, return_index=True, return_counts=True)
    if len(first) == len(sample):
        return np.ones(len(rows))
    leaf = tree.route(sample)

    def summed(values: Array) -> Floats:
        return over_subtrees(tree.parent, np.bincount(leaf[first], values, len(rows)))

    def nearest_with(enough: Array) -> Ints:
        return along_paths(tree.parent, np.arange(len(rows)) * enough, np.fmax)

    sampled, distinct = summed(seen), summed(np.ones(len(seen)))
    around = nearest_with(sampled >= _ENOUGH_ROWS)[leaf]
    share = min(float(np.median(sampled[around] / np.maximum(rows[around], 1))), 1.0)
    # One value that stands for thousands of missed returns says nothing of the other rows.
    usual = np.minimum(seen, 3 * np.median(seen))
    judge = nearest_with(distinct * share >= 2 * _PAIRS)
    copies = np.geomspace(1, _MOST_COPIES, 100)
    expected = copies * share / (1 - (1 - share) ** copies)  # of a row that is seen at all
    return np.asarray(np.interp(summed(usual)[judge] / distinct[judge], expected, copies))

"""The largest errors of an update's earlier rows, which are not read again.

A row is no further from the new piece than from the old one, plus the way between the two.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from dspherelets.arrays import Floats
from dspherelets.fitting.node_values import nodes_of
from dspherelets.fitting.stages import FittedTree
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.rows.features import read_only

#: How far a cell reaches along each axis, in standard deviations. An even one ends at 1.73.
_REACH = 2.5
_CORNERS = 16


def with_earlier_bounds(fitted: FittedTree, before: Nodes) -> FittedTree:
    """Raise each piece's largest error by as much as the piece has moved within its cell."""
    after, node = nodes_of(fitted), np.arange(len(before.tree.parent))
    moved = np.zeros_like(before.stats.max_error, float)
    for k, kind in enumerate(before.kinds):
        old, new = before.of_kind(kind), after.of_kind(kind)
        for probes in _outline(before):
            on_old = old.project(read_only(probes), node)[0]
            moved[:, k] = np.fmax(moved[:, k], new.project(read_only(on_old), node)[1])
    earlier = np.where(before.stats.rows[:, None] > 0, before.stats.max_error + moved, 0.0)
    largest = np.fmax(fitted.measured.max_error, earlier)
    return fitted._replace(measured=fitted.measured._replace(max_error=largest))


def _outline(nodes: Nodes) -> Iterator[Floats]:
    """Yield one point (nodes, p) of each cell at a time: its middle, its sides and its corners."""
    frames, q = nodes.frames, nodes.manifold_dim + 1
    reach = _REACH * np.sqrt(np.maximum(nodes.stats.spectrum[:, :q], 0))
    if 2**q <= _CORNERS:
        corners = np.array(list(product((-1, 1), repeat=q)))
    else:
        corners = np.random.default_rng(0).choice((-1, 1), (_CORNERS, q))
    for signs in np.vstack([np.zeros(q), np.eye(q), -np.eye(q), corners]):
        yield frames.mean + np.einsum("kq,kqp->kp", signs * reach, frames.basis)

"""Where branches start, and which nodes lie near one."""

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.branches.tables import Grafted
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.tree.cuts import by_tolerance, covering
from dspherelets.geometry.tree.routing import Tree
from dspherelets.geometry.tree.walks import along_paths

#: A cell is near a branch if its mean is within this many of its root-mean-square radii.
REACH = 4.0


def choose_roots(trunk: Nodes, most_rows: int) -> Ints:
    """Return the largest cells of at most `most_rows`, and any larger leaves, from left to right.

    Together they cover all rows, and neighbours in that order are neighbours in space.
    """
    parent = trunk.tree.parent
    roots = by_tolerance(parent, trunk.stats.rows.astype(float), most_rows)
    is_second = np.append(False, parent[1:] == parent[:-1])
    before = along_paths(parent, np.roll(trunk.stats.rows, 1) * is_second, np.add)
    return roots[np.argsort(before[roots], kind="stable")]


def branch_of_nodes(trunk: Tree, roots: Ints) -> Ints:
    """Return the branch that each of the trunk's nodes belongs to, and -1 above the roots."""
    branch = np.full(len(trunk.parent) + 1, -1)
    branch[roots] = np.arange(len(roots))
    return branch[covering(trunk.parent, trunk.level, roots)]


def path_to(trunk: Tree, node: int) -> Ints:
    """Return the nodes from the root down to this one."""
    path = [node]
    while path[-1] > 0:
        path.append(int(trunk.parent[path[-1]]))
    return np.array(path[::-1])


def remoteness(trunk: Tree, root: int, nodes: Grafted) -> Floats:
    """Return how far outside the cell of `root` each node lies, in units of its own radius.

    No node is nearer than its parent, and the ancestors of `root` are nearest of all.
    """
    path = path_to(trunk, root)
    above, mean = path[:-1], nodes.values["origin"]
    outward = np.where(trunk.parent[path[1:] - 1] == above, -1.0, 1.0)
    beyond = (trunk.normal[above] @ mean.T - trunk.threshold[above, None]) * outward[:, None]
    radius = np.maximum(nodes.values["diameter"] / 2, np.finfo(float).tiny ** 0.5)
    distance = beyond.max(axis=0, initial=0.0) / radius
    distance[np.isin(nodes.number, path)] = 0.0
    return along_paths(nodes.parent, distance, np.fmax)


def within_reach(nodes: Grafted, distance: Floats, own: Array, most: int) -> Ints:
    """Return the numbers of the `own` nodes and of about the `most` nearest others, as a tree."""
    others = np.sort(distance[~own])
    reach = min(REACH, others[most] if most < len(others) else np.inf)
    opened = along_paths(nodes.parent, own | (distance < reach), np.logical_and)
    return np.sort(nodes.number[np.append(True, opened[nodes.parent[1:]])])

"""The nodes of a tree with branches as one table, whose values are read when they are used."""

from functools import partial

import numpy as np

from dspherelets.arrays import Array, Variable
from dspherelets.engine.per_row import lazy_parts
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.choices.local_dimension import local_dimensions
from dspherelets.geometry.pieces.registry import families_for
from dspherelets.model.grafting import Grafter
from dspherelets.store.tables import Table


def all_nodes(of_trunk: Table, grafter: Grafter) -> Table:
    """Return the trunk's table with the branches' nodes after its own. `node` has no labels."""
    folder = grafter.fit.folder
    origins, sizes = {folder.name} if folder else set(), grafter.branches.sizes.tolist()
    table: dict[str, Variable] = {}
    for name, variable in of_trunk.items():
        if variable.dims[0] != "node":
            table[name] = variable
        elif name != "node":
            first = grafter.trunk.values.get(name, variable.values)
            values = lazy_parts(first, sizes, partial(_of_branch, grafter, name), origins)
            table[name] = variable._replace(values=values)
    return table


def _of_branch(grafter: Grafter, name: str, branch: int) -> Array:
    _, parent, values = grafter.below_trunk(branch)
    if name == "parent_node":
        return parent
    if name == "local_dim":
        rows = values["rows"] - values["test_rows"] + values.get("merged_rows", 0)
        return local_dimensions(values["spectrum"], values["diameter"] ** 2 / 4, rows)
    for family in families_for(grafter.fit.trunk.kinds):
        if name in family.derived:
            return family.derive(Frames(parent, values["origin"], values["basis"]), values)[name]
    return np.asarray(values[name])

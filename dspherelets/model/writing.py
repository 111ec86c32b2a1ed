"""The last pass of `fit`, `project` and `update`: write the per-row outputs, and count misses."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dspherelets.arrays import Ints
from dspherelets.engine.blocks import Rows
from dspherelets.engine.grouping import Grouped, group_by_branch, write_grouped
from dspherelets.engine.per_row import write_rows
from dspherelets.engine.scan import Scan
from dspherelets.model.answering import BranchingMaker, maker_for
from dspherelets.model.cuts import nodes_of
from dspherelets.model.outputs import in_double_precision
from dspherelets.model.row_output import OutputMaker, Outputs, Query
from dspherelets.notices import warn
from dspherelets.store.output import Output

#: The share of `max_error` that rounding a stored value may add.
_ROUNDING = 0.01


@dataclass(frozen=True)
class _CountingMisses:
    """Gives a block's outputs, and how many of its rows have no place or lie too far."""

    maker: OutputMaker
    max_error: float | None

    def __call__(self, rows: Rows) -> tuple[Mapping[str, Any], Ints]:
        block = self.maker.place(rows)
        far = 0 if self.max_error is None else np.sum(block.nearest[1] > self.max_error)
        return self.maker.make(block), np.array([np.sum(block.leaf < 0), far])


def _counting(maker: BranchingMaker, bound: float | None, branch: int) -> _CountingMisses:
    return _CountingMisses(maker.of_branch(branch), bound)


def _precise_enough(
    query: Query, bound: float, outputs: Outputs, dtype: Any
) -> tuple[Outputs, Any]:
    """Return the outputs and the rows' type, in float64 where rounding would break `bound`."""
    region, features = query.region, query.region.fit.features
    longest = _ROUNDING * bound / np.finfo(np.float32).eps
    # Coordinates are relative to their cell, but rows are relative to the origin.
    cells = region.nodes.stats.diameter[nodes_of(region, query.cut, query.kind)]
    if cells.max() > longest and "coordinates" in outputs:
        outputs = {**outputs, "coordinates": in_double_precision(outputs["coordinates"])}
    places = np.linalg.norm(region.nodes.frames.mean + features.offset / features.scale, axis=1)
    return outputs, np.float64 if places.max() + cells.max() > longest else dtype


def write_points(
    scan: Scan, output: Output, query: Query, outputs: Outputs, grouped: Grouped | None = None
) -> int:
    """Write the group `points`, and return how many rows could not be placed.

    Rows in any order would have each block read every branch, so they are `grouped` by branch.
    """
    fit, dtype = query.region.fit, scan.source.dtype
    bound = query.cut.or_default(fit.record.findings, query.kind).max_error
    if bound is not None:
        outputs, dtype = _precise_enough(query, bound, outputs, dtype)
    maker = maker_for(query, outputs, dtype)
    if isinstance(maker, BranchingMaker):
        due = fit.trunk.stats.rows[query.region.grafter.branches.roots]
        grouped = grouped or group_by_branch(scan, maker.locate, due)
        counts = write_grouped(grouped, output, partial(_counting, maker, bound), maker.columns)
    else:
        counts = write_rows(scan, output, _CountingMisses(maker, bound), maker.columns)
    unplaced, far = counts
    if far:
        total = scan.source.layout.n_rows
        warn(
            f"{far:,} of {total:,} rows lie further than `max_error` = {bound:g} from their piece."
        )
    return int(unplaced)

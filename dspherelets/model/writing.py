"""The last pass of `fit`, `project` and `update`: write the per-row outputs, and count misses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dspherelets.arrays import Ints
from dspherelets.engine.blocks import Rows
from dspherelets.engine.per_row import write_rows
from dspherelets.engine.scan import Scan
from dspherelets.model.row_output import OutputMaker, Outputs, Query
from dspherelets.notices import warn
from dspherelets.store.output import Output


@dataclass(frozen=True)
class _CountingMisses:
    """Gives a block's outputs, and how many of its rows have no place or lie too far."""

    maker: OutputMaker
    max_error: float | None

    def __call__(self, rows: Rows) -> tuple[Mapping[str, Any], Ints]:
        block = self.maker.place(rows)
        far = 0 if self.max_error is None else np.sum(block.nearest[1] > self.max_error)
        return self.maker.make(block), np.array([np.sum(block.leaf < 0), far])


def write_points(scan: Scan, output: Output, query: Query, outputs: Outputs) -> int:
    """Write the group `points`, and return how many rows could not be placed."""
    maker = OutputMaker(query, outputs, scan.source.dtype)
    bound = query.cut.or_default(query.region.fit.record.findings, query.kind).max_error
    unplaced, far = write_rows(scan, output, _CountingMisses(maker, bound), maker.columns)
    if far:
        total = scan.source.layout.n_rows
        warn(
            f"{far:,} of {total:,} rows lie further than `max_error` = {bound:g} from their piece."
        )
    return int(unplaced)

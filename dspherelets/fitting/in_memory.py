"""Fit a tree to rows that one task has at hand."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dspherelets.arrays import Spread
from dspherelets.fitting.passes import Summing
from dspherelets.fitting.stages import FittedTree, Passes, Start, fit_trees
from dspherelets.geometry.pieces.family import Family, GroupedRows
from dspherelets.store.checkpoints import Checkpoints


def fit_blocks(
    start: Start,
    blocks: Callable[[], Iterable[GroupedRows]],
    families: Sequence[Family],
    batches: int,
    spread: Spread,
) -> FittedTree:
    """Fit a tree to the rows that `blocks` gives, once for each pass."""

    def run(_: str, by_tree: Sequence[Sequence[Summing]]) -> list[list[Any]]:
        [parts] = by_tree
        sums = [part.start() for part in parts]
        for rows in blocks():
            for part, own in zip(parts, sums, strict=True):
                part.add(own, rows)
        return [sums]

    return fit_trees(Passes(run, batches, Checkpoints(), spread), [start], families)[0]

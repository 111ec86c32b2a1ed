"""What a whole tree's tables and cuts need to know of its branches, as sums over them."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.geometry.pieces.levels import LevelSums
from dspherelets.geometry.tree.cuts import split_prices
from dspherelets.geometry.tree.walks import count_children

# Splits are ranked by the error that they save for each added piece, in steps of a factor 2^(1/16).
_RANKS_PER_OCTAVE, RANKS = 16, 16 * 80


class Hull(NamedTuple):
    """The cuts that make the splits of rank 0, 1, 2 and so on. The last rank is never made."""

    added: Ints  # (RANKS + 1, kind) the pieces that the splits of each rank add
    saved: Floats  # (RANKS + 1, kind) the loss that they save
    least: Floats  # (kind,) the loss once all are made

    def cuts(self, roots: int) -> tuple[Ints, Floats]:
        """Return the pieces and the loss (RANKS, kind) of the cut that ends with each rank."""
        # Summed from the fine end, since the first loss can be 1e16 times the last.
        later = np.cumsum(self.saved[:0:-1], axis=0)[::-1]
        return roots + np.cumsum(self.added[:-1], axis=0), self.least + later


class Totals(NamedTuple):
    """A summary of some branches."""

    levels: LevelSums  # of the nodes below the trunk
    risk: Floats  # (levels, kind) the summed distance from noise-free rows, in branches that grew
    hull: Hull
    least_mse: Floats  # (kind,) the lowest `tolerance` that a cut can meet
    least_max_error: Floats

    def merge(self, other: "Totals") -> "Totals":
        """Return the summary of both."""
        return Totals(
            self.levels.merge(other.levels),
            self.risk + other.risk,
            Hull._make(map(np.add, self.hull, other.hull)),
            np.maximum(self.least_mse, other.least_mse),
            np.maximum(self.least_max_error, other.least_max_error),
        )


def rank_splits(parent: Ints, loss: Floats, whole_loss: Floats) -> tuple[Array, Hull]:
    """Rank a branch's splits (nodes, kind), given its losses and those of the whole tree's root."""
    children, ranks, hulls = count_children(parent), [], []
    for own, whole in zip(np.ascontiguousarray(loss.T), whole_loss, strict=True):
        price = split_prices(parent, own)
        pays = price > 0
        rank = np.full(len(own), RANKS, np.int16)
        octaves = np.log2(whole + np.finfo(float).tiny) - np.log2(price[pays])
        rank[pays] = np.clip(np.ceil(_RANKS_PER_OCTAVE * octaves), 0, RANKS - 1)
        saved = own - np.bincount(parent[1:], own[1:], len(own))
        ends = np.append(True, pays[parent[1:]]) & ~pays
        added = np.bincount(rank[pays], children[pays] - 1, RANKS + 1).astype(np.int64)
        hulls.append((added, np.bincount(rank[pays], saved[pays], RANKS + 1), own[ends].sum()))
        ranks.append(rank)
    by_kind = (np.stack(field, axis=-1) for field in zip(*hulls, strict=True))
    return np.column_stack(ranks), Hull._make(by_kind)

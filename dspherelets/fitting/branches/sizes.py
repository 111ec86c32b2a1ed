"""How large branches are. That follows from the settings and the input's shape alone."""

import math
from typing import NamedTuple

from dspherelets.engine.grouping import RUN_BYTES
from dspherelets.fitting.settings import Settings
from dspherelets.fitting.survey import held_sample_size, shown_sample_size

#: A branch has at most this many rows and values, unless it is one leaf of the trunk.
BRANCH_ROWS, _BRANCH_VALUES = 2**18, 2**22
# Even such a leaf is grown on no more values than this. All its rows are then fitted in blocks.
_MOST_VALUES = 2**24
#: By default a stored model is at most this many times the decoded input, or else this large.
_TIMES_INPUT, _SMALL_MODEL_BYTES = 2.5, 256 * 10**6
# With leaves of at least m rows, the average one has about this many times m.
_USUAL_FILL = 1.35


def branch_rows(n_features: int) -> int:
    """Return the most rows of a branch that is more than one leaf of the trunk."""
    return max(min(BRANCH_ROWS, _BRANCH_VALUES // n_features), 1)


class BranchSizes(NamedTuple):
    """The limits that each branch keeps to."""

    grown_on: int  # the most rows that a branch's tree is grown on
    smallest: int  # the fewest of those in a leaf
    nodes_per_row: float
    node_bytes: int  # as stored
    shown: int  # the training rows that it keeps
    held: int  # the held-out rows that it keeps

    @classmethod
    def of(
        cls,
        settings: Settings,
        shape: tuple[int, int, int],
        rank: int,
        leaf: int,
        heaviest: int,
        input_bytes: int,
        trunk_bytes: int,
    ) -> "BranchSizes":
        """Return the sizes for (n, p, d), where trunk leaves have up to the `heaviest` rows."""
        (n, p, d), usual = shape, branch_rows(shape[1])
        shown = min(shown_sample_size(p), max(usual // 32, 256))
        held = min(held_sample_size(n, p), max(usual // 8, 256))
        grown_on = max(min(heaviest, _MOST_VALUES // p), usual)
        node_bytes, per_row = _node_bytes(settings, d, p, rank or p), 2 / leaf
        if settings.max_depth is None and settings.min_samples_leaf is None:
            # Branches are half full at worst, and a row's position and weight take 8 bytes.
            kept = (shown + held) * (input_bytes / n + 8) * (1 + 2 * n / usual)
            whole = max(_TIMES_INPUT * input_bytes, _SMALL_MODEL_BYTES)
            per_row = min(per_row, max(whole - trunk_bytes - kept, 0) / node_bytes / n)
        smallest = max(leaf, int(1 / per_row)) if per_row else n
        return cls(grown_on, smallest, per_row, node_bytes, shown, held)

    def most_nodes(self, rows: int) -> int:
        """Return the most nodes below the trunk in a branch of so many rows."""
        grown = min(rows, self.grown_on) // self.smallest
        return 2 * min(int(self.nodes_per_row * rows / 2), grown)

    def stored_bytes(self, rows: int) -> int:
        """Return about the size of all branches, if they grow until the rows run out."""
        return (
            int(min(self.nodes_per_row, 2 / (_USUAL_FILL * self.smallest)) * rows) * self.node_bytes
        )

    def task_bytes(self, n_rows: int, n_features: int, value_bytes: int, batches: int) -> int:
        """Return the memory of a task that fits branches."""
        rows, row_bytes = min(self.grown_on, n_rows), n_features * value_bytes
        run = min(2 * RUN_BYTES, n_rows * (row_bytes + 20) // 8)
        node = 9 * self.node_bytes + 150 * batches
        return run + rows * (4 * row_bytes + 80) + self.most_nodes(rows) * node


def _node_bytes(settings: Settings, d: int, p: int, axes: int) -> int:
    """A number that is rounded to single precision takes 4 bytes. Places and splits are exact."""
    numbers = 3 * p + axes * (p + 1) + 11
    for family in settings.families:
        further = family.further_axes(d, p)
        # The plane's own numbers are all alike, and compress to nothing.
        pieces = max(len(family.kinds) - 1, 1) * (2 * d + 3) + further * p
        pieces += (further + 1) * d * d * (family.coefficients(d) > d + 2)
        numbers += pieces + 3 * len(family.kinds) + math.prod(family.sums_shape(d, p))
    return 4 * numbers

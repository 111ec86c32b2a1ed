"""The parts of a fit. One that an older release did not keep is None."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from dspherelets.arrays import Array, Floats, Ints
from dspherelets.exceptions import StoreError
from dspherelets.geometry.branches.tables import NodeTable
from dspherelets.geometry.branches.totals import Totals
from dspherelets.geometry.cells.moments import LeafMoments
from dspherelets.geometry.choices.strays import Fence
from dspherelets.geometry.density.filler import Fillers
from dspherelets.geometry.pieces.nodes import Nodes
from dspherelets.geometry.pieces.scores import ErrorSums
from dspherelets.geometry.rows.features import Features
from dspherelets.store.fits.record import Record
from dspherelets.store.folder import Folder


class LevelErrors(NamedTuple):
    """The errors of each level's cut."""

    kinds: list[str]
    pieces: Ints
    diameter: Floats
    train_mse: Floats  # (levels, kind), like the next four
    test_mse: Floats
    test_mse_se: Floats
    max_error: Floats
    parameters: Ints
    fits_noise: Array
    frame_train_mse: Floats | None = None  # of the plane of dimension d + 1
    frame_test_mse: Floats | None = None
    gain: Floats | None = None  # (levels, kind)
    gain_se: Floats | None = None

    @property
    def depth(self) -> int:
        """The last level."""
        return len(self.pieces) - 1


class Curve(NamedTuple):
    """The least training error for a number of pieces, and NaN off a kind's pruning hull."""

    pieces: Ints
    train_mse: Floats  # (pieces, kind)


class KeptRows(NamedTuple):
    """Uniformly drawn rows, in fitted coordinates."""

    position: Ints  # among the last input's rows, or -1 for a row of an earlier one
    observed: Array
    weight: Floats


class Signature(NamedTuple):
    """What an input is recognised by: a few of its rows, and the hashes of many, its traces."""

    position: Ints  # (rows,)
    observed: Array  # (rows, p) in fitted coordinates
    trace_position: Ints  # (traces,)
    trace_hash: Array


class FamilySums(NamedTuple):
    """What one family's pieces and their errors were worked out from, by node."""

    fitting: Floats
    errors: ErrorSums


class Branch(NamedTuple):
    """The nodes below one root's part of the trunk, numbered as if it were the first branch."""

    nodes: NodeTable
    sample: KeptRows  # of this branch's rows
    held_out: KeptRows


class Pages(Protocol):
    """Gives branches one at a time, from memory or from a store."""

    @property
    def room(self) -> Sequence[int]:
        """The most nodes, training rows and held-out rows that a branch may keep."""

    def __getitem__(self, number: int) -> Branch: ...
    def nodes(self, number: int) -> NodeTable: ...


class Forks(NamedTuple):
    """The trunk's leaves that have children in a branch, and their splits."""

    node: Ints
    normal: Floats
    threshold: Floats


@dataclass(frozen=True, eq=False)
class Branches:
    """What is in memory of the tree below the trunk."""

    roots: Ints  # the node of the trunk that each branch starts from
    sizes: Ints  # each branch's nodes below the trunk
    forks: Forks
    totals: Totals
    pages: Pages

    @cached_property
    def starts(self) -> Ints:
        """How many nodes the branches before each have, and then how many all have."""
        return np.append(0, np.cumsum(self.sizes))


@dataclass(frozen=True, eq=False)
class Fit:
    """All of a fit but its per-row outputs."""

    record: Record
    feature_names: list[str]
    features: Features
    trunk: Nodes
    errors: LevelErrors
    curve: Curve
    sample: KeptRows  # training rows, with their gaps filled
    held_out: KeptRows | None = None  # with their gaps
    dropped: KeptRows | None = None  # rows that were left out for their gaps, if any were
    fence: Fence | None = None
    moments: LeafMoments | None = None
    tested_moments: LeafMoments | None = None  # without held-out blocks, if `moments` has them
    sums: Mapping[str, FamilySums] | None = None  # by each family's last kind
    fillers: Fillers | None = None
    signatures: Mapping[int, Signature] | None = None  # by input, after an update
    branches: Branches | None = None  # if the tree goes on below the trunk
    folder: Folder | None = None

    @cached_property
    def digest(self) -> str:
        """Tells one model from another, with or without a store."""
        parts = self.trunk.frames.mean, self.trunk.stats.rows, self.trunk.stats.train_mse
        below = [self.errors.train_mse] if self.branches else []
        return hashlib.sha256(b"".join(part.tobytes() for part in (*parts, *below))).hexdigest()[
            :32
        ]

    @property
    def node_bytes(self) -> int:
        """About the size of one node in memory, with its covariance."""
        p = len(self.features.scale)
        axes = self.moments.factor.shape[1] or p if self.moments else 0
        return 8 * (axes + 3) * p + 40 * self.trunk.frames.basis.shape[1] ** 2 + 200

    @property
    def branch_bytes(self) -> int:
        """About the stored size of all branches."""
        return int(self.branches.starts[-1]) * self.node_bytes // 2 if self.branches else 0

    def lacks(self, purpose: str) -> StoreError:
        """Return the error for a part that is None."""
        return StoreError(
            f"This model was fitted by dspherelets {self.record.release}, "
            f"which did not keep what {purpose} needs. Fit it again."
        )

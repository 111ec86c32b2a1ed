"""The three passes of sums over grouped rows: moments, curvature and errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.engine.blocks import Rows
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.moments import Anchors, Moments, add_moments
from dspherelets.geometry.cells.paths import new_path
from dspherelets.geometry.kernels.groups import LEFT_OUT, Groups, group_rows
from dspherelets.geometry.pieces.curvature import add_curvature
from dspherelets.geometry.pieces.measure import ErrorSums, add_errors
from dspherelets.geometry.pieces.spheres import Pieces, polynomial_of
from dspherelets.geometry.rows.features import Features, complete_rows, read_only
from dspherelets.geometry.rows.holdout import Holdout
from dspherelets.geometry.tree.routing import Tree


@dataclass(frozen=True)
class Grouper:
    """Indexes a block for the passes below: its rows by leaf and role."""

    tree: Tree
    features: Features
    holdout: Holdout
    has_gaps: bool

    def __call__(self, rows: Rows) -> Groups:
        X = self.features.prepare(rows.values)
        role = self.holdout.roles(rows.positions)
        if self.has_gaps:
            role[~complete_rows(X)] = LEFT_OUT
        if rows.weights is not None:
            role[~(np.isfinite(rows.weights) & (rows.weights > 0))] = LEFT_OUT
        return group_rows(self.tree.route(X), role)


def _grouped(features: Features, rows: Rows) -> tuple[Array, Floats, Groups]:
    weights = np.empty(0) if rows.weights is None else rows.weights
    return features.prepare(rows.values), read_only(weights), rows.index


class MomentsPass(NamedTuple):
    """Sums each leaf's weight, mean and scatter."""

    features: Features
    anchors: Anchors

    def start(self) -> Moments:
        return Moments.zeros(self.anchors)

    def add(self, sums: Moments, rows: Rows) -> Moments:
        add_moments(*_grouped(self.features, rows), self.anchors, sums)
        return sums

    def merge(self, first: Moments, second: Moments) -> Moments:
        return Moments(first.products + second.products, first.rows + second.rows)


class CurvaturePass(NamedTuple):
    """Sums, inside each node's frame, what determines its spheres."""

    features: Features
    frames: Frames
    depth: int

    def start(self) -> Floats:
        nodes, q, _ = self.frames.basis.shape
        return np.zeros((nodes, q + 2, q + 2))

    def add(self, gram: Floats, rows: Rows) -> Floats:
        path = new_path(self.frames, self.depth, with_distance=False)
        add_curvature(*_grouped(self.features, rows), self.frames, path, gram)
        return gram

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second


class ErrorsPass(NamedTuple):
    """Measures each node's plane and spheres against its rows."""

    features: Features
    frames: Frames
    depth: int
    spheres: Pieces
    batches: int

    def start(self) -> ErrorSums:
        return ErrorSums.zeros(len(self.frames.parent), self.batches)

    def add(self, sums: ErrorSums, rows: Rows) -> ErrorSums:
        path = new_path(self.frames, self.depth, with_distance=True)
        polynomials = polynomial_of(self.spheres)
        add_errors(*_grouped(self.features, rows), self.frames, polynomials, path, sums)
        return sums

    def merge(self, first: ErrorSums, second: ErrorSums) -> ErrorSums:
        return first.merge(second)

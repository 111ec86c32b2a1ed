"""The frames of quadratic patches: a node's own d + 1 axes, and further normal ones."""

from typing import NamedTuple

import numpy as np

from dspherelets.arrays import Array, Floats
from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.paths import Path, in_frames, new_path
from dspherelets.geometry.kernels.groups import Groups
from dspherelets.geometry.kernels.jit import kernel


class WidePath(NamedTuple):
    """A `Path` for each set of axes. Joining the sets would copy the model for every block."""

    frames: Frames
    further: Frames
    own: Path
    beyond: Path
    out: Floats


def new_wide_path(
    frames: Frames, further_axes: Floats, *, ancestors: bool, with_distance: bool = False
) -> WidePath:
    """Return scratch space for `in_wide_frames`. Without `ancestors` a path holds one node."""
    if not ancestors:
        frames = frames._replace(parent=np.full(len(frames.parent), -1))
    further = frames._replace(basis=further_axes)
    own = new_path(frames, with_distance=with_distance)
    beyond = new_path(further, with_distance=False)
    return WidePath(frames, further, own, beyond, np.empty(own.out.size + beyond.out.size))


@kernel
def in_wide_frames(X: Array, groups: Groups, tile: int, path: WidePath) -> Floats:
    """Return what `in_frames` does, with the further coordinates after the frame's."""
    own = in_frames(X, groups, tile, path.frames, path.own)
    q, further = path.frames.basis.shape[1], path.further.basis.shape[1]
    if not further:
        return own
    beyond = in_frames(X, groups, tile, path.further, path.beyond)
    levels, height, n = own.shape
    out = path.out[: own.size + beyond.size].reshape(levels, height + further, n)
    for level in range(levels):
        for j in range(height + further):
            source = beyond[level, j - q] if q <= j < q + further else own[level, min(j, q)]
            target = out[level, j]
            for i in range(n):
                target[i] = source[i]
    return out

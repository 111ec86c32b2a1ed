"""A row's coordinates on its piece."""

import numpy as np
from numpy.testing import assert_allclose

from dspherelets.geometry.cells.frames import Frames
from dspherelets.geometry.cells.paths import new_path
from dspherelets.geometry.kernels.groups import LEFT_OUT, group_rows
from dspherelets.geometry.pieces.sphere_rows import encode_rows
from dspherelets.geometry.pieces.spheres import Pieces
from dspherelets.geometry.rows.features import read_only


def test_the_coordinate_on_a_circle_is_the_arc_length_all_the_way_round():
    angle = np.append(np.linspace(-np.pi, np.pi, 1001)[1:-1], [1e-12, np.pi - 1e-9])
    distance = np.random.default_rng(0).uniform(0.1, 5, (len(angle), 1))
    around = [0, 2] + distance * np.column_stack([np.sin(angle), -np.cos(angle)])
    opposite, center, gap = [0, 4], [0, 2], [np.nan, 0]
    X = np.vstack([around, opposite, center, gap])

    # The circle of radius 2 that touches the first axis at the origin.
    circle = Pieces(np.zeros((1, 2)), np.array([[0.0, 1.0]]), np.array([0.5]))
    frames = Frames(np.array([-1]), np.zeros((1, 2)), np.eye(2)[None])
    role = np.isnan(X[:, 0]).astype(np.int8) * np.int8(LEFT_OUT)
    groups, out = group_rows(np.zeros(len(X), int), role), np.empty((1, len(X), 1), "f4")
    encode_rows(
        read_only(X), 2, groups, frames, circle, new_path(frames, with_distance=False), 0, out
    )
    assert_allclose(out.ravel(), [*(2 * angle), 2 * np.pi, 0, np.nan], rtol=1e-7)

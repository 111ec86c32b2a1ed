"""The normals and principal curvatures of the sample shapes, from their formulas.

Each function takes clean rows. It returns outward unit normals, and the curvatures with the
greatest first, positive where the surface bends away from its normal.
"""

import numpy as np


def torus(X):
    ring = X * [1, 1, 0] / np.hypot(X[:, :1], X[:, 1:2])
    normal = X - 3 * ring
    cosine = np.sum(normal * ring, axis=1)
    return normal, np.column_stack([np.ones(len(X)), cosine / (3 + cosine)])


def cylinder(X):
    return X * [1, 1, 0], np.tile([1.0, 0.0], (len(X), 1))


def ellipsoid(X, axes=(2, 1.5, 1)):
    squares = np.square(axes)
    support = 1 / np.linalg.norm(X / squares, axis=1)
    gauss = support**4 / squares.prod()
    mean = support**3 * (squares.sum() - np.sum(X**2, axis=1)) / (2 * squares.prod())
    return X / squares * support[:, None], _principal(mean, gauss)


def saddle(X):
    """Its normals point up."""
    x, y, _ = X.T
    length = np.sqrt(1 + x**2 + y**2)
    normal = np.column_stack([-x, y, np.ones(len(X))]) / length[:, None]
    return normal, _principal((x**2 - y**2) / (2 * length**3), -1 / length**4)


def _principal(mean, gauss):
    half = np.sqrt(np.maximum(mean**2 - gauss, 0))
    return np.column_stack([mean + half, mean - half])


def degrees(normal, truth):
    """Return the root-mean-square angle between oriented unit vectors."""
    angle = 2 * np.arcsin(np.minimum(np.linalg.norm(normal - truth, axis=1) / 2, 1))
    return np.degrees(np.sqrt(np.mean(angle**2)))


def gauss_error(curvatures, truth):
    """Return the median relative error of the Gaussian curvature; absolute where that is 0."""
    gauss = truth.prod(axis=1)
    return np.median(np.abs(curvatures.prod(axis=1) - gauss) / np.where(gauss, np.abs(gauss), 1))

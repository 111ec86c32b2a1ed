"""Points on triangle meshes and on scan lines, and the normals that nearest neighbours give."""

import numpy as np
from scipy.spatial import ConvexHull, KDTree

NEIGHBORS = (10, 30, 100, 300)


def convex(corners):
    """Return the triangles (n, 3, 3) of a convex hull, wound so that their normals point out."""
    hull = ConvexHull(corners)
    triangles = hull.points[hull.simplices]
    inward = np.sum(_areas(triangles) * hull.equations[:, :3], axis=1) < 0
    triangles[inward] = triangles[inward, ::-1]
    return triangles


def box(size, at=(0, 0, 0)):
    return convex(np.indices((2, 2, 2)).reshape(3, -1).T * np.array(size, float) + at)


def gem():
    """A body of about thirty faces, with sharp and blunt edges."""
    corners = np.random.default_rng(4).normal(size=(18, 3))
    return convex(corners / np.linalg.norm(corners, axis=1, keepdims=True) * [0.4, 0.3, 0.2])


def table():
    """A thin top on four thin legs."""
    legs = [box((0.04, 0.04, 0.4), (x, y, 0)) for x in (0.03, 0.68) for y in (0.03, 0.43)]
    return np.vstack([box((0.75, 0.5, 0.03), (0, 0, 0.4)), *legs])


def _areas(triangles):
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def sample(triangles, n, noise=0.0, seed=0):
    """Return points drawn evenly from the triangles, and their unit normals."""
    rng, normals = np.random.default_rng(seed), _areas(triangles)
    area = np.linalg.norm(normals, axis=1)
    face = rng.choice(len(triangles), n, p=area / area.sum())
    points = np.einsum("nk,nkj->nj", rng.dirichlet([1, 1, 1], n), triangles[face])
    return points + rng.normal(0, noise, points.shape), normals[face] / area[face, None]


def hills(x, y, sideways=0.02):
    """Return noisy points of rolling ground, and their upward unit normals."""
    noise = np.random.default_rng(1).normal(0, [sideways, sideways, 0.02], (len(x), 3))
    points = np.column_stack([x, y, 5 * np.sin(x / 20) + 3 * np.cos(y / 15)])
    normals = np.column_stack([-np.cos(x / 20) / 4, np.sin(y / 15) / 5, np.ones(len(x))])
    return points + noise, normals / np.linalg.norm(normals, axis=1, keepdims=True)


def scan_lines(lines, sideways, along=400):
    """Return `hills` as a scanner sees them, in lines that are far apart."""
    x, y = np.meshgrid(np.linspace(0, 100, along), np.linspace(0, 100, lines))
    return hills(x.ravel(), y.ravel(), sideways)


def unsigned_degrees(normals, truth):
    """Return the root-mean-square angle between unit vectors, whichever way they point."""
    cosines = np.abs(np.sum(normals * truth, axis=1)).clip(0, 1)
    return np.degrees(np.sqrt(np.mean(np.arccos(cosines) ** 2)))


def errors_of_neighbors(X, queries, truth):
    """Return the error of planes through the nearest points, for each of `NEIGHBORS`."""
    near, errors = X[KDTree(X).query(queries, max(NEIGHBORS))[1]], []
    for k in NEIGHBORS:
        offsets = near[:, :k] - near[:, :k].mean(axis=1, keepdims=True)
        errors.append(unsigned_degrees(np.linalg.eigh(offsets.mT @ offsets)[1][:, :, 0], truth))
    return errors

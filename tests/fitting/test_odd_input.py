"""Degenerate input gives right answers, and impossible input one clear error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dspherelets
from dspherelets import InputError, SettingError, datasets
from tests import oracle

RNG = np.random.default_rng(0)
LINE = RNG.uniform(size=(400, 1)) * [1.0, 2.0, -3.0] + [5.0, 0.1, 7.0]
EXACT = {
    "identical rows": (np.tile([0.1, 0.2, 0.3], (200, 1)), 1),
    "zeros": (np.zeros((50, 3)), 2),
    "a line": (LINE, 1),
    "a line with d = 2": (LINE, 2),
    "two distinct rows": (np.repeat(RNG.normal(size=(2, 5)), 100, axis=0), 2),
    "a constant column": (np.insert(datasets.circle(400), 1, 7.0, axis=1), 1),
    "d + 1 = p": (datasets.sphere(400), 2),
    "fewer rows than features": (oracle.embedded(datasets.circle(30), 600), 1),
    "identical wide rows": (np.ones((30, 600)), 1),
    "a symmetric square": (np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]] * 9), 1),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("standardize", [False, True])
def test_data_on_one_piece_is_reproduced(name, standardize, tmp_path):
    X, d = EXACT[name]
    store = None if standardize else tmp_path / "out.zarr"
    model = dspherelets.fit(X, store, manifold_dim=d, max_depth=2, standardize=standardize)
    assert np.isfinite(model.errors[["train_mse", "test_mse", "max_error"]].to_dataarray()).all()
    assert np.isfinite(model.project(X + 1)).all()
    for level in () if standardize else (0, 2):
        assert model.errors.train_mse.sel(level=level, kind="best") < 1e-14
        assert_allclose(model.project(X, level=level), X, atol=1e-10)
        assert_allclose(model.approximation(level=level), X, atol=1e-6)


def test_a_singular_frame_gives_the_plane():
    assert not dspherelets.fit(LINE, manifold_dim=1).nodes.curvature.any()


def test_a_spheres_center_projects_onto_the_sphere():
    model = dspherelets.fit(EXACT["a symmetric square"][0], manifold_dim=1, max_depth=0, holdout=0)
    assert np.linalg.norm(model.project(np.zeros((1, 2)))) == pytest.approx(1)


def test_a_cell_with_no_held_out_row():
    model = dspherelets.fit(datasets.spiral(600, noise=0.01), manifold_dim=1, holdout=0.01)
    empty = model.nodes.test_rows == 0
    assert empty.any()
    assert (model.nodes.test_mse.isnull() == empty).all()
    assert np.isfinite(model.errors.test_mse).all()


def test_leaves_keep_their_least_size_when_the_tree_comes_from_a_sample():
    X = datasets.swiss_roll(300_000)
    nodes = dspherelets.fit(X, manifold_dim=2, max_depth=9, min_samples_leaf=2000).nodes
    assert 2000 <= (nodes.rows - nodes.test_rows).min() < 4000


X = datasets.torus(100)
IMPOSSIBLE = [
    (X[:0], {}, InputError, "no rows"),
    (X[:2], {}, InputError, "at least 3"),
    (X[:4], {"holdout": 0.99}, InputError, "left for training"),
    (X * np.nan, {}, InputError, "None of the 100 rows"),
    (X * [1, np.nan, np.nan], {}, SettingError, "number of features, 1"),
    (X * 1e35, {}, InputError, "missing_value"),
    (X * 1e-90, {}, InputError, "Rescale"),
    (np.broadcast_to(0.0, (5, 70_000)), {}, InputError, "65,536"),
    (X, {"manifold_dim": 3}, SettingError, "below the number of features"),
    (X, {"manifold_dim": 0}, SettingError, "manifold_dim"),
    (X, {"manifold_dim": 1.5}, SettingError, "whole number"),
    (X, {"max_depth": 65}, SettingError, "from 0 to 64"),
    (X, {"split": "twomeans"}, SettingError, "Did you mean 'two-means'"),
    (X, {"holdout": 1}, SettingError, "below 1"),
    (X, {"holdout_dim": "time"}, SettingError, "one of sample"),
    (X, {"tolerance": 1, "pieces": 2}, SettingError, "only one"),
    (X, {"tolerance": np.nan}, SettingError, "tolerance"),
    (X, {"levels": [9], "split": "cover-tree"}, SettingError, "Raise `max_depth`"),
    (X, {"levels": [1], "points": False}, SettingError, "turned off"),
    (X, {"memory_limit": "lots"}, SettingError, "4GB"),
    (X, {"memory_limit": "10MB"}, SettingError, "raise `memory_limit`"),
    (X, {"weights": -np.ones(100)}, InputError, "0 or more"),
    (X, {"weights": np.zeros(100)}, InputError, "no rows left"),
    ("no/such/file.zarr", {}, FileNotFoundError, "file.zarr"),
]


@pytest.mark.parametrize(("source", "options", "error", "message"), IMPOSSIBLE)
def test_impossible_input_creates_nothing(source, options, error, message, tmp_path):
    with pytest.raises(error, match=message) as raised:
        dspherelets.fit(source, tmp_path / "new" / "out.zarr", **{"manifold_dim": 1} | options)
    assert "\n" not in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_impossible_input_destroys_nothing(tmp_path):
    before = dspherelets.fit(X, tmp_path, manifold_dim=1)
    files = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError):
        dspherelets.fit(X * np.nan, tmp_path, manifold_dim=1, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == files
    assert dspherelets.load(tmp_path).errors.identical(before.errors)


@pytest.mark.parametrize("option", [{"manifold_dim": [1, 2]}, {"split": ["pca", "cube"]}])
def test_an_array_for_one_value_is_refused_by_name(option):
    [(name, values)] = option.items()
    with pytest.raises(SettingError, match=f"^{name} is array"):
        dspherelets.fit(np.eye(5), **{"manifold_dim": 1, name: np.array(values)})

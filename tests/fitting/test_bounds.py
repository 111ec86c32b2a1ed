"""`max_error` holds for stored rows and for earlier ones, and an update keeps real rows."""

import numpy as np
import pytest

from dspherelets import InputError, datasets, fit, update


@pytest.mark.parametrize("points", ["compact", True])
@pytest.mark.parametrize("p", [3, 12])
def test_stored_rows_keep_max_error_on_a_sphere_as_large_as_the_earth(points, p, tmp_path):
    X = np.pad(datasets.sphere(1000) * 6_371_000, [(0, 0), (0, p - 3)])
    options = {"manifold_dim": 2, "max_depth": 2, "max_error": 0.5, "points": points}
    model = fit(X, tmp_path / "fit.zarr", **options)
    rebuilt = np.linalg.norm(model.approximation().values - X, axis=1)
    assert rebuilt.max() < model.residual(X).max() + 0.005


def test_single_precision_rows_far_from_the_origin_keep_max_error(tmp_path):
    X = (datasets.circle(1000, noise=0.3) * [30, 30] + 4e6).astype(np.float32)
    model = fit(X, tmp_path / "fit.zarr", manifold_dim=1, max_error=20.0)
    stored = np.linalg.norm(model.points.approximation.values - X.astype(float), axis=1)
    assert np.abs(stored - model.residual(X.astype(float))).max() < 0.01


def test_coordinates_stay_small_where_single_precision_serves(tmp_path):
    X = datasets.torus(1000, noise=0.01) + 4e6
    model = fit(X, tmp_path / "fit.zarr", manifold_dim=2, max_error=0.1, points="compact")
    assert model.points.coordinates.dtype == np.float32


def test_earlier_rows_keep_max_error_after_updates():
    parts = [datasets.torus(n, noise=0.02, random_state=n) for n in (8000, 2000, 2001)]
    model = fit(parts[0], manifold_dim=2, max_error=0.15)
    for part in parts[1:]:
        model = update(model, part)
    assert model.residual(np.vstack(parts)).max() <= 0.15
    for level in range(model.depth + 1):
        promised = model.errors.max_error.sel(kind="best", level=level)
        assert model.residual(np.vstack(parts), level=level).max() <= promised * (1 + 1e-6)


@pytest.fixture(scope="module")
def torus():
    return fit(datasets.torus(3000, noise=0.02), manifold_dim=2)


def strays(model):
    return model.attrs["updates"][-1]["rows"]["stray"]


@pytest.mark.parametrize("moved", [30, 500, 1000])
def test_an_update_keeps_a_new_tile_but_not_a_fill_value(torus, moved):
    new = datasets.torus(1000, noise=0.02, random_state=1)
    new[:moved] += [40, 0, 0]
    new[-3:, 1] = -9999, 1e20, 700
    both = update(torus, new)
    assert strays(both) == 3
    assert strays(update(both, datasets.torus(2, random_state=2) + np.array([40, 0, 0]))) == 0


def test_an_update_takes_outliers(torus):
    new = datasets.torus(500, noise=0.02, random_state=1)
    new[0, 0] = 700
    assert strays(update(torus, new)) == 1
    assert strays(update(torus, new, outliers="keep")) == 0
    with pytest.raises(InputError, match="far from"):
        update(torus, new, outliers="error")

"""Figures show what the tables hold, and pieces are drawn where they lie."""

import io

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import dspherelets
from dspherelets import SettingError, datasets, report
from dspherelets.report.findings import headline, remarks
from dspherelets.report.patches import patches
from dspherelets.report.view import View


@pytest.fixture
def ax():
    return Figure(figsize=(3, 2), dpi=40).subplots()


@pytest.fixture(scope="module")
def spiral():
    return dspherelets.fit(datasets.spiral(20_000, noise=0.1), manifold_dim=1, max_depth=8)


def line(ax, label):
    [found] = [line for line in ax.lines if label in line.get_label()]
    return found.get_xydata().T


@pytest.mark.parametrize("against", ["level", "pieces", "parameters", "diameter"])
def test_errors_are_the_held_out_ones(spiral, ax, against):
    assert report.plot_errors(spiral, ax, against=against) is ax
    for kind in ("pca", "spca", "best"):
        errors = spiral.errors.sel(kind=kind)
        assert_array_equal(line(ax, f"({kind})"), [errors[against], errors.test_mse])
    assert line(ax, "recommended")[1] == errors.test_mse.values[spiral.recommended_level]
    assert_allclose(line(ax, "noise floor")[1], 0.1**2, rtol=0.1)


def test_without_a_holdout_errors_are_called_training_errors(ax):
    model = dspherelets.fit(datasets.spiral(300), manifold_dim=1, holdout=0, standardize=True)
    assert report.plot_errors(model, ax).get_ylabel() == "training MSE (standardized)"
    assert_array_equal(line(ax, "(best)")[1], model.errors.train_mse.sel(kind="best"))
    assert "training mean squared error" in headline(model)


def test_spectra_are_those_of_the_cells(ax):
    X = datasets.torus(2000)
    model = dspherelets.fit(X, manifold_dim=2, holdout=0, max_depth=2)
    node = model.assign(X, level=2)
    spectra = {n: np.linalg.eigvalsh(np.cov(X[node == n].T, bias=True)) for n in set(node)}
    drawn = [line.get_ydata()[2] for line in report.plot_spectra(model, ax).lines]
    assert_allclose(drawn, np.mean([spectra[n] for n in node], axis=0)[::-1])


def test_covering_needs_one_piece_from_the_root_distance_on(spiral, ax):
    distance, pieces = line(report.plot_covering(spiral, ax), "(pca)")
    assert_array_equal(pieces == 1, distance >= float(spiral.errors.max_error[0, 0]))


@pytest.mark.parametrize("kind", ["pca", "spca", "best"])
@pytest.mark.parametrize("level", [0, 2, 5])
def test_arcs_pass_through_the_projected_rows(spiral, ax, kind, level):
    arcs = report.plot_pieces(spiral, ax, level=level, kind=kind).collections[-1].get_paths()
    points = np.concatenate([arc.vertices for arc in arcs])
    steps = np.concatenate([np.diff(arc.vertices, axis=0) for arc in arcs])
    projected = spiral.project(spiral.sample.observed.values, level=level, kind=kind)
    gap = KDTree(points[np.isfinite(points[:, 0])]).query(projected)[0]
    assert len(arcs) == 2**level
    assert gap.max() <= 0.51 * np.nanmax(np.linalg.norm(steps, axis=1))


@pytest.mark.parametrize("level", [0, 3])
def test_facets_lie_on_a_sphere_and_cover_it(level):
    X = 2 * datasets.sphere(3000) + 1e6
    model = dspherelets.fit(X, manifold_dim=2, max_depth=3)
    view = View.of(model, None)
    drawn = patches(model, model.cut(level=level), "best", view)
    corners = np.concatenate([patch.facets(len(drawn)) for patch in drawn]).reshape(-1, 3)
    assert_allclose(np.linalg.norm(corners - view.place(np.full(3, 1e6)), axis=1), 2, atol=1e-6)
    assert KDTree(corners).query(view.place(X))[0].max() < 0.3


def test_wide_rows_are_seen_along_their_principal_axes():
    X = np.random.default_rng(0).normal(size=(400, 30)) * 0.6 ** np.arange(30)
    model = dspherelets.fit(X, manifold_dim=3, max_depth=1, holdout=0)
    view = View.of(model, (0, 0))
    assert_allclose(view.place(X).var(axis=0, ddof=1), np.linalg.eigvalsh(np.cov(X.T))[:-4:-1])
    drawn = patches(model, model.cut(level=1), "best", view)
    points = np.concatenate([patch.at(patch.places) for patch in drawn])
    assert KDTree(points).query(view.place(model.project(X, level=1)))[0].max() < 1e-9


@pytest.mark.parametrize("thin", range(3))
def test_a_view_never_mirrors(thin):
    model = dspherelets.fit(np.roll(datasets.torus(200), thin, axis=1), manifold_dim=2)
    assert_allclose(np.linalg.det(View.of(model, None).turn(np.eye(3))), 1)


def test_curvature_is_that_of_the_ellipse(ax):
    model = dspherelets.fit(datasets.circle(4000) * [2, 1], manifold_dim=1)
    dots = report.plot_curvature(model, ax, level=7).collections[0]
    x, y = dots.get_offsets().T
    assert_allclose(dots.get_array(), 2 / (x**2 / 4 + 4 * y**2) ** 1.5, rtol=0.15)


def test_residual_is_high_where_the_grid_is_noisy(ax):
    t = np.linspace(0, 3, 60)[:, None] + np.zeros(40)
    noise = np.random.default_rng(0).normal(size=t.shape) * np.where(t > 2, 0.05, 0.001)
    values = np.stack([np.cos(t), np.sin(t), noise], axis=-1)
    grid = xr.DataArray(values, dims=("lat", "lon", "band"))
    model = dspherelets.fit(grid, manifold_dim=1, sample_dims=["lat", "lon"])
    dots = report.plot_residual(model, ax, level=3, over=("lon", "lat")).collections[0]
    lat, residual = dots.get_offsets()[:, 1], dots.get_array()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon", "lat")
    assert_allclose(residual[lat < 30], 0.001, rtol=0.2)
    assert_allclose(residual[lat > 50], 0.05, rtol=0.2)
    with pytest.raises(SettingError, match="lat"):
        report.plot_residual(model, ax, over=("lon", "time"))


@pytest.mark.parametrize("p", [2, 3])
def test_names_are_never_read_as_math(ax, p):
    names = [r"$\frac{$", "$5 or $6", r"$\nonsense$"][:p]
    X = xr.DataArray(datasets.torus(100)[:, :p], {"f": names}, ("row", "f"))
    report.plot_pieces(dspherelets.fit(X, manifold_dim=1), ax)
    ax.figure.savefig(io.BytesIO())
    assert set(names) <= {text.get_text() for text in [*ax.texts, ax.xaxis.label, ax.yaxis.label]}


@pytest.mark.parametrize(
    ("X", "phrase"),
    [
        (datasets.circle(500), "spheres fit these rows exactly"),
        (np.outer(np.arange(500.0), [1, 2]), "planes fit these rows exactly"),
        (datasets.euler_spiral(500), "times as large"),
        (np.random.default_rng(0).uniform(size=(5000, 2)) * [1, 0.001], "about the same"),
    ],
)
def test_the_finding_says_who_wins(X, phrase):
    assert phrase in headline(dspherelets.fit(X, manifold_dim=1))


def test_remarks_say_where_spheres_gain_most(spiral):
    mse = spiral.errors.test_mse.sel(level=slice(spiral.recommended_level))
    level = (mse.sel(kind="best") / mse.sel(kind="pca")).argmin("level").item()
    assert f"Spheres gain most at level {level} " in remarks(spiral)[0]


def test_bad_options_are_refused(spiral, ax):
    with pytest.raises(SettingError, match="parameters"):
        report.plot_errors(spiral, ax, against="time")
    with pytest.raises(SettingError, match="level"):
        report.plot_pieces(spiral, ax, level=9)


def degenerate_fits():
    rng, torus = np.random.default_rng(0), datasets.torus(300)
    dead = np.column_stack([torus, np.full(300, np.nan)])
    yield pytest.param(np.ones((40, 3)), {"manifold_dim": 2}, id="identical rows")
    yield pytest.param(torus[:3, :2], {"manifold_dim": 1, "holdout": 0}, id="three rows")
    yield pytest.param(rng.normal(size=(12, 200)), {"manifold_dim": 4}, id="wide")
    yield pytest.param(dead, {"manifold_dim": 1, "max_depth": 0}, id="dead feature, one level")
    yield pytest.param(torus, {"manifold_dim": 2, "split": "cover-tree"}, id="cover tree")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("X", "options"), list(degenerate_fits()))
def test_every_figure_draws_for_odd_fits(X, options):
    model = dspherelets.fit(X, **options)
    figure = Figure(dpi=20)
    axes = iter(figure.subplots(2, 3).flat)
    report.plot_errors(model, next(axes), against="diameter")
    for name in ("spectra", "covering", "pieces", "residual", "curvature"):
        getattr(report, f"plot_{name}")(model, next(axes))
    figure.draw_without_rendering()
    assert all(ax.has_data() for ax in figure.axes)
    assert "nan" not in " ".join([headline(model), *remarks(model)]).split()


def test_misplaced_options_are_named(spiral, ax):
    with pytest.raises(SettingError, match="ax is of type int"):
        report.plot_pieces(spiral, 3)
    with pytest.raises(SettingError, match="angles is 30"):
        report.plot_pieces(spiral, ax, angles=30)

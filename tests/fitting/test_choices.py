"""What a fit chooses and measures, against what is known of the data that it was given."""

import json

import numpy as np
import pytest

import dspherelets
from dspherelets import datasets
from tests import real_data
from tests.known_noise import CURVES, REAL, SHAPES, distance, outcome
from tests.support import run

# The limit that docs/scale.md states: under their heavy noise, these curves' strands merge.
BLURRED = ("tight_coil", "lissajous")


def rotated(X, p):
    return X @ np.linalg.qr(np.random.default_rng(0).normal(size=(p, X.shape[1]))).Q.T


def test_every_shape_has_noises_to_try():
    assert set(SHAPES) == set(datasets.__all__) - {"fetch"}


@pytest.mark.parametrize("name", SHAPES | CURVES)
@pytest.mark.parametrize(("rows", "strength"), [(2000, 0), (10_000, 1), (5000, 2)])
def test_the_default_cut_is_nearly_the_closest_to_the_clean_points(name, rows, strength):
    subject = (SHAPES | CURVES)[name]
    found = outcome(subject, rows, subject.noises[strength], seed=77)
    assert max(found.default, found.auto) <= (1.25 if strength == 2 and name in BLURRED else 1.1)
    if strength and name in SHAPES:
        assert found.verdict == "noise-reached"
    if found.verdict == "noise-reached":
        assert found.noise == pytest.approx(1, rel=0.2)
    else:
        assert (found.verdict, np.isnan(found.noise)) == ("too-few-rows", True)


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize(
    ("name", "noise", "verdict"),
    [
        ("lidar_ground", 0.1, "too-few-rows"),
        ("lidar_ground", 1, "noise-reached"),
        ("ocean_profiles", 0.1, "too-few-rows"),
        ("ocean_profiles", 1, "noise-reached"),
        ("dragon", 0.0003, "too-few-rows"),
        ("dragon", 0.002, "noise-reached"),
    ],
)
def test_the_same_holds_for_real_rows(name, noise, verdict):
    found = outcome(REAL[name], 30_000, noise, seed=77)
    assert max(found.default, found.auto) <= 1.1
    assert found.verdict == verdict
    if verdict == "noise-reached":
        assert 0.9 < found.noise < 1.5  # Real rows bring noise of their own.
        assert min(found.default, found.auto) < found.noisy


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", REAL)
def test_the_detail_of_real_rows_is_not_called_noise(name):
    model = dspherelets.fit(REAL[name].draw(30_000, 77), manifold_dim=REAL[name].manifold_dim)
    error = model.errors.test_mse.sel(kind="best").values
    assert model.noise is None
    assert error[model.recommended_level] < 1.05 * error[-1]


@pytest.mark.usefixtures("shared")
def test_one_wild_piece_does_not_rule_out_its_level():
    assert outcome(REAL["lidar_ground"], 2000, 0.1, seed=9001).default == 1


@pytest.mark.parametrize(("name", "noise"), [("trefoil", 0.2), ("lissajous", 0.01)])
def test_auto_beats_every_level_where_detail_is_uneven(name, noise):
    assert outcome(CURVES[name], 10_000, noise, seed=77).auto < 0.9


@pytest.mark.parametrize("law", ["normal", "uniform"])
@pytest.mark.parametrize(("p", "d"), [(2, 1), (3, 2), (10, 2)])
def test_pure_noise_shows_no_manifold(law, p, d):
    X = getattr(np.random.default_rng(77), law)(size=(3000, p))
    model = dspherelets.fit(X, manifold_dim=d)
    assert (model.verdict, model.noise) == ("no-manifold", None)
    if law == "normal":
        assert len(model.cut()) == 1


def test_an_overfitted_tree_is_cut_before_new_rows_suffer():
    X, new = datasets.torus(3000, noise=0.01), datasets.torus(20_000, noise=0.01, random_state=1)
    model = dspherelets.fit(X, manifold_dim=2, min_samples_leaf=4, max_depth=14)
    by_level = [distance(model, new, new, level=level) for level in range(model.depth + 1)]
    assert model.verdict == "too-few-rows"
    assert distance(model, new, new) <= 1.1 * min(by_level) < by_level[-1]


def test_wide_images_are_cut_at_the_least_held_out_error():
    model = dspherelets.fit(real_data.fashion_mnist("t10k")[0], manifold_dim=10)
    assert model.recommended_level == np.argmin(model.errors.test_mse.sel(kind="best").values)
    assert model.recommended_level < model.depth


def test_the_baseline_is_the_plane_of_one_more_dimension():
    X = rotated(datasets.flat_torus(3000, noise=0.05), 6)
    model = dspherelets.fit(X, manifold_dim=2, holdout=0, max_depth=3)
    for level, mse in enumerate(model.errors.frame_train_mse.values):
        node = model.assign(X, level=level)
        cells = [X[node == one] for one in np.unique(node)]
        left = [np.linalg.svdvals(cell - cell.mean(axis=0))[3:] for cell in cells]
        assert mse == pytest.approx(np.sum(np.square(left)) / len(X))


@pytest.mark.parametrize(("shape", "wins"), [("flat_torus", True), ("sphere", False)])
def test_the_command_says_when_the_plane_wins(tmp_path, shape, wins):
    rows = rotated(getattr(datasets, shape)(3000), 8)
    np.save(tmp_path / "rows.npy", real_data.with_noise(rows, 0.01))
    printed = run("fit", tmp_path / "rows.npy", tmp_path / "out.zarr", "-d", 2, "--max-depth", 3)
    assert "3-plane" in printed.stdout
    assert ("A plane of dimension 3" in printed.stdout) == wins


def test_the_verdict_and_the_warnings_are_stored_and_shown(tmp_path):
    np.save(tmp_path / "rows.npy", datasets.torus(3000))
    store, limits = tmp_path / "out.zarr", ["--max-depth", 3, "--tolerance", 1e-9]
    printed = run("fit", tmp_path / "rows.npy", store, "-d", 2, *limits).stdout
    for text in (printed, run("info", store).stdout):
        assert "Verdict: too-shallow" in text
        assert "Raise --max-depth" in text
        assert "--tolerance is not met" in text
    found = json.loads(run("info", store, "--json").stdout)
    assert (found["model"]["verdict"], len(found["warnings"])) == ("too-shallow", 1)
    assert "too-shallow" in repr(dspherelets.load(store))


@pytest.mark.parametrize(("p", "offered"), [(3, False), (4, True)])
def test_a_higher_dimension_is_offered_only_where_there_is_one(tmp_path, p, offered):
    np.save(tmp_path / "rows.npy", rotated(datasets.torus(2000), p))
    printed = run("fit", tmp_path / "rows.npy", tmp_path / "out.zarr", "-d", 2).stdout
    assert "too-few-rows" in printed
    assert ("a higher --manifold-dim" in printed) == offered


def test_splits_that_slice_the_noise_are_not_taken_for_progress():
    rng = np.random.default_rng(77)
    t = rng.uniform(0, 12, 5000)
    helix = np.column_stack([np.cos(t), np.sin(t), t / 5])
    X = helix + rng.normal(0, 0.02, helix.shape)
    model = dspherelets.fit(X, manifold_dim=1, split="cube", holdout=0)
    by_level = [distance(model, X, helix, level=level) for level in range(model.depth + 1)]
    assert model.recommended_level == np.argmin(by_level)
    assert model.noise == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize("name", ["euler_spiral", "swiss_roll", "torus"])
@pytest.mark.parametrize("max_depth", [2, 4, None])
def test_clean_data_shows_no_noise(name, max_depth):
    X = getattr(datasets, name)(5000)
    model = dspherelets.fit(X, manifold_dim=X.shape[1] - 1, max_depth=max_depth)
    assert (model.recommended_level, model.noise) == (model.depth, None)
    assert model.verdict == ("too-shallow" if max_depth else "too-few-rows")
    assert not model.errors.fits_noise.any()


@pytest.mark.parametrize("p", [3, 20])
def test_an_exact_sphere_needs_one_piece(p):
    model = dspherelets.fit(rotated(datasets.sphere(5000), p), manifold_dim=2)
    assert (model.verdict, model.recommended_level, model.noise) == ("exact", 0, 0)


def test_auto_finds_the_dimension_or_says_that_it_cannot(caplog):
    rng = np.random.default_rng(0)
    X = rotated(datasets.swiss_roll(5000), 20) + rng.normal(0, 0.1, (5000, 20))
    assert dspherelets.fit(X, manifold_dim="auto", max_depth=1).manifold_dim == 2
    assert not caplog.text
    dspherelets.fit(rng.normal(size=(2000, 20)), manifold_dim="auto", max_depth=1)
    assert "No clear dimension" in caplog.text


@pytest.mark.parametrize("kind", ["pca", "spca", "best"])
def test_a_number_of_pieces_is_no_worse_than_the_level_with_as_many(kind):
    X = datasets.swiss_roll(4000, noise=0.1)
    model = dspherelets.fit(X, manifold_dim=2, holdout=0)
    errors = model.errors.sel(kind=kind)
    for pieces, mse in zip(errors.pieces.values, errors.train_mse.values, strict=True):
        assert len(model.cut(pieces=pieces, kind=kind)) <= pieces
        assert distance(model, X, X, pieces=pieces, kind=kind) <= mse * (1 + 1e-9)


@pytest.mark.parametrize(
    ("name", "d", "levels", "best", "pca"),
    [
        ("euler_spiral", 1, range(4, 9), (6, 0.5), (4, 0.3)),
        ("cylinder", 2, range(2, 11), (4, 0.5), (4, 0.5)),
    ],
)
def test_the_error_falls_at_the_rate_of_the_theory(name, d, levels, best, pca):
    X = getattr(datasets, name)(300_000, random_state=77)
    model = dspherelets.fit(X, manifold_dim=d, max_depth=levels[-1])
    for kind, (rate, margin) in {"best": best, "pca": pca}.items():
        assert model.slope(levels=levels, kind=kind) == pytest.approx(rate, abs=margin)

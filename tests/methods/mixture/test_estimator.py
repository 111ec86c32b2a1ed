import logging
import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV

from dspherelets import InputError, SettingError, SphereletMixture, StoreError, datasets
from dspherelets.methods.mixture import posterior
from dspherelets.methods.mixture.draws import diagnose, import_arviz, warn_of_disagreement
from dspherelets.methods.mixture.estimator import posterior_of
from dspherelets.methods.mixture.sweeps import Sweeper

RING = datasets.circle(300, noise=0.03)
X = np.vstack([RING[:200], RING[200:] + np.array([1.2, 0])])


def small(**options):
    sweeps = {"max_iter": 6, "n_chains": 2, "n_warmup": 2, "n_draws": 10}
    return SphereletMixture(**{"n_components": 3, "n_kernels": 2} | sweeps | options)


@pytest.fixture(scope="module")
def gibbs():
    return small(method="gibbs").fit(X)


def test_draws_depend_on_the_seed_and_not_on_chunks(gibbs):
    chunked = small(method="gibbs").fit(dask.array.from_array(X, (70, 1)), checkpoint_rows=140)
    xr.testing.assert_allclose(chunked.posterior_, gibbs.posterior_, rtol=1e-6)
    other = small(method="gibbs", random_state=1).fit(X)
    assert not np.allclose(other.posterior_.radius, gibbs.posterior_.radius)
    assert not np.allclose(*gibbs.posterior_.radius)


@pytest.mark.cluster
def test_draws_are_the_same_on_a_cluster(gibbs):
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **local):
        spread = small(method="gibbs").fit(X, checkpoint_rows=150)
    xr.testing.assert_allclose(spread.posterior_, gibbs.posterior_, rtol=1e-6)


@pytest.mark.parametrize("stage", ["em", "gibbs"])
def test_a_stopped_run_resumes_to_the_same_draws(gibbs, stage, tmp_path, monkeypatch, caplog):
    sweep, calls = Sweeper.__call__, []
    stop = 3 if stage == "em" else gibbs.n_iter_ + 7

    def failing(self, *arguments):
        calls.append(None)
        if len(calls) == stop + 1:
            raise KeyboardInterrupt
        return sweep(self, *arguments)

    monkeypatch.setattr(Sweeper, "__call__", failing)
    monkeypatch.setattr("dspherelets.methods.mixture.sweeps._WORK_PER_SAVE", 0)
    with pytest.raises(KeyboardInterrupt):
        small(method="gibbs").fit(X, store=tmp_path / "out", points=False)
    with pytest.raises(StoreError, match="unfinished"):
        SphereletMixture.load(tmp_path / "out")
    with caplog.at_level(logging.INFO, "dspherelets"):
        resumed = small(method="gibbs").fit(X, store=tmp_path / "out", points=False)
    assert f"{stage}: {3 if stage == 'em' else 7} sweeps done in an earlier run" in caplog.text
    assert len(calls) == gibbs.n_iter_ + 12 + 1
    xr.testing.assert_equal(resumed.posterior_, gibbs.posterior_)


def test_a_saved_mixture_loads_and_opens_in_arviz(gibbs, tmp_path):
    gibbs.save(tmp_path / "out")
    for copy in (SphereletMixture.load(tmp_path / "out"), pickle.loads(pickle.dumps(gibbs))):
        assert copy.get_params() == gibbs.get_params()
        assert_array_equal(copy.predict_proba(X), gibbs.predict_proba(X))
    tree = xr.open_datatree(tmp_path / "out", engine="zarr", consolidated=False)
    r_hat = import_arviz().rhat(tree["posterior"].to_dataset(), var_names=["noise_variance"])
    assert float(r_hat["noise_variance"]) == gibbs.diagnostics_["noise_variance"]["r_hat"]
    with pytest.raises(StoreError, match="holds another result"):
        small().fit(X).save(tmp_path / "out")


def test_diagnostics_ignore_labels_and_warn_when_chains_disagree(gibbs, caplog):
    draws = posterior_of(gibbs).draws
    switched = {name: getattr(draws, name).copy() for name in ("weight", "radius")}
    for values in switched.values():
        values[0] = values[0, :, ::-1]
    for name, found in diagnose(draws._replace(**switched)).items():
        assert found == pytest.approx(gibbs.diagnostics_[name])
    caplog.clear()
    warn_of_disagreement({"noise_variance": {"r_hat": 1.01}})
    assert not caplog.text
    warn_of_disagreement(diagnose(draws._replace(noise_variance=draws.noise_variance * [[1], [9]])))
    assert "The chains disagree: R-hat of noise_variance" in caplog.text


def test_too_few_sweeps_are_reported(caplog):
    mixture = small(max_iter=2, tol=0).fit(X)
    assert (mixture.n_iter_, mixture.converged_) == (2, False)
    assert "EM did not converge in 2 sweeps" in caplog.text


def test_weights_count_by_their_shares():
    weights = np.where(np.arange(300) < 200, 1.0, 6.0)
    mixture = small().fit(X, weights=weights)
    assert_allclose(mixture.weights_[:2], [0.25, 0.75], atol=0.02)
    assert_allclose(small().fit(X, weights=1e-6 * weights).centers_, mixture.centers_)
    with pytest.raises(SettingError, match="Weighted rows"):
        small(method="gibbs").fit(X, weights=weights)


def test_rows_with_gaps_are_left_out():
    gappy = np.vstack([X, [np.nan, 0], [1, np.inf]])
    mixture = small().fit(gappy)
    assert_allclose(mixture.centers_, small().fit(X).centers_)
    assert mixture.predict(gappy)[-2:].tolist() == [-1, -1]
    assert np.isnan(mixture.denoise(gappy[-2:])).all()
    assert mixture.score(gappy) == pytest.approx(mixture.score(X))


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_priors_scale_with_the_data(factor):
    plain, scaled = small().fit(X), small().fit(X * factor)
    assert_allclose(scaled.radii_, plain.radii_ * factor, rtol=1e-6)
    assert scaled.score(X * factor) == pytest.approx(plain.score(X) - 2 * np.log(factor))


def test_a_standardized_mixture_answers_in_the_inputs_units():
    stretch = np.array([1000, 0.1])
    plain, stretched = (small(standardize=True).fit(RING * s) for s in (1, stretch))
    assert stretched.score(RING * stretch) == pytest.approx(plain.score(RING) - np.log(100))
    assert_allclose(stretched.denoise(RING * stretch) / stretch, plain.denoise(RING), atol=1e-6)
    assert_allclose(stretched.sample(500)[0].std(axis=0), stretch / 2**0.5, rtol=0.1)


def test_a_strong_prior_decides():
    mixture = small(priors={"noise_variance": 0.01, "noise_shape": 1e8}).fit(X)
    assert mixture.noise_ == pytest.approx(0.1, rel=1e-3)


def test_results_come_in_the_inputs_container(gibbs):
    frame = pd.DataFrame(X, columns=["a", "b"], index=np.arange(300) + 7)
    mixture = small().fit(frame)
    assert_array_equal(mixture.predict(frame[["b", "a"]]), mixture.predict_proba(X).argmax(axis=1))
    assert mixture.denoise(frame).index[0] == 7
    lazy = gibbs.predict_proba(dask.array.from_array(X, 100))
    expected = gibbs.predict_proba(X)
    assert_allclose(lazy.compute(), expected)
    pd.testing.assert_frame_equal(gibbs.predict_proba(frame), pd.DataFrame(expected, frame.index))
    array = xr.DataArray(frame, dims=("time", "axis"))
    labelled = xr.DataArray(expected, {"time": frame.index}, ("time", "component"))
    xr.testing.assert_allclose(gibbs.predict_proba(array.chunk(time=100)), labelled)


def test_lazy_results_have_the_type_that_they_declare(gibbs):
    labels = gibbs.predict(dask.array.from_array(X, 100))
    assert labels.compute().dtype == labels.dtype


def test_saving_never_passes_off_an_older_mixture_as_this_one(tmp_path):
    first, second = small().fit(X), small().fit(5 * X)
    first.save(tmp_path)
    first.save(tmp_path)
    with pytest.raises(StoreError, match="holds another mixture"):
        second.save(tmp_path)
    with pytest.raises(StoreError, match="holds another result"):
        small().fit(X, store=tmp_path)
    second.save(tmp_path, overwrite=True)
    assert_array_equal(SphereletMixture.load(tmp_path).radii_, second.radii_)


def test_it_works_in_scikit_learns_searches():
    search = GridSearchCV(small(), {"n_components": [1, 2]}, cv=2)
    assert search.fit(np.random.default_rng(0).permutation(X)).best_params_["n_components"] == 2
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_).predict(X)


@pytest.mark.parametrize(
    "rows",
    [np.eye(3)[:, :2], np.repeat(np.eye(2), 50, axis=0), np.vstack([np.zeros((200, 2)), RING[:9]])],
    ids=["three rows", "two points", "mostly one point"],
)
def test_degenerate_rows_give_finite_answers(rows):
    mixture = small(method="gibbs").fit(rows)
    assert np.isfinite(mixture.score_samples(rows)).all()
    assert_allclose(mixture.predict_proba(rows).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("options", "rows", "error", "message"),
    [
        ({"manifold_dim": 2}, X, SettingError, "below the number of features"),
        ({"n_components": 101}, X, SettingError, "from 1 to 100"),
        ({"method": "gibs"}, X, SettingError, "Did you mean 'gibbs'"),
        ({"n_chains": 1}, X, SettingError, "n_chains is 1"),
        ({"priors": {"noise_shap": 1}}, X, SettingError, "Did you mean 'noise_shape'"),
        ({"priors": {"noise_shape": -1}}, X, SettingError, "noise_shape is -1"),
        ({"method": "gibbs", "n_draws": 10**12}, X, SettingError, "--n-draws"),
        ({}, X[:2], InputError, "needs at least 3"),
        ({}, np.ones((50, 2)), InputError, "the same point"),
        ({"missing": "error"}, np.vstack([X, [np.nan, 0]]), InputError, "missing"),
    ],
)
def test_bad_settings_and_rows_are_named(options, rows, error, message):
    with pytest.raises(error, match=message):
        small(**options).fit(rows)


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0)])
def test_scikit_learns_random_states_give_a_seed_that_is_saved(random_state, tmp_path):
    mixture = small(method="gibbs", random_state=random_state).fit(X)
    assert not np.array_equal(mixture.sample(3)[0], mixture.sample(3)[0])
    mixture.save(tmp_path / "saved")
    again = clone(SphereletMixture.load(tmp_path / "saved")).fit(X)
    assert_array_equal(again.radii_, mixture.radii_)


def test_bic_charges_for_the_spheres_in_use_and_counts_complete_rows():
    mixture = small(n_components=5).fit(X)
    # Each of two circles has a center, a radius, and a weight, angle and width for two kernels.
    expected = 2 * (2 + 1 + 2 * 3) * np.log(300) - 2 * mixture.score_samples(X).sum()
    gappy = dask.array.from_array(np.vstack([X, [np.nan, 0]]), 100)
    assert mixture.bic(gappy) == pytest.approx(expected)
    with pytest.raises(InputError, match="Every row has a gap"):
        mixture.bic([[np.nan, 0]])


def test_bic_finds_the_dimension():
    rows = np.pad(RING, ((0, 0), (0, 3))) + np.random.default_rng(0).normal(0, 0.1, (300, 5))
    assert np.argmin([small(manifold_dim=d).fit(rows).bic(rows) for d in (1, 2, 3)]) == 0


def test_the_start_finds_circles_among_many_features_and_shows_its_progress(caplog):
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    planes = np.linalg.qr(rng.normal(size=(200, 6)))[0].T.reshape(3, 2, 200)
    circles = (1 + truth[:, None]) * datasets.circle(300)
    rows = np.einsum("nj,njp->np", circles, planes[truth]) + rng.normal(1e3, 0.02, (300, 200))
    with caplog.at_level(logging.INFO, "dspherelets"):
        mixture = small(n_components=5).fit(rows)
    assert adjusted_rand_score(truth, mixture.predict(rows)) == 1
    assert_allclose(np.sort(mixture.radii_[:3]), [1, 2, 3], atol=0.02)
    assert mixture.noise_ == pytest.approx(0.02, rel=0.05)
    shares = [r.done / r.total for r in caplog.records if getattr(r, "stage", "") == "start"]
    assert shares == sorted(shares) and shares[0] == 0 < shares[1] < shares[-1] == 1


def test_a_pickle_gives_the_same_and_holds_no_credentials(gibbs, tmp_path):
    stored = small().fit(X, store=f"memory://{tmp_path}", storage_options={"secret": "hunter2"})
    assert b"hunter2" not in pickle.dumps(stored)
    assert pickle.loads(pickle.dumps(gibbs)).bic(X) == gibbs.bic(X)
    assert pickle.loads(pickle.dumps(small())).get_params() == small().get_params()


def test_a_store_that_is_replaced_while_it_is_read_is_refused(gibbs, tmp_path, monkeypatch):
    gibbs.save(tmp_path)
    other, read_table = small().fit(5 * X), posterior.read_table

    def replacing(folder, name):
        table = read_table(folder, name)
        monkeypatch.undo()
        other.save(tmp_path, overwrite=True)
        return table

    monkeypatch.setattr(posterior, "read_table", replacing)
    with pytest.raises(StoreError, match="has been replaced"):
        SphereletMixture.load(tmp_path)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_lone_far_value_is_left_out(standardize, caplog):
    X = datasets.circle(600, noise=0.02)
    X[5, 0] = 1e20
    mixture = SphereletMixture(n_components=2, standardize=standardize).fit(X)
    assert mixture.noise_ < 0.035
    assert "1 of 600 rows is far from the rest" in caplog.text
    assert mixture.score_samples(X).argmin() == 5
    with pytest.raises(InputError, match="far from the rest"):
        SphereletMixture(outliers="error").fit(X)

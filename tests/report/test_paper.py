"""What goes into a paper: tables as LaTeX, figures as PDF, units, dates and sober claims."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import dspherelets
from dspherelets import datasets, report
from dspherelets.methods import folds
from dspherelets.report import maps
from dspherelets.report.canvas import canvas_for
from dspherelets.report.findings import headline, remarks
from dspherelets.store.exports.rows import StoredRows
from dspherelets.store.folder import Folder
from tests.support import run

OPTIONS = {"manifold_dim": 1, "sample_dims": ["time", "site_%"], "max_depth": 2}


def axes():
    return Figure().subplots()


@pytest.fixture(scope="module")
def data():
    values = np.pad(datasets.spiral(960, noise=0.05), ((0, 0), (0, 1))).reshape(48, 20, 3)
    time = pd.date_range("2001", periods=48, freq="MS")
    return xr.DataArray(values, {"time": time}, ("time", "site_%", "k"), "v", {"units": "m s-1"})


@pytest.fixture(scope="module")
def stores(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    dspherelets.fit(data, folder / "fit", holdout_dim="site_%", **OPTIONS)
    dspherelets.study(data, folder / "study", folds=2, **OPTIONS)
    return folder


def test_latex_has_the_table_and_escapes_names(stores):
    text = run("info", stores / "fit", "--latex").stdout
    mantissa, power = f"{dspherelets.load(stores / 'fit').errors.test_mse[0, 0].item():.3e}".split(
        "e"
    )
    assert rf"${mantissa} \times 10^{{{int(power)}}}$" in text
    assert r"(m s-1)$^2$, whole steps of site\_\%" in text
    assert text.isascii()
    rows = [line for line in text.splitlines() if line.endswith(r"\\")]
    assert (len(rows), len({row.count("&") for row in rows})) == (4, 1)
    assert "two-means" in run("info", stores / "study", "--latex").stdout


def test_figures_are_written_as_pdf_and_replace_only_their_like(stores):
    command = "report", stores / "study", stores / "study.html", "--figures", stores / "figures"
    assert run(*command).exit_code == 0
    files = sorted((stores / "figures").iterdir())
    assert [file.read_bytes()[:4] for file in files] == [b"%PDF"] * 4
    files[-1].write_bytes(b"%PDF my thesis")
    refused = run(*command)
    assert files[-1].name in refused.stderr
    assert files[-1].read_bytes() == b"%PDF my thesis"


def test_a_report_without_figures_does_not_claim_to_have_written_any(tmp_path):
    rows, fit, projected = tmp_path / "rows.npy", tmp_path / "fit", tmp_path / "projected"
    np.save(rows, datasets.spiral(200))
    dspherelets.fit(rows, fit, manifold_dim=1)
    run("project", fit, rows, projected, "--points", "compact")
    result = run("report", projected, tmp_path / "page.html", "--figures", tmp_path / "figures")
    assert result.stdout.endswith("page.html, which has no figures\n")
    assert not (tmp_path / "figures").exists()


def test_axes_have_units_and_dates(stores, data):
    model = dspherelets.load(stores / "fit")
    study = dspherelets.study(data, stores / "study", folds=2, **OPTIONS)
    for result in (model, study, study.squeeze()):
        ax = report.plot_errors(result, axes(), against="diameter")
        assert ax.get_xlabel().endswith("α (m s-1)")
        assert ax.get_ylabel().endswith("MSE ((m s-1)²)")
    labels = report.plot_errors(model, axes(), against="parameters").get_legend_handles_labels()[1]
    assert "planes of dimension 2" in labels

    rows = StoredRows(Folder(stores / "fit"))
    canvas, ax = canvas_for(rows, None), axes()
    maps.plot_layer("residual", maps.gather(rows, canvas).layers["residual"], ax, canvas=canvas)
    assert {"2002", "2004"} <= {label.get_text() for label in ax.get_yticklabels()}


def test_a_gain_within_chance_is_not_claimed():
    claims = []
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(300, 2)) * [1, 0.01]
        model = dspherelets.fit(X, manifold_dim=1, max_depth=1)
        claims.append("less than with planes" in headline(model))
        assert any("One global PCA with 1 component" in text for text in remarks(model))
    assert sum(claims) <= 1


def test_a_study_prefers_the_simplest_level_within_a_standard_error():
    mse = np.array([9, 2, 1.05, 1, 1.02, 0.5]).reshape(1, 1, -1, 1)
    table = {"cv_mse": mse, "cv_mse_se": 0.1 * mse, "recommended_level": np.full((1, 1, 3), 4)}
    assert folds._chosen_levels(table, 0) == 2

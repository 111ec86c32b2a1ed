"""The experiments' commands, at small sizes."""

import json
import shutil
from importlib import import_module

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose


@pytest.mark.parametrize("name", ["iris", "eustockmarkets", "seals"])
def test_alternate_rows_give_the_authors_errors(shared, name):
    tables = import_module("tables")
    theirs = json.loads((shared / "data/authors_results.json").read_text())[name]["by_level"]
    manifold_dim, _ = tables.TABLES[name]
    X = tables.standardized(shared / "data", name)
    ours = tables.held_out_errors(X[::2], X[1::2], manifold_dim, len(theirs["pieces"]) - 1)
    assert ours.pieces.tolist() == theirs["pieces"]
    for kind in ("pca", "spca"):
        assert_allclose(ours[kind], theirs[f"{kind}_test_mse"], rtol=1e-8)


def test_tables_show_wins_and_losses(shared, table_of):
    wins = table_of("tables", "--repeats", 2, shared / "data").query("level == 0").spca_wins
    assert wins.to_dict() == {
        "iris": 1,
        "eustockmarkets": 1,
        "quakes": 1,
        "seals": 0,
        "banknote": 1,
    }


def test_missing_data_is_named_before_any_work(shared, invoke, tmp_path):
    shutil.copy(shared / "data/iris.csv", tmp_path)
    result = invoke("tables", tmp_path, tmp_path / "out")
    assert result.exit_code == 1
    assert "lacks eustockmarkets.csv. Leave DATA out" in result.stderr
    assert not (tmp_path / "out").exists()


def test_fetched_tables_have_the_numbers_of_the_local_ones(shared, data_cache):
    # These are the local tables in the forms that their public homes have.
    lines = (shared / "data/banknote.csv").read_text().splitlines()
    (data_cache / "banknote.txt").write_text("\r\n".join(lines[1:]), newline="")
    for name in "quakes.csv", "eustockmarkets.csv":
        lines = (shared / "data" / name).read_text().replace('"', "").splitlines()
        numbered = (f"{number or 'rownames'},{line}\n" for number, line in enumerate(lines))
        (data_cache / name).write_text("".join(numbered), newline="")

    standardized = import_module("tables").standardized
    for name in "iris", "banknote", "quakes", "eustockmarkets":
        assert_allclose(standardized(None, name), standardized(shared / "data", name))


def test_rates_are_the_theorys(table_of):
    table = table_of("rates", "--rows", 40_000)
    assert_allclose(table.loc["Euler spiral", ["pca", "best"]].astype(float), [4, 6], atol=0.3)
    assert_allclose(table.loc["cylinder", ["pca", "best"]].astype(float), 4, atol=0.5)
    assert np.isnan(table.best["sphere"])


def test_covering_numbers_stay_just_under_the_bounds(table_of):
    table = table_of("covering", "--rows", 20_000).query("1e-5 <= epsilon <= 1e-2")
    assert (table.pca / table.line_bound).between(0.25, 1).all()
    assert (table.best / table.circle_bound).between(0.25, 1).all()


def test_projections_converge(table_of):
    table = table_of("convergence", "--rows", 16_000, "--repeats", 1)
    assert (table.loc[16_000] < table.loc[250] / 2).all()


def test_the_overview_is_a_wide_picture(invoke, tmp_path):
    assert invoke("overview", "--rows", 1000, tmp_path / "overview.png").exit_code == 0
    height, width, _ = imread(tmp_path / "overview.png").shape
    assert width > 3 * height

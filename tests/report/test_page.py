"""The commands `report` and `info --csv`, from a store whose input is gone."""

import base64
import io
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dspherelets
from dspherelets.report.page import SIGNATURE
from dspherelets.store.single_files import check_target, write_file
from tests.support import run

NAMES = ["<script>alert(1)</script>", "=1+1 $\\x$ 温度 {{ 7*7 }}"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tmp_path_factory.mktemp("report") / "<b>&amp;.csv"


@pytest.fixture(scope="module")
def store(source):
    pd.DataFrame(dspherelets.datasets.spiral(300), columns=NAMES).to_csv(source, index=False)
    store = source.with_name("fit.zarr")
    dspherelets.fit(source, store, manifold_dim=1, max_depth=1, points=False)
    source.unlink()
    return store


@pytest.fixture(scope="module")
def page(store):
    path = store.with_name("report.html")
    path.write_bytes(SIGNATURE + b"an earlier report")
    result = run("report", store, path)
    assert result.exit_code == 0
    assert path.read_bytes().startswith(SIGNATURE)
    return Page(path.read_text(encoding="utf-8"))


def images(page):
    urls = [attrs["src"] for tag, attrs in page.tags if tag == "img"]
    return [base64.b64decode(url.removeprefix("data:image/svg+xml;base64,")) for url in urls]


def test_the_page_holds_the_table_and_the_settings(page, store):
    for value in dspherelets.load(store).errors.test_mse.values.flat:
        assert f"{value:.3e}" in page.texts
    assert {"split", "two-means", "numpy", np.__version__} <= set(page.texts)


def test_the_page_loads_nothing(page):
    assert len(images(page)) == 11
    assert not {"script", "link", "iframe", "a", "b"} & {tag for tag, _ in page.tags}
    for image in images(page):
        assert set(re.findall(rb'href="\s*(.)', image)) <= {b"#", b"d"}


def test_names_stay_text(page, source):
    assert f"Spherelets of {source.name}" in page.texts
    assert ", ".join(NAMES) in page.texts
    assert set(NAMES) <= set(ElementTree.fromstring(images(page)[-1]).itertext())


def test_another_file_is_kept(store, tmp_path):
    notes = tmp_path / "notes.html"
    notes.write_text("<!DOCTYPE html>\nmine")
    result = run("report", store, notes)
    assert result.exit_code == 1
    assert "--overwrite" in result.stderr
    assert notes.read_text().endswith("mine")
    check_target(notes, SIGNATURE, [], overwrite=True, storage_options=None)


def test_the_store_and_the_input_are_kept_even_with_overwrite(store, source):
    before = (store / "zarr.json").read_bytes()
    for target in (store, store / "zarr.json", store / "new/report.html", source, store.parent):
        result = run("report", store, target, "--overwrite")
        assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert (store / "zarr.json").read_bytes() == before
    assert not source.exists()


def test_a_url_is_guarded_like_a_path():
    url, options = "memory://reports/page.html", {"overwrite": False, "storage_options": None}
    write_file(url, SIGNATURE + b"...", None)
    check_target(url, SIGNATURE, [], **options)
    with pytest.raises(dspherelets.StoreError, match="another kind"):
        check_target(url, b"\x89PNG", [], **options)


def test_a_damaged_store_writes_nothing(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    shutil.rmtree(copy / "errors/pieces/c")
    result = run("report", copy, tmp_path / "page.html")
    assert result.exit_code == 1
    assert "damaged" in result.stderr
    assert not (tmp_path / "page.html").exists()


def read_csv(store, keys):
    text = io.StringIO(run("info", store, "--csv").stdout)
    return pd.read_csv(text, index_col=keys)


def test_csv_is_the_table_unrounded(store):
    table, model = read_csv(store, ["level", "kind"]), dspherelets.load(store)
    for name in ("train_mse", "test_mse", "test_mse_se", "max_error", "parameters"):
        assert_allclose(table[name], model.errors[name].values.ravel(), rtol=1e-12)
    assert set(table[table.recommended].reset_index().level) == {model.recommended_level}
    assert all(dtype.kind in "bif" for dtype in table.dtypes)
    assert run("info", store, "--csv", "--json").exit_code == 2


def test_info_prints_a_study(tmp_path):
    X, store = dspherelets.datasets.torus(300), tmp_path / "study.zarr"
    study = dspherelets.study(X, store, manifold_dim=[1, 2], folds=2, max_depth=1)
    table = read_csv(store, ["manifold_dim", "split", "fold", "level", "kind"])
    assert_allclose(table.test_mse, study.test_mse.values.ravel(), rtol=1e-12)
    assert "over 2 folds" in run("info", store).stdout

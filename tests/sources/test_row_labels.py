"""A table's index and times label its rows, and put its files in order."""

import numpy as np
import pandas as pd
import pytest

import dspherelets
from dspherelets.sources import Selection, open_source
from tests.support import run

DAYS = pd.date_range("2001-01-01", periods=59, name="when")
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(59, 3)), DAYS, list("abc"))
WRITERS = {
    "index.parquet": lambda frame, path: frame.to_parquet(path),
    "column.parquet": lambda frame, path: frame.reset_index().to_parquet(path),
    "plain.csv": lambda frame, path: frame.to_csv(path),
    "zoned.csv": lambda frame, path: frame.tz_localize("UTC").tz_convert("CET").to_csv(path),
}


def months(folder, form, february=31):
    folder.mkdir()
    WRITERS[form](FRAME[:31], folder / f"jan.{form}")
    WRITERS[form](FRAME[february:], folder / f"feb.{form}")
    return f"{folder}/*.{form}"


@pytest.mark.parametrize("form", WRITERS)
def test_files_are_joined_by_time_and_exports_keep_it(tmp_path, form):
    pattern = months(tmp_path / "p", form)
    dspherelets.fit(pattern, tmp_path / "m.zarr", manifold_dim=1)
    run("export", tmp_path / "m.zarr", tmp_path / "m.csv")
    assert pd.to_datetime(pd.read_csv(tmp_path / "m.csv").when).tolist() == DAYS.tolist()
    some = open_source(pattern, Selection(select={"when": slice("2001-01-30", "2001-02-02")}))
    np.testing.assert_allclose(some.read((slice(0, 4),)).values, FRAME[29:33])
    overlapping = open_source(months(tmp_path / "q", form, february=20))
    np.testing.assert_allclose(overlapping.read((slice(0, 59),)).values, FRAME)
    assert overlapping.layout.n_rows == 59


def test_a_parquet_folder_keeps_the_order_of_its_names(tmp_path):
    months(tmp_path / "p", "index.parquet")
    source = open_source(tmp_path / "p")
    np.testing.assert_array_equal(source.read((slice(0, 28),)).values, FRAME[31:])
    assert any("order of their names" in notice for notice in source.notices)
    assert "when" in source.coords()


@pytest.mark.parametrize("index", [np.arange(59) ** 2, [f"row {k}" for k in range(59)]])
def test_a_saved_index_labels_the_rows(tmp_path, index):
    FRAME.set_axis(index).to_parquet(tmp_path / "t.parquet")
    values = open_source(tmp_path / "t.parquet").coords()["index"].values
    assert list(map(str, values)) == list(map(str, index))


@pytest.mark.parametrize(("odd", "kept"), [("", True), ("NA", True), ("2001-02-30", False)])
def test_an_odd_date_refuses_nothing(tmp_path, odd, kept):
    path = tmp_path / "t.csv"
    path.write_text(FRAME.to_csv().replace("2001-01-05", odd))
    points = dspherelets.fit(path, tmp_path / "m.zarr", manifold_dim=1).points
    assert ("when" in points.coords) == kept
    assert not kept or points.when.isnull().sum() == 1
    assert run("export", tmp_path / "m.zarr", tmp_path / "m.csv").exit_code == 0


def test_times_that_not_all_files_have_are_left_out(tmp_path):
    FRAME.rename_axis(None).to_parquet(tmp_path / "a.parquet")
    FRAME.set_axis(np.arange(59) ** 2).to_parquet(tmp_path / "b.parquet")
    assert set(open_source(tmp_path).coords()) == {"feature", "file"}


def test_long_labels_stay_lazy_in_an_answer(tmp_path):
    times = pd.date_range("2001", periods=70_000, freq="s", name="when")
    FRAME.sample(70_000, replace=True).set_axis(times).to_parquet(tmp_path / "t.parquet")
    answer = dspherelets.fit(FRAME, manifold_dim=1).residual(tmp_path)
    assert answer.when.chunks
    assert answer.file.chunks
    np.testing.assert_array_equal(answer.when, times)
    assert answer.file[-1] == "t.parquet"


@pytest.mark.parametrize(
    ("second", "third", "rows"),
    [(",-,-", "b,1,2", 9), ("-,-,-", "b,1,2", 9), ("a,-,-", "b,1,2", 10), ("-,-,-", "b,-,2", 10)],
)
def test_dashes_for_units_are_no_row(tmp_path, second, third, rows):
    lines = ["site,x,y", second, third, *(f"c,{k}.5,{k * k}" for k in range(8))]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert open_source(tmp_path / "t.csv").layout.shape == (rows, 2)

"""A new format takes one module and one entry in the table of readers."""

import sys

import numpy as np
from numpy.testing import assert_array_equal

from dspherelets.sources import readers
from tests.locations.servers import serving
from tests.sources import fvecs
from tests.sources.archive import PARTS, X, file_of_each_row
from tests.sources.reading import opened, rows_of


def test_a_new_format_gets_folders_urls_and_selections(tmp_path, monkeypatch):
    entry = readers.Reader("fvecs", "formats.fvecs", suffixes=(".fvecs",))
    monkeypatch.setattr(readers, "READERS", (*readers.READERS, entry))
    monkeypatch.setitem(sys.modules, "dspherelets.sources.formats.fvecs", fvecs)
    for name, rows in PARTS.items():
        np.insert(X[rows].astype("<f4").view("<i4"), 0, 6, 1).tofile(tmp_path / f"{name}.fvecs")

    source = opened(tmp_path)
    assert_array_equal(rows_of(source), X)
    assert source.coords()["file"].values[...].tolist() == file_of_each_row("fvecs")
    with serving(tmp_path) as server:
        part = opened(f"{server.url}/part1.fvecs", select=["sample=10:20", "feature=1,4"])
        assert_array_equal(rows_of(part), X[10:20, [1, 4]])

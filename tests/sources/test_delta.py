"""Delta tables, as deltalake writes them and reads them back."""

import json
import struct
import zlib

import fsspec
import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_array_equal

from dspherelets import InputError
from tests.sources.reading import curve, opened, rows_of

X = curve()
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(level=np.repeat([10, 20], 60))


def in_order(rows):
    return rows[np.lexsort(rows.T)]


@pytest.fixture
def table(tmp_path):
    """A partitioned table whose second version replaces files that are still in the folder."""
    for frame in (FRAME.assign(a=-1.0), FRAME):
        write_deltalake(tmp_path / "table", frame, partition_by=["level"], mode="overwrite")
    return tmp_path / "table"


def actions(table, version):
    return list(
        map(json.loads, (table / f"_delta_log/{version:020}.json").read_text().splitlines())
    )


def commit(table, version, *changes):
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, changes)))


def first(table, version, kind):
    return next(action[kind] for action in actions(table, version) if kind in action)


def test_only_the_latest_version_is_read_also_from_a_url(table):
    assert_array_equal(in_order(rows_of(opened(table))), in_order(X))
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("level = 10")
    (table / f"_delta_log/{0:020}.json").unlink()
    memory = fsspec.filesystem("memory")
    memory.put(str(table), f"/{table.parent.name}", recursive=True)
    for given in (table, f"memory://{table.parent.name}"):
        assert_array_equal(rows_of(opened(given)), X[60:])
    memory.rm(f"/{table.parent.name}", recursive=True)


def test_a_partition_column_selects_and_is_a_feature_only_if_named(table):
    assert "Left out as identifiers or codes: level." in opened(table).notices
    source = opened(table, select={"level": 20})
    assert_array_equal(rows_of(source), X[60:])
    assert {name[:9] for name in source.coords()["file"].values} == {"level=20/"}
    named = rows_of(opened(table, variables=["level", "a"]))
    assert_array_equal(in_order(named), in_order(FRAME[["level", "a"]].to_numpy()))


def test_a_part_of_a_table_is_refused(table):
    for given in (table / "level=10", f"{table}/*/*.parquet", list(table.glob("*/*.parquet"))):
        with pytest.raises(InputError, match="part of a Delta table"):
            opened(given)


def test_the_schema_says_which_columns_there_are(tmp_path):
    write_deltalake(tmp_path, FRAME[["a", "b"]][:50])
    write_deltalake(tmp_path, FRAME[["a", "b", "c"]][50:], mode="append", schema_mode="merge")
    expected = X[:, :3].copy()
    expected[:50, 2] = np.nan
    assert_array_equal(rows_of(opened(tmp_path)), expected)
    # Row tracking keeps columns in the files that are not the table's.
    file = tmp_path / first(tmp_path, 0, "add")["path"]
    pd.read_parquet(file).assign(**{"_row-id-col-1": X[:50, 5]}).to_parquet(file, index=False)
    assert_array_equal(rows_of(opened(tmp_path)), expected)


def test_tables_in_a_folder_are_joined(tmp_path):
    write_deltalake(tmp_path / "1", FRAME.iloc[:50, :6])
    write_deltalake(tmp_path / "2", FRAME.iloc[50:, :6].reset_index(drop=True))
    assert_array_equal(rows_of(opened(tmp_path)), X)


def test_deletion_vectors_are_refused_only_once_they_are_used(table):
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    commit(table, 2, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert opened(table).layout.n_rows == 120
    # A bitmap that holds the row 3, in the format of the protocol.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 3)
    sizes = struct.pack(">BI", 1, len(bitmap)), struct.pack(">I", zlib.crc32(bitmap))
    (path := table / "vector.bin").write_bytes(bitmap.join(sizes))
    vector = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1, "cardinality": 1}
    added = first(table, 1, "add")
    removed = {"path": added["path"], "dataChange": True}
    added["deletionVector"] = vector | {"sizeInBytes": len(bitmap)}
    commit(table, 3, {"remove": removed}, {"add": added})
    with pytest.raises(InputError, match="deletion vectors"):
        opened(table)


def test_what_would_be_misread_is_refused(table):
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("somethingNew",))
    newer = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    outside = {"add": first(table, 1, "add") | {"path": "../other.parquet"}}
    for action, cause in [
        (newer, "somethingNew"),
        (outside, "outside"),
        ({"add": {}}, "cannot be"),
    ]:
        commit(table, 2, action)
        with pytest.raises(InputError, match=cause):
            opened(table)

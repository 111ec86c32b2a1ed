import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from dspherelets import InputError
from tests.sources.reading import curve, opened, rows_of

X = curve()
PARTS = {"old.parquet": X + 9, "part 1.parquet": X[:50], "part 2.parquet": X[50:]}
OLD, FIRST, SECOND = ({"path": name.replace(" ", "%20")} for name in PARTS)


@pytest.fixture
def table(tmp_path):
    """A table whose second version replaces a file that is still in the folder."""
    for name, values in PARTS.items():
        pq.write_table(pa.table(list(values.T), list("abcdef")), tmp_path / name)
    (tmp_path / "_delta_log").mkdir()
    commit(tmp_path, 0, {"protocol": {"minReaderVersion": 1}}, {"add": OLD})
    commit(tmp_path, 1, {"remove": OLD}, {"add": FIRST}, {"add": SECOND})
    return tmp_path


def commit(table, version, *actions):
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_only_the_files_of_the_latest_version_are_read(table):
    assert_array_equal(rows_of(opened(table)), X)
    commit(table, 2, {"remove": FIRST})
    assert_array_equal(rows_of(opened(table)), X[50:])


def test_a_checkpoint_stands_for_the_commits_before_it(table):
    (table / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(InputError, match="lacks version 0"):
        opened(table)
    checkpoint = pa.table({"add": [FIRST, SECOND, None], "remove": [None, None, OLD]})
    pq.write_table(checkpoint, table / f"_delta_log/{1:020}.checkpoint.parquet")
    assert_array_equal(rows_of(opened(table)), X)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"add": FIRST | {"deletionVector": {"cardinality": 3}}}, "deletion vectors"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        ({"add": {"path": "../other.parquet"}}, "outside its folder"),
        ({"add": {"size": 1}}, "log is damaged"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(table, action, message):
    commit(table, 2, action)
    with pytest.raises(InputError, match=message):
        opened(table)

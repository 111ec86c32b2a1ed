import gc
import gzip
import tempfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dspherelets import InputError
from dspherelets.sources.formats import spool, text_blocks
from tests.sources.reading import curve, opened, rows_of

X = curve(40)[:, :3] / 10
HEADER = "length,width,höhe,kind"
BODY = [f"{a},{b},{c},rosé" for a, b, c in X.tolist()]
CLEAN = "\n".join([HEADER, *BODY]) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def saved(tmp_path, content, name="it's [1].csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def with_line(line, at=5):
    return "\n".join([HEADER, *BODY[:at], line, *BODY[at:]])


SAME = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": EUROPEAN.encode("cp1252"),
    "aligned with spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "commas in words": CLEAN.replace(",", ";").replace("rosé", "red, white, pink, or blue"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Flowers, measured\n\n" + CLEAN,
    "padded title": "Flowers;;;\n;;;\n" + EUROPEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "commented header": "# made by hand\n# " + CLEAN,
    "empty rows": with_line("\n,,,\n  ") + "\n,,,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "long preamble": "Notes\n" * 70 + CLEAN,
    "line break in a cell": CLEAN.replace("rosé", '"a,\nb"', 1),
    "pandas index": "\n".join([f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(BODY))]),
    "zero byte in a word": CLEAN.replace("rosé", '"ro\0sé"', 1),
    "comments": with_line("# checked\n// 1,2,3,4") + "\n% the end\n",
    "total": CLEAN + "{:.1f},{:.1f},{:.1f},Total\n".format(*X.sum(axis=0)),
    "dates": CLEAN.replace("rosé", "01.02.2024"),
    "labels with digits": CLEAN.replace("rosé", "1_2"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_as_people_save_it_gives_the_clean_rows(tmp_path, form):
    source = opened(saved(tmp_path, SAME[form]))
    assert_array_equal(rows_of(source), X)
    assert source.layout.feature_names() == ["length", "width", "höhe"]
    assert "Left out as not numbers: kind." in source.notices


REFUSED = {
    "has 'about 5' on line 7": with_line("about 5,1,1,x"),
    "has '#DIV/0!' on line 7": with_line("#DIV/0!,1,1,x"),
    "has 'cm' on line 2": with_line("cm,cm,cm,", at=0),
    "has '12,34.5' on line 7": with_line('"12,34.5",1,1,x'),
    "has '5 kg' on line 2": "a,b,c\n1,2,5 kg\n3,5,6 kg",
    "'1,200' on line 2 could mark decimals or thousands": "a;b\n1,200;3\n950;4",
    "'1.200' on line 2 while the table also has '3,5'": "a;b\n1.200;3,5\n0.5;4",
    "Line 7 does not fit the table: it has 2 of 4": with_line("1,2"),
    "Line 7 does not fit the table: it has 5 of 4": with_line("1,5,2,3,x"),
    "Line 1 does not fit": "\n".join(["7,8", *BODY]),
    "one of 2 named 'width'": CLEAN.replace("length", "width"),
    "header but no rows": HEADER,
    "Line 7 has a quotation mark": with_line('1,2,3,"open'),
    "has 2 columns, but the rows have 4": "a,b\n1,5,2,5\n3,5,4,5",
    "has 2 columns, but the rows have 3": "a,b\n1.5,2,3\n3.5,4,6",
    "also one of row names": "\n".join([HEADER, *(f'"{i}",{row}' for i, row in enumerate(BODY))]),
    "Line 42 does not fit": CLEAN + "1,2,3,4,5\n",
    "have one column": "a,b\n" + "1.5\n2.5\n" * 20,
    "is empty": "\n",
    "separated by commas": "1:2:3\n4:5:6",
    "no column of numbers": "a,b\nx,y\nz,w",
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path, REFUSED[message]))


def test_notices_say_what_was_understood(tmp_path):
    content = ("Flowers;;;\n;;;\n" + EUROPEAN).replace("höhe", "Länge (µm)")
    source = opened(saved(tmp_path, content.encode("cp1252")))
    assert source.layout.feature_names()[2] == "Länge (µm)"
    assert source.notices == [
        "Read as Windows-1252 text, separated by semicolons.",
        "Skipped 1 row of empty cells.",
        "Skipped the text above the table, from 'Flowers'.",
        "Read commas as decimal marks, as in '23,8' on line 4.",
        "Left out as not numbers: kind.",
    ]


@pytest.mark.parametrize("header", ["", "a;b\n", "a, cm;b, cm\n"])
def test_a_comma_in_every_number_is_not_the_separator(tmp_path, header):
    rows = rows_of(opened(saved(tmp_path, header + "1,5;2,25\n0,125;4,75\n" * 20)))
    assert_array_equal(rows, [[1.5, 2.25], [0.125, 4.75]] * 20)


@pytest.mark.parametrize("word", ["inf", "Infinity"])
def test_infinity_does_not_make_the_first_row_a_header(tmp_path, word):
    assert opened(saved(tmp_path, f"1.5,{word},2\n" + "1.5,2.5,3\n" * 20)).layout.n_rows == 21


def test_what_numpy_saves_is_read_back(tmp_path):
    np.savetxt(tmp_path / "a.txt", -X, header="x y z")
    assert_array_equal(rows_of(opened(tmp_path / "a.txt")), -X)


def test_quotes_and_accents_may_first_appear_far_down(tmp_path):
    word = "a plain one with nothing in it"
    path = saved(tmp_path, "a,b,kind\n" + f"1.5,2,{word}\n" * 7000 + '3,4,"rosé, dry"\n')
    source = opened(path, label="kind")
    assert source.coords()["kind"].values.tolist() == [word] * 7000 + ["rosé, dry"]


def test_variables_pick_columns_and_step_around_a_bad_one(tmp_path):
    path = saved(tmp_path, CLEAN.replace(str(X[0, 1]), "lots", 1))
    assert_array_equal(rows_of(opened(path, variables=["höhe", "length"])), X[:, [2, 0]])
    with pytest.raises(InputError, match="Did you mean 'length' in `variables`"):
        opened(path, variables=["Length"])


def test_missing_cells_keep_their_row(tmp_path):
    rows = rows_of(opened(saved(tmp_path, with_line("#N/A,,n/a,x"))))
    assert_array_equal(rows, np.insert(X, 5, np.nan, axis=0))


def test_rows_swallowed_by_stray_quotes_are_pointed_out(tmp_path):
    source = opened(saved(tmp_path, with_line('1,2,3,"a\n4,5,6,b\n7,8,9,5"')))
    assert "one row of lines 7 to 9" in source.notices[0]


@pytest.mark.parametrize("content", [CLEAN, EUROPEAN], ids=["points", "commas"])
def test_without_a_header_no_row_is_lost(tmp_path, content):
    source = opened(saved(tmp_path, content.partition("\n")[2]))
    assert_array_equal(rows_of(source), X)
    assert "no header" in " ".join(source.notices)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("names", [None, [1990, 2000, 2010]])
def test_a_header_of_numbers_is_not_data(tmp_path, index, names):
    path = saved(tmp_path, pd.DataFrame(X, columns=names).to_csv(index=index))
    source = opened(path)
    assert_array_equal(rows_of(source), X)
    assert "Read the first line as a header" in source.notices[0]


def test_a_large_table_is_spooled_to_a_file_that_goes_with_its_source(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    content = "\n".join([HEADER, *BODY * 20])
    path = saved(tmp_path, gzip.compress(content.encode()), "a.csv.gz")
    source = opened(path, weights="width")
    assert not source.in_memory
    assert_array_equal(rows_of(source), np.tile(X[:, [0, 2]], (20, 1)))
    assert_array_equal(source.read((slice(40, 80),)).weights, X[:, 1])
    del source
    with pytest.raises(InputError, match="'oops' on line 802"):
        opened(saved(tmp_path, gzip.compress(f"{content}\noops,1,1,x".encode()), "a.csv.gz"))
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("separator", " ,\t")
@pytest.mark.parametrize("header", [[], ["x y z"]])
def test_a_comment_after_the_first_row_loses_no_row(tmp_path, separator, header):
    lines = [separator.join(map(str, row)) for row in X.tolist()]
    lines[::7] = [f"{line} # checked, twice" for line in lines[::7]]
    lines[:0] = [line.replace(" ", separator) for line in header]
    assert_array_equal(rows_of(opened(saved(tmp_path, "\n".join(lines)))), X)


@pytest.mark.parametrize("size", [1, 20, 45, 1000])
def test_odd_lines_may_fall_anywhere_in_a_block(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", size)
    odd = '# a 5" pipe\n1;2;3;"two\n# lines;"\n\n4;5;6;"a;""b"""\n;;;\n7;8;9;5" pipe\n'
    top = "a;b;c;kind\n" + f"1.5;2;3;{'x' * 30}\n" * 1800
    source = opened(saved(tmp_path, top + odd * 2), label="kind")
    assert_array_equal(rows_of(source, step=2000)[1800:], [[1, 2, 3], [4, 5, 6], [7, 8, 9]] * 2)
    labels = ["two\n# lines;", 'a;"b"', '5" pipe']
    assert source.coords()["kind"].values[1800:].tolist() == labels * 2
    with pytest.raises(InputError, match="Line 1,816 does not fit"):
        opened(saved(tmp_path, top + odd * 2 + "1;2\n"))


# Longer than the top, which shows the form of a table.
LONG = "a;b;id;kind\n" + "1.25;2;3;plain\n" * 6000


@pytest.mark.parametrize(
    ("line", "row"),
    [
        (" 1e3 ;NA;4;x", [1000, np.nan]),
        ('"-0.1";+7;4;x', [-0.1, 7]),
        ("1.5D+02;−2;4;x", [150, -2]),
        ("# 1;2;3;4\n;;;\n5;6;7;x # late", [5, 6]),
    ],
)
def test_any_spelling_may_first_appear_far_down(tmp_path, line, row):
    rows = rows_of(opened(saved(tmp_path, f"{LONG}{line}\n")), step=6000)
    assert_array_equal(rows, [[1.25, 2]] * 6000 + [row])


def test_a_late_fraction_shows_that_a_column_is_no_index(tmp_path):
    source = opened(saved(tmp_path, LONG + "1;2;3;x\n" * 50 + "1;2;3.5;x\n"))
    assert source.layout.feature_names() == ["a", "b", "id"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG + "1;lots;3;x\n", "'lots' on line 6,002"),
        (LONG + "1;2,5;3;x\n", "'1.25' on line 2 while the table also has '2,5' on line 6,002"),
        (LONG.replace(".", ",") + "1;2.00;3;x\n", "'2.00' on line 6,002"),
        (LONG.replace(".", "") + "1;2.00;3;x\n1,5;2;3;x\n", "'2.00' on line 6,002"),
    ],
    ids=["word", "comma", "point", "both"],
)
def test_a_fault_far_down_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path, content))


@pytest.mark.parametrize("marks", [",.", ".,", " ,", " .", "'.", "\u00a0,"])
@pytest.mark.parametrize("separator", ";,")
def test_thousands_separators_are_read_where_the_table_shows_its_decimal_mark(
    tmp_path, marks, separator
):
    rows = np.array([[950, 0.25], [1200, -1234.5], [-31500, 1234567.75]] * 4)
    cells = [[f"{a:,.0f}", f"{b:,}"] for a, b in rows.tolist()]
    frame = pd.DataFrame(cells, columns=["a", "b"])
    frame = frame.map(lambda cell: cell.translate(str.maketrans(",.", marks)))
    source = opened(saved(tmp_path, frame.to_csv(sep=separator, index=False)))
    assert_array_equal(rows_of(source), rows)
    assert "thousands separators" in " ".join(source.notices)


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
def test_identifiers_and_codes_are_no_features_unless_named(tmp_path, form):
    shuffled = np.arange(40) * 37 % 500
    codes = {
        "site": [f"{number:05d}" for number in shuffled],
        "patient_id": shuffled,
        "PassengerId": shuffled,
        "zip": shuffled,
        "subject": np.arange(1000, 1040),
    }
    measured = {"count": shuffled, "pixel": np.arange(40) % 25, "acid": shuffled}
    measured |= dict.fromkeys(["Depth", "core (cm)"], np.arange(5, 45))
    given = table = pd.DataFrame(X, columns=list("abc")).assign(**codes, **measured)
    if form != "frame":
        getattr(table, f"to_{form}")(given := tmp_path / f"a.{form}", index=False)
    assert opened(given).layout.feature_names() == [*"abc", *measured]
    assert_array_equal(rows_of(opened(given, variables=["zip", "a"])), table[["zip", "a"]])
    assert opened(given, label="site").coords()["site"].values.tolist() == codes["site"]
    assert_array_equal(rows_of(opened(given, select={"site": 37}))[:, :3], X[1:2])


def test_a_column_that_has_leading_zeros_in_one_file_is_a_code_in_all(tmp_path):
    for name, area in {"1.csv": "02134", "2.csv": "94110"}.items():
        saved(tmp_path, CLEAN.replace("rosé", area), name)
    assert_array_equal(rows_of(opened(tmp_path)), np.vstack([X, X]))


@pytest.mark.parametrize(("name", "header"), [("a.pts", "40"), ("a.xyz", ""), ("a.pts.gz", "40")])
def test_the_intensity_and_colours_of_a_scan_are_no_features(tmp_path, name, header):
    rows = np.column_stack([X, curve(40)[:, 2:]])
    np.savetxt(tmp_path / name, rows, fmt="%g", header=header, comments="")
    source = opened(tmp_path / name)
    assert_array_equal(rows_of(source), X)
    assert "attributes of the points: column4, column5" in " ".join(source.notices)
    assert_array_equal(rows_of(opened(tmp_path / name, source.layout)), X)
    assert_array_equal(rows_of(opened(tmp_path / name, variables="column4")), rows[:, 3:4])

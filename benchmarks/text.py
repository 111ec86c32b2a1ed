"""Parse CSV files, beside `pyarrow.csv.read_csv`.

    python benchmarks/text.py [--megabytes 200]

Both contenders use every core, and run in turn in one process, after their imports. Our CPU time
is that of opening the file, which finds its form, parses and checks every cell, and writes the
numbers to a temporary file. Arrow's is that of reading it into a table in memory.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dspherelets.sources import Selection, open_source

#: The columns of numbers, their decimals, and whether a column of quoted words follows them.
TABLES = {
    "3 columns, 4 decimals": (3, 4, False),
    "32 columns, full precision": (32, 17, False),
    "784 columns, 4 decimals": (784, 4, False),
    "8 columns and quoted labels": (8, 4, True),
}


def write(path: Path, megabytes: float, width: int, decimals: int, labelled: bool) -> None:
    """Write one block of random rows again and again."""
    rng, rows = np.random.default_rng(0), 2**16 // width
    columns = {f"x{k}": rng.normal(size=rows).round(decimals) for k in range(width)}
    columns |= {"site": rng.choice(["north", "south, far", "east"], rows)} if labelled else {}
    pyarrow.csv.write_csv(pa.table(columns), path)
    body = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        while file.tell() < megabytes * 1e6:
            file.write(body)


def seconds(read: Callable[[Path], Any], path: Path) -> float:
    start = time.process_time()
    read(path)
    return time.process_time() - start


def ours(path: Path) -> Any:
    return open_source(path, Selection())


def check(path: Path) -> None:
    """Make sure that both contenders find the same rows."""
    source, table = ours(path), pyarrow.csv.read_csv(path)
    assert source.layout.n_rows == len(table)
    last = source.read((slice(len(table) - 50, len(table)),)).values
    expected = table[-50:].select(source.layout.feature_names())
    np.testing.assert_array_equal(last, np.column_stack(expected.columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print("| Table | dspherelets (CPU s) | `pyarrow.csv.read_csv` (CPU s) | Ratio |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, form in TABLES.items():
            write(path, given.megabytes, *form)
            check(path)
            times = [
                [seconds(read, path) for read in (ours, pyarrow.csv.read_csv)]
                for _ in range(given.repeats)
            ]
            own, arrow = np.min(times, axis=0)
            print(f"| {name} | {own:.2f} | {arrow:.2f} | {own / arrow:.2f} |", flush=True)


if __name__ == "__main__":
    main()

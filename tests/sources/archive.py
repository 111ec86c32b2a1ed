"""Archives of each format, beside the one file that holds the same rows."""

import numpy as np
import pandas as pd
import xarray as xr

from tests.sources.clouds import scan
from tests.sources.reading import curve

X = curve()
FRAME = pd.DataFrame(X, columns=list("abcdef"))
DAYS = np.datetime64("2001-01-01", "ns") + np.arange(120) * np.timedelta64(1, "D")
SERIES = xr.Dataset({"v": (("time", "depth"), X)}, {"time": DAYS, "depth": np.arange(6) * 10.0})
#: Numbered so that the order of the alphabet is wrong.
PARTS = {"part1": slice(0, 50), "part2": slice(50, 51), "part10": slice(51, 120)}

WRITERS = {
    "zarr": lambda path, rows: SERIES.isel(time=rows).to_zarr(path, consolidated=False),
    "nc": lambda path, rows: SERIES.isel(time=rows).to_netcdf(path),
    "csv": lambda path, rows: FRAME[rows].to_csv(path, index=False),
    "parquet": lambda path, rows: FRAME[rows].to_parquet(path, index=False),
    "npy": lambda path, rows: np.save(path, X[rows]),
    "las": lambda path, rows: scan(rows=rows, offsets=(6e5 + rows.start, 4e6, 0)).write(path),
}


def write_archive(folder, suffix):
    """Write the folder "parts" and the file "joined", and return both paths."""
    (folder / "parts").mkdir()
    for name, rows in PARTS.items():
        WRITERS[suffix](folder / f"parts/{name}.{suffix}", rows)
    WRITERS[suffix](folder / f"joined.{suffix}", slice(0, 120))
    return folder / "parts", folder / f"joined.{suffix}"


def file_of_each_row(suffix):
    return [f"{name}.{suffix}" for name, rows in PARTS.items() for _ in range(120)[rows]]

"""Open and read an archive of many NetCDF files, beside `xarray.open_mfdataset`.

    python benchmarks/archives.py [--files 5000]

Each file is one day of temperature profiles on a small grid, so that the time goes to the files
and not to their values. Each contender is a process of its own, timed after its imports.
"""

import argparse
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import timing
import xarray as xr

GRID = {"depth": 8, "lat": 4, "lon": 6}
#: With these xarray compares no coordinates between files, although dspherelets does.
TUNED = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
CONTENDERS = {"ours": "dspherelets", "xarray": "`xarray.open_mfdataset`"}


def write(folder: Path, files: int) -> float:
    """Write the archive, and return the sum of its values."""
    rng, total, first = np.random.default_rng(0), 0.0, folder / "day00000.nc"
    with netCDF4.Dataset(first, "w") as file:
        for dim, size in ({"time": 1} | GRID).items():
            file.createDimension(dim, size)
            file.createVariable(dim, "f8", (dim,))[:] = np.arange(size)
        file["time"].units = "days since 2000-01-01"
        file.createVariable("temp", "f4", ("time", *GRID))
    for day in range(files):
        path = shutil.copy(first, folder / f"day{day:05}.nc") if day else first
        values = rng.random((1, *GRID.values()), np.float32)
        with netCDF4.Dataset(path, "a") as file:
            file["time"][:], file["temp"][:] = day, values
        total += values.sum(dtype=float)
    return total


def opener(name: str) -> Callable[[str], Callable[[], Any]]:
    """Import a contender. Return what opens a pattern, and gives what reads all its values."""
    if name == "ours":
        from dspherelets.sources import Selection, open_source

        def ours(pattern: str) -> Callable[[], Any]:
            source = open_source(pattern, Selection(sample_dims=("time", "lat", "lon")))
            source.coords()
            box = tuple(slice(0, size) for size in source.layout.sample_shape)
            return lambda: source.read(box).values

        return ours
    import dask.array  # noqa: F401

    return lambda pattern: xr.open_mfdataset(pattern, **TUNED).temp.to_numpy


def measure(name: str, pattern: str, *, read: bool) -> dict[str, float]:
    """Time one contender in this process."""
    open_files = opener(name)
    start, cpu = time.perf_counter(), time.process_time()
    values = open_files(pattern)
    found = {"open": time.perf_counter() - start, "cpu": time.process_time() - cpu}
    found["handles"] = len(list(Path("/dev/fd").iterdir()))
    if read:
        found["sum"] = float(values().sum(dtype=float))
        found["all"] = time.perf_counter() - start
    return found


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--read", action="store_true", help="also read and check every value")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        print(json.dumps(measure(*given.one, read=given.read)))
        return
    with tempfile.TemporaryDirectory() as folder:
        total, flags = write(Path(folder), given.files), ["--read"] * given.read
        runs = {n: timing.run(__file__, "--one", n, f"{folder}/*.nc", *flags) for n in CONTENDERS}
    print(f"{given.files:,} NetCDF-4 files, {os.cpu_count()} cores.\n")
    heads = ["", "Open (s)", "CPU (s)", "Time ÷ ours", "Handles kept", "Peak memory (MB)"]
    heads += ["Open and read (s)"] * given.read
    print("|", " | ".join(heads), "|\n|" + "---|" * len(heads))
    for name, (_, peak, found) in runs.items():
        ratio = found["open"] / runs["ours"].result["open"]
        cells = [f"{value:.1f}" for value in (found["open"], found["cpu"], ratio)]
        cells += [str(found["handles"]), f"{peak:.0f}"]
        if given.read:
            assert math.isclose(found["sum"], total), f"{name} read other values"
            cells.append(f"{found['all']:.1f}")
        print("|", " | ".join([CONTENDERS[name], *cells]), "|")


if __name__ == "__main__":
    main()

"""Hold each command's measured peak of memory against the estimate of its dry run.

Usage: python benchmarks/memory.py [estimates] [rows] [chunk]

`estimates` is the default, and exits with 1 if a peak is above its estimate. `rows` writes 4 GB.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import Run, run

MIB = 2**20
SPLITS = ("two-means", "pca", "cube", "metis", "cover-tree")
ONE_CHUNK = """
import sys, zarr
rows = zarr.open_array(sys.argv[1])[:]
zarr.create_array(sys.argv[2], data=rows, chunks=rows.shape)
"""


def workload(folder: Path, name: str, rows: int) -> Path:
    """Return a store of this many rows, written on first use."""
    if not (path := folder / f"{name}-{rows}.zarr").exists():
        run(Path(__file__).with_name("workloads.py"), name, rows, path)
    return path


def measure(output: Path, *arguments: Any) -> tuple[Run, float]:
    """Run a command that writes `output`. Return the run, and its estimate in MiB."""
    command = ("-m", "dspherelets", *arguments, output, "--json")
    estimate = run(*command, "--dry-run").result["driver_memory"] / MIB
    for _ in range(2):  # A first run may have had to compile, which the estimate leaves out.
        shutil.rmtree(output, ignore_errors=True)
        if peak(done := run(*command)) <= estimate:
            break
    return done, estimate


def peak(done: Run) -> float:
    """Return a run's largest resident size in MiB."""
    return done.peak_mb * 1000 / 1024


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")


def row(*cells: Any) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def estimates(folder: Path) -> bool:
    """Every command and split. Return whether each kept within its estimate."""
    narrow, medium = workload(folder, "narrow", 100_000), workload(folder, "medium", 100_000)
    wide, model = workload(folder, "wide", 20_000), folder / "model.zarr"
    run("-m", "dspherelets", "fit", medium, model, "-d", 2)
    cases = [
        *(("fit", narrow, "-d", 2, "--split", split) for split in SPLITS),
        *(("fit", medium, "-d", 2, "--split", split) for split in SPLITS),
        ("fit", wide, "-d", 8),
        ("project", model, medium),
        ("study", medium, "-d", 2, "--folds", 2, "--max-depth", 8),
        ("mixture", narrow, "-d", 2, "--max-iter", 3),
        ("denoise", narrow, "-d", 2),
        ("embed", narrow, "-d", 2, "--reference-size", 2000),
    ]
    table("command", "estimate, MiB", "peak, MiB", "peak ÷ estimate")
    ratios = []
    for case in cases:
        done, estimate = measure(folder / "output.zarr", *case)
        ratios.append(peak(done) / estimate)
        words = " ".join(getattr(word, "stem", str(word)) for word in case)
        row(f"`{words}`", f"{estimate:.0f}", f"{peak(done):.0f}", f"{ratios[-1]:.2f}")
    return max(ratios) <= 1


def limited_fit(source: Path) -> tuple[Run, float]:
    options = ("-d", 2, "--max-depth", 10, "--no-points", "--memory-limit", "1GB")
    return measure(source.with_name("output.zarr"), "fit", source, *options)


def rows(folder: Path) -> bool:
    """Ten times the rows under one limit. Return whether the peak grew by a quarter at most."""
    table("rows of 32 features, under 1GB", "estimate, MiB", "peak, MiB")
    peaks = []
    for count in (3 * 10**6, 3 * 10**7):
        done, estimate = limited_fit(workload(folder, "medium", count))
        peaks.append(peak(done))
        row(f"{count:,}", f"{estimate:.0f}", f"{peaks[-1]:.0f}")
    return peaks[1] <= 1.25 * peaks[0]


def chunk(folder: Path) -> bool:
    """The same rows in one chunk and in four. Return whether both kept within the limit."""
    usual, single = workload(folder, "medium", 2**20), folder / "single.zarr"
    run("-c", ONE_CHUNK, usual, single)
    table("128 MiB under 1GB", "seconds", "estimate, MiB", "peak, MiB")
    within = True
    for name, source in (("four chunks", usual), ("one chunk", single)):
        done, estimate = limited_fit(source)
        row(name, f"{done.seconds:.1f}", f"{estimate:.0f}", f"{peak(done):.0f}")
        within &= peak(done) <= estimate
    return within


if __name__ == "__main__":
    parts = {part.__name__: part for part in (estimates, rows, chunk)}
    with tempfile.TemporaryDirectory() as scratch:
        held = [parts[name](Path(scratch)) for name in sys.argv[1:] or ["estimates"]]
    sys.exit(not all(held))

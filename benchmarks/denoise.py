"""Peak memory and time of `denoise` and `embed` on a Swiss roll, as the rows grow tenfold.

Run: python benchmarks/denoise.py FOLDER [--rows N] [--embed-rows N]. FOLDER takes the inputs,
which are reused, and the outputs. At the defaults, expect about four minutes on one core.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path


def roll(folder: Path, rows: int) -> Path:
    """Return a store of the roll. Another process writes it, as a child inherits our peak."""
    path = folder / f"narrow-{rows}.zarr"
    if not path.exists():
        script = Path(__file__).with_name("workloads.py")
        subprocess.run([sys.executable, script, "narrow", str(rows), path], check=True)
    return path


def measure(command: str, source: Path, *options: str) -> tuple[float, float]:
    """Run a command, and return its seconds and its peak resident megabytes."""
    output = source.with_name(f"{command}.zarr")
    arguments = [command, source, output, "-d", "2", "--overwrite", *options]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "dspherelets", *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, megabytes


def compare(command: str, folder: Path, rows: int, *options: str) -> None:
    sizes = rows // 10, rows
    small, large = (measure(command, roll(folder, size), *options) for size in sizes)
    for size, (seconds, megabytes) in zip(sizes, (small, large), strict=True):
        print(f"{command}, {size:,} rows: {seconds:.0f} s, {megabytes:.0f} MiB")
    print(f"{command}: {large[0] / small[0]:.1f}× the time, {large[1] / small[1]:.2f}× the memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000, help="0 skips denoise")
    parser.add_argument("--embed-rows", type=int, default=200_000, help="0 skips embed")
    parser.add_argument("--n-iter", default="1")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.rows:
        compare("denoise", given.folder, given.rows, "--n-iter", given.n_iter)
    if given.embed_rows:
        compare("embed", given.folder, given.embed_rows)
